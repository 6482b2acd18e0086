//! The driver API, under the names that CUDA 11.4 gives it.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char};

use super::HostBuffer;
use crate::error::{Result, bail, ensure};

/// Exports functions whose bodies give a `Result`, with the locked driver under the name before the
/// semicolon, if any.
macro_rules! export {
    ($driver:ident; $(fn $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block)*) => {
        export! {$(
            fn $name($($parameter: $ty),*) { $crate::ffi::with_driver(|$driver| $body) }
        )*}
    };
    ($(fn $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $ty),*) -> u32 {
            $crate::ffi::status(stringify!($name), || $body) as u32
        }
    )*};
}

mod device;
mod graph;
mod memory;
mod module;
mod stream;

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
