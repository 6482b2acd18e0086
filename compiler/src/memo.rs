//! A bounded table of values that are slow to make. Threads that want the same one make it once.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::Result;

type Slot<V> = Arc<OnceLock<Result<Arc<V>>>>;

pub(crate) struct Memo<K, V> {
    /// The most recently used first, so a loop finds its entry at once, with no key to build or
    /// hash.
    entries: Mutex<Vec<(K, Slot<V>)>>,
    capacity: usize,
}

impl<K: PartialEq, V> Memo<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            entries: Mutex::default(),
            capacity,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The value of the key that `matches`, if it is ready.
    pub fn find(&self, matches: impl Fn(&K) -> bool) -> Option<Arc<V>> {
        promote(&mut self.entries(), matches)?
            .get()?
            .as_ref()
            .ok()
            .cloned()
    }

    /// A failure is not kept: its cause may pass, and its place in the source is no part of the
    /// key.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut entries = self.entries();
        let slot = promote(&mut entries, |known| *known == key)
            .cloned()
            .unwrap_or_else(|| {
                entries.insert(0, (key, Slot::default()));
                entries[0].1.clone()
            });
        entries.truncate(self.capacity);
        drop(entries);
        let made = slot.get_or_init(|| make().map(Arc::new)).clone();
        made.inspect_err(|_| {
            self.entries()
                .retain(|(_, other)| !Arc::ptr_eq(other, &slot))
        })
    }

    fn entries(&self) -> MutexGuard<'_, Vec<(K, Slot<V>)>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn promote<K, S>(entries: &mut [(K, S)], matches: impl Fn(&K) -> bool) -> Option<&S> {
    let position = entries.iter().position(|(key, _)| matches(key))?;
    if position > 0 {
        entries[..=position].rotate_right(1);
    }
    Some(&entries[0].1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_goes_first() {
        let memo = Memo::new(2);
        for key in [1, 2, 1, 3] {
            memo.get_or_make(key, || Ok(10 * key)).unwrap();
        }
        assert_eq!(
            [1, 2, 3].map(|key| memo.find(|&known| known == key).map(|v| *v)),
            [Some(10), None, Some(30)]
        );
    }

    #[test]
    fn a_failure_is_tried_again() {
        let memo = Memo::new(2);
        assert!(
            memo.get_or_make(1, || Err(irc_ir::Error::new("no memory").into()))
                .is_err()
        );
        assert_eq!(*memo.get_or_make(1, || Ok(10)).unwrap(), 10);
    }
}
