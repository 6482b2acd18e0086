//! An array that stays on its devices between calls.

use std::sync::Arc;

use irc_ir::schedule::{ArrayDecl, Layout};
use irc_ir::{ArrayType, IndexBox, Partition, Rank, Result, ensure};
use smallvec::SmallVec;

use crate::Runtime;
use crate::backend::{Address, BoxCopy, DeviceId, Strided};
use crate::memory::{Buffer, is_sole};

/// Rows are moved through the host in runs of at most this many bytes, gaps included.
const STAGING_BYTES: i64 = 4 << 20;

/// A buffer for each of a mesh's devices in this process. Each is counted on its own, and whoever
/// holds the only reference to one may overwrite it.
pub(crate) type Shards = SmallVec<[Arc<Buffer>; 4]>;

/// A distributed array: this process's shards of it. Clones share the memory, and a call reuses the
/// memory of an argument that has no clone.
#[derive(Clone)]
pub struct DeviceArray {
    pub(crate) runtime: Runtime,
    pub(crate) decl: Arc<ArrayDecl>,
    pub(crate) shards: Shards,
}

impl DeviceArray {
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn decl(&self) -> &ArrayDecl {
        &self.decl
    }

    pub fn ty(&self) -> &ArrayType {
        &self.decl.ty
    }

    pub fn partition(&self) -> &Partition {
        self.decl.partition()
    }

    /// The global indices that `rank` owns.
    pub fn owned(&self, rank: Rank) -> IndexBox {
        self.partition().owned(self.runtime.mesh(), rank)
    }

    /// Where the memory of `rank`'s shard starts. It tells buffers apart on one device.
    pub fn address(&self, rank: Rank) -> Result<u64> {
        Ok(self.buffer(rank)?.address().0)
    }

    /// Fills `region`, which one of this process's ranks owns, from row-major bytes. Each replica
    /// is written separately.
    pub fn write(&mut self, rank: Rank, region: &IndexBox, bytes: &[u8]) -> Result<()> {
        ensure!(
            is_sole(self.buffer(rank)?),
            "an array that has clones cannot be written"
        );
        let (device, origin) = self.locate(rank, region, bytes.len())?;
        let layout = &self.decl.layout;
        let owned = self.owned(rank);
        let mut backend = self.runtime.backend();
        let copy = BoxCopy {
            from: Strided::dense(Address(0), layout.dtype, region),
            to: place(layout, origin, region),
            shape: region.shape(),
            element_size: layout.dtype.size(),
        };
        if region.is_empty() || backend.upload_box(device, &copy, bytes)? {
            return Ok(());
        }
        let mut staging = Vec::new();
        // Gaps may be overwritten only if they are ghosts or padding, not other owned cells.
        let whole_rows = region.iter().skip(1).eq(owned.iter().skip(1));
        for run in runs(layout, region, whole_rows) {
            let packed = &bytes[run.packed.clone()];
            if run.span == packed.len() {
                backend.upload(device, origin.offset(run.start), packed)?;
                continue;
            }
            staging.resize(run.span, 0);
            for (row, at) in packed.chunks(packed.len() / run.rows.len()).zip(run.rows) {
                staging[at..at + row.len()].copy_from_slice(row);
            }
            backend.upload(device, origin.offset(run.start), &staging)?;
        }
        Ok(())
    }

    /// Reads `region`, which one of this process's ranks owns, into row-major bytes.
    pub fn read(&self, rank: Rank, region: &IndexBox, bytes: &mut [u8]) -> Result<()> {
        let (device, origin) = self.locate(rank, region, bytes.len())?;
        let layout = &self.decl.layout;
        let mut backend = self.runtime.backend();
        let copy = BoxCopy {
            from: place(layout, origin, region),
            to: Strided::dense(Address(0), layout.dtype, region),
            shape: region.shape(),
            element_size: layout.dtype.size(),
        };
        if region.is_empty() || backend.download_box(device, &copy, bytes)? {
            return Ok(());
        }
        let mut staging = Vec::new();
        for run in runs(layout, region, true) {
            let packed = &mut bytes[run.packed.clone()];
            if run.span == packed.len() {
                backend.download(device, origin.offset(run.start), packed)?;
                continue;
            }
            staging.resize(run.span, 0);
            backend.download(device, origin.offset(run.start), &mut staging)?;
            for (row, at) in packed
                .chunks_mut(run.packed.len() / run.rows.len())
                .zip(run.rows)
            {
                row.copy_from_slice(&staging[at..at + row.len()]);
            }
        }
        Ok(())
    }

    /// The device of `rank`, and the address of global index 0 on it.
    fn locate(&self, rank: Rank, region: &IndexBox, bytes: usize) -> Result<(DeviceId, Address)> {
        let buffer = self.buffer(rank)?;
        let owned = self.owned(rank);
        ensure!(
            region.len() == owned.len() && owned.covers(region),
            "rank {} owns {owned}, not {region}",
            rank.0
        );
        let wanted = region.volume() as usize * self.ty().dtype.size();
        ensure!(
            bytes == wanted,
            "{region} of {} has {wanted} bytes, not {bytes}",
            self.ty()
        );
        let origin = buffer.address().offset(self.decl.layout.origin(&owned));
        Ok((buffer.device(), origin))
    }

    pub(crate) fn buffer(&self, rank: Rank) -> Result<&Arc<Buffer>> {
        Ok(&self.shards[self.runtime.member(rank)?.shard])
    }
}

/// Where `region` lies, if global index 0 is at `origin`.
fn place(layout: &Layout, origin: Address, region: &IndexBox) -> Strided {
    Strided {
        start: origin.offset(layout.offset(&region.start())),
        strides: layout.strides.clone(),
    }
}

/// Consecutive rows of a region that one transfer moves.
struct Run {
    /// Bytes from global index 0 to the first row.
    start: i64,
    /// Bytes from the start of the first row to the end of the last.
    span: usize,
    /// Where each row starts within the span.
    rows: Vec<usize>,
    /// The same rows in the caller's bytes.
    packed: std::ops::Range<usize>,
}

fn runs<'a>(
    layout: &'a Layout,
    region: &IndexBox,
    bridge_gaps: bool,
) -> impl Iterator<Item = Run> + 'a {
    // Trailing dimensions that leave no gap make one long row.
    let mut firsts = region.clone();
    let mut row = 1;
    for (range, &stride) in firsts.iter_mut().zip(&layout.strides).rev() {
        if stride != row || range.is_empty() {
            break;
        }
        row *= range.len();
        range.hi = range.lo + 1;
    }
    let row = row as usize * layout.dtype.size();
    let mut starts = firsts
        .points()
        .map(|index| layout.offset(&index))
        .peekable();
    let mut done = 0;
    std::iter::from_fn(move || {
        let start = *starts.peek()?;
        let joins = |&next: &i64| {
            next == start || (bridge_gaps && next + row as i64 - start <= STAGING_BYTES)
        };
        let rows: Vec<_> = std::iter::from_fn(|| starts.next_if(joins))
            .map(|at| (at - start) as usize)
            .collect();
        let packed = done..done + rows.len() * row;
        done = packed.end;
        Some(Run {
            start,
            span: rows.last()? + row,
            rows,
            packed,
        })
    })
}
