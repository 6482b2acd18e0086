//! Modules and launches.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::{put_text, text};
use crate::driver::{Handle, StreamHandle};
use crate::error::{Result, ensure};
use crate::exec::Launch;
use crate::ffi::host::gather;
use crate::ffi::{Out, put};
use crate::kernel::Kernel;

const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;

export! { driver;
    fn cuModuleLoadData(out: Out<Handle>, image: *const c_char) {
        // SAFETY: PTX ends with a NUL.
        put(out, driver.load_module(unsafe { text(image) }?)?)
    }

    fn cuModuleLoadDataEx(
        out: Out<Handle>,
        image: *const c_char,
        count: c_uint,
        options: *const u32,
        values: *mut usize,
    ) {
        // SAFETY: PTX ends with a NUL.
        let module = driver.load_module(unsafe { text(image) }?);
        if let Err(error) = &module
            && count > 0
        {
            // SAFETY: the caller gives that many options and values.
            unsafe { log_error(count as usize, options, values, &error.cause) }?;
        }
        put(out, module?)
    }

    fn cuModuleUnload(module: Handle) {
        driver.unload_module(module)
    }

    fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the name ends with a NUL.
        put(out, driver.function(module, unsafe { text(name) }?)?)
    }

    fn cuFuncGetAttribute(out: Out<c_int>, attribute: u32, function: Handle) {
        put(
            out,
            driver.function_attribute(function, attribute)? as c_int,
        )
    }

    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: c_int) {
        driver.set_function_attribute(function, attribute, value)
    }

    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        dynamic_shared: u32,
        stream: StreamHandle,
        arguments: *const *const c_void,
        extra: *const c_void,
    ) {
        ensure!(
            extra.is_null(),
            NotSupported,
            "arguments in `extra` are not simulated"
        );
        driver.current_device()?;
        let kernel = driver.kernel(function)?;
        let grid = [grid_x, grid_y, grid_z];
        let block = [block_x, block_y, block_z];
        let dynamic_shared = dynamic_shared as usize;
        // SAFETY: the caller gives a pointer for each of the kernel's parameters.
        let arguments = unsafe { read_arguments(&kernel, arguments) };
        let launched = arguments.and_then(|arguments| {
            let kernel = kernel.clone();
            let launch = Launch {
                kernel,
                grid,
                block,
                dynamic_shared,
                arguments,
            };
            driver.launch(function, launch, stream)
        });
        launched.map_err(|error| error.within(format_args!("kernel {}", kernel.name)))
    }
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
    let options = unsafe { std::slice::from_raw_parts(options, count) };
    // SAFETY: the caller's promise.
    let values = unsafe { std::slice::from_raw_parts(values, count) };
    let value = |wanted| {
        let position = options.iter().position(|&option| option == wanted)?;
        Some(values[position])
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
pub(super) unsafe fn read_arguments(
    kernel: &Kernel,
    pointers: *const *const c_void,
) -> Result<Vec<u8>> {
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
