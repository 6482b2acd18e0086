//! The stand-in cuFFT.

use cudarc::driver::sys::CUstream;
use libloading::Library;

use crate::ffi::{Gpu, call, open};
use crate::harness::simulate;

const INVALID_PLAN: u32 = 1;
const INVALID_VALUE: u32 = 4;

/// A plan from two frequencies to three real `f32`s, and the bytes of its work area.
fn plan_to_real(gpu: &Gpu) -> (Library, i32, usize) {
    let library = open("libcufft.so.11").unwrap();
    let mut plan = 0;
    let mut work_bytes = 0;
    let statuses = [
        call!(library, "cufftCreate", (&mut plan => *mut i32) -> u32),
        call!(library, "cufftSetAutoAllocation", (plan => i32, 0 => i32) -> u32),
        call!(library, "cufftMakePlanMany64", (
            plan => i32, 1 => i32, &3 => *const i64,
            &2 => *const i64, 1 => i64, 2 => i64, &3 => *const i64, 1 => i64, 3 => i64,
            0x2c => u32, 1 => i64, &mut work_bytes => *mut usize
        ) -> u32),
        call!(library, "cufftSetStream", (plan => i32, gpu.stream => CUstream) -> u32),
    ];
    assert_eq!(statuses, [0; 4]);
    (library, plan, work_bytes)
}

#[test]
fn a_transform_to_real_values_needs_its_work_area_and_spoils_its_input() {
    let outcome = simulate(&[], || {
        let gpu = Gpu::open(0);
        let (library, plan, work_bytes) = plan_to_real(&gpu);
        let spectrum = gpu.upload(&[5_f32, 0., 1., 0.]);
        let line = gpu.upload(&[0_f32; 3]);
        let work = gpu.upload(&vec![0_u8; work_bytes]);
        let single = |to: u64| {
            call!(library, "cufftExecC2R", (
                plan => i32, spectrum => u64, to => u64
            ) -> u32)
        };
        assert_eq!(single(line), INVALID_VALUE);
        let set = call!(library, "cufftSetWorkArea", (plan => i32, work => u64) -> u32);
        let double = call!(library, "cufftExecZ2D", (
            plan => i32, spectrum => u64, line => u64
        ) -> u32);
        assert_eq!([set, double], [0, INVALID_PLAN]);
        assert_eq!([spectrum, line].map(single), [INVALID_VALUE, 0]);
        assert_eq!(gpu.download::<f32>(line, 3), [7., 4., 4.]);
        assert!(gpu.download::<f32>(spectrum, 4).iter().all(|x| x.is_nan()));
    });
    outcome.assert_says(&[
        "the work area",
        "was not made for",
        "the output overlaps the input",
    ]);
}
