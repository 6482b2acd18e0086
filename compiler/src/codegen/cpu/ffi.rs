//! A look at the libraries that kernels will be linked with.

use std::ffi::{CStr, CString, c_char};

/// A part of the C library, opened only to see what it defines.
pub(super) struct SystemLibrary(libloading::Library);

impl SystemLibrary {
    pub fn open(file: &str) -> Option<Self> {
        // SAFETY: the C library's initialisers are safe to run at any time.
        unsafe { libloading::Library::new(file) }.ok().map(Self)
    }

    pub fn defines(&self, symbol: &str) -> bool {
        // SAFETY: the address is never used.
        unsafe { self.0.get::<*const ()>(symbol) }.is_ok()
    }

    /// The release of glibc that it belongs to.
    pub fn release(&self) -> Option<CString> {
        type Release = unsafe extern "C" fn() -> *const c_char;
        // SAFETY: that is the function's type, and it returns a static string.
        unsafe {
            let release = self.0.get::<Release>("gnu_get_libc_version").ok()?;
            Some(CStr::from_ptr(release()).into())
        }
    }
}
