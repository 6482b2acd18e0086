//! Thin wrappers of the driver and NVRTC. A wrapper that can fail in a test gives the driver's
//! status.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use bytemuck::Pod;
pub use cudarc::driver::sys::CUresult;
use cudarc::driver::sys::{CUcontext, CUmodule, CUstream};

pub type Status<T = ()> = Result<T, CUresult>;

/// Calls the driver. With `=> out`, it gives what the driver wrote through `out`.
macro_rules! cu {
    ($name:ident($($argument:expr),*)) => {{
        // SAFETY: the simulator checks handles and device addresses, and the tests keep host memory
        // alive.
        let status = unsafe { cudarc::driver::sys::$name($($argument),*) };
        status.result().map_err(|error| error.0)
    }};
    ($name:ident($($argument:expr),*) => $out:ident) => {{
        let mut slot = $crate::ffi::zeroed();
        let $out = &raw mut slot;
        $crate::ffi::cu!($name($($argument),*)).map(|()| slot)
    }};
}
pub(crate) use cu;

pub fn zeroed<T>() -> T {
    // SAFETY: the driver's results are numbers, pointers and enums that start at zero.
    unsafe { std::mem::zeroed() }
}

/// A GPU's context, made current, and a stream.
pub struct Gpu {
    pub context: CUcontext,
    pub stream: CUstream,
}

impl Gpu {
    pub fn open(ordinal: i32) -> Self {
        cu!(cuInit(0)).unwrap();
        let context = cu!(cuDevicePrimaryCtxRetain(out, ordinal) => out).unwrap();
        cu!(cuCtxSetCurrent(context)).unwrap();
        Self {
            context,
            stream: cu!(cuStreamCreate(out, 1) => out).unwrap(),
        }
    }

    pub fn allocate(&self, bytes: usize) -> u64 {
        cu!(cuMemAlloc_v2(out, bytes) => out).unwrap()
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        cu!(cuMemcpyHtoDAsync_v2(
            address,
            values.as_ptr().cast(),
            size_of_val(values),
            self.stream
        ))
        .unwrap();
        address
    }

    pub fn try_download<T: Pod>(&self, address: u64, count: usize) -> Status<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        cu!(cuMemcpyDtoHAsync_v2(
            values.as_mut_ptr().cast(),
            address,
            count * size_of::<T>(),
            self.stream
        ))?;
        self.synchronize().map(|()| values)
    }

    pub fn download<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        self.try_download(address, count).unwrap()
    }

    pub fn synchronize(&self) -> Status {
        cu!(cuStreamSynchronize(self.stream))
    }

    pub fn load(&self, ptx: &str) -> Status<CUmodule> {
        let ptx = CString::new(ptx).unwrap();
        cu!(cuModuleLoadData(out, ptx.as_ptr().cast()) => out)
    }

    /// An argument narrower than 64 bits is read from the low bytes.
    pub fn launch(&self, module: CUmodule, name: &str, shape: Shape, arguments: &[u64]) -> Status {
        let name = CString::new(name).unwrap();
        let function = cu!(cuModuleGetFunction(out, module, name.as_ptr()) => out)?;
        let pointers = arguments
            .iter()
            .map(|argument| std::ptr::from_ref(argument).cast_mut().cast());
        let mut pointers: Vec<*mut c_void> = pointers.chain([null_mut()]).collect();
        let Shape {
            grid: [x, y, z],
            block: [i, j, k],
            shared,
        } = shape;
        cu!(cuLaunchKernel(
            function,
            x,
            y,
            z,
            i,
            j,
            k,
            shared,
            self.stream,
            pointers.as_mut_ptr(),
            null_mut()
        ))
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

pub fn line(blocks: u32, threads: u32) -> Shape {
    Shape {
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        shared: 0,
    }
}

/// Calls a function of a library, whose C signature is given by the types of the arguments and of
/// the result.
macro_rules! call {
    ($library:expr, $name:expr, ($($argument:expr => $ty:ty),*) -> $result:ty) => {{
        // SAFETY: the signature is the one in the library's manual, and pointers outlive the call.
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($ty),*) -> $result>($name);
            function.unwrap()($($argument),*)
        }
    }};
}
pub(crate) use call;

pub fn open(name: impl AsRef<Path>) -> Option<libloading::Library> {
    // SAFETY: the tests open only libraries whose initialisers are harmless.
    unsafe { libloading::Library::new(name.as_ref()) }.ok()
}

pub fn nvrtc(library: &Path, source: &str) -> String {
    // Unloading would only make the next compilation slower.
    let library = std::mem::ManuallyDrop::new(open(library).unwrap());
    let source = CString::new(source).unwrap();
    let options = [c"-arch=compute_80".as_ptr()];
    let mut program = 0_usize;
    let created = call!(library, "nvrtcCreateProgram", (
        &mut program => *mut usize, source.as_ptr() => *const c_char, null() => *const c_char,
        0 => i32, 0 => usize, 0 => usize
    ) -> u32);
    assert_eq!(created, 0);
    let compiled = call!(library, "nvrtcCompileProgram", (
        program => usize, 1 => i32, options.as_ptr() => *const *const c_char
    ) -> u32);
    let fetch = |name: &str| {
        let mut size = 0_usize;
        call!(library, format!("{name}Size"), (program => usize, &mut size => *mut usize) -> u32);
        let mut text = vec![0_u8; size];
        call!(library, name, (program => usize, text.as_mut_ptr() => *mut u8) -> u32);
        CStr::from_bytes_until_nul(&text)
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(compiled, 0, "{}", fetch("nvrtcGetProgramLog"));
    fetch("nvrtcGetPTX")
}

/// The word at an address, as the host sees it.
pub fn peek(address: u64) -> u32 {
    // SAFETY: the tests pass aligned addresses of live allocations; a test that expects a crash has
    // a process of its own.
    unsafe { (address as *const u32).read_volatile() }
}

pub fn poke(address: u64, value: u32) {
    // SAFETY: as for `peek`.
    unsafe { (address as *mut u32).write_volatile(value) }
}
