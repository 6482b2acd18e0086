//! The arrays that a kernel is called with, as the kernel names them.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// One of a kernel's operands. Those that it loads and those that it stores are numbered apart, so
/// either list can change without the other's ids changing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OperandId {
    /// A position in [`Launch::inputs`](super::Launch::inputs), printed `in0`, `in1`, …
    Loaded(usize),
    /// A position in [`Launch::outputs`](super::Launch::outputs), printed `out0`, `out1`, …
    Stored(usize),
}

impl OperandId {
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Stored(_))
    }
}

/// Two operands that may be one buffer. No point then loads an element that another stores, and a
/// point must load its own element before it stores it, and only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Alias {
    pub loaded: OperandId,
    pub stored: OperandId,
}

/// A `T` for each operand of a kernel. It iterates in the order of the kernel's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PerOperand<T> {
    pub loaded: Vec<T>,
    pub stored: Vec<T>,
}

impl<T> Default for PerOperand<T> {
    fn default() -> Self {
        Self {
            loaded: Vec::new(),
            stored: Vec::new(),
        }
    }
}

impl<T> PerOperand<T> {
    pub fn len(&self) -> usize {
        self.loaded.len() + self.stored.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.loaded.iter().chain(&self.stored)
    }

    pub fn ids(&self) -> impl Iterator<Item = OperandId> + Clone + use<T> {
        let loaded = (0..self.loaded.len()).map(OperandId::Loaded);
        let stored = (0..self.stored.len()).map(OperandId::Stored);
        loaded.chain(stored)
    }

    /// Where the operand comes in [`iter`](Self::iter).
    pub fn position(&self, operand: OperandId) -> usize {
        match operand {
            OperandId::Loaded(position) => position,
            OperandId::Stored(position) => self.loaded.len() + position,
        }
    }

    pub fn get(&self, operand: OperandId) -> Option<&T> {
        match operand {
            OperandId::Loaded(position) => self.loaded.get(position),
            OperandId::Stored(position) => self.stored.get(position),
        }
    }

    /// A `U` for each of the same operands.
    pub fn map<U>(&self, mut make: impl FnMut(OperandId, &T) -> U) -> PerOperand<U> {
        let mut side = |items: &[T], id: fn(usize) -> OperandId| {
            let items = items.iter().enumerate();
            items.map(|(k, item)| make(id(k), item)).collect()
        };
        PerOperand {
            loaded: side(&self.loaded, OperandId::Loaded),
            stored: side(&self.stored, OperandId::Stored),
        }
    }

    pub fn push_loaded(&mut self, item: T) -> OperandId {
        self.loaded.push(item);
        OperandId::Loaded(self.loaded.len() - 1)
    }

    pub fn push_stored(&mut self, item: T) -> OperandId {
        self.stored.push(item);
        OperandId::Stored(self.stored.len() - 1)
    }

    /// The loaded operand that has `item`, which is added if there is none.
    pub fn intern_loaded(&mut self, item: T) -> OperandId
    where
        T: PartialEq,
    {
        match self.loaded.iter().position(|known| *known == item) {
            Some(position) => OperandId::Loaded(position),
            None => self.push_loaded(item),
        }
    }
}

impl<T> Index<OperandId> for PerOperand<T> {
    type Output = T;

    fn index(&self, operand: OperandId) -> &T {
        match operand {
            OperandId::Loaded(position) => &self.loaded[position],
            OperandId::Stored(position) => &self.stored[position],
        }
    }
}

impl<T> IndexMut<OperandId> for PerOperand<T> {
    fn index_mut(&mut self, operand: OperandId) -> &mut T {
        match operand {
            OperandId::Loaded(position) => &mut self.loaded[position],
            OperandId::Stored(position) => &mut self.stored[position],
        }
    }
}
