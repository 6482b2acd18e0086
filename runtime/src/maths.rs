//! The C library's maths functions, which are all that CPU kernels call.
//!
//! The libraries are opened once and never closed, so an address stays good for the whole process.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use libloading::Library;

/// Those that the system has. Not every C library has vector routines.
static LIBRARIES: LazyLock<Vec<Library>> = LazyLock::new(|| {
    // SAFETY: the C library's initialisers are safe to run at any time.
    let open = |file| unsafe { Library::new(file) }.ok();
    let files = ["libmvec.so.1", "libm.so.6"];
    files.into_iter().filter_map(open).collect()
});

/// Where the function of this name is, if the system has it.
pub fn address(name: &str) -> Option<usize> {
    LIBRARIES.iter().find_map(|library| {
        // SAFETY: any symbol may be read as an address.
        let symbol = unsafe { library.get::<*const c_void>(name) }.ok()?;
        Some(*symbol as usize)
    })
}

/// The release of glibc that the functions belong to.
pub fn release() -> Option<&'static CStr> {
    type Release = extern "C" fn() -> *const c_char;
    // SAFETY: that is the function's type.
    let find = |library: &'static Library| unsafe { library.get("gnu_get_libc_version") }.ok();
    let release: Release = *LIBRARIES.iter().find_map(find)?;
    // SAFETY: it returns a static string.
    Some(unsafe { CStr::from_ptr(release()) })
}
