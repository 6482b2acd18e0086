//! The driver API, under the names that CUDA 11.4 gives it.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::host::gather;
use super::{HostBuffer, Out, Pages, lock, put, status, with_driver};
use crate::config::Config;
use crate::driver::{Context, Driver, Handle, StreamHandle};
use crate::error::{Result, Status, bail, describe, ensure};
use crate::exec::Launch;
use crate::kernel::Kernel;

/// Exports functions whose bodies give a `Result`, with the locked driver under the name before the
/// semicolon, if any.
macro_rules! export {
    ($driver:ident; $(fn $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block)*) => {
        export! { $(fn $name($($parameter: $ty),*) { with_driver(|$driver| $body) })* }
    };
    ($(fn $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $ty),*) -> u32 {
            status(stringify!($name), || $body) as u32
        }
    )*};
}

export! {
    fn cuInit(flags: c_uint) {
        ensure!(flags == 0, InvalidValue, "the flags must be zero");
        let mut driver = lock();
        if driver.is_none() {
            *driver = Some(Driver::new(Config::from_environment()?)?);
        }
        Ok(())
    }
    fn cuDriverGetVersion(out: Out<u32>) { put(out, Config::from_environment()?.driver_version) }
    fn cuGetErrorName(code: u32, out: Out<*const c_char>) { put(out, described(code)?.0.as_ptr()) }
    fn cuGetErrorString(code: u32, out: Out<*const c_char>) { put(out, described(code)?.1.as_ptr()) }
}

// Devices and contexts.
export! { driver;
    fn cuDeviceGetCount(out: Out<c_int>) { put(out, driver.config.gpus as c_int) }
    fn cuDeviceGet(out: Out<c_int>, ordinal: c_int) { put(out, driver.device(ordinal)? as c_int) }
    fn cuDeviceGetName(out: *mut c_char, capacity: c_int, device: c_int) {
        let name = format!("Simulated GPU {}", driver.device(device)?);
        // SAFETY: the caller gives a buffer of that capacity.
        unsafe { put_text(out, capacity.max(0) as usize, &name) }
    }
    fn cuDeviceGetAttribute(out: Out<u32>, attribute: u32, device: c_int) {
        driver.device(device)?;
        put(out, driver.attribute(attribute as usize)?)
    }
    fn cuDeviceTotalMem_v2(out: Out<usize>, device: c_int) {
        driver.device(device)?;
        put(out, driver.config.memory)
    }
    fn cuDeviceCanAccessPeer(out: Out<c_int>, device: c_int, peer: c_int) {
        put(out, driver.can_access_peer(driver.device(device)?, driver.device(peer)?).into())
    }
    fn cuDevicePrimaryCtxRetain(out: Out<Context>, device: c_int) { put(out, driver.retain_context(driver.device(device)?)) }
    fn cuDevicePrimaryCtxRelease_v2(device: c_int) { driver.release_context(driver.device(device)?) }
    fn cuCtxGetCurrent(out: Out<Context>) { put(out, driver.current_context()) }
    fn cuCtxSetCurrent(context: Context) { driver.set_context(context) }
    fn cuCtxGetDevice(out: Out<c_int>) { put(out, driver.current_device()? as c_int) }
    fn cuCtxSynchronize() { driver.synchronize_context() }
    fn cuCtxEnablePeerAccess(peer: Context, _flags: c_uint) { driver.enable_peer_access(peer) }
}

// Modules and launches.
export! { driver;
    fn cuModuleLoadData(out: Out<Handle>, image: *const c_char) {
        // SAFETY: PTX ends with a NUL.
        put(out, driver.load_module(unsafe { text(image) }?)?)
    }
    fn cuModuleLoadDataEx(out: Out<Handle>, image: *const c_char, count: c_uint, options: *const u32, values: *mut usize) {
        // SAFETY: PTX ends with a NUL.
        let module = driver.load_module(unsafe { text(image) }?);
        if let Err(error) = &module && count > 0 {
            // SAFETY: the caller gives that many options and values.
            unsafe { log_error(count as usize, options, values, &error.cause) }?;
        }
        put(out, module?)
    }
    fn cuModuleUnload(module: Handle) { driver.unload_module(module) }
    fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the name ends with a NUL.
        put(out, driver.function(module, unsafe { text(name) }?)?)
    }
    fn cuFuncGetAttribute(out: Out<c_int>, attribute: u32, function: Handle) {
        put(out, driver.function_attribute(function, attribute)? as c_int)
    }
    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: c_int) {
        driver.set_function_attribute(function, attribute, value)
    }
    fn cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        dynamic_shared: u32, stream: StreamHandle, arguments: *const *const c_void, extra: *const c_void,
    ) {
        ensure!(extra.is_null(), NotSupported, "arguments in `extra` are not simulated");
        driver.current_device()?;
        let kernel = driver.kernel(function)?;
        let grid = [grid_x, grid_y, grid_z];
        let block = [block_x, block_y, block_z];
        let dynamic_shared = dynamic_shared as usize;
        // SAFETY: the caller gives a pointer for each of the kernel's parameters.
        let launched = unsafe { read_arguments(&kernel, arguments) }.and_then(|arguments| {
            driver.launch(function, Launch { kernel: kernel.clone(), grid, block, dynamic_shared, arguments }, stream)
        });
        launched.map_err(|error| error.within(format_args!("kernel {}", kernel.name)))
    }
}

// Memory.
export! { driver;
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        put(free, driver.free_memory()?).and(put(total, driver.config.memory))
    }
    fn cuMemAlloc_v2(out: Out<u64>, len: usize) { put(out, driver.allocate(len)?) }
    fn cuMemFree_v2(base: u64) { driver.free(base) }
    fn cuMemAllocAsync(out: Out<u64>, len: usize, stream: StreamHandle) { put(out, driver.allocate_from_pool(len, stream)?) }
    fn cuMemFreeAsync(base: u64, stream: StreamHandle) { driver.free_to_pool(base, stream) }
    fn cuDeviceGetDefaultMemPool(out: Out<Handle>, device: c_int) {
        driver.check_pools()?;
        put(out, Handle(driver.device(device)? + 1))
    }
    // A pool keeps nothing, so its attributes have no effect.
    fn cuMemPoolSetAttribute(_pool: Handle, _attribute: u32, _value: *const c_void) { driver.check_pools() }
    fn cuMemHostAlloc(out: Out<u64>, len: usize, _flags: c_uint) {
        ensure!(len > 0, InvalidValue, "an allocation of no bytes");
        put(out, driver.pin(Pages::accessible(len)?)?)
    }
    fn cuMemFreeHost(base: u64) { driver.unpin(base) }
    fn cuMemHostRegister_v2(start: *mut c_void, len: usize, _flags: c_uint) {
        // SAFETY: the caller keeps the memory until it is unregistered.
        driver.pin(unsafe { Pages::borrowed(start, len) }?).map(drop)
    }
    fn cuMemHostUnregister(base: u64) { driver.unpin(base) }
    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: StreamHandle) { driver.fill(to, &[value], count, stream) }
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
        let Some(Copy2D { from, to, width, height }) = copy else { bail!(InvalidValue, "the copy is null") };
        ensure!((from.kind, to.kind) == (DEVICE_MEMORY, HOST_MEMORY), NotSupported, "only downloads are simulated");
        let fits = |side: &CopySide| (side.x + width..=i32::MAX as usize).contains(&side.pitch);
        ensure!(fits(from) && fits(to), InvalidValue, "a pitch is less than the width, or over the limit");
        (0..*height).try_for_each(|row| {
            let offset = |side: &CopySide| (side.y + row) * side.pitch + side.x;
            // SAFETY: the caller lends every row until it has waited for the stream.
            let buffer = unsafe { HostBuffer::new(to.host.wrapping_byte_add(offset(to)), *width) }?;
            driver.download(buffer, from.device + offset(from) as u64, stream)
        })
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: StreamHandle) { driver.copy(to, from, len, stream) }
    fn cuMemcpyPeerAsync(to: u64, to_context: Context, from: u64, from_context: Context, len: usize, stream: StreamHandle) {
        driver.check_owner(to, to_context).and(driver.check_owner(from, from_context))?;
        driver.copy(to, from, len, stream)
    }
}

// Streams, events and graphs.
export! { driver;
    fn cuStreamCreate(out: Out<Handle>, flags: c_uint) { put(out, driver.create_stream(flags & NON_BLOCKING == 0)?) }
    fn cuStreamCreateWithPriority(out: Out<Handle>, flags: c_uint, _priority: c_int) {
        put(out, driver.create_stream(flags & NON_BLOCKING == 0)?)
    }
    fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        driver.current_device()?;
        put(least, 0).and(put(greatest, -5))
    }
    fn cuStreamDestroy_v2(stream: Handle) { driver.destroy_stream(stream) }
    fn cuStreamSynchronize(stream: StreamHandle) { driver.synchronize_stream(stream) }
    fn cuStreamWaitEvent(stream: StreamHandle, event: Handle, _flags: c_uint) { driver.wait_for_event(stream, event) }
    fn cuEventCreate(out: Out<Handle>, flags: c_uint) { put(out, driver.create_event(flags & DISABLE_TIMING == 0)?) }
    fn cuEventDestroy_v2(event: Handle) { driver.destroy_event(event) }
    fn cuEventRecord(event: Handle, stream: StreamHandle) { driver.record_event(event, stream) }
    fn cuEventSynchronize(event: Handle) { driver.synchronize_event(event) }
    fn cuEventQuery(event: Handle) { driver.query_event(event) }
    fn cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) { put(out, driver.elapsed_milliseconds(start, end)?) }
    fn cuStreamBeginCapture_v2(stream: StreamHandle, mode: u32) { driver.begin_capture(stream, mode == RELAXED_CAPTURE) }
    fn cuStreamEndCapture(stream: StreamHandle, out: Out<Handle>) {
        let graph = driver.end_capture(stream);
        put(out, *graph.as_ref().unwrap_or(&Handle(0))).and(graph.map(drop))
    }
    fn cuStreamIsCapturing(stream: StreamHandle, out: Out<u32>) { put(out, driver.capture_status(stream)?) }
    fn cuGraphCreate(out: Out<Handle>, _flags: c_uint) { put(out, driver.create_graph()) }
    fn cuGraphAddKernelNode(
        out: Out<Handle>, graph: Handle, after: *const Handle, count: usize, node: Option<&KernelNode>,
    ) {
        let Some(&KernelNode { function, grid, block, dynamic_shared, arguments, extra }) = node else {
            bail!(InvalidValue, "the node is null")
        };
        ensure!(extra.is_null(), NotSupported, "arguments in `extra` are not simulated");
        ensure!(after.is_null() == (count == 0), InvalidValue, "the dependencies do not match their count");
        let kernel = driver.kernel(function)?;
        // SAFETY: the caller gives a pointer for each of the kernel's parameters.
        let arguments = unsafe { read_arguments(&kernel, arguments) }?;
        // SAFETY: the caller gives that many nodes.
        let after = if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(after, count) } };
        let launch = Launch { kernel, grid, block, dynamic_shared: dynamic_shared as usize, arguments };
        put(out, driver.add_launch(graph, after, function, launch)?)
    }
    fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, _flags: u64) { put(out, driver.instantiate(graph)?) }
    fn cuGraphUpload(executable: Handle, stream: StreamHandle) { driver.upload_graph(executable, stream) }
    fn cuGraphLaunch(executable: Handle, stream: StreamHandle) { driver.launch_graph(executable, stream) }
    fn cuGraphExecDestroy(executable: Handle) { driver.destroy_executable(executable) }
    fn cuGraphDestroy(graph: Handle) { driver.destroy_graph(graph) }
}

/// `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
struct KernelNode {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    arguments: *const *const c_void,
    extra: *const c_void,
}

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

const HOST_MEMORY: u32 = 1;
const DEVICE_MEMORY: u32 = 2;
const NON_BLOCKING: c_uint = 1;
const DISABLE_TIMING: c_uint = 2;
const RELAXED_CAPTURE: u32 = 2;
const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;

fn described(code: u32) -> Result<(&'static CStr, &'static CStr)> {
    describe(code).ok_or(Status::InvalidValue.quietly())
}

/// # Safety
/// `start` must be null or a C string.
unsafe fn text<'a>(start: *const c_char) -> Result<&'a str> {
    ensure!(!start.is_null(), InvalidValue, "the string is null");
    // SAFETY: the caller's promise.
    let Ok(text) = unsafe { CStr::from_ptr(start) }.to_str() else {
        bail!(InvalidValue, "the string is not text")
    };
    Ok(text)
}

/// Writes as much of `text` as fits, and a NUL.
///
/// # Safety
/// `out` must be null or have room for `capacity` bytes.
unsafe fn put_text(out: *mut c_char, capacity: usize, text: &str) -> Result {
    ensure!(capacity > 0, InvalidValue, "the buffer is empty");
    let bytes: Vec<_> = text.bytes().take(capacity - 1).chain([0]).collect();
    // SAFETY: the caller's promise.
    unsafe { HostBuffer::new(out.cast(), capacity) }?.deliver(&bytes);
    Ok(())
}

/// Fills the error log, if the options of a load give one.
///
/// # Safety
/// There must be `count` options and as many values, and a log must have the size that they give.
unsafe fn log_error(
    count: usize,
    options: *const u32,
    values: *const usize,
    cause: &str,
) -> Result {
    // SAFETY: the caller's promise.
    let (options, values) = unsafe {
        (
            std::slice::from_raw_parts(options, count),
            std::slice::from_raw_parts(values, count),
        )
    };
    let value = |wanted| {
        options
            .iter()
            .position(|&option| option == wanted)
            .map(|index| values[index])
    };
    let Some((log, size)) = value(ERROR_LOG).zip(value(ERROR_LOG_SIZE)) else {
        return Ok(());
    };
    // SAFETY: the caller's promise.
    unsafe { put_text(log as *mut c_char, size as u32 as usize, cause) }
}

/// # Safety
/// `pointers` should hold a pointer to the value of each parameter; see [`gather`] for what is
/// caught.
unsafe fn read_arguments(kernel: &Kernel, pointers: *const *const c_void) -> Result<Vec<u8>> {
    let slots = &kernel.parameters.slots;
    let mut list = vec![0; slots.len() * size_of::<usize>()];
    // SAFETY: the caller's promise.
    unsafe { gather(&[(pointers.cast(), 0..list.len())], &mut list) }?;
    let addresses = list
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| usize::from_ne_bytes(bytes) as *const c_void);
    let sources: Vec<_> = addresses
        .zip(slots)
        .map(|(source, slot)| (source, slot.offset..slot.offset + slot.size))
        .collect();
    let mut arguments = vec![0; kernel.parameters.size];
    // SAFETY: the caller's promise.
    unsafe { gather(&sources, &mut arguments) }?;
    Ok(arguments)
}
