//! Argument words past the limit on a kernel's parameters.
//!
//! They wait in a variable of the module, which a small kernel fills just before the launch. Unlike an upload, that
//! needs no host memory to stay alive, so a graph can hold it. Its one parameter is a table: the position of the first
//! word, and then [`BATCH`] words, one for each thread.

use super::Grid;

pub const KERNEL: &str = "stash_words";
/// The words that are parameters: 4 KiB, which every driver takes.
pub const DIRECT_WORDS: usize = 512;
pub const BATCH: usize = 256;

/// The words that the variable must hold for a kernel that takes `words`.
pub fn capacity(words: usize) -> usize {
    words.saturating_sub(DIRECT_WORDS).next_multiple_of(BATCH)
}

/// Calls `launch` with each grid and table that stash `words`.
pub(super) fn launches<E>(words: &[i64], mut launch: impl FnMut(Grid, &[i64]) -> Result<(), E>) -> Result<(), E> {
    words.chunks(BATCH).enumerate().try_for_each(|(position, batch)| {
        let mut table = [0; BATCH + 1];
        table[0] = (position * BATCH) as i64;
        table[1..=batch.len()].copy_from_slice(batch);
        launch(Grid { blocks: [1, 1], threads: BATCH as u32 }, &table)
    })
}
