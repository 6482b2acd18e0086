//! An allocator that makes a kernel's stray access a crash, and a read of what was never written a
//! wrong answer.
//!
//! Arrays are the only blocks with their alignment. Each is filled with junk, and lies between two
//! unreadable pages, against one or the other by turns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

const ARRAY_ALIGNMENT: usize = 256;

const JUNK: u8 = 0xd7;

static AT_END: AtomicBool = AtomicBool::new(false);

pub struct Fenced;

fn page() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The bytes between the two fences, if this is an array.
fn span(layout: Layout) -> Option<usize> {
    (layout.align() == ARRAY_ALIGNMENT).then(|| layout.size().next_multiple_of(page()))
}

// SAFETY: a block lies in a writable mapping of its own at a multiple of its alignment, or comes
// from `System`. Its layout tells which.
unsafe impl GlobalAlloc for Fenced {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(span) = span(layout) else {
            // SAFETY: the caller's promises are passed on.
            return unsafe { System.alloc(layout) };
        };
        let slack = span - layout.size().next_multiple_of(layout.align());
        // SAFETY: what is opened, filled and returned lies within the new mapping.
        unsafe {
            let mapping = libc::mmap(
                null_mut(),
                span + 2 * page(),
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                -1,
                0,
            );
            let start = mapping.cast::<u8>().wrapping_add(page());
            if mapping == libc::MAP_FAILED
                || libc::mprotect(start.cast(), span, libc::PROT_READ | libc::PROT_WRITE) != 0
            {
                return null_mut();
            }
            start.write_bytes(JUNK, span);
            let at_end = AT_END.fetch_not(Ordering::Relaxed);
            start.add(if at_end { slack } else { 0 })
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(span) = span(layout) else {
            // SAFETY: the caller's promises are passed on.
            return unsafe { System.dealloc(block, layout) };
        };
        let mapping = block.map_addr(|at| (at / page() - 1) * page());
        // SAFETY: the slack is less than a page, so this is the mapping that `alloc` made.
        unsafe { libc::munmap(mapping.cast(), span + 2 * page()) };
    }
}
