//! Single instructions at their edges, with answers worked out from the PTX manual.

use crate::compile::ptx;
use crate::ffi::{Gpu, line};
use crate::harness::simulate;

/// Each case leaves its answer in `register`.
fn check(register: &str, cases: &[(&str, u64)]) {
    let store = match register {
        "%p0" => "selp.u64 %d0, 1, 0, %p0; st.u64 [%out], %d0;",
        "%h0" => "st.u16 [%out], %h0;",
        "%r0" => "st.u32 [%out], %r0;",
        _ => "st.u64 [%out], %d0;",
    };
    simulate(&[], || {
        let gpu = Gpu::open(0);
        let wrong = cases.iter().filter_map(|&(code, expected)| {
            let module = gpu.load(&ptx(&format!("{code}; {store}"))).unwrap();
            let out = gpu.upload(&[0_u64]);
            gpu.launch(module, "k", line(1, 1), &[out]).unwrap();
            let found = gpu.download::<u64>(out, 1)[0];
            (found != expected).then(|| format!("{code}: {found:#x}, not {expected:#x}"))
        });
        assert_eq!(Vec::from_iter(wrong), [""; 0]);
    });
}

#[test]
fn words() {
    check(
        "%r0",
        &[
            ("mul.hi.s32 %r0, -2, 3", 0xffff_ffff),
            ("mul.hi.u32 %r0, -2, 3", 2),
            ("mul.wide.s16 %r0, -2, 3", 0xffff_fffa),
            ("mul24.lo.u32 %r0, 0x1000002, 3", 6),
            ("add.sat.s32 %r0, 0x7fffffff, 1", 0x7fff_ffff),
            ("div.s32 %r0, -7, 2", 0xffff_fffd),
            ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
            ("rem.s32 %r0, -7, 2", 0xffff_ffff),
            ("rem.u32 %r0, -7, 10", 9),
            ("min.s32 %r0, -1, 1", 0xffff_ffff),
            ("min.u32 %r0, -1, 1", 1),
            ("abs.s32 %r0, 0xfffffffb", 5),
            ("sad.s32 %r0, -3, 4, 10", 17),
            ("shl.b32 %r0, 1, 32", 0),
            ("shr.s32 %r0, 0x80000000, 99", 0xffff_ffff),
            ("shr.u32 %r0, -1, 28", 15),
            ("shf.l.wrap.b32 %r0, 0xa0000000, 1, 36", 0x1a),
            ("shf.r.clamp.b32 %r0, 1, 2, 36", 2),
            ("popc.b32 %r0, -1", 32),
            ("clz.b32 %r0, 0", 32),
            ("clz.b64 %r0, 2", 62),
            ("brev.b32 %r0, 6", 0x6000_0000),
            ("bfind.s32 %r0, -9", 3),
            ("bfind.u32 %r0, 0", 0xffff_ffff),
            ("bfind.shiftamt.u32 %r0, 1", 31),
            ("bfe.u32 %r0, 0xabcd, 4, 8", 0xbc),
            ("bfe.s32 %r0, 0xabcd, 4, 8", 0xffff_ffbc),
            ("bfe.s32 %r0, 0x80000000, 28, 9", 0xffff_fff8),
            ("bfe.u32 %r0, -1, 28, 9", 15),
            ("bfi.b32 %r0, 0xf12, 0xaaaa, 4, 8", 0xa12a),
            ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8071", 0xff80_7711),
            ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a", 0x6a),
            (
                "add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 5, 0",
                6,
            ),
            ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 1", 3),
            (
                "mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0",
                0xffff_ffff,
            ),
            ("mov.b64 {_, %r0}, 0x1122334455667788", 0x1122_3344),
            ("mov.b16 %h0, -1; mov.b32 %r0, {%h0, 2}", 0x2_ffff),
            ("cvt.s32.s8 %r0, 0x180", 0xffff_ff80),
            ("cvt.sat.u8.s32 %r0, 300", 255),
            ("cvt.rni.s32.f32 %r0, 2.5", 2),
            ("cvt.rmi.s32.f64 %r0, -2.5", 0xffff_fffd),
            ("cvt.rpi.s32.f64 %r0, 2.25", 3),
            ("cvt.rzi.u32.f32 %r0, -7.0", 0),
            ("cvt.rzi.s32.f32 %r0, 0f7f800000", 0x7fff_ffff),
            ("cvt.rzi.s32.f32 %r0, 0f7fc00000", 0),
            ("cvt.rzi.s32.f64 %r0, 0d7ff8000000000000", 0x8000_0000),
            ("cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5f00_0001),
            ("cvt.rz.f32.s32 %r0, 0x7fffffff", 0x4eff_ffff),
            ("cvt.rz.f32.f64 %r0, 0d7fe0000000000000", 0x7f7f_ffff),
            ("cvt.rp.f32.f64 %r0, 0d0000000000000001", 1),
            ("cvt.sat.f32.f32 %r0, 0f7fc00000", 0),
            ("cvt.f32.f16 %r0, 1", 0x3380_0000),
            ("cvt.f32.bf16 %r0, 0x8001", 0x8001_0000),
            ("cvt.rn.f16x2.f32 %r0, 1.0, -2.0", 0x3c00_c000),
            ("add.rn.f16x2 %r0, 0x3c004000, 0x3c00c000", 0x4000_0000),
            ("add.rm.f32 %r0, 1.0, -1.0", 0x8000_0000),
            ("add.rz.f32 %r0, 1.0, 0f80000001", 0x3f7f_ffff),
            ("add.f32 %r0, 0f00000001, 0f00000001", 2),
            ("add.ftz.f32 %r0, 0f00000001, 0f00000001", 0),
            ("min.f32 %r0, 0.0, -0.0", 0x8000_0000),
            ("max.f32 %r0, 0f7fc00000, -2.0", 0xc000_0000),
            ("max.NaN.f32 %r0, 0f7fc00000, -2.0", 0x7fff_ffff),
            ("copysign.f32 %r0, -1.0, 2.0", 0xc000_0000),
            (
                "red.global.add.f32 [%out], 0f00000001; ld.global.u32 %r0, [%out]",
                0,
            ),
            (
                "red.global.dec.u32 [%out], 9; atom.global.exch.b32 %r0, [%out], 1",
                9,
            ),
            (
                "t: .branchtargets a, b; mov.u32 %r0, 1; brx.idx %r0, t; \
                 a: mov.u32 %r0, 7; b: add.u32 %r0, %r0, 1",
                2,
            ),
            (
                "mov.u32 %r0, 1; mov.pred %p0, -1; @!%p0 mov.u32 %r0, 2; @%p0 add.u32 %r0, %r0, 4",
                5,
            ),
        ],
    );
}

#[test]
fn double_words() {
    check(
        "%d0",
        &[
            ("mul.hi.u64 %d0, -1, -1", u64::MAX - 1),
            ("mul.hi.s64 %d0, -1, 5", u64::MAX),
            ("mad.wide.u32 %d0, -1, 2, 3", 0x2_0000_0001),
            ("div.s64 %d0, 0x8000000000000000, -1", 1 << 63),
            ("shr.u64 %d0, -1, 64", 0),
            ("bfe.u64 %d0, -1, 0, 64", u64::MAX),
            ("add.cc.u64 %d1, -1, 2; addc.u64 %d0, %d1, 0", 2),
            ("cvt.u64.u32 %d0, -1", 0xffff_ffff),
            ("cvt.rzi.u64.f64 %d0, 0d43f0000000000000", u64::MAX),
            ("cvt.rzi.s64.f32 %d0, 0f7fc00000", 1 << 63),
            (
                "cvt.rp.f64.s64 %d0, 0x20000000000001",
                0x4340_0000_0000_0001,
            ),
            ("cvt.rni.f64.f64 %d0, -0.5", 1 << 63),
            ("st.u8 [%out], 0x80; ld.s8 %d0, [%out]", u64::MAX << 7),
        ],
    );
}

#[test]
fn half_words() {
    check(
        "%h0",
        &[
            ("shr.s16 %h0, 0x8000, 3", 0xf000),
            ("cvt.rn.f16.f32 %h0, 65519.0", 0x7bff),
            ("cvt.rn.f16.f32 %h0, 65520.0", 0x7c00),
            ("cvt.rn.f16.f32 %h0, 0f33000000", 0),
            ("cvt.rn.f16.f32 %h0, 0f33000001", 1),
            ("cvt.rn.f16.f64 %h0, 0d3ff0020000000001", 0x3c01),
            ("cvt.rn.bf16.f32 %h0, 0f3f818000", 0x3f82),
            ("cvt.rz.bf16.f32 %h0, 0f3f81ffff", 0x3f81),
            ("fma.rn.bf16 %h0, 0x4000, 0x4040, 0x3f80", 0x40e0),
            ("neg.f16 %h0, 0", 0x8000),
        ],
    );
}

#[test]
fn predicates() {
    check(
        "%p0",
        &[
            ("setp.lt.s16 %p0, 0x8000, 1", 1),
            ("setp.lo.u32 %p0, -1, 1", 0),
            ("add.u32 %r0, -1, 1; setp.eq.b32 %p0, %r0, 0", 1),
            ("setp.ne.f32 %p0, 0f7fc00000, 1.0", 0),
            ("setp.neu.f32 %p0, 0f7fc00000, 1.0", 1),
            ("setp.num.f64 %p0, 1.0, 0d7ff8000000000000", 0),
            ("setp.ge.f64 %p0, -0.0, 0.0", 1),
            ("setp.gt.f16 %p0, 0x3c00, 0xc000", 1),
            ("setp.eq.f16x2 %p1|%p0, 0x3c000001, 0x3c000002", 1),
            ("mov.pred %p1, 1; setp.eq.and.u32 %p0, 1, 1, !%p1", 0),
            ("testp.infinite.f32 %p0, 0fff800000", 1),
            ("isspacep.shared %p0, %out", 0),
        ],
    );
}
