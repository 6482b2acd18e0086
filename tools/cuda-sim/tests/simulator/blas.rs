//! The stand-in cuBLAS.

use cudarc::driver::sys::CUstream;
use libloading::Library;

use crate::ffi::{Gpu, call, open};
use crate::harness::simulate;

const INVALID_VALUE: u32 = 7;

fn cublas(gpu: &Gpu) -> (Library, usize) {
    let library = open("libcublas.so.12").unwrap();
    let mut handle = 0;
    assert_eq!(
        call!(library, "cublasCreate_v2", (&mut handle => *mut usize) -> u32),
        0
    );
    assert_eq!(
        call!(library, "cublasSetStream_v2", (handle => usize, gpu.stream => CUstream) -> u32),
        0
    );
    (library, handle)
}

#[test]
fn a_product_with_a_transposed_and_a_padded_operand() {
    let outcome = simulate(&[], || {
        let gpu = Gpu::open(0);
        let (library, handle) = cublas(&gpu);
        let a = gpu.upload(&[1_f32, 2., 3., 4., 5., 6.]);
        let b = gpu.upload(&[1_f32, 0., 1., f32::NAN, 0., 2., 0.]);
        let c = gpu.upload(&[1_f32, 2., 3., 4.]);
        let gemm = |ldb: i32| {
            call!(library, "cublasSgemm_v2", (
                handle => usize, 1 => u32, 0 => u32, 2 => i32, 2 => i32, 3 => i32,
                &2. => *const f32, a => u64, 3 => i32, b => u64, ldb => i32,
                &100. => *const f32, c => u64, 2 => i32
            ) -> u32)
        };
        assert_eq!([2, 5, 4].map(gemm), [INVALID_VALUE, INVALID_VALUE, 0]);
        assert_eq!(gpu.download::<f32>(c, 4), [108., 220., 308., 420.]);
        assert_eq!(
            call!(library, "cublasDestroy_v2", (handle => usize) -> u32),
            0
        );
    });
    outcome.assert_says(&[
        "B has 3 rows and a leading dimension of 2",
        "B: 32 bytes at",
        "of a 28-byte allocation",
    ]);
    let [gemm] = &outcome.report[..] else {
        panic!("{:?}", outcome.report)
    };
    assert!(
        gemm["kind"] == "gemm" && gemm["dtype"] == "f32" && gemm["k"] == 3,
        "{gemm}"
    );
}

#[test]
fn a_batch_shares_an_operand_and_does_not_read_its_result() {
    simulate(&[], || {
        let gpu = Gpu::open(0);
        let (library, handle) = cublas(&gpu);
        let a = gpu.upload(&[1., 2., 3., 4.]);
        let b = gpu.upload(&[1., 0., 0., 1., 1., 1.]);
        let c = gpu.allocate(48);
        let gemm = |batches: i32| {
            call!(library, "cublasDgemmStridedBatched", (
                handle => usize, 0 => u32, 0 => u32, 2 => i32, 1 => i32, 2 => i32,
                &1. => *const f64, a => u64, 2 => i32, 0 => i64, b => u64, 2 => i32, 2 => i64,
                &0. => *const f64, c => u64, 2 => i32, 2 => i64, batches => i32
            ) -> u32)
        };
        assert_eq!([4, 3].map(gemm), [INVALID_VALUE, 0]);
        assert_eq!(gpu.download::<f64>(c, 6), [1., 2., 3., 4., 4., 6.]);
    });
}

#[test]
fn it_can_be_left_out() {
    simulate(&[("CUDA_SIM_CUBLAS", "0")], || {
        let path = std::env::var("LD_LIBRARY_PATH").unwrap();
        let offers = |name| std::env::split_paths(&path).any(|folder| folder.join(name).exists());
        assert!(offers("libcuda.so") && !offers("libcublas.so") && !offers("libcublas.so.12"));
    });
}
