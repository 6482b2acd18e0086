//! A program compiled for one target.

use irc_ir::schedule::Schedule;
use serde::{Deserialize, Serialize};

use crate::cuda::Geometry;
use crate::image::Image;

/// A schedule with the code of its kernels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compiled {
    pub schedule: Schedule,
    pub code: Code,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Code {
    Cpu(CpuCode),
    Cuda(CudaCode),
}

/// Native code. Each kernel is `extern "C" fn(words: *const i64)`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CpuCode {
    /// The processor that it was tuned for, by LLVM's name.
    pub cpu: String,
    /// The instruction-set extensions that it may use, by LLVM's names.
    pub features: Vec<String>,
    pub image: Image,
}

/// PTX. Each kernel takes its argument words as parameters, and then those that its [`Geometry`]
/// adds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CudaCode {
    pub arch: String,
    pub ptx: String,
    /// One for each kernel.
    pub geometries: Vec<Geometry>,
}
