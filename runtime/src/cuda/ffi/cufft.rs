//! cuFFT, opened by hand: cudarc would take one too new for the driver.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys;
use irc_ir::routine::FftKind;
use irc_ir::{DType, Error, Result, ensure};
use libloading::Library;

use super::{Context, Driver, Stream, toolkit};
use crate::backend::Address;

type Status = u32;

/// The plan, the rank and the lengths; an embedding, a stride and a distance for each side; the
/// type, the batch, and where to say how large a work area it needs.
#[rustfmt::skip]
type MakePlanFn = unsafe extern "C" fn(
    c_int, c_int, *mut i64,
    *mut i64, i64, i64, *mut i64, i64, i64,
    u32, i64, *mut usize,
) -> Status;

type ComplexFn = unsafe extern "C" fn(c_int, u64, u64, c_int) -> Status;
type RealFn = unsafe extern "C" fn(c_int, u64, u64) -> Status;

/// The transforms of one precision.
struct Executors {
    complex: ComplexFn,
    from_real: RealFn,
    to_real: RealFn,
}

pub struct CufftLibrary {
    pub name: String,
    create: unsafe extern "C" fn(*mut c_int) -> Status,
    set_auto_allocation: unsafe extern "C" fn(c_int, c_int) -> Status,
    make_plan: MakePlanFn,
    set_stream: unsafe extern "C" fn(c_int, sys::CUstream) -> Status,
    set_work_area: unsafe extern "C" fn(c_int, u64) -> Status,
    destroy: unsafe extern "C" fn(c_int) -> Status,
    single: Executors,
    double: Executors,
    _libraries: (Library, Option<Library>),
}

impl CufftLibrary {
    /// The newest that the driver and all the GPUs can run. It stays loaded for the life of the
    /// process.
    pub fn find(driver: Driver) -> Result<&'static Self> {
        static FOUND: OnceLock<Option<CufftLibrary>> = OnceLock::new();
        let of_release = |cuda: u32| {
            // Its own version is one behind CUDA's.
            let name = format!("libcufft.so.{}", cuda - 1);
            toolkit::places("cufft", &name).find_map(|path| Self::open(path, cuda).ok())
        };
        let found = FOUND.get_or_init(|| toolkit::releases(driver).find_map(of_release));
        found.as_ref().ok_or_else(|| {
            Error::device("an FFT on a GPU needs cuFFT, and none that suits the driver was found")
                .with_help(
                    "put a CUDA toolkit's libraries on LD_LIBRARY_PATH, run `pip install \
                     nvidia-cufft-cu12`, or use `--target cpu`",
                )
        })
    }

    fn open(name: String, cuda: u32) -> Result<Self, libloading::Error> {
        // SAFETY: both libraries are made to be opened so. The types are those of cuFFT's header,
        // and `_libraries` keeps the functions mapped.
        unsafe {
            // Recent versions need the linker, which has a wheel of its own.
            let linker = toolkit::places("nvjitlink", &format!("libnvJitLink.so.{cuda}"))
                .find_map(|path| Library::new(path.as_str()).ok());
            let library = Library::new(name.as_str())?;
            Ok(Self {
                name,
                create: *library.get("cufftCreate")?,
                set_auto_allocation: *library.get("cufftSetAutoAllocation")?,
                make_plan: *library.get("cufftMakePlanMany64")?,
                set_stream: *library.get("cufftSetStream")?,
                set_work_area: *library.get("cufftSetWorkArea")?,
                destroy: *library.get("cufftDestroy")?,
                single: Executors {
                    complex: *library.get("cufftExecC2C")?,
                    from_real: *library.get("cufftExecR2C")?,
                    to_real: *library.get("cufftExecC2R")?,
                },
                double: Executors {
                    complex: *library.get("cufftExecZ2Z")?,
                    from_real: *library.get("cufftExecD2Z")?,
                    to_real: *library.get("cufftExecZ2D")?,
                },
                _libraries: (library, linker),
            })
        }
    }
}

/// Lines that follow each other without gaps, with real and imaginary parts in turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lines {
    pub dtype: DType,
    pub kind: FftKind,
    /// The elements of one before the transform.
    pub extent: i64,
    pub count: i64,
}

impl Lines {
    /// A `cufftType`.
    fn code(self) -> u32 {
        let precision = if self.dtype == DType::F64 { 0x40 } else { 0 };
        precision
            | match self.kind {
                FftKind::Forward | FftKind::Inverse => 0x29,
                FftKind::RealForward => 0x2a,
                FftKind::RealInverse { .. } => 0x2c,
            }
    }
}

/// A transform whose work goes to one stream.
pub struct FftPlan {
    library: &'static CufftLibrary,
    context: Arc<Context>,
    raw: c_int,
    lines: Lines,
    pub work_bytes: usize,
}

impl FftPlan {
    pub fn new(library: &'static CufftLibrary, stream: &Stream, lines: Lines) -> Result<Self> {
        let raw_stream = stream.bound()?;
        let mut raw = 0;
        // SAFETY: the context is current.
        check("cufftCreate", unsafe { (library.create)(&mut raw) })?;
        let mut plan = Self {
            library,
            context: stream.context.clone(),
            raw,
            lines,
            work_bytes: 0,
        };
        let mut length = lines.kind.length(lines.extent);
        let before = lines.extent;
        let after = lines.kind.extent_after(before);
        let mut embeddings = (before, after);
        // SAFETY: the plan is alive.
        check("cufftSetAutoAllocation", unsafe {
            (library.set_auto_allocation)(raw, 0)
        })?;
        // SAFETY: the plan is alive, and at rank 1 each list is of one number.
        #[rustfmt::skip]
        let made = unsafe {
            (library.make_plan)(
                raw, 1, &mut length,
                &mut embeddings.0, 1, before, &mut embeddings.1, 1, after,
                lines.code(), lines.count, &mut plan.work_bytes,
            )
        };
        check("cufftMakePlanMany64", made)?;
        // SAFETY: both handles are alive.
        check("cufftSetStream", unsafe {
            (library.set_stream)(raw, raw_stream)
        })?;
        Ok(plan)
    }

    /// Queues the transform, which does not divide by the length. One to real values spoils `from`.
    pub fn run(&self, from: Address, to: Address, work: Address) -> Result<()> {
        self.context.bind()?;
        if self.work_bytes > 0 {
            // SAFETY: the plan is alive.
            check("cufftSetWorkArea", unsafe {
                (self.library.set_work_area)(self.raw, work.0)
            })?;
        }
        let executors = match self.lines.dtype {
            DType::F32 => &self.library.single,
            _ => &self.library.double,
        };
        // SAFETY: the plan is alive and of this type, and no host memory is passed.
        check("cufftExec", unsafe {
            match self.lines.kind {
                FftKind::Forward => (executors.complex)(self.raw, from.0, to.0, -1),
                FftKind::Inverse => (executors.complex)(self.raw, from.0, to.0, 1),
                FftKind::RealForward => (executors.from_real)(self.raw, from.0, to.0),
                FftKind::RealInverse { .. } => (executors.to_real)(self.raw, from.0, to.0),
            }
        })
    }
}

impl Drop for FftPlan {
    fn drop(&mut self) {
        // SAFETY: the context is current, and once it is idle nothing uses the plan.
        self.context.release(|| unsafe {
            sys::cuCtxSynchronize();
            (self.library.destroy)(self.raw)
        });
    }
}

fn check(call: &str, status: Status) -> Result<()> {
    const ALLOCATION_FAILED: Status = 2;
    ensure!(status != ALLOCATION_FAILED, OutOfMemory: "{call} failed: cuFFT is out of memory");
    ensure!(status == 0, Device: "{call} failed with cuFFT status {status}");
    Ok(())
}
