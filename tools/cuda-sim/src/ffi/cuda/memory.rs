//! Allocations and copies.

use std::ffi::{c_int, c_uint, c_void};

use crate::driver::{Context, Handle, StreamHandle};
use crate::error::{bail, ensure};
use crate::ffi::{HostBuffer, Out, Pages, put};

const HOST_MEMORY: u32 = 1;
const DEVICE_MEMORY: u32 = 2;

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Copy2D {
    from: CopySide,
    to: CopySide,
    width: usize,
    height: usize,
}

#[repr(C)]
struct CopySide {
    x: usize,
    y: usize,
    kind: u32,
    host: *mut c_void,
    device: u64,
    array: *const c_void,
    pitch: usize,
}

export! { driver;
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        put(free, driver.free_memory()?).and(put(total, driver.config.memory))
    }

    fn cuMemAlloc_v2(out: Out<u64>, len: usize) {
        put(out, driver.allocate(len)?)
    }

    fn cuMemFree_v2(base: u64) {
        driver.free(base)
    }

    fn cuMemAllocAsync(out: Out<u64>, len: usize, stream: StreamHandle) {
        put(out, driver.allocate_from_pool(len, stream)?)
    }

    fn cuMemFreeAsync(base: u64, stream: StreamHandle) {
        driver.free_to_pool(base, stream)
    }

    fn cuDeviceGetDefaultMemPool(out: Out<Handle>, device: c_int) {
        driver.check_pools()?;
        put(out, Handle(driver.device(device)? + 1))
    }

    // A pool keeps nothing, so its attributes have no effect.
    fn cuMemPoolSetAttribute(_pool: Handle, _attribute: u32, _value: *const c_void) {
        driver.check_pools()
    }

    fn cuMemHostAlloc(out: Out<u64>, len: usize, _flags: c_uint) {
        ensure!(len > 0, InvalidValue, "an allocation of no bytes");
        put(out, driver.pin(Pages::accessible(len)?)?)
    }

    fn cuMemFreeHost(base: u64) {
        driver.unpin(base)
    }

    fn cuMemHostRegister_v2(start: *mut c_void, len: usize, _flags: c_uint) {
        // SAFETY: the caller keeps the memory until it is unregistered.
        driver
            .pin(unsafe { Pages::borrowed(start, len) }?)
            .map(drop)
    }

    fn cuMemHostUnregister(base: u64) {
        driver.unpin(base)
    }

    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: StreamHandle) {
        driver.fill(to, &[value], count, stream)
    }

    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: StreamHandle) {
        driver.fill(to, &value.to_le_bytes(), count, stream)
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, len: usize, stream: StreamHandle) {
        // SAFETY: the caller gives that many bytes.
        driver.upload(to, unsafe { HostBuffer::new(from, len) }?, stream)
    }

    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, len: usize, stream: StreamHandle) {
        // SAFETY: the caller lends that many bytes until it has waited for the stream.
        driver.download(unsafe { HostBuffer::new(to, len) }?, from, stream)
    }

    fn cuMemcpy2DAsync_v2(copy: Option<&Copy2D>, stream: StreamHandle) {
        let Some(Copy2D {
            from,
            to,
            width,
            height,
        }) = copy
        else {
            bail!(InvalidValue, "the copy is null")
        };
        ensure!(
            (from.kind, to.kind) == (DEVICE_MEMORY, HOST_MEMORY),
            NotSupported,
            "only downloads are simulated"
        );
        let fits = |side: &CopySide| (side.x + width..=i32::MAX as usize).contains(&side.pitch);
        ensure!(
            fits(from) && fits(to),
            InvalidValue,
            "a pitch is less than the width, or over the limit"
        );
        (0..*height).try_for_each(|row| {
            let offset = |side: &CopySide| (side.y + row) * side.pitch + side.x;
            // SAFETY: the caller lends every row until it has waited for the stream.
            let buffer = unsafe { HostBuffer::new(to.host.wrapping_byte_add(offset(to)), *width) }?;
            driver.download(buffer, from.device + offset(from) as u64, stream)
        })
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: StreamHandle) {
        driver.copy(to, from, len, stream)
    }

    fn cuMemcpyPeerAsync(
        to: u64,
        to_context: Context,
        from: u64,
        from_context: Context,
        len: usize,
        stream: StreamHandle,
    ) {
        driver
            .check_owner(to, to_context)
            .and(driver.check_owner(from, from_context))?;
        driver.copy(to, from, len, stream)
    }
}
