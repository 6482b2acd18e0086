//! Files and folders that get their names only when whole. Until then they are hidden, beside where they will
//! go.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use irc_ir::{Error, Result, ensure};
use tempfile::{NamedTempFile, TempDir};

/// The temporary names of this process's partial files.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An entry of [`UNFINISHED`]. Dropping it takes the entry out.
struct Listed(PathBuf);

impl Listed {
    /// Makes a file or a folder and lists it. No signal is served in between.
    fn make<T: AsRef<Path>>(
        destination: &Path,
        make: impl FnOnce() -> io::Result<T>,
    ) -> Result<(T, Self)> {
        let mut paths = unfinished();
        // The cause alone: tempfile adds the temporary name, which means nothing to the user.
        let made = make().map_err(|cause| file_error("write", destination)(cause.kind().into()))?;
        let path = made.as_ref().to_owned();
        paths.push(path.clone());
        Ok((made, Self(path)))
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        unfinished().retain(|path| *path != self.0);
    }
}

/// Makes the error for a failure to `verb` a file.
pub fn file_error(verb: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| io_error(&cause).context(format_args!("cannot {verb} {}", path.display()))
}

/// A wrong path or wrong contents are the caller's fault, and anything else the file system's.
pub(crate) fn io_error(cause: &io::Error) -> Error {
    use io::ErrorKind::*;
    let message = cause.to_string();
    match cause.kind() {
        NotFound | PermissionDenied | AlreadyExists | NotADirectory | IsADirectory => {
            Error::new(message)
        }
        InvalidFilename | InvalidInput | InvalidData | UnexpectedEof => Error::new(message),
        OutOfMemory => Error::out_of_memory(message),
        _ => Error::device(message),
    }
}

/// Whether `path` is a device, a pipe or an open file such as `/dev/stdout`: something to write to,
/// but never to replace.
pub fn is_stream(path: &Path) -> bool {
    let is_open_file = path.starts_with("/proc")
        || path.starts_with("/dev/fd")
        || path.parent() == Some("/dev".as_ref());
    is_open_file || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Gives `path` these contents, or leaves it as it was.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    if is_stream(path) {
        return fs::write(path, bytes).map_err(file_error("write", path));
    }
    let partial = PartialFile::create(path)?;
    partial
        .file()
        .write_all(bytes)
        .map_err(file_error("write", path))?;
    PartialFile::commit_all(vec![partial])
}

/// For a process that is about to die of a signal: removes its partial files, and blocks any thread
/// that would make or commit another.
pub fn remove_partial_files() {
    let paths = unfinished();
    for path in paths.iter() {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
    std::mem::forget(paths);
}

fn hidden(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(".irc-")
        .suffix(".partial")
        .permissions(Permissions::from_mode(mode));
    builder
}

/// A file being written. Dropping it removes it.
pub struct PartialFile {
    temporary: NamedTempFile,
    _listed: Listed,
    destination: PathBuf,
}

impl PartialFile {
    pub fn create(destination: &Path) -> Result<Self> {
        ensure!(
            !destination.is_dir(),
            "cannot write {}: it is a directory",
            destination.display()
        );
        ensure!(
            !is_stream(destination),
            "cannot write {}: it is not a regular file",
            destination.display()
        );
        let folder = destination.parent().unwrap_or(Path::new("."));
        let has_folder = folder.join(".").is_dir();
        ensure!(
            has_folder,
            "cannot write {}: there is no directory {}",
            destination.display(),
            folder.display()
        );
        let (temporary, listed) = Listed::make(destination, || hidden(0o666).tempfile_in(folder))?;
        Ok(Self {
            temporary,
            _listed: listed,
            destination: destination.to_owned(),
        })
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Where it is until it is committed.
    pub fn path(&self) -> &Path {
        self.temporary.path()
    }

    /// Gives the files their names. A signal that [`remove_partial_files`] serves comes before all
    /// or after all.
    pub fn commit_all(files: Vec<Self>) -> Result<()> {
        let _no_interruption = unfinished();
        files.iter().try_for_each(|file| {
            fs::rename(file.path(), &file.destination)
                .map_err(file_error("write", &file.destination))
        })
    }
}

/// A folder being filled. Dropping it removes it.
pub struct PartialFolder {
    temporary: TempDir,
    _listed: Listed,
    destination: PathBuf,
}

impl PartialFolder {
    /// Makes the folder round `destination` too.
    pub fn create(destination: &Path) -> Result<Self> {
        let parent = destination.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(parent).map_err(file_error("make the directory", parent))?;
        let (temporary, listed) = Listed::make(destination, || hidden(0o777).tempdir_in(parent))?;
        Ok(Self {
            temporary,
            _listed: listed,
            destination: destination.to_owned(),
        })
    }

    /// Where it is until it is committed.
    pub fn path(&self) -> &Path {
        self.temporary.path()
    }

    /// Gives it its name. A folder that has that name is removed.
    pub fn commit(self) -> Result<()> {
        let earlier = Self::create(&self.destination)?;
        let failed = file_error("write", &self.destination);
        let _no_interruption = unfinished();
        if !self.destination.exists() {
            return fs::rename(self.path(), &self.destination).map_err(&failed);
        }
        fs::rename(&self.destination, earlier.path()).map_err(&failed)?;
        let put_back = |_: &io::Error| drop(fs::rename(earlier.path(), &self.destination));
        fs::rename(self.path(), &self.destination)
            .inspect_err(put_back)
            .map_err(&failed)
    }
}
