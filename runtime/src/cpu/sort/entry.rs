//! A key and its position as one integer, so that no two tie and one comparison orders them.

pub(super) trait Entry: Copy + Ord + Send + Sync {
    type Key: Copy + Ord + Into<u64> + Sync;

    fn new(key: Self::Key, position: usize) -> Self;

    fn key(self) -> Self::Key;

    fn position(self) -> u32;
}

macro_rules! entry {
    ($entry:ty, $key:ty) => {
        impl Entry for $entry {
            type Key = $key;

            fn new(key: $key, position: usize) -> Self {
                Self::from(key) << <$key>::BITS | position as Self
            }

            fn key(self) -> $key {
                (self >> <$key>::BITS) as $key
            }

            fn position(self) -> u32 {
                self as u32
            }
        }
    };
}

entry!(u64, u32);
entry!(u128, u64);

/// Makes an entry of each key. The first is at position `first`.
pub(super) fn fill<E: Entry>(entries: &mut [E], keys: &[E::Key], first: usize) {
    for (position, (entry, &key)) in entries.iter_mut().zip(keys).enumerate() {
        *entry = E::new(key, first + position);
    }
}
