//! The buffers of the arrays that exist at some point of a run.

use irc_ir::schedule::ArrayId;

use crate::array::Shards;

pub(super) struct Slots(Vec<Option<Shards>>);

impl Slots {
    pub fn new(arrays: usize) -> Self {
        Self(vec![None; arrays])
    }

    pub fn set(&mut self, array: ArrayId, shards: Shards) {
        self.0[array.index()] = Some(shards);
    }

    /// `None` if it was taken before.
    pub fn take(&mut self, array: ArrayId) -> Option<Shards> {
        self.0[array.index()].take()
    }
}

impl std::ops::Index<ArrayId> for Slots {
    type Output = Shards;

    fn index(&self, array: ArrayId) -> &Shards {
        self.0[array.index()]
            .as_ref()
            .expect("a verified schedule reads only arrays that exist")
    }
}
