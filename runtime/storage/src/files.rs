//! Steps on the file system that several formats share.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use irc_ir::{Error, Result, ensure};
use irc_runtime::file_error;
use irc_runtime::session::Session;

pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(file_error("make the directory", path))
}

/// It need not be there.
pub fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(file_error("remove", path)(cause)),
        _ => Ok(()),
    }
}

/// Nothing, if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(file_error("read", path)),
    }
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<_, _>>()
    };
    list().map_err(file_error("read", folder))
}

pub fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// The first of `run.1.zarr`, `run.2.zarr`… that names nothing.
pub fn unused_name(path: &Path) -> PathBuf {
    let suffix = path.extension().map(|it| format!(".{}", it.display()));
    let suffix = suffix.unwrap_or_default();
    let mut names = (1..).map(|number| path.with_extension(format!("{number}{suffix}")));
    let unused = names.find(|name| !name.is_symlink() && !name.exists());
    unused.expect("there is no last number")
}

/// Gives it a name that nothing has, and tells the user.
pub fn set_aside(session: &Session, path: &Path, reason: &str) -> Result<()> {
    let aside = unused_name(path);
    fs::rename(path, &aside).map_err(file_error("move", path))?;
    let [path, aside] = [path, &aside].map(Path::display);
    session.warn(Error::new(format!("{path} {reason}, and is now {aside}")));
    Ok(())
}

/// The file or folder that is to be replaced: that to which a link leads, by a path that ends in its
/// name.
pub fn destination(path: &Path) -> Result<PathBuf> {
    let path = path.components().as_path();
    ensure!(
        path.file_name().is_some(),
        "{} ends in no name",
        path.display()
    );
    match path.is_symlink() {
        true => fs::canonicalize(path).map_err(file_error("follow the link", path)),
        false => Ok(path.to_owned()),
    }
}

/// Whether there is anything at `path`, other than an empty folder.
pub fn is_occupied(path: &Path) -> bool {
    path.exists() && !entries(path).is_ok_and(|entries| entries.is_empty())
}

/// Fails unless every process sees what the root has made. Each would otherwise write its part
/// where no reader finds it. Collective.
pub fn check_shared(session: &Session, path: &Path) -> Result<()> {
    let found = fs::metadata(path).map_err(|cause| {
        file_error("find", path)(cause)
            .with_help("all ranks must see the same directory, on a file system that they share")
    });
    session.agree(found).map(drop)
}
