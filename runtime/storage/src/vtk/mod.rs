//! A series that ParaView opens: a `.pvd` file that lists the frames, and a folder that holds them.
//!
//! A frame has an image for each shape of array, and an image has a piece from each process. No
//! reader finds a frame until the list is replaced by one that names it.

mod collection;
mod image;
mod xml;

use std::path::{Path, PathBuf};

use irc_ir::{Rank, Result};
use irc_runtime::DeviceArray;
use irc_runtime::comm::share;
use itertools::Itertools;

use self::collection::{Collection, DataSet};
use self::image::Image;
use crate::durability::Outlasts;
use crate::files;
use crate::snapshots::{Opening, Series, Write, check_in_place};

pub struct VtkSeries {
    path: PathBuf,
    /// The frames' folder, from that of the list.
    frames: String,
    images: Vec<Image>,
    /// The calls whose frames may not yet outlast a loss of power.
    unsynced: Vec<u64>,
    outlasts: Outlasts,
    /// The root's.
    collection: Option<Collection>,
}

impl VtkSeries {
    /// Begins a series, or goes on with the job's own. Collective.
    pub fn open(opening: &Opening) -> Result<Self> {
        let Opening { session, path, .. } = *opening;
        let mut collection = None;
        let frames: String = share(session.world(), Rank(0), || {
            Ok(collection.insert(find_or_begin(opening)?).frames.clone())
        })?;
        files::check_shared(session, &path.with_file_name(&frames))?;
        Ok(Self {
            path: path.to_owned(),
            frames,
            images: Image::all_of(opening.fields),
            unsynced: Vec::new(),
            outlasts: opening.outlasts,
            collection,
        })
    }
}

impl Series for VtkSeries {
    fn capture(&mut self, call: u64, arrays: &[DeviceArray]) -> Result<Write> {
        let folder = self
            .path
            .with_file_name(&self.frames)
            .join(call.to_string());
        let capture = |image: &Image| image.capture(&folder, arrays);
        let pieces: Vec<_> = self.images.iter().map(capture).try_collect()?;
        Ok(Box::new(|scratch| {
            pieces.into_iter().try_for_each(|it| it.write(scratch))
        }))
    }

    fn publish(&mut self, call: u64) -> Result<()> {
        let Some(collection) = &mut self.collection else {
            return Ok(());
        };
        check_in_place(&self.path)?;
        self.unsynced.push(call);
        collection.extend(self.images.iter().map(|image| DataSet {
            timestep: call,
            part: image.part,
            file: format!("{}/{call}/{}", self.frames, image.file_name()),
        }));
        collection.write(&self.path, self.outlasts)
    }

    fn sync(&mut self) -> Result<()> {
        if self.collection.is_none() || !self.path.exists() {
            return Ok(());
        }
        let frames = self.path.with_file_name(&self.frames);
        for call in self.unsynced.drain(..) {
            self.outlasts.sync_folders(&frames.join(call.to_string()))?;
        }
        let mut around = [
            &frames,
            files::folder_of(&frames),
            files::folder_of(&self.path),
        ]
        .into_iter();
        around.try_for_each(|folder| self.outlasts.sync_folder(folder))
    }

    fn close(&mut self) -> Result<()> {
        self.sync()
    }
}

/// The list that is at the path when this returns. Its folder has no later frames.
fn find_or_begin(opening: &Opening) -> Result<Collection> {
    let Opening { path, position, .. } = *opening;
    let done = position.done;
    let mut collection = match Collection::read(path).map_err(|cause| opening.refusal(cause))? {
        Some(found) if opening.goes_on_with(&found.run, &found.calls())? => found,
        _ => {
            opening.warn_of_gap(0);
            Collection::new(position.run.clone())
        }
    };
    let name_of = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    // A copy of a list must leave the original's frames alone.
    if collection.name != name_of(path) {
        let all_runs = path.with_extension("frames");
        let mut own = all_runs.join(&position.run);
        if own.exists() {
            own = files::unused_name(&own);
        }
        collection.name = name_of(path);
        collection.frames = format!("{}/{}", name_of(&all_runs), name_of(&own));
    }
    collection.cut_back(done);
    let frames = path.with_file_name(&collection.frames);
    collection.write(path, opening.outlasts)?;
    files::make_folder(&frames)?;
    for frame in files::entries(&frames)? {
        let call = frame
            .file_name()
            .and_then(|name| name.to_str()?.parse::<u64>().ok());
        if call.is_some_and(|call| call > done) {
            files::remove_folder(&frame)?;
        }
    }
    Ok(collection)
}
