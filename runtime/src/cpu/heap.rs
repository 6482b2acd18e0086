//! Host memory for arrays. Large blocks lie on huge pages, each at another offset: arrays that a
//! kernel walks in step would otherwise compete for the same cache sets.

use std::alloc::{Layout, alloc, dealloc};
use std::sync::atomic::{AtomicUsize, Ordering};

use irc_ir::{Error, Result};

use super::host::available_memory;
use super::workers::Workers;
use crate::backend::{Address, Heap};

/// In bytes.
pub const HUGE_PAGE: usize = 2 << 20;

/// Offsets are multiples of this, which differ both within a page and in the bits above…
const COLOUR_STEP: usize = 5 * 4096 + 5 * 256;
/// …modulo this.
const COLOUR_RANGE: usize = 64 << 10;

pub(super) struct HostHeap {
    /// The processes that draw on this machine's memory.
    sharers: usize,
    blocks_made: AtomicUsize,
}

impl HostHeap {
    pub fn new(sharers: usize) -> Self {
        Self {
            sharers,
            blocks_made: AtomicUsize::new(0),
        }
    }
}

fn is_large(bytes: usize) -> bool {
    bytes >= HUGE_PAGE / 2
}

fn block_for(bytes: usize) -> Option<Layout> {
    match is_large(bytes) {
        true => Layout::from_size_align(bytes.checked_add(COLOUR_RANGE)?, HUGE_PAGE)
            .ok()
            .map(|block| block.pad_to_align()),
        false => Layout::from_size_align(bytes.max(1), 256).ok(),
    }
}

pub(crate) fn footprint(bytes: usize) -> usize {
    block_for(bytes).map_or(bytes, |block| block.size())
}

/// Has the threads share the work of giving a large block its pages.
pub(super) fn fault_in(block: Address, bytes: usize, workers: &mut Workers) {
    let first = block.0 as usize / HUGE_PAGE * HUGE_PAGE;
    workers.for_each(bytes / HUGE_PAGE, |page| {
        let start = (first + page * HUGE_PAGE) as *mut libc::c_void;
        #[cfg(target_os = "linux")]
        // SAFETY: the page lies in the block, and the advice leaves its contents alone. It may be
        // refused.
        let _ = unsafe { libc::madvise(start, HUGE_PAGE, libc::MADV_POPULATE_WRITE) };
    });
}

impl Heap for HostHeap {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        let refusal = || {
            Error::out_of_memory(format!(
                "out of memory: an array needs {} MiB on one device",
                bytes >> 20
            ))
        };
        let block = block_for(bytes).ok_or_else(refusal)?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc(block) };
        if start.is_null() {
            return Err(refusal());
        }
        if !is_large(bytes) {
            return Ok(Address(start as u64));
        }
        #[cfg(target_os = "linux")]
        // SAFETY: the range is this block, and the advice leaves its contents alone. It may be
        // refused.
        let _ = unsafe { libc::madvise(start.cast(), block.size(), libc::MADV_HUGEPAGE) };
        let colour = self
            .blocks_made
            .fetch_add(1, Ordering::Relaxed)
            .wrapping_mul(COLOUR_STEP)
            % COLOUR_RANGE;
        Ok(Address(start as u64 + colour as u64))
    }

    fn free(&self, address: Address, bytes: usize) {
        let block = block_for(bytes).expect("it was allocated");
        // SAFETY: rounding down removes the colour, and gives what `alloc` returned for this
        // layout.
        unsafe {
            dealloc(
                (address.0 as usize & !(block.align() - 1)) as *mut u8,
                block,
            )
        }
    }

    fn available(&self) -> u64 {
        available_memory()
    }

    fn processes(&self) -> usize {
        self.sharers
    }
}
