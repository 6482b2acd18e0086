//! Writes distributed arrays as `.npy` files. Under MPI all ranks write to one file, on a file
//! system that they share.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use irc_ir::{Rank, Result};
use itertools::{Itertools, izip};

use super::encode_header;
use crate::comm::{agree, share};
use crate::regions::runs;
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
    let written = izip!(arrays, temporary_names)
        .try_for_each(|((path, array), name)| write_part(array, path.with_file_name(name), path));
    agree(world, written)?;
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

fn write_part(array: &DeviceArray, temporary: PathBuf, path: &Path) -> Result<()> {
    let Some(region) = array.own_region() else {
        return Ok(());
    };
    let ty = array.ty();
    let failed = file_error("write", path);
    let file = OpenOptions::new()
        .write(true)
        .open(temporary)
        .map_err(|cause| {
            failed(cause).with_help(
                "all ranks must see the same directory, on a file system that they share",
            )
        })?;
    let whole = ty.bounds();
    let data_start = encode_header(ty).len();
    array.visit(&region, |chunk, bytes| {
        let mut rows = runs(&whole, chunk, ty.dtype).peekable();
        let length = rows.peek().map_or(1, ExactSizeIterator::len);
        izip!(rows, bytes.chunks(length))
            .try_for_each(|(run, row)| file.write_all_at(row, (data_start + run.start) as u64))
            .map_err(&failed)
    })?;
    // Network file systems report a full disk only now, and only now can other machines see the
    // data.
    file.sync_data().map_err(&failed)
}
