//! GPU memory. Large blocks come straight from the driver; small ones share slabs, as each driver
//! call is slow.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use irc_ir::{Error, Result};

use super::GpuInfo;
use super::ffi::Context;
use crate::backend::{Address, Heap};

const SLAB_BYTES: usize = 2 << 20;
const SMALL_BYTES: usize = SLAB_BYTES / 8;
const ALIGNMENT: usize = 256;

/// Set to 0, it gives every block its own allocation, so that a memory checker sees where each
/// ends.
const ARENA_VARIABLE: &str = "IRC_CUDA_ARENA";

/// The driver gives a block of over half a page whole pages, and packs smaller ones.
pub(crate) fn footprint(bytes: usize) -> usize {
    const PAGE_BYTES: usize = 2 << 20;
    match bytes > PAGE_BYTES / 2 {
        true => bytes.next_multiple_of(PAGE_BYTES),
        false => bytes,
    }
}

/// Its blocks are handed out in order, and it is freed with the last of them. The pool above does
/// the reusing.
struct Slab {
    start: Address,
    used: usize,
    blocks: usize,
}

/// One for each GPU, whatever the number of shards on it.
pub(super) struct GpuHeap {
    context: Arc<Context>,
    info: GpuInfo,
    /// The processes that use the GPU.
    sharers: usize,
    arena: bool,
    slabs: Mutex<Vec<Slab>>,
}

impl GpuHeap {
    pub fn new(context: Arc<Context>, info: GpuInfo, sharers: usize) -> Self {
        let arena = std::env::var_os(ARENA_VARIABLE).is_none_or(|value| value != "0");
        Self {
            context,
            info,
            sharers,
            arena,
            slabs: Mutex::default(),
        }
    }

    fn slabs(&self) -> MutexGuard<'_, Vec<Slab>> {
        self.slabs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn in_arena(&self, bytes: usize) -> bool {
        self.arena && bytes <= SMALL_BYTES
    }

    fn allocate_whole(&self, bytes: usize) -> Result<Address> {
        if let Some(address) = self.context.allocate(bytes)? {
            return Ok(address);
        }
        let free = self.context.free_memory()?;
        Err(Error::out_of_memory(format!(
            "{} is out of memory: {bytes} bytes were asked for, and {free} are free",
            self.info
        ))
        .with_help(
            "use more GPUs or smaller arrays; `irc explain` shows the peak memory of a device",
        ))
    }
}

impl Heap for GpuHeap {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        if !self.in_arena(bytes) {
            return self.allocate_whole(bytes);
        }
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        let mut slabs = self.slabs();
        let position = match slabs
            .iter()
            .rposition(|slab| slab.used + bytes <= SLAB_BYTES)
        {
            Some(position) => position,
            None => {
                slabs.push(Slab {
                    start: self.allocate_whole(SLAB_BYTES)?,
                    used: 0,
                    blocks: 0,
                });
                slabs.len() - 1
            }
        };
        let slab = &mut slabs[position];
        let address = slab.start.offset(slab.used as i64);
        slab.used += bytes;
        slab.blocks += 1;
        Ok(address)
    }

    fn free(&self, address: Address, bytes: usize) {
        if !self.in_arena(bytes) {
            return self.context.free(address);
        }
        self.slabs().retain_mut(|slab| {
            slab.blocks -= usize::from(address.0.wrapping_sub(slab.start.0) < SLAB_BYTES as u64);
            if slab.blocks == 0 {
                self.context.free(slab.start);
            }
            slab.blocks > 0
        });
    }

    fn available(&self) -> u64 {
        self.context.free_memory().unwrap_or(0)
    }

    fn processes(&self) -> usize {
        self.sharers
    }
}
