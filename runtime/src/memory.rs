//! Buffers, and the pool that keeps them between uses: fresh pages cost more than most kernels that
//! fill them.

use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use irc_ir::Result;
use irc_ir::schedule::Target;
use rustc_hash::FxHashMap;

use crate::backend::{Address, Backend, DeviceId, Heap};
use crate::{cpu, cuda};

/// Sizes are rounded up to this, so that small arrays share blocks.
const GRAIN: usize = 256;

/// Idle blocks below this many bytes in all are always kept.
const FEW_IDLE_BYTES: usize = 64 << 20;

/// A pool grows only while its idle bytes are at most this many times the most that were ever in
/// use. A program's stages may use blocks of different sizes, and all should stay between calls.
const IDLE_FACTOR: usize = 2;

/// One device's idle blocks by size. The last one returned is the first reused, so a loop
/// alternates between the same few, and they are still in cache.
pub(crate) struct Pool {
    device: DeviceId,
    heap: Arc<dyn Heap>,
    /// The pools that draw on the heap's memory, in all processes.
    sharers: u64,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    by_size: FxHashMap<usize, IdleBlocks>,
    idle_bytes: usize,
    used_bytes: usize,
    most_used_bytes: usize,
    /// How many blocks have come back.
    clock: u64,
}

#[derive(Default)]
struct IdleBlocks {
    addresses: Vec<Address>,
    last_return: u64,
}

impl Stock {
    fn reuse(&mut self, size: usize) -> Option<Address> {
        let address = self.by_size.get_mut(&size)?.addresses.pop()?;
        self.idle_bytes -= size;
        self.note_use(size);
        Some(address)
    }

    fn note_use(&mut self, size: usize) {
        self.used_bytes += size;
        self.most_used_bytes = self.most_used_bytes.max(self.used_bytes);
    }

    fn put_back(&mut self, address: Address, size: usize) {
        self.used_bytes -= size;
        self.idle_bytes += size;
        self.clock += 1;
        let blocks = self.by_size.entry(size).or_default();
        blocks.addresses.push(address);
        blocks.last_return = self.clock;
    }

    /// The idle bytes that may stay when a new block of `size` is made.
    fn allowance(&self, size: usize) -> usize {
        let most_used = self
            .most_used_bytes
            .max(self.used_bytes.saturating_add(size));
        most_used.saturating_mul(IDLE_FACTOR).max(FEW_IDLE_BYTES)
    }
}

impl Pool {
    pub fn new(device: DeviceId, sharers: usize, heap: Arc<dyn Heap>) -> Arc<Self> {
        Arc::new(Self {
            device,
            heap,
            sharers: sharers as u64,
            stock: Mutex::default(),
        })
    }

    pub fn heap(&self) -> &Arc<dyn Heap> {
        &self.heap
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn idle_bytes(&self) -> usize {
        self.stock().idle_bytes
    }

    /// The memory that the idle blocks take from the device.
    pub fn idle_footprint(&self, target: Target) -> usize {
        let stock = self.stock();
        let sizes = stock.by_size.iter();
        sizes
            .map(|(&size, blocks)| footprint(target, size) * blocks.addresses.len())
            .sum()
    }

    /// A buffer with unspecified contents.
    pub fn take(self: &Arc<Self>, bytes: usize, backend: &mut dyn Backend) -> Result<Buffer> {
        let size = block_size(bytes);
        let reused = self.stock().reuse(size);
        let address = reused.map_or_else(|| self.allocate(size, backend), Ok)?;
        Ok(Buffer {
            address,
            bytes,
            pool: self.clone(),
        })
    }

    fn allocate(&self, size: usize, backend: &mut dyn Backend) -> Result<Address> {
        let idle = self.idle_bytes();
        let allowance = self.stock().allowance(size);
        let has_room = || ((idle + size) as u64) < self.heap.available() / self.sharers / 2;
        if idle >= FEW_IDLE_BYTES && !has_room() {
            self.shrink(0, backend)?;
        } else if idle > allowance {
            self.shrink(allowance, backend)?;
        }
        let address = self.heap.allocate(size).or_else(|_| {
            self.shrink(0, backend)?;
            self.heap.allocate(size)
        })?;
        self.stock().note_use(size);
        backend.welcome(address, size);
        Ok(address)
    }

    /// Frees all idle blocks, and forgets how many bytes were once in use.
    pub fn trim(&self, backend: &mut dyn Backend) -> Result<()> {
        self.shrink(0, backend)?;
        let mut stock = self.stock();
        stock.most_used_bytes = stock.used_bytes;
        Ok(())
    }

    fn shrink(&self, kept_bytes: usize, backend: &mut dyn Backend) -> Result<()> {
        // Queued work may still use idle blocks.
        backend.synchronize()?;
        self.release_idle(kept_bytes);
        Ok(())
    }

    /// The sizes that have gone unused for longest go first.
    fn release_idle(&self, kept_bytes: usize) {
        let Stock {
            by_size,
            idle_bytes,
            ..
        } = &mut *self.stock();
        let mut oldest_first = Vec::from_iter(by_size.iter_mut());
        oldest_first.sort_by_key(|(_, blocks)| blocks.last_return);
        for (&size, blocks) in oldest_first {
            while *idle_bytes > kept_bytes
                && let Some(address) = blocks.addresses.pop()
            {
                self.heap.free(address, size);
                *idle_bytes -= size;
            }
        }
        by_size.retain(|_, blocks| !blocks.addresses.is_empty());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.release_idle(0);
    }
}

/// The memory that a buffer of `bytes` takes from a device, in whole pages if it is large.
pub(crate) fn footprint(target: Target, bytes: usize) -> usize {
    match target {
        Target::Cpu => cpu::footprint(bytes),
        Target::Cuda => cuda::footprint(bytes),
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

/// Whether the caller alone holds the buffer, and so may overwrite it.
pub(crate) fn is_sole(buffer: &Arc<Buffer>) -> bool {
    let is_sole = Arc::strong_count(buffer) == 1;
    // Another thread may have read it just before it let go.
    fence(Ordering::Acquire);
    is_sole
}

impl Buffer {
    /// Another with the same contents.
    pub fn duplicate(&self, backend: &mut dyn Backend) -> Result<Arc<Self>> {
        let copy = self.another(self.bytes, backend)?;
        let device = self.device();
        backend.copy_between((device, self.address), (device, copy.address), self.bytes)?;
        Ok(copy)
    }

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
        self.pool
            .stock()
            .put_back(self.address, block_size(self.bytes));
    }
}

#[cfg(test)]
mod tests {
    use irc_ir::Mesh;

    use super::*;
    use crate::{Config, Runtime};

    const MIB: usize = 1 << 20;

    fn runtime() -> Runtime {
        Runtime::new(Mesh::default(), Config::new(Target::Cpu)).unwrap()
    }

    fn use_once(runtime: &Runtime, bytes: usize) {
        runtime
            .allocate_shards(bytes, &mut *runtime.backend())
            .unwrap();
    }

    #[test]
    fn sizes_that_never_return_do_not_pile_up() {
        let runtime = runtime();
        for step in 0..40 {
            use_once(&runtime, 40 * MIB - step * GRAIN);
            assert!(runtime.idle_bytes() <= 120 * MIB);
        }
        runtime.trim_memory().unwrap();
        assert_eq!(runtime.idle_bytes(), 0);
    }

    #[test]
    fn an_idle_block_frees_as_much_as_it_was_counted_to_need() {
        let runtime = runtime();
        use_once(&runtime, MIB + GRAIN);
        let pool = runtime.devices().pool(DeviceId(0));
        assert_eq!(pool.idle_footprint(Target::Cpu), 2 * MIB);
    }

    #[test]
    fn sizes_that_alternate_stay() {
        let runtime = runtime();
        for size in [40, 39, 38].repeat(3) {
            use_once(&runtime, size * MIB);
        }
        assert_eq!(runtime.idle_bytes(), 117 * MIB);
    }
}
