//! A look at the libraries that kernels will be linked with.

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
}
