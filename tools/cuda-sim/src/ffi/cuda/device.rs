//! Starting the driver, and its devices and contexts.

use std::ffi::{CStr, c_char, c_int, c_uint};

use super::put_text;
use crate::config::Config;
use crate::driver::{Context, Driver};
use crate::error::{Result, Status, describe, ensure};
use crate::ffi::{Out, lock, put};

export! {
    fn cuInit(flags: c_uint) {
        ensure!(flags == 0, InvalidValue, "the flags must be zero");
        let mut driver = lock();
        if driver.is_none() {
            *driver = Some(Driver::new(Config::from_environment()?)?);
        }
        Ok(())
    }

    fn cuDriverGetVersion(out: Out<u32>) {
        put(out, Config::from_environment()?.driver_version)
    }

    fn cuGetErrorName(code: u32, out: Out<*const c_char>) {
        put(out, described(code)?.0.as_ptr())
    }

    fn cuGetErrorString(code: u32, out: Out<*const c_char>) {
        put(out, described(code)?.1.as_ptr())
    }
}

export! { driver;
    fn cuDeviceGetCount(out: Out<c_int>) {
        put(out, driver.config.gpus as c_int)
    }

    fn cuDeviceGet(out: Out<c_int>, ordinal: c_int) {
        put(out, driver.device(ordinal)? as c_int)
    }

    fn cuDeviceGetName(out: *mut c_char, capacity: c_int, device: c_int) {
        let name = format!("Simulated GPU {}", driver.device(device)?);
        // SAFETY: the caller gives a buffer of that capacity.
        unsafe { put_text(out, capacity.max(0) as usize, &name) }
    }

    fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: c_int) {
        let number = driver.config.first_gpu as u128 + driver.device(device)? as u128;
        put(out, number.to_le_bytes())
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
        let can = driver.can_access_peer(driver.device(device)?, driver.device(peer)?);
        put(out, can.into())
    }

    fn cuDevicePrimaryCtxRetain(out: Out<Context>, device: c_int) {
        put(out, driver.retain_context(driver.device(device)?))
    }

    fn cuDevicePrimaryCtxRelease_v2(device: c_int) {
        driver.release_context(driver.device(device)?)
    }

    fn cuCtxGetCurrent(out: Out<Context>) {
        put(out, driver.current_context())
    }

    fn cuCtxSetCurrent(context: Context) {
        driver.set_context(context)
    }

    fn cuCtxGetDevice(out: Out<c_int>) {
        put(out, driver.current_device()? as c_int)
    }

    fn cuCtxSynchronize() {
        driver.synchronize_context()
    }

    fn cuCtxEnablePeerAccess(peer: Context, _flags: c_uint) {
        driver.enable_peer_access(peer)
    }
}

fn described(code: u32) -> Result<(&'static CStr, &'static CStr)> {
    describe(code).ok_or(Status::InvalidValue.quietly())
}
