//! Writes distributed arrays as `.npy` files. Under MPI all ranks write to one file, on a file
//! system that they share.
//!
//! NFS clients send whole pages, so two machines that wrote to one page could erase each other's
//! bytes. The file is therefore cut into [`Stripes`] of whole pages. Each has one writer, which
//! collects its elements from the ranks that hold them, and writes it in one call.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use irc_ir::{IndexBox, Rank, Result};
use itertools::{Itertools, izip};

use super::encode_header;
use super::stripes::Stripes;
use crate::comm::{Parcel, Route, agree, share};
use crate::regions::{byte_count, runs};
use crate::{DeviceArray, PartialFile, file_error};

/// Saves arrays of one runtime. No file gets its name until all are whole, so a failure leaves
/// earlier files as they were. Collective.
pub fn save(arrays: &[(&Path, &DeviceArray)]) -> Result<()> {
    let Some((_, first)) = arrays.first() else {
        return Ok(());
    };
    let world = first.runtime().world();
    let mut partials = Vec::new();
    let temporary_names: Vec<_> = share(world, Rank(0), || {
        partials = arrays
            .iter()
            .map(|(path, array)| begin(path, array))
            .try_collect()?;
        Ok(partials
            .iter()
            .map(|partial| partial.path().file_name().unwrap_or_default().to_owned())
            .collect())
    })?;
    for ((path, array), name) in izip!(arrays, temporary_names) {
        agree(world, write_part(array, path.with_file_name(name), path))?;
    }
    share(world, Rank(0), || PartialFile::commit_all(partials))
}

fn begin(path: &Path, array: &DeviceArray) -> Result<PartialFile> {
    let partial = PartialFile::create(path)?;
    partial
        .file()
        .write_all_at(&encode_header(array.ty()), 0)
        .map_err(file_error("write", path))?;
    Ok(partial)
}

/// Collective, but a failure is this rank's alone.
fn write_part(array: &DeviceArray, temporary: PathBuf, path: &Path) -> Result<()> {
    let Some(mut writer) = Writer::new(array) else {
        return Ok(());
    };
    let failed = file_error("write", path);
    let mut file = OpenOptions::new()
        .write(true)
        .open(temporary)
        .map_err(|cause| {
            failed(cause).with_help(
                "all ranks must see the same directory, on a file system that they share",
            )
        });
    // A rank that has failed goes on exchanging, as the others wait for it.
    for round in 0..writer.rounds() {
        let collected = writer.collect(round);
        file = file.and_then(|file| {
            let offset = collected?;
            file.write_all_at(&writer.stripe, offset).map_err(&failed)?;
            Ok(file)
        });
    }
    // Network file systems report a full disk only now, and only now can other machines see the
    // data.
    file?.sync_data().map_err(&failed)
}

/// One of the processes that answer for a part of an array. Each writes a run of stripes, one a
/// round, so that an array that is split along its first dimension hardly travels.
struct Writer<'a> {
    array: &'a DeviceArray,
    stripes: Stripes,
    /// All the writers, with their parts. The first is the root, which has written the header.
    owners: Vec<(Rank, IndexBox)>,
    /// This one's position among them.
    me: usize,
    stripe: Vec<u8>,
    outbox: Vec<u8>,
    inbox: Vec<u8>,
}

impl<'a> Writer<'a> {
    fn new(array: &'a DeviceArray) -> Option<Self> {
        let runtime = array.runtime();
        let mesh = runtime.mesh();
        let owners = match runtime.world() {
            None => vec![(Rank(0), array.ty().bounds())],
            Some(_) => mesh
                .ranks()
                .filter(|&rank| array.partition().is_first_replica(mesh, rank))
                .map(|rank| (rank, array.owned(rank)))
                .collect(),
        };
        Some(Self {
            array,
            stripes: Stripes::new(array.ty()),
            me: owners
                .iter()
                .position(|(rank, _)| *rank == runtime.ranks()[0])?,
            owners,
            stripe: Vec::new(),
            outbox: Vec::new(),
            inbox: Vec::new(),
        })
    }

    fn rounds(&self) -> usize {
        self.stripes.count().div_ceil(self.owners.len())
    }

    fn stripe_of(&self, writer: usize, round: usize) -> usize {
        writer * self.rounds() + round
    }

    /// What `owner` holds of a stripe, in the file's order.
    fn parts(&self, owner: usize, stripe: &[IndexBox]) -> Vec<IndexBox> {
        let parts = stripe.iter().map(|it| it.intersect(&self.owners[owner].1));
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// Fills this round's stripe, which may be empty, and gives its place in the file. Collective.
    fn collect(&mut self, round: usize) -> Result<u64> {
        let ty = self.array.ty();
        let mut route = Route::default();
        let mut outcome = Ok(());
        let own_stripe = self.stripe_of(self.me, round);
        let own_boxes = self.stripes.boxes(own_stripe);
        let mut arrivals = Vec::new();
        let mut sent = 0;
        let mut received = 0;
        for other in 0..self.owners.len() {
            let peer = self.owners[other].0;
            let incoming = self.parts(other, &own_boxes);
            let bytes = incoming.iter().map(|part| byte_count(part, ty.dtype)).sum();
            let arrival = Parcel {
                peer,
                offset: received,
                bytes,
            };
            arrivals.extend(incoming);
            received += bytes;

            // This rank's own elements go straight to its inbox.
            let outgoing = self.parts(self.me, &self.stripes.boxes(self.stripe_of(other, round)));
            if other == self.me {
                let packed = pack(self.array, &outgoing, &mut self.inbox, arrival.offset);
                outcome = outcome.and(packed);
                continue;
            }
            outcome = outcome.and(pack(self.array, &outgoing, &mut self.outbox, sent));
            let bytes = outgoing.iter().map(|part| byte_count(part, ty.dtype)).sum();
            route.sends.push(Parcel {
                peer,
                offset: sent,
                bytes,
            });
            route.receives.push(arrival);
            sent += bytes;
        }
        route.sends.retain(|parcel| parcel.bytes > 0);
        route.receives.retain(|parcel| parcel.bytes > 0);
        self.inbox.resize(received, 0);
        if let Some(world) = self.array.runtime().world() {
            let outbox = self.outbox.as_ptr();
            let inbox = self.inbox.as_mut_ptr();
            // SAFETY: both boxes have been sized for their parcels, and are this writer's alone.
            unsafe { world.exchange(&route, outbox, inbox, &mut |_| Ok(())) }?;
        }
        outcome?;
        self.unpack(&arrivals, self.stripes.data(own_stripe).start);
        Ok(self.stripes.file_offset(own_stripe))
    }

    /// Puts the inbox's `parts` in order. The stripe begins `start` bytes into the array.
    fn unpack(&mut self, parts: &[IndexBox], start: usize) {
        let ty = self.array.ty();
        let whole = ty.bounds();
        self.stripe.resize(self.inbox.len(), 0);
        let mut rest = &self.inbox[..];
        for run in parts.iter().flat_map(|part| runs(&whole, part, ty.dtype)) {
            let row;
            (row, rest) = rest.split_at(run.len());
            self.stripe[run.start - start..run.end - start].copy_from_slice(row);
        }
    }
}

/// Reads `parts` into `bytes` from `offset` on. Even if that fails, `bytes` has room for them.
fn pack(array: &DeviceArray, parts: &[IndexBox], bytes: &mut Vec<u8>, offset: usize) -> Result<()> {
    let size = |part| byte_count(part, array.ty().dtype);
    let end = offset + parts.iter().map(size).sum::<usize>();
    bytes.resize(end.max(bytes.len()), 0);
    let mut start = offset;
    for part in parts {
        array.read_region(part, &mut bytes[start..][..size(part)])?;
        start += size(part);
    }
    Ok(())
}
