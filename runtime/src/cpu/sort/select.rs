//! Finds the few least keys of a row in one pass.
//!
//! Candidates gather in a buffer. Whenever that fills, the best are kept, and the worst of those is
//! the bar that later keys must pass. Most keys then cost one comparison.

use super::entry::{Entry, fill};

/// This many keys are held to the bar at once, by a loop that is vectorised.
const GROUP: usize = 32;

/// The entries that the buffer needs, to find `count` among `len` keys.
pub(super) fn room(count: usize, len: usize) -> usize {
    len.min(2 * count + 4 * GROUP)
}

/// Leaves the `count` least at the start of `entries`, in order of position. The first key is at
/// position `first`. Both buffers have the [`room`].
pub(super) fn least<E: Entry>(
    keys: &[E::Key],
    first: usize,
    count: usize,
    entries: &mut [E],
    spare: &mut [E],
) {
    let room = room(count, keys.len());
    fill(&mut entries[..room], keys, first);
    if count >= keys.len() {
        return;
    }
    let mut bar = keep_least(&mut entries[..room], count, spare);
    let mut len = count;
    for (number, group) in keys[room..].chunks(GROUP).enumerate() {
        // A key that only equals the bar comes later, and so loses the tie.
        if !group.iter().fold(false, |any, &key| any | (key < bar)) {
            continue;
        }
        for (offset, &key) in group.iter().enumerate() {
            entries[len] = E::new(key, first + room + number * GROUP + offset);
            len += usize::from(key < bar);
        }
        if len + GROUP > room {
            bar = keep_least(&mut entries[..len], count, spare);
            len = count;
        }
    }
    keep_least(&mut entries[..len], count, spare);
}

/// Moves the `count` least entries to the start, in the order that they have. Returns the greatest
/// of their keys.
pub(super) fn keep_least<E: Entry>(entries: &mut [E], count: usize, spare: &mut [E]) -> E::Key {
    let copy = &mut spare[..entries.len()];
    copy.copy_from_slice(entries);
    let worst = *copy.select_nth_unstable(count - 1).1;
    let mut kept = 0;
    for next in 0..entries.len() {
        let entry = entries[next];
        entries[kept] = entry;
        kept += usize::from(entry <= worst);
    }
    worst.key()
}
