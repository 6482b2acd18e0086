//! Changes all the metadata of a group in one step.
//!
//! Each array of a series has its own document with its length, and xarray refuses a group whose
//! lengths differ. So while a job runs, each document is a symbolic link through one more link, to
//! one of two *editions* of them all. The next edition is written in the other's place, and one
//! rename turns that link to it. At the end the documents become plain files again.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use irc_ir::Result;
use irc_runtime::file_error;

use crate::durability::Outlasts;
use crate::files;

/// It lies in an array's folder, where readers look for no member of the group.
const EDITIONS: &str = "call/.editions";
const CURRENT: &str = "current";

/// Each document's path within the group, and its text.
pub type Documents = [(PathBuf, String)];

pub struct Catalogue {
    group: PathBuf,
    outlasts: Outlasts,
}

impl Catalogue {
    /// Takes over a group that has these documents now, as files or as links.
    pub fn open(group: &Path, documents: &Documents, outlasts: Outlasts) -> Result<Self> {
        let catalogue = Self {
            group: group.to_owned(),
            outlasts,
        };
        catalogue.publish(documents)?;
        for (path, _) in documents {
            let up: PathBuf = path.components().skip(1).map(|_| "..").collect();
            catalogue.link(
                &group.join(path),
                &up.join(EDITIONS).join(CURRENT).join(path),
            )?;
        }
        Ok(catalogue)
    }

    pub fn publish(&self, documents: &Documents) -> Result<()> {
        let editions = self.group.join(EDITIONS);
        let current = editions.join(CURRENT);
        if !current.is_symlink() {
            // A copy of the group may have a folder in place of the link.
            files::remove_folder(&current)?;
        }
        let is_first = fs::read_link(&current).is_ok_and(|edition| edition == Path::new("0"));
        let next = Path::new(if is_first { "1" } else { "0" });
        for (path, text) in documents {
            self.outlasts
                .write(&editions.join(next).join(path), text.as_bytes())?;
        }
        self.outlasts.sync_folders(&editions.join(next))?;
        self.link(&current, next)?;
        self.outlasts.sync_folder(&editions)
    }

    /// `documents` are those that were published last.
    pub fn close(&self, documents: &Documents) -> Result<()> {
        for (path, text) in documents {
            let path = self.group.join(path);
            self.outlasts.replace(&path, text.as_bytes())?;
            self.outlasts.sync_folder(files::folder_of(&path))?;
        }
        files::remove_folder(&self.group.join(EDITIONS))
    }

    /// Replaces whatever is at `path`, in one step.
    fn link(&self, path: &Path, target: &Path) -> Result<()> {
        let temporary = self.group.join(EDITIONS).join("link");
        // A job that was killed may have left it.
        let _ = fs::remove_file(&temporary);
        let linked = symlink(target, &temporary).and_then(|()| fs::rename(&temporary, path));
        linked.map_err(file_error("make the link", path))
    }
}
