//! cuBLAS, opened by hand: cudarc would miss `libcublas.so.13`, and would take one too new for the
//! driver.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys;
use irc_ir::{DType, Result, ensure};
use libloading::Library;

use super::{Context, Driver, Handle, Stream, toolkit};
use crate::backend::Address;

type Status = u32;

#[rustfmt::skip]
type GemmFn<T> = unsafe extern "C" fn(
    *mut c_void, c_int, c_int, c_int, c_int, c_int, *const T,
    u64, c_int, i64, u64, c_int, i64, *const T, u64, c_int, i64, c_int,
) -> Status;

pub struct CublasLibrary {
    pub name: String,
    create: unsafe extern "C" fn(*mut *mut c_void) -> Status,
    set_stream: unsafe extern "C" fn(*mut c_void, sys::CUstream) -> Status,
    destroy: unsafe extern "C" fn(*mut c_void) -> Status,
    sgemm: GemmFn<f32>,
    dgemm: GemmFn<f64>,
    _library: Library,
}

impl CublasLibrary {
    /// The newest that the driver and all the GPUs can run, on the library path or else in a pip
    /// wheel. It stays loaded for the life of the process.
    pub fn find(driver: Driver) -> Option<&'static Self> {
        static FOUND: OnceLock<Option<CublasLibrary>> = OnceLock::new();
        let of_release = |cuda: u32| {
            let name = format!("libcublas.so.{cuda}");
            toolkit::places("cublas", &name).find_map(|path| Self::open(path).ok())
        };
        let found = FOUND.get_or_init(|| toolkit::releases(driver).find_map(of_release));
        found.as_ref()
    }

    fn open(name: String) -> Result<Self, libloading::Error> {
        // SAFETY: cuBLAS is made to be opened so. The types are those of its header, and `_library`
        // keeps the functions mapped.
        unsafe {
            let library = Library::new(name.as_str())?;
            Ok(Self {
                name,
                create: *library.get("cublasCreate_v2")?,
                set_stream: *library.get("cublasSetStream_v2")?,
                destroy: *library.get("cublasDestroy_v2")?,
                sgemm: *library.get("cublasSgemmStridedBatched")?,
                dgemm: *library.get("cublasDgemmStridedBatched")?,
                _library: library,
            })
        }
    }
}

/// A batch of matrices as cuBLAS wants them: column-major, or the transpose of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrices {
    pub start: Address,
    pub transposed: bool,
    pub leading: i32,
    pub batch_stride: i64,
}

/// A handle whose work goes to one stream.
pub struct Cublas {
    library: &'static CublasLibrary,
    context: Arc<Context>,
    raw: Handle<c_void>,
}

impl Cublas {
    pub fn new(library: &'static CublasLibrary, stream: &Stream) -> Result<Self> {
        let raw_stream = stream.bound()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the context is current.
        check("cublasCreate", unsafe { (library.create)(&mut raw) })?;
        let cublas = Self {
            library,
            context: stream.context.clone(),
            raw: Handle(raw),
        };
        // SAFETY: both handles are alive.
        check("cublasSetStream", unsafe {
            (library.set_stream)(raw, raw_stream)
        })?;
        Ok(cublas)
    }

    /// `c = a · b`, or `c += a · b`, in `f32` or `f64`. The extents are `[batch, m, n, k]`; `c` is
    /// not transposed.
    pub fn gemm(
        &self,
        dtype: DType,
        extents: [i32; 4],
        matrices: [Matrices; 3],
        accumulate: bool,
    ) -> Result<()> {
        match dtype {
            DType::F32 => self.call(self.library.sgemm, extents, matrices, accumulate),
            _ => self.call(self.library.dgemm, extents, matrices, accumulate),
        }
    }

    #[rustfmt::skip]
    fn call<T: From<bool>>(
        &self,
        gemm: GemmFn<T>,
        [batch, m, n, k]: [i32; 4],
        [a, b, c]: [Matrices; 3],
        accumulate: bool,
    ) -> Result<()> {
        self.context.bind()?;
        let alpha = T::from(true);
        let beta = T::from(accumulate);
        // SAFETY: the handle is alive, and the only host memory is the two scalars, which are read
        // before it returns.
        check("cublasGemmStridedBatched", unsafe {
            gemm(
                self.raw.0, a.transposed.into(), b.transposed.into(), m, n, k, &alpha,
                a.start.0, a.leading, a.batch_stride,
                b.start.0, b.leading, b.batch_stride, &beta,
                c.start.0, c.leading, c.batch_stride, batch,
            )
        })
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is alive.
        self.context
            .release(|| unsafe { (self.library.destroy)(self.raw.0) });
    }
}

fn check(call: &str, status: Status) -> Result<()> {
    const ALLOCATION_FAILED: Status = 3;
    ensure!(status != ALLOCATION_FAILED, OutOfMemory: "{call} failed: cuBLAS is out of memory");
    ensure!(status == 0, Device: "{call} failed with cuBLAS status {status}");
    Ok(())
}
