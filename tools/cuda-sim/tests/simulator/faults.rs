//! Planted faults. Each must give its status, stay, and be explained on stderr.

use crate::compile::{cuda_c, ptx};
use crate::ffi::CUresult::{self, *};
use crate::ffi::{Gpu, Shape, cu, line};
use crate::harness::simulate;

/// Runs `body` on 64 threads, where `in` has 64 zeros and `out` has room for 64 but is
/// uninitialised.
fn check(body: &str, status: CUresult, phrases: &[&str]) {
    let outcome = simulate(&[], || {
        let gpu = Gpu::open(0);
        let source = format!(
            "KERNEL planted(int* in, int* out) {{ __shared__ int s[64]; int i = I; {body} }}"
        );
        let module = gpu.load(&cuda_c(&source)).unwrap();
        let args = [gpu.upload(&[0; 64]), gpu.allocate(256)];
        gpu.launch(module, "planted", line(1, 64), &args).unwrap();
        assert_eq!(gpu.synchronize(), Err(status));
        assert_eq!(cu!(cuMemAlloc_v2(out, 8) => out), Err(status));
    });
    outcome.assert_says(&["kernel planted, PTX line "]);
    outcome.assert_says(phrases);
}

macro_rules! planted {
    ($($name:ident: $body:literal => $status:ident, $phrases:expr;)*) => {$(
        #[test]
        fn $name() {
            check($body, $status, &$phrases);
        }
    )*};
}

planted! {
    load_past_the_end:
        "out[i] = in[i + 1];"
        => CUDA_ERROR_ILLEGAL_ADDRESS,
        ["thread [63, 0, 0]", "global load", "offset 256 of a 256-byte"];
    store_before_the_start:
        "out[i - 1] = 0;"
        => CUDA_ERROR_ILLEGAL_ADDRESS, ["thread [0, 0, 0]", "store", "offset -4"];
    misaligned_vector:
        "*(int4*)out = *(int4*)(in + 2);"
        => CUDA_ERROR_MISALIGNED_ADDRESS, ["16 bytes", "misaligned"];
    uninitialised_global:
        "in[i] = out[i];"
        => CUDA_ERROR_ILLEGAL_ADDRESS, ["global load", "uninitialised"];
    uninitialised_atomic:
        "atomicAdd(out, 1);"
        => CUDA_ERROR_ILLEGAL_ADDRESS, ["global atomic", "uninitialised"];
    uninitialised_shared:
        "if (i) s[i] = i; __syncthreads(); out[i] = s[63 - i];"
        => CUDA_ERROR_ILLEGAL_ADDRESS, ["thread [63, 0, 0]", "shared load", "uninitialised"];
    uninitialised_local:
        "int own[9]; own[in[i]] = i; out[i] = own[in[63 - i] + 1];"
        => CUDA_ERROR_ILLEGAL_ADDRESS, ["local load", "uninitialised"];
    shared_past_the_end:
        "s[i + 1] = i; __syncthreads(); out[i] = s[i];"
        => CUDA_ERROR_ILLEGAL_ADDRESS, ["shared store", "offset 256 is out of bounds"];
    local_past_the_end:
        "int own[9]; own[in[i] + 9] = i; out[i] = own[in[63 - i]];"
        => CUDA_ERROR_ILLEGAL_ADDRESS, ["local store", "out of bounds"];
    read_after_write_race:
        "s[i] = in[i]; out[i] = s[i ^ 1];"
        => CUDA_ERROR_LAUNCH_FAILED, ["shared load", "race with a store"];
    write_after_read_race:
        "s[i] = i; __syncthreads(); int v = s[63 - i]; s[i] = v; __syncthreads(); \
         out[i] = s[in[i]];"
        => CUDA_ERROR_LAUNCH_FAILED, ["race with a"];
    write_after_broadcast_race:
        "s[i] = i; __syncthreads(); out[i] = s[in[i]]; if (i == 63) s[in[1]] = 1;"
        => CUDA_ERROR_LAUNCH_FAILED, ["shared store", "race with a load"];
    write_write_race:
        "s[i / 2] = i; __syncthreads(); out[i] = s[in[i]];"
        => CUDA_ERROR_LAUNCH_FAILED, ["race with a store"];
    warp_barrier_between_warps:
        "s[i] = i; __syncwarp(); if (i >= 32) out[i] = s[i - 32];"
        => CUDA_ERROR_LAUNCH_FAILED, ["race with a store"];
    divergent_barrier:
        "if (i < 5) { out[i] = 1; __syncthreads(); out[i] += in[i]; } \
         else { asm volatile(\"bar.sync 0;\"); }"
        => CUDA_ERROR_LAUNCH_FAILED, ["divergent barrier"];
    shuffle_from_an_exited_lane:
        "if (i < 20) out[i] = __shfl_down_sync(~0u, i, 1);"
        => CUDA_ERROR_LAUNCH_FAILED, ["thread [19, 0, 0]", "lane 20, which is absent"];
    shuffle_outside_its_mask:
        "out[i] = __shfl_sync(1, i, 0);"
        => CUDA_ERROR_ILLEGAL_INSTRUCTION, ["not in its own mask"];
    shuffle_that_lanes_miss:
        "if (i % 2) out[i] = __shfl_sync(~0u, i, 1); __syncthreads(); in[i] = 1;"
        => CUDA_ERROR_LAUNCH_FAILED, ["deadlock"];
    trap:
        "if (i == 33 + in[0]) __trap();"
        => CUDA_ERROR_LAUNCH_FAILED, ["thread [33, 0, 0]", "trap"];
}

#[test]
fn bad_ptx_is_refused_when_loaded() {
    let cases = [
        (
            "frobnicate.u32 %r0, %r1;",
            "PTX line 7: `frobnicate.u32`: unknown instruction",
        ),
        (
            "add.sideways.u32 %r0, %r1, %r2;",
            "`add.sideways.u32`: unknown instruction",
        ),
        ("add.u32 %r0, %r1;", "expected 3 operands, not 2"),
        ("mov.u32 %r4, 1;", "`%r4` is not declared"),
        ("bra nowhere;", "`nowhere` is not declared"),
        ("call.uni exp, ();", "`exp` is not defined"),
        (
            "ld.param.u64 %d0, [out+8];",
            "do not match the 8-byte `out`",
        ),
        (".shared .b8 big[49153];", "over 48 KiB"),
        ("mov.u32 %r0 1;", "PTX line 7: expected ,"),
        ("{", "expected a name"),
    ];
    let outcome = simulate(&[], || {
        let gpu = Gpu::open(0);
        for (body, _) in cases {
            assert_eq!(gpu.load(&ptx(body)), Err(CUDA_ERROR_INVALID_PTX), "{body}");
        }
        assert_eq!(
            gpu.load(&ptx("").replace("sm_80", "sm_90")),
            Err(CUDA_ERROR_INVALID_PTX)
        );
        assert_eq!(
            gpu.load(&ptx("").replace("7.8", "9.0")),
            Err(CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        );
    });
    outcome.assert_says(&cases.map(|case| case.1));
}

#[test]
fn launches_past_a_limit_are_refused() {
    simulate(&[], || {
        let gpu = Gpu::open(0);
        let source = "KERNEL k() {} KERNEL __launch_bounds__(128) bounded() {}";
        let module = gpu.load(&cuda_c(source)).unwrap();
        let one = line(1, 1);
        let shapes = [
            line(0, 1),
            line(1, 1025),
            Shape {
                grid: [1, 65536, 1],
                ..one
            },
            Shape {
                block: [1, 1, 65],
                ..one
            },
            Shape {
                block: [33, 32, 1],
                ..one
            },
            Shape {
                shared: 49153,
                ..one
            },
        ];
        for shape in shapes {
            assert_eq!(
                gpu.launch(module, "k", shape, &[]),
                Err(CUDA_ERROR_INVALID_VALUE)
            );
        }
        assert_eq!(
            gpu.launch(module, "bounded", line(1, 129), &[]),
            Err(CUDA_ERROR_INVALID_VALUE)
        );
        assert_eq!(
            gpu.launch(module, "missing", one, &[]),
            Err(CUDA_ERROR_NOT_FOUND)
        );
        gpu.launch(module, "bounded", line(1, 128), &[])
            .and(gpu.synchronize())
            .unwrap();
    });
}

#[test]
fn mismatched_arguments_are_refused() {
    let outcome = simulate(&[], || {
        let gpu = Gpu::open(0);
        let text = ptx("").replace(".u64 out", ".u64 .ptr .global .align 4 out");
        let module = gpu.load(&text).unwrap();
        assert_eq!(
            gpu.launch(module, "k", line(1, 1), &[]),
            Err(CUDA_ERROR_INVALID_VALUE)
        );
        assert_eq!(
            gpu.launch(module, "k", line(1, 1), &[64]),
            Err(CUDA_ERROR_INVALID_VALUE)
        );
    });
    outcome.assert_says(&[
        "an argument is missing",
        "`out` is a pointer, and 0x40 is in no allocation",
    ]);
}
