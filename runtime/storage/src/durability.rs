//! What files must outlast, and the writing that sees to it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::path::Path;

use irc_ir::Result;
use irc_runtime::{PartialFile, file_error};

use crate::files::{entries, folder_of, make_folder};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlasts {
    /// The death of the job. The system puts the files on the disk in its own time.
    Kill,
    /// All that a job needs to resume must outlast this, and so must each later edition of its
    /// series' documents. A disk's flushes can cost as much as its writes.
    PowerLoss,
}

impl Outlasts {
    /// A network's file system may report a failed write only now, and only to this descriptor.
    pub fn close(self, file: File) -> io::Result<()> {
        if self == Self::PowerLoss {
            file.sync_all()?;
        }
        // Dropping it would ignore the outcome.
        // SAFETY: the file has given up its descriptor, so nothing else uses or closes it.
        match unsafe { libc::close(file.into_raw_fd()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// For a file that no reader looks for yet.
    pub fn write(self, path: &Path, bytes: &[u8]) -> Result<()> {
        make_folder(folder_of(path))?;
        let written = File::create(path).and_then(|file| self.fill(file, bytes));
        written.map_err(file_error("write", path))
    }

    /// Gives a file new contents in one step. It may have its old ones until its folder is
    /// [synced](Self::sync_folder).
    pub fn replace(self, path: &Path, bytes: &[u8]) -> Result<()> {
        let partial = PartialFile::create(path)?;
        let written = partial
            .file()
            .try_clone()
            .and_then(|file| self.fill(file, bytes));
        written.map_err(file_error("write", path))?;
        PartialFile::commit_all(vec![partial])
    }

    /// For the names in a folder.
    pub fn sync_folder(self, folder: &Path) -> Result<()> {
        let synced = match self {
            Self::Kill => Ok(()),
            Self::PowerLoss => File::open(folder).and_then(|it| it.sync_all()),
        };
        synced.map_err(file_error("write", folder))
    }

    /// The same, and for those in the folders within it.
    pub fn sync_folders(self, folder: &Path) -> Result<()> {
        if self == Self::Kill {
            return Ok(());
        }
        let mut inner = entries(folder)?.into_iter().filter(|entry| entry.is_dir());
        inner.try_for_each(|entry| self.sync_folders(&entry))?;
        self.sync_folder(folder)
    }

    fn fill(self, mut file: File, bytes: &[u8]) -> io::Result<()> {
        file.write_all(bytes)?;
        self.close(file)
    }
}
