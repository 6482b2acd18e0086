//! Words that kernels read from a global variable of their module, and not from their parameters.
//!
//! A small kernel writes them. Unlike an upload, that needs no host memory to stay alive, so a
//! graph can hold it. Its one parameter is a table: the position of the first word, and then up to
//! [`BATCH`] words, one for each thread.

use irc_ir::schedule::Kernel;

use super::queue::{Command, Entry};
use super::{Geometry, Grid};

pub const KERNEL: &str = "set_globals";
pub const BATCH: usize = 256;

/// The position of a number that kernels add to their step word, so that one graph serves any
/// stretch of a loop.
pub const STEP: usize = 0;
/// The position of the argument words that follow the first [`DIRECT_WORDS`].
pub const OVERFLOW: usize = 1;
/// The words that may be parameters: 4 KiB, which every driver takes.
pub const DIRECT_WORDS: usize = 512;

/// The words that a kernel needs the variable to have. If none needs any, the module has neither it
/// nor [`KERNEL`].
pub fn capacity(kernel: &Kernel, geometry: &Geometry) -> usize {
    let overflow = (kernel.word_count() + geometry.word_count()).saturating_sub(DIRECT_WORDS);
    if overflow > 0 || kernel.reads_step() {
        OVERFLOW + overflow
    } else {
        0
    }
}

/// The launches that put `words` at `position` and after.
pub(super) fn commands(position: usize, words: &[i64]) -> impl Iterator<Item = Command> {
    words
        .chunks(BATCH)
        .zip((position as i64..).step_by(BATCH))
        .map(|(batch, position)| {
            let mut table = [&[position], batch].concat();
            table.resize(1 + BATCH, 0);
            Command {
                entry: Entry::SetGlobals,
                grid: Grid {
                    blocks: [1, 1],
                    threads: batch.len() as u32,
                },
                words: table,
            }
        })
}
