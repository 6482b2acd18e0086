//! Reads a file that is meant to hold a program, and tells text from an `.ircx`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use irc_ir::{Error, Result, ensure};

use super::{Session, Spelling};
use crate::comm::insist_on_same;
use crate::ircx::{Container, Manifest};
use crate::{file_error, text};

/// A wrong file, or an endless one, must not exhaust the memory.
const MAX_FILE_BYTES: u64 = 1 << 30;

pub struct ProgramFile {
    /// Its path, for messages.
    pub name: String,
    /// Text is held as an `.ircx` would hold it, with no options and no code.
    pub contents: Container,
    pub is_ircx: bool,
}

impl ProgramFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::recognise(path, read_bounded(path)?, &Spelling::RUST)
    }

    pub fn from_text(name: String, source: Vec<u8>) -> Self {
        let manifest = Manifest {
            file: name.clone(),
            ..Manifest::default()
        };
        Self {
            name,
            contents: Container {
                manifest,
                source,
                executable: None,
            },
            is_ircx: false,
        }
    }

    fn recognise(path: &Path, bytes: Vec<u8>, spelling: &Spelling) -> Result<Self> {
        let name = path.display().to_string();
        if Container::recognises(&bytes) || path.extension() == Some("ircx".as_ref()) {
            return Ok(Self {
                contents: Container::from_bytes(&bytes).map_err(|error| error.context(&name))?,
                name,
                is_ircx: true,
            });
        }
        if bytes.starts_with(b"\x93NUMPY") || bytes.starts_with(b"PK\x03\x04") {
            return Err(Error::new(format!("{name} holds data, not a program"))
                .with_help(spelling.giving_data));
        }
        Ok(Self::from_text(name, bytes))
    }
}

impl Session {
    /// Every rank reads its own copy, and they must be the same. Collective.
    pub fn read(&self, path: &Path) -> Result<ProgramFile> {
        let bytes = self.agree(read_bounded(path))?;
        insist_on_same(self.world(), "programs", &bytes)?;
        self.agree(ProgramFile::recognise(path, bytes, self.spelling))
    }
}

fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(file_error("read", path))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        Unsupported: "{} is past the limit of {} a program",
        path.display(),
        text::bytes(MAX_FILE_BYTES)
    );
    Ok(bytes)
}
