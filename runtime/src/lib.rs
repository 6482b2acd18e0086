//! Runs irc executables on CPUs and GPUs, in one process or under MPI. It never links LLVM.
//!
//! This crate is internal to irc and makes no promise of stability; programs depend on
//! `irc-compiler`.

mod array;
mod backend;
mod capture;
pub mod comm;
mod compiled;
pub mod conversion;
mod cpu;
pub mod cuda;
mod devices;
mod exec;
mod exposure;
mod float_mode;
mod host_features;
pub mod image;
pub mod ircx;
pub mod maths;
mod memory;
pub mod npy;
mod partial_file;
mod regions;
mod rooted;
mod runtime;
pub mod session;
pub mod text;
pub mod traffic;

pub use array::DeviceArray;
pub use backend::Sweeps;
pub use capture::Capture;
pub use compiled::{Code, Compiled, CpuCode, CudaCode};
pub use cpu::HUGE_PAGE;
pub use devices::{Config, Transport};
pub use exec::{Loaded, Observer};
pub use exposure::{GpuStream, ShardMemory};
pub use float_mode::keep_subnormals;
pub use partial_file::{
    PartialFile, PartialFolder, file_error, is_stream, remove_partial_files, write_atomically,
};
pub use runtime::Runtime;
