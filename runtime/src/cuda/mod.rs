//! NVIDIA GPUs, through a driver that is loaded at run time.
//!
//! [`Geometry`], [`copy`] and [`stash`] are the contract with the code generator.

mod blas;
pub mod copy;
mod device;
mod ffi;
mod geometry;
mod heap;
mod probe;
mod program;
mod queue;
mod staging;
pub mod stash;

pub(crate) use device::Cuda;
use geometry::Grid;
pub use geometry::{Axis, Divisor, Geometry};
pub use probe::{GpuInfo, Survey, Version, probe};
