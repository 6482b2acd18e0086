//! Allocating, freeing and copying. Extents are checked when a call is made, and again when its
//! work runs.
//!
//! No call here waits for a stream, though some of hardware's may.

use super::work::Work;
use super::{Context, Driver, StreamHandle};
use crate::error::{Result, Status, bail, ensure};
use crate::ffi::{HostBuffer, Pages};
use crate::memory::Allocation;

impl Driver {
    pub fn free_memory(&self) -> Result<usize> {
        let used: usize = self
            .memory
            .on_device(self.current_device()?)
            .map(|allocation| allocation.len)
            .sum();
        Ok(self.config.memory - used)
    }

    pub fn allocate(&mut self, len: usize) -> Result<u64> {
        self.forbid_in_capture()?;
        ensure!(len > 0, InvalidValue, "an allocation of no bytes");
        if len > self.free_memory()? {
            return Err(Status::OutOfMemory.quietly());
        }
        Ok(self.memory.insert(Allocation::on_device(
            self.current_device()?,
            len,
            self.config.host_access,
        )?))
    }

    pub fn allocate_from_pool(&mut self, len: usize, stream: StreamHandle) -> Result<u64> {
        self.check_pool(stream)?;
        // A pool can hand out what the stream has yet to free.
        if len > self.free_memory()? {
            self.synchronize_stream(stream)?;
        }
        if len == 0 { Ok(0) } else { self.allocate(len) }
    }

    pub fn free(&mut self, base: u64) -> Result {
        self.forbid_in_capture()?;
        self.check_start(base, true)?;
        self.memory.remove(base)
    }

    pub fn free_to_pool(&mut self, base: u64, stream: StreamHandle) -> Result {
        self.check_pool(stream)?;
        if base == 0 {
            return Ok(());
        }
        self.check_start(base, true)?;
        self.submit(stream, Work::Free(base))
    }

    pub fn check_pools(&self) -> Result {
        ensure!(
            self.config.pools,
            NotSupported,
            "the device has no memory pools"
        );
        Ok(())
    }

    fn check_pool(&mut self, stream: StreamHandle) -> Result {
        self.check_pools()?;
        ensure!(
            self.capture_status(stream)? == 0,
            CaptureUnsupported,
            "graphs that allocate or free are not simulated"
        );
        Ok(())
    }

    fn check_start(&self, base: u64, on_device: bool) -> Result {
        let found = self
            .memory
            .starting_at(base)
            .is_some_and(|allocation| allocation.device.is_some() == on_device);
        ensure!(
            found,
            InvalidValue,
            "no allocation of this kind starts at {base:#x}"
        );
        Ok(())
    }

    pub fn pin(&mut self, pages: Pages) -> Result<u64> {
        self.current_device()?;
        self.forbid_in_capture()?;
        ensure!(
            self.memory.at(pages.address()).is_none(),
            InvalidValue,
            "the memory is pinned already"
        );
        Ok(self.memory.insert(Allocation::pinned(pages)))
    }

    pub fn unpin(&mut self, base: u64) -> Result {
        self.forbid_in_capture()?;
        self.check_start(base, false)?;
        self.memory.remove(base)
    }

    pub(super) fn check_extent(&mut self, address: u64, len: usize) -> Result {
        self.current_device()?;
        if len > 0 {
            self.memory
                .find(address, len)
                .map_err(|error| Status::InvalidValue.because(error.cause))?;
        }
        Ok(())
    }

    /// Checks what a library is given: it must be aligned, and in the memory of the library's GPU.
    pub(super) fn check_local(
        &mut self,
        address: u64,
        len: usize,
        alignment: usize,
        device: usize,
    ) -> Result {
        self.check_extent(address, len)?;
        ensure!(
            address.is_multiple_of(alignment as u64),
            InvalidValue,
            "{address:#x} is misaligned"
        );
        let is_local = len == 0 || self.memory.find(address, 1)?.device == Some(device);
        ensure!(is_local, InvalidValue, "it is not in GPU {device}'s memory");
        Ok(())
    }

    /// Fails if an address is in the memory of another context.
    pub fn check_owner(&self, address: u64, context: Context) -> Result {
        let device = self.device_of(context)?;
        let is_owner = self
            .memory
            .at(address)
            .is_none_or(|allocation| allocation.device == Some(device));
        ensure!(
            is_owner,
            InvalidValue,
            "{address:#x} is not in GPU {device}'s memory"
        );
        Ok(())
    }

    fn is_pinned(&self, buffer: &HostBuffer) -> Result<bool> {
        match self.memory.at(buffer.address()) {
            Some(Allocation {
                device: Some(_), ..
            }) => bail!(InvalidValue, "the host pointer is a device pointer"),
            found => Ok(found.is_some()),
        }
    }

    pub fn copy(&mut self, to: u64, from: u64, len: usize, stream: StreamHandle) -> Result {
        self.check_extent(to, len)?;
        self.check_extent(from, len)?;
        self.submit_unless_empty(len, stream, Work::Copy { to, from, len })
    }

    pub fn upload(&mut self, to: u64, from: HostBuffer, stream: StreamHandle) -> Result {
        if self.is_pinned(&from)? {
            return self.copy(to, from.address(), from.len(), stream);
        }
        self.check_extent(to, from.len())?;
        ensure!(
            self.capture_status(stream)? == 0,
            CaptureUnsupported,
            "a graph must upload from pinned memory"
        );
        self.submit_unless_empty(
            from.len(),
            stream,
            Work::Upload {
                to,
                bytes: from.to_vec(),
            },
        )
    }

    pub fn download(&mut self, to: HostBuffer, from: u64, stream: StreamHandle) -> Result {
        if self.is_pinned(&to)? {
            return self.copy(to.address(), from, to.len(), stream);
        }
        self.check_extent(from, to.len())?;
        self.submit_unless_empty(to.len(), stream, Work::Download { to, from })
    }

    pub fn fill(&mut self, to: u64, pattern: &[u8], count: usize, stream: StreamHandle) -> Result {
        let len = count.saturating_mul(pattern.len());
        self.check_extent(to, len)?;
        ensure!(
            to.is_multiple_of(pattern.len() as u64),
            InvalidValue,
            "{to:#x} is misaligned"
        );
        self.submit_unless_empty(
            len,
            stream,
            Work::Fill {
                to,
                pattern: pattern.to_vec(),
                len,
            },
        )
    }

    fn submit_unless_empty(&mut self, len: usize, stream: StreamHandle, work: Work) -> Result {
        if len == 0 {
            self.stream(stream).map(drop)
        } else {
            self.submit(stream, work)
        }
    }
}
