//! Writes some arrays as a Zarr group.

use std::path::{Path, PathBuf};

use irc_ir::{Error, Rank, Result};
use irc_runtime::comm::share;
use irc_runtime::session::Session;
use irc_runtime::{DeviceArray, PartialFolder};

use super::chunks::Chunks;
use super::metadata::{self, Encoding, Group, Kind, Members};
use super::{DOCUMENT, check_name};
use crate::durability::Outlasts::PowerLoss;
use crate::files;
use crate::sink::Scratch;

/// Saves arrays of one runtime. The group gets its name only when it is whole. Collective.
pub fn save(
    session: &Session,
    path: &Path,
    arrays: &[(&str, &DeviceArray)],
    compresses: bool,
) -> Result<()> {
    let path = &session.agree(files::destination(path))?;
    let mut partial = None;
    let name: PathBuf = share(session.world(), Rank(0), || {
        let folder = partial.insert(begin(path)?);
        Ok(folder.path().file_name().unwrap_or_default().into())
    })?;
    let encoding = Encoding {
        compresses,
        has_checksums: false,
    };
    write_group(session, &path.with_file_name(name), arrays, encoding)
        .map_err(|error| error.context(path.display()))?;
    session.on_root(|| partial.map_or(Ok(()), PartialFolder::commit))
}

/// Finds out before a long run whether arrays of these names can be saved after it.
pub fn check_destination(path: &Path, names: &[String]) -> Result<()> {
    names.iter().try_for_each(|name| check_name(name))?;
    begin(&files::destination(path)?).map(drop)
}

fn begin(path: &Path) -> Result<PartialFolder> {
    if files::is_occupied(path) && !Kind::Arrays.is_at(path) {
        let message = format!(
            "{} is not a group of outputs that irc wrote",
            path.display()
        );
        return Err(Error::new(message).with_help("remove it, or choose another path"));
    }
    PartialFolder::create(path)
}

/// Fills a folder that no reader looks at yet. Each file is synced by its writer. Collective.
pub(crate) fn write_group(
    session: &Session,
    folder: &Path,
    arrays: &[(&str, &DeviceArray)],
    encoding: Encoding,
) -> Result<()> {
    let decls = arrays.iter().map(|&(name, array)| (name, array.decl()));
    let members = match arrays.first() {
        Some((_, any)) => metadata::members(any.runtime().mesh(), decls, Kind::Arrays, encoding)?,
        None => Members::new(),
    };
    session.on_root(|| {
        let write =
            |(path, text): (_, String)| PowerLoss.write(&folder.join(path), text.as_bytes());
        Group::new(Kind::Arrays, members.clone())
            .documents()
            .into_iter()
            .try_for_each(write)
    })?;
    files::check_shared(session, &folder.join(DOCUMENT))?;
    let mut scratch = Scratch::new(PowerLoss);
    for &(name, array) in arrays {
        let chunks = Chunks::capture(array, &folder.join(name), &members[name], None)?;
        session.agree(chunks.write(&mut scratch))?;
    }
    Ok(())
}
