//! Small dead buffers, kept from the pool while launches are held back for time tiling.
//!
//! Every tile reads a coefficient, so a later launch that was given the coefficient's buffer would
//! have to wait for them all, and the sweep would end there.

use crate::memory::Buffer;

/// A buffer is small beside an array that is this many times its size.
const SMALL: usize = 8;

/// A device's retired buffers may take the memory of its largest held-back array, over this.
const HELD_OVER_RETIRED: usize = 4;

/// `held_back` is the size of the largest array among the launches that are held back, or zero.
pub(super) fn is_small(bytes: usize, held_back: usize) -> bool {
    held_back > 0 && SMALL * bytes <= held_back
}

pub(super) struct Retired {
    buffers: Vec<Buffer>,
    /// For each device.
    bytes: Vec<usize>,
}

impl Retired {
    pub fn new(devices: usize) -> Self {
        Self {
            buffers: Vec::new(),
            bytes: vec![0; devices],
        }
    }

    /// Whether the device of `buffer` should run its launches rather than keep more.
    pub fn is_full_for(&self, buffer: &Buffer, held_back: usize) -> bool {
        HELD_OVER_RETIRED * self.bytes[buffer.device().0] > held_back
    }

    pub fn keep(&mut self, buffer: Buffer) {
        self.bytes[buffer.device().0] += buffer.bytes();
        self.buffers.push(buffer);
    }

    /// Returns them all to their pools.
    pub fn release(&mut self) {
        for buffer in self.buffers.drain(..) {
            self.bytes[buffer.device().0] = 0;
        }
    }
}
