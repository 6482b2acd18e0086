//! A Zarr group that grows by a snapshot at a time, along the dimension `call`.
//!
//! A snapshot's chunks lie beyond the arrays' ends until it is published, so no reader sees them.

use std::path::{Path, PathBuf};

use irc_ir::{Error, Rank, Result, ensure};
use irc_runtime::comm::share;
use irc_runtime::{DeviceArray, PartialFolder};
use itertools::{Itertools, izip};
use serde_json::Value;

use super::catalogue::Catalogue;
use super::chunks::Chunks;
use super::metadata::{self, CALLS_A_CHUNK, Encoding, Group, Kind};
use super::{CALL, DOCUMENT, invalid};
use crate::durability::Outlasts;
use crate::files;
use crate::snapshots::{Opening, Series, Write, check_in_place};

/// The attribute that says which job a series is of.
const RUN: &str = "irc_run";

pub struct ZarrSeries {
    path: PathBuf,
    names: Vec<String>,
    group: Group,
    /// The call of each snapshot that has been published.
    calls: Vec<u64>,
    /// How many snapshots have been captured, with those.
    captured: usize,
    /// How many of the published ones are known to outlast a loss of power.
    synced: usize,
    outlasts: Outlasts,
    /// The root's.
    catalogue: Option<Catalogue>,
}

impl ZarrSeries {
    /// Begins a series, or goes on with the job's own. Collective.
    pub fn open(opening: &Opening) -> Result<Self> {
        let Opening {
            session,
            path,
            fields,
            ..
        } = *opening;
        let decls = fields.iter().map(|it| (it.name.as_str(), &*it.decl));
        let encoding = Encoding {
            compresses: opening.compresses,
            has_checksums: false,
        };
        let members = metadata::members(opening.mesh, decls, Kind::Series, encoding)?;
        let mut fresh = Group::new(Kind::Series, members);
        fresh
            .attributes
            .insert(RUN.into(), opening.position.run.as_str().into());

        let mut catalogue = None;
        let (group, calls): (String, _) = share(session.world(), Rank(0), || {
            let (group, calls) = find_or_begin(opening, fresh)?;
            let documents = documents(&group, calls.len());
            catalogue = Some(Catalogue::open(path, &documents, opening.outlasts)?);
            Ok((serde_json::to_string(&group).map_err(invalid)?, calls))
        })?;
        files::check_shared(session, &path.join(DOCUMENT))?;
        let mut series = Self {
            path: path.to_owned(),
            names: fields.iter().map(|field| field.name.clone()).collect(),
            group: serde_json::from_str(&group).map_err(invalid)?,
            calls,
            captured: 0,
            synced: 0,
            outlasts: opening.outlasts,
            catalogue,
        };
        session.agree(series.cut_back(opening.position.done))?;
        Ok(series)
    }

    /// Drops the snapshots that the job will make again, and any that was never published.
    fn cut_back(&mut self, done: u64) -> Result<()> {
        // One may have been waiting to be published while the next was written.
        let begun = self.calls.len() + 2;
        self.calls.retain(|&call| call <= done);
        self.captured = self.calls.len();
        self.synced = self.calls.len();
        let Some(catalogue) = &self.catalogue else {
            return Ok(());
        };
        catalogue.publish(&documents(&self.group, self.calls.len()))?;
        let dropped = self.names.iter().cartesian_product(self.calls.len()..begun);
        dropped
            .map(|(name, snapshot)| chunk_path(&self.path, name, snapshot))
            .filter(|chunks| chunks.is_dir())
            .try_for_each(|chunks| files::remove_folder(&chunks))
    }

    /// The chunk of the coordinate that has the last call.
    fn write_last_calls(&self) -> Result<()> {
        let chunk = (self.calls.len() - 1) / CALLS_A_CHUNK;
        let calls = self.calls[chunk * CALLS_A_CHUNK..].iter().copied();
        let calls = calls.pad_using(CALLS_A_CHUNK, |_| 0);
        let path = chunk_path(&self.path, CALL, chunk);
        files::make_folder(files::folder_of(&path))?;
        let bytes = calls.flat_map(u64::to_le_bytes).collect_vec();
        self.outlasts.replace(&path, &bytes)?;
        self.outlasts.sync_folder(files::folder_of(&path))
    }
}

impl Series for ZarrSeries {
    fn capture(&mut self, _: u64, arrays: &[DeviceArray]) -> Result<Write> {
        let snapshot = self.captured;
        self.captured += 1;
        let members = with_length(&self.group, snapshot + 1).members;
        let capture = |(name, array): (&String, _)| {
            Chunks::capture(
                array,
                &self.path.join(name),
                &members[name],
                Some(snapshot as u64),
            )
        };
        let named = izip!(&self.names, arrays).unique_by(|&(name, _)| name);
        let chunks: Vec<_> = named.map(capture).try_collect()?;
        Ok(Box::new(|scratch| {
            chunks.into_iter().try_for_each(|it| it.write(scratch))
        }))
    }

    fn publish(&mut self, call: u64) -> Result<()> {
        self.calls.push(call);
        let Some(catalogue) = &self.catalogue else {
            return Ok(());
        };
        let published = check_in_place(&self.path.join(DOCUMENT))
            .and_then(|()| self.write_last_calls())
            .and_then(|()| catalogue.publish(&documents(&self.group, self.calls.len())));
        if published.is_err() {
            self.calls.pop();
        }
        published
    }

    fn sync(&mut self) -> Result<()> {
        if self.catalogue.is_none() {
            return Ok(());
        }
        for (name, snapshot) in self
            .names
            .iter()
            .cartesian_product(self.synced..self.calls.len())
        {
            // A scalar has one chunk in place of a folder, and an empty array has none.
            let chunks = chunk_path(&self.path, name, snapshot);
            if chunks.is_dir() {
                self.outlasts.sync_folders(&chunks)?;
            }
            if chunks.exists() {
                self.outlasts.sync_folder(files::folder_of(&chunks))?;
            }
        }
        self.synced = self.calls.len();
        let arrays = self.group.members.keys().map(|name| self.path.join(name));
        let around = [&self.path, files::folder_of(&self.path)].map(Path::to_owned);
        arrays
            .chain(around)
            .try_for_each(|folder| self.outlasts.sync_folder(&folder))
    }

    fn close(&mut self) -> Result<()> {
        self.catalogue
            .take_if(|_| !self.path.join(DOCUMENT).exists());
        let close = |it: Catalogue| it.close(&documents(&self.group, self.calls.len()));
        self.catalogue.take().map_or(Ok(()), close)
    }
}

/// The series that is at the path when this returns, and its calls.
fn find_or_begin(opening: &Opening, fresh: Group) -> Result<(Group, Vec<u64>)> {
    let path = opening.path;
    if files::is_occupied(path) {
        let (found, calls) = read(path, &fresh).map_err(|cause| opening.refusal(cause))?;
        let run = found.attributes.get(RUN).and_then(Value::as_str);
        if opening.goes_on_with(run.unwrap_or_default(), &calls)? {
            if types(&found) != types(&fresh) {
                return Err(opening.refusal(Error::new("its arrays have been changed")));
            }
            return Ok((found, calls));
        }
    }
    opening.warn_of_gap(0);
    let partial = PartialFolder::create(path)?;
    for (document, text) in documents(&fresh, 0) {
        opening
            .outlasts
            .write(&partial.path().join(document), text.as_bytes())?;
    }
    partial.commit().map(|()| (fresh, Vec::new()))
}

/// What the series at `path` has of the arrays of `wanted`, and its calls.
fn read(path: &Path, wanted: &Group) -> Result<(Group, Vec<u64>)> {
    ensure!(
        Kind::Series.is_at(path),
        "it is not a series that irc wrote"
    );
    let group = Group::read(path, wanted.members.keys())?;
    let has_length = |array: &Value| array["shape"][0].is_u64();
    ensure!(
        group.members.values().all(has_length),
        "its metadata is damaged"
    );
    let length = group
        .members
        .get(CALL)
        .and_then(|it| it["shape"][0].as_u64());
    let length = length.ok_or_else(|| Error::new("it has no calls"))? as usize;
    let mut calls = Vec::new();
    for chunk in 0..length.div_ceil(CALLS_A_CHUNK) {
        let bytes = files::read(&chunk_path(path, CALL, chunk))?.unwrap_or_default();
        ensure!(bytes.len() == 8 * CALLS_A_CHUNK, "its calls are damaged");
        calls.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    }
    calls.truncate(length);
    Ok((group, calls))
}

/// The chunk, or the folder of those, with this first index.
fn chunk_path(group: &Path, array: &str, index: usize) -> PathBuf {
    group.join(array).join(format!("c/{index}"))
}

fn with_length(group: &Group, length: usize) -> Group {
    let mut group = group.clone();
    for array in group.members.values_mut() {
        array["shape"][0] = length.into();
    }
    group
}

fn documents(group: &Group, length: usize) -> Vec<(PathBuf, String)> {
    with_length(group, length).documents()
}

/// What must stay the same in a series, whatever its chunks and codecs.
fn types(group: &Group) -> Vec<(String, [Value; 2])> {
    let members = with_length(group, 0).members.into_iter();
    let ty =
        |(name, mut array): (_, Value)| (name, ["data_type", "shape"].map(|it| array[it].take()));
    members.map(ty).collect()
}
