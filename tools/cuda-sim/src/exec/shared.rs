//! A block's shared memory, and the detection of races in it.
//!
//! Two accesses race if different threads make them, not both only read or both are atomic, and no
//! barrier of the block (or of the warp, if they share one) lies between them. The order in which
//! the simulator ran them does not matter.

use super::access::Touch;
use crate::error::{Result, bail, ensure};
use crate::kernel::{Kernel, WARP};

/// The latest accesses of one kind to one cell.
#[derive(Clone, Copy, Default)]
struct Stamp {
    /// How many block barriers the launch had passed. Each block's start counts as one.
    epoch: u64,
    /// How many barriers the warp had passed.
    warp_epoch: u32,
    /// The lowest and highest of the threads that made them.
    first: u16,
    last: u16,
}

impl Stamp {
    #[inline]
    fn precedes(self, now: Self) -> bool {
        let warp = |thread: u16| usize::from(thread) / WARP;
        let same_warp = warp(self.first) == warp(now.first) && warp(self.last) == warp(now.first);
        self.epoch < now.epoch
            || (self.first, self.last) == (now.first, now.last)
            || (same_warp && self.warp_epoch < now.warp_epoch)
    }

    #[inline]
    fn add(&mut self, now: Self) {
        *self = if self.precedes(now) {
            now
        } else {
            Self {
                first: self.first.min(now.first),
                last: self.last.max(now.last),
                ..now
            }
        };
    }
}

pub struct Shared {
    pub bytes: Vec<u8>,
    /// A stamp for each [`Touch`], for each run of bytes that no access of the kernel divides.
    cells: Vec<[Stamp; 3]>,
    cell_shift: u32,
    /// Where dynamic shared memory starts.
    pub dynamic_start: usize,
    epoch: u64,
    block_epoch: u64,
    warp_epochs: [u32; 32],
}

impl Shared {
    pub fn new(kernel: &Kernel, dynamic: usize) -> Self {
        let granule = kernel.shared_granule.unwrap_or(16);
        let dynamic_start = kernel.shared.size.next_multiple_of(16);
        let size = dynamic_start + dynamic;
        Self {
            bytes: vec![0; size],
            cells: vec![Default::default(); size.div_ceil(granule)],
            cell_shift: granule.ilog2(),
            dynamic_start,
            epoch: 0,
            block_epoch: 0,
            warp_epochs: [0; 32],
        }
    }

    pub fn start_block(&mut self) {
        self.pass_barrier();
        self.block_epoch = self.epoch;
    }

    pub fn pass_barrier(&mut self) {
        self.epoch += 1;
    }

    pub fn pass_warp_barrier(&mut self, warp: usize) {
        self.warp_epochs[warp] += 1;
    }

    /// Checks and records an access that is in bounds and aligned.
    #[inline]
    pub fn touch(&mut self, touch: Touch, thread: usize, offset: usize, size: usize) -> Result {
        let now = Stamp {
            epoch: self.epoch,
            warp_epoch: self.warp_epochs[thread / WARP],
            first: thread as u16,
            last: thread as u16,
        };
        for cell in &mut self.cells[offset >> self.cell_shift..(offset + size) >> self.cell_shift] {
            for earlier in [Touch::Read, Touch::Write, Touch::Atomic] {
                let stamp = cell[earlier as usize];
                if (earlier != touch || touch == Touch::Write) && !stamp.precedes(now) {
                    let other = if stamp.first == now.first {
                        stamp.last
                    } else {
                        stamp.first
                    };
                    bail!(
                        LaunchFailed,
                        "race with a {earlier} by thread number {other} of the block"
                    );
                }
            }
            let is_defined =
                touch == Touch::Write || cell[Touch::Write as usize].epoch >= self.block_epoch;
            ensure!(
                is_defined,
                IllegalAddress,
                "the bytes are uninitialised, or a barrier is missing (a race)"
            );
            cell[touch as usize].add(now);
        }
        Ok(())
    }
}
