//! Turns a schedule's kernels into machine code, through MLIR.
//!
//! One emitter of a kernel's arithmetic serves both targets, and so does the folding away of
//! boundaries. Only the loops and the memory accesses around it differ.

mod arithmetic;
mod cells;
pub mod cpu;
pub mod cuda;
mod halves;
pub(crate) mod line_info;
mod llvm;
mod mlir;
mod power;
mod specialize;
mod workers;

pub(crate) use self::llvm::version as llvm_version;

/// A form that kernels pass through, which can be printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// MLIR as it is built, before any pass.
    Mlir,
    /// MLIR's `nvvm` dialect. CUDA only.
    Nvvm,
    /// Optimised LLVM IR.
    Llvm,
    /// PTX. CUDA only.
    Ptx,
    /// Assembly. CPU only.
    Asm,
}
