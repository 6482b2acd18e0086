//! Buffers, and the pool that keeps them between uses: fresh pages cost more than most kernels that
//! fill them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use irc_ir::Result;
use rustc_hash::FxHashMap;

use crate::backend::{Address, Backend, DeviceId, Heap};

/// Sizes are rounded up to this, so that small arrays share blocks.
const GRAIN: usize = 256;

/// Idle blocks below this many bytes in all are never worth a look at the device's free memory.
const FEW_IDLE_BYTES: usize = 64 << 20;

/// One device's idle blocks by size. The last one returned is the first reused, so a loop
/// alternates between the same few, and they are still in cache.
pub(crate) struct Pool {
    device: DeviceId,
    heap: Arc<dyn Heap>,
    /// The pools that draw on the heap's memory, in all processes.
    sharers: u64,
    idle: Mutex<FxHashMap<usize, Vec<Address>>>,
}

impl Pool {
    pub fn new(device: DeviceId, sharers: usize, heap: Arc<dyn Heap>) -> Arc<Self> {
        Arc::new(Self {
            device,
            heap,
            sharers: sharers as u64,
            idle: Mutex::default(),
        })
    }

    pub fn heap(&self) -> &Arc<dyn Heap> {
        &self.heap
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

    /// A buffer with unspecified contents.
    pub fn take(self: &Arc<Self>, bytes: usize, backend: &mut dyn Backend) -> Result<Buffer> {
        let size = block_size(bytes);
        let reused = self.idle().get_mut(&size).and_then(Vec::pop);
        let address = reused.map_or_else(|| self.allocate(size, backend), Ok)?;
        Ok(Buffer {
            address,
            bytes,
            pool: self.clone(),
        })
    }

    fn allocate(&self, size: usize, backend: &mut dyn Backend) -> Result<Address> {
        let idle = self.idle_bytes();
        let has_room = || ((idle + size) as u64) < self.heap.available() / self.sharers / 2;
        if (idle < FEW_IDLE_BYTES || has_room())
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

fn block_size(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(GRAIN)
}

/// A block of one device's memory. It returns to its pool when dropped.
pub(crate) struct Buffer {
    address: Address,
    bytes: usize,
    pool: Arc<Pool>,
}

impl Buffer {
    pub fn device(&self) -> DeviceId {
        self.pool.device
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// As many as were asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A new buffer on the same device.
    pub fn another(&self, bytes: usize, backend: &mut dyn Backend) -> Result<Arc<Buffer>> {
        self.pool.take(bytes, backend).map(Arc::new)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut idle = self.pool.idle();
        idle.entry(block_size(self.bytes))
            .or_default()
            .push(self.address);
    }
}
