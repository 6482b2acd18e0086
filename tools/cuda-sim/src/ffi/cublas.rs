//! The part of cuBLAS that multiplies `f32` and `f64` matrices. `alpha` and `beta` are on the host.

#![allow(non_snake_case)]

use std::ffi::c_int;

use super::{Out, put, status, with_driver};
use crate::driver::{Driver, Gemm, Handle, Matrix, StreamHandle};
use crate::error::{Result, Status, bail};

/// Runs an entry point, and gives a `cublasStatus_t`.
fn call(entry_point: &str, body: impl FnOnce(&mut Driver) -> Result) -> u32 {
    match status(entry_point, || with_driver(body)) {
        Status::Success => 0,
        Status::NotInitialized | Status::InvalidContext | Status::InvalidHandle => 1,
        Status::InvalidValue => 7,
        // CUBLAS_STATUS_EXECUTION_FAILED
        _ => 13,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(out: Out<Handle>) -> u32 {
    call("cublasCreate_v2", |driver| put(out, driver.create_blas()?))
}

#[unsafe(no_mangle)]
extern "C" fn cublasDestroy_v2(context: Handle) -> u32 {
    call("cublasDestroy_v2", |driver| driver.destroy_blas(context))
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(context: Handle, stream: StreamHandle) -> u32 {
    call("cublasSetStream_v2", |driver| {
        driver.set_blas_stream(context, stream)
    })
}

fn size(value: c_int) -> Result<usize> {
    usize::try_from(value).or_else(|_| bail!(InvalidValue, "a size of {value}"))
}

fn scalar<T: Copy + Into<f64>>(pointer: Option<&T>) -> Result<f64> {
    pointer
        .map(|&value| value.into())
        .ok_or_else(|| Status::InvalidValue.because("alpha or beta is null"))
}

fn matrix(address: u64, operation: u32, leading: c_int, batch_stride: i64) -> Result<Matrix> {
    match operation {
        0..=2 => Ok(Matrix {
            address,
            transposed: operation != 0,
            leading,
            batch_stride,
        }),
        _ => bail!(InvalidValue, "{operation} is not a cublasOperation_t"),
    }
}

macro_rules! export_gemms {
    ($float:ty, $single:ident, $batched:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $single(
            context: Handle,
            op_a: u32,
            op_b: u32,
            m: c_int,
            n: c_int,
            k: c_int,
            alpha: Option<&$float>,
            a: u64,
            lda: c_int,
            b: u64,
            ldb: c_int,
            beta: Option<&$float>,
            c: u64,
            ldc: c_int,
        ) -> u32 {
            $batched(
                context, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1,
            )
        }

        #[unsafe(no_mangle)]
        extern "C" fn $batched(
            context: Handle,
            op_a: u32,
            op_b: u32,
            m: c_int,
            n: c_int,
            k: c_int,
            alpha: Option<&$float>,
            a: u64,
            lda: c_int,
            stride_a: i64,
            b: u64,
            ldb: c_int,
            stride_b: i64,
            beta: Option<&$float>,
            c: u64,
            ldc: c_int,
            stride_c: i64,
            batches: c_int,
        ) -> u32 {
            call("cuBLAS gemm", |driver| {
                let m = size(m)?;
                let n = size(n)?;
                let k = size(k)?;
                let batches = size(batches)?;
                let a = matrix(a, op_a, lda, stride_a)?;
                let b = matrix(b, op_b, ldb, stride_b)?;
                let c = matrix(c, 0, ldc, stride_c)?;
                let alpha = scalar(alpha)?;
                let beta = scalar(beta)?;
                driver.gemm(
                    context,
                    Gemm {
                        element: size_of::<$float>(),
                        m,
                        n,
                        k,
                        batches,
                        alpha,
                        beta,
                        a,
                        b,
                        c,
                    },
                )
            })
        }
    };
}

export_gemms!(f32, cublasSgemm_v2, cublasSgemmStridedBatched);
export_gemms!(f64, cublasDgemm_v2, cublasDgemmStridedBatched);
