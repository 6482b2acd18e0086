//! Buffers, and the pool that keeps them between uses: fresh pages cost more than most kernels that
//! fill them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use irc_ir::Result;
use rustc_hash::FxHashMap;

use crate::backend::{Address, Backend, Heap};

/// Sizes are rounded up to this, so that small arrays share blocks.
const GRAIN: usize = 256;

/// Idle blocks below this many bytes in all are never worth a look at the device's free memory.
const SMALL_HOARD: usize = 64 << 20;

/// One device's idle blocks by size. The last one returned is the first reused, so a loop
/// alternates between the same few, and they are still in cache.
pub(crate) struct Pool {
    heap: Arc<dyn Heap>,
    idle: Mutex<FxHashMap<usize, Vec<Address>>>,
}

impl Pool {
    pub fn new(heap: Arc<dyn Heap>) -> Arc<Self> {
        Arc::new(Self {
            heap,
            idle: Mutex::default(),
        })
    }

    fn idle(&self) -> MutexGuard<'_, FxHashMap<usize, Vec<Address>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn idle_bytes(&self) -> usize {
        self.idle()
            .iter()
            .map(|(size, blocks)| size * blocks.len())
            .sum()
    }

    /// The bytes that new buffers could take.
    pub fn available(&self) -> u64 {
        self.heap.available() + self.idle_bytes() as u64
    }

    /// A buffer with unspecified contents.
    pub fn take(self: &Arc<Self>, bytes: usize, backend: &mut dyn Backend) -> Result<Buffer> {
        let size = bytes.max(1).next_multiple_of(GRAIN);
        let reused = self.idle().get_mut(&size).and_then(Vec::pop);
        let address = reused.map_or_else(|| self.allocate(size, backend), Ok)?;
        Ok(Buffer {
            address,
            size,
            pool: self.clone(),
        })
    }

    fn allocate(&self, size: usize, backend: &mut dyn Backend) -> Result<Address> {
        let hoard = self.idle_bytes();
        if (hoard < SMALL_HOARD || ((hoard + size) as u64) < self.heap.available() / 2)
            && let Ok(address) = self.heap.allocate(size)
        {
            return Ok(address);
        }
        // Queued work may still use idle blocks.
        backend.synchronize()?;
        self.release_idle();
        self.heap.allocate(size)
    }

    fn release_idle(&self) {
        for (size, blocks) in self.idle().drain() {
            blocks
                .into_iter()
                .for_each(|address| self.heap.free(address, size));
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.release_idle();
    }
}

/// A block of one device's memory.
pub(crate) struct Buffer {
    address: Address,
    size: usize,
    pool: Arc<Pool>,
}

impl Buffer {
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool
            .idle()
            .entry(self.size)
            .or_default()
            .push(self.address);
    }
}
