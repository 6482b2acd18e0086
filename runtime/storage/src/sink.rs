//! Writes large files past the system's cache.
//!
//! Fresh pages for that cache cost more processor time than all else in a snapshot, and count against
//! a job's memory. Direct writes take whole blocks from aligned memory, so other bytes are staged.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use irc_ir::{DType, IndexBox, Result};
use irc_runtime::{Capture, HUGE_PAGE, conversion, file_error};
use memmap2::{Advice, MmapMut};

use crate::durability::Outlasts;

/// A multiple of any page's size, and of any disk's block.
const BLOCK: usize = 64 << 10;
const STAGE_BYTES: usize = 4 << 20;

const MOST_OPEN_FILES: usize = 32;

/// A shorter file is not worth the padding.
const LARGE_BYTES: usize = 1 << 20;

/// Memory from which a file can be written directly. It lies on huge pages: a disk is handed each
/// run of physical memory by itself, and small pages make a write several times as costly.
#[derive(Default)]
pub struct Aligned(Option<MmapMut>);

impl Aligned {
    fn take(&mut self, length: usize) -> io::Result<&mut [u8]> {
        let needed = length.next_multiple_of(HUGE_PAGE) + HUGE_PAGE;
        let memory = match self.0.take().filter(|memory| memory.len() >= needed) {
            Some(memory) => memory,
            None => MmapMut::map_anon(needed).inspect(|memory| {
                // The system may have no huge pages, and the bytes are the same without.
                let _ = memory.advise(Advice::HugePage);
            })?,
        };
        let start = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        Ok(&mut self.0.insert(memory)[start..][..length])
    }
}

/// A writer's memory, which is kept from one snapshot to the next.
pub struct Scratch {
    pub sink: Sink,
    /// For [`read_as`].
    pub memory: Aligned,
}

impl Scratch {
    pub fn new(outlasts: Outlasts) -> Self {
        Self {
            sink: Sink {
                outlasts,
                memory: Aligned::default(),
                unfinished: Vec::new(),
            },
            memory: Aligned::default(),
        }
    }
}

/// The bytes of `frame` as a file holds them, which is in `stored`.
pub fn read_as<'a>(
    capture: &Capture,
    frame: &IndexBox,
    stored: DType,
    memory: &'a mut Aligned,
) -> io::Result<Cow<'a, [u8]>> {
    let dtype = capture.dtype();
    let bytes = memory.take(frame.volume() as usize * dtype.size())?;
    capture.read(frame, bytes);
    Ok(match dtype == stored {
        true => Cow::Borrowed(bytes),
        false => Cow::Owned(conversion::cast(bytes, dtype, stored)),
    })
}

/// It keeps its memory from one file to the next.
pub struct Sink {
    outlasts: Outlasts,
    memory: Aligned,
    /// They are finished together, so that the disk flushes at most once.
    unfinished: Vec<(PathBuf, File)>,
}

impl Sink {
    /// Makes a file of at least `length` bytes, which `fill` writes. A [`finish`](Self::finish) must follow.
    pub fn write(
        &mut self,
        path: &Path,
        length: usize,
        fill: impl FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        if self.unfinished.len() == MOST_OPEN_FILES {
            self.finish()?;
        }
        let file = self.create(path, length, fill);
        let file = file.map_err(file_error("write", path))?;
        self.unfinished.push((path.to_owned(), file));
        Ok(())
    }

    /// Closes the files, and reports any write that has failed since.
    pub fn finish(&mut self) -> Result<()> {
        let mut unfinished = self.unfinished.drain(..);
        unfinished.try_for_each(|(path, file)| {
            self.outlasts
                .close(file)
                .map_err(file_error("write", &path))
        })
    }

    fn create(
        &mut self,
        path: &Path,
        length: usize,
        mut fill: impl FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        if length >= LARGE_BYTES {
            match self.create_directly(path, &mut fill) {
                // Not every file system has direct writes.
                Err(refusal) if refusal.kind() == ErrorKind::InvalidInput => {}
                outcome => return outcome,
            }
        }
        let mut file = File::create(path)?;
        fill(&mut file).map(|()| file)
    }

    fn create_directly(
        &mut self,
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true);
        let mut staged = Staged {
            file: options.custom_flags(libc::O_DIRECT).open(path)?,
            stage: self.memory.take(STAGE_BYTES)?,
            held: 0,
            length: 0,
        };
        fill(&mut staged).and_then(|()| staged.finish())
    }
}

struct Staged<'a> {
    file: File,
    stage: &'a mut [u8],
    /// The bytes on the stage.
    held: usize,
    /// All that it has been given.
    length: usize,
}

impl Staged<'_> {
    fn finish(mut self) -> io::Result<File> {
        let padded = self.held.next_multiple_of(BLOCK);
        self.file.write_all(&self.stage[..padded])?;
        self.file.set_len(self.length as u64)?;
        Ok(self.file)
    }
}

impl Write for Staged<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_aligned = self.held == 0 && bytes.as_ptr().addr().is_multiple_of(BLOCK);
        let mut taken = bytes.len() / BLOCK * BLOCK;
        if is_aligned && taken > 0 {
            self.file.write_all(&bytes[..taken])?;
        } else {
            taken = (&mut self.stage[self.held..]).write(bytes)?;
            self.held += taken;
        }
        if self.held == STAGE_BYTES {
            self.file.write_all(self.stage)?;
            self.held = 0;
        }
        self.length += taken;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_any_length_has_just_its_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mut sink = Scratch::new(Outlasts::Kill).sink;
        for length in [2 * STAGE_BYTES + 5, STAGE_BYTES, LARGE_BYTES + 1, 7, 0] {
            let mut memory = Aligned::default();
            let bytes = memory.take(length).unwrap();
            (0..length).for_each(|at| bytes[at] = (at % 251) as u8);
            let fill =
                |file: &mut dyn Write| bytes.chunks(999_983).try_for_each(|it| file.write_all(it));
            sink.write(&path, length, fill).unwrap();
            assert!(std::fs::read(&path).unwrap() == bytes, "{length}");
        }
    }
}
