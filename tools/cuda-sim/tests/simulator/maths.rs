//! Floating point on many operands: IEEE arithmetic against the host's, and libdevice against libm.

use std::fmt::Write;

use crate::compile::{cuda_c, llvm_ir, ptx};
use crate::ffi::{Gpu, line};
use crate::harness::simulate;

const COUNT: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Width {
    Single,
    Double,
}

use Width::{Double, Single};

impl Width {
    fn pick<T>(self, single: T, double: T) -> T {
        if self == Single { single } else { double }
    }

    fn bits(self, value: f64) -> u64 {
        self.pick((value as f32).to_bits().into(), value.to_bits())
    }

    fn value(self, bits: u64) -> f64 {
        self.pick(f32::from_bits(bits as u32).into(), f64::from_bits(bits))
    }

    /// A number's place among all of this width; every NaN has one place, far from the rest.
    fn place(self, value: f64) -> i128 {
        if value.is_nan() {
            1 << 100
        } else {
            i128::from(self.bits(value.abs())) * value.signum() as i128
        }
    }

    /// Triples of operands: every pair of special values, then numbers near 1, then any bits.
    fn operands(self) -> Vec<[f64; 3]> {
        let least = self.value(1);
        let most = self.pick(f32::MAX.into(), f64::MAX);
        let special = [
            0.,
            -0.,
            1.,
            -1.,
            0.5,
            2.5,
            -3.,
            least,
            -least,
            most,
            -most,
            f64::INFINITY,
            -f64::INFINITY,
            f64::NAN,
        ];
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let mut random = |index: usize| {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            let near_one = state as i64 as f64 / 2_f64.powi(56 + (state % 10) as i32);
            self.value(if index < COUNT / 2 {
                self.bits(near_one)
            } else {
                state
            })
        };
        let pairs = special
            .into_iter()
            .flat_map(|a| special.map(|b| [a, b, -a]));
        pairs
            .chain((special.len().pow(2)..COUNT).map(|index| [index; 3].map(&mut random)))
            .collect()
    }

    /// Runs a kernel whose thread `i` finds its operands in the 64-bit words from `4 i`, and puts
    /// its result after them.
    fn map(self, gpu: &Gpu, module: cudarc::driver::sys::CUmodule, kernel: &str) -> Vec<f64> {
        let rows = Vec::from_iter(
            self.operands()
                .into_iter()
                .map(|[a, b, c]| [a, b, c, 0.].map(|value| self.bits(value))),
        );
        let address = gpu.upload(&rows);
        gpu.launch(module, kernel, line(COUNT as u32 / 128, 128), &[address])
            .unwrap();
        gpu.download::<[u64; 4]>(address, COUNT)
            .into_iter()
            .map(|row| self.value(row[3]))
            .collect()
    }

    fn instruction(self, gpu: &Gpu, opcode: &str, arity: usize) -> Vec<f64> {
        let ty = self.pick("f32", "f64");
        let operands = ["a", "b", "c"][..arity].join(", ");
        let body = format!(
            ".reg .{ty} a, b, c;
            mad.lo.u32 %r0, %ctaid.x, %ntid.x, %tid.x; mad.wide.u32 %d0, %r0, 32, %out;
            ld.{ty} a, [%d0]; ld.{ty} b, [%d0+8]; ld.{ty} c, [%d0+16];
            {opcode}.{ty} a, {operands}; st.{ty} [%d0+24], a;"
        );
        self.map(gpu, gpu.load(&ptx(&body)).unwrap(), "k")
    }
}

macro_rules! host {
    ($name:expr, $a:expr, $b:expr, $c:expr) => {
        match $name {
            "add" => $a + $b,
            "sub" => $a - $b,
            "mul" => $a * $b,
            "div" => $a / $b,
            "fma" => $a.mul_add($b, $c),
            "rcp" => $a.recip(),
            _ => $a.sqrt(),
        }
    };
}

#[test]
fn arithmetic_gives_the_hosts_bits_and_directed_rounding_brackets_them() {
    simulate(&[], || {
        let gpu = Gpu::open(0);
        let operations = [
            ("add", 2),
            ("sub", 2),
            ("mul", 2),
            ("div", 2),
            ("fma", 3),
            ("rcp", 1),
            ("sqrt", 1),
        ];
        for (width, (name, arity)) in [Single, Double]
            .into_iter()
            .flat_map(|width| operations.map(|op| (width, op)))
        {
            let [nearest, down, up, zero] = ["rn", "rm", "rp", "rz"]
                .map(|mode| width.instruction(&gpu, &format!("{name}.{mode}"), arity));
            let mut inexact = 0;
            for (i, [a, b, c]) in width.operands().into_iter().enumerate() {
                let expected = width.pick(
                    host!(name, a as f32, b as f32, c as f32).into(),
                    host!(name, a, b, c),
                );
                let context = format!("{name} {width:?} of {a:e}, {b:e}, {c:e}");
                assert!(
                    nearest[i].to_bits() == expected.to_bits()
                        || nearest[i].is_nan() && expected.is_nan(),
                    "{context}"
                );
                let [expected, down, up, zero] =
                    [expected, down[i], up[i], zero[i]].map(|value| width.place(value));
                assert!(
                    down <= expected && expected <= up && up - down <= 1,
                    "{context}"
                );
                assert_eq!(zero, if up > 0 { down } else { up }, "{context}");
                inexact += up - down;
            }
            assert!(
                inexact > COUNT as i128 / 3,
                "{name} {width:?} was inexact {inexact} times"
            );
        }
    });
}

/// A function of libdevice, the error in units of the last place that it is allowed, and libm's
/// function.
type Function = (&'static str, i128, Reference);

#[derive(Clone, Copy)]
enum Reference {
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
}

use Reference::{Binary, Unary};

/// The errors are the CUDA Programming Guide's larger bound of the two widths, plus one for libm
/// where that is not zero.
const FUNCTIONS: &[Function] = &[
    ("exp", 3, Unary(libm::exp)),
    ("exp2", 3, Unary(libm::exp2)),
    ("expm1", 2, Unary(libm::expm1)),
    ("log", 2, Unary(libm::log)),
    ("log2", 2, Unary(libm::log2)),
    ("log10", 3, Unary(libm::log10)),
    ("log1p", 2, Unary(libm::log1p)),
    ("sin", 3, Unary(libm::sin)),
    ("cos", 3, Unary(libm::cos)),
    ("tan", 5, Unary(libm::tan)),
    ("asin", 3, Unary(libm::asin)),
    ("acos", 3, Unary(libm::acos)),
    ("atan", 3, Unary(libm::atan)),
    ("sinh", 4, Unary(libm::sinh)),
    ("cosh", 3, Unary(libm::cosh)),
    ("tanh", 3, Unary(libm::tanh)),
    ("erf", 3, Unary(libm::erf)),
    ("erfc", 6, Unary(libm::erfc)),
    ("cbrt", 2, Unary(libm::cbrt)),
    ("rsqrt", 3, Unary(|a| a.sqrt().recip())),
    ("rint", 0, Unary(libm::rint)),
    ("round", 0, Unary(libm::round)),
    ("floor", 0, Unary(libm::floor)),
    ("ceil", 0, Unary(libm::ceil)),
    ("trunc", 0, Unary(libm::trunc)),
    ("pow", 5, Binary(libm::pow)),
    ("atan2", 4, Binary(libm::atan2)),
    ("hypot", 4, Binary(libm::hypot)),
    ("fmod", 0, Binary(libm::fmod)),
    ("remainder", 0, Binary(libm::remainder)),
];

/// `kernel` writes the kernel `k_NAME` from a function's C name, its C type and whether it is
/// binary.
fn check_libdevice(kernel: fn(&str, &str, bool) -> String, compile: fn(&str) -> String) {
    simulate(&[], || {
        let gpu = Gpu::open(0);
        for width in [Single, Double] {
            let (suffix, ty) = width.pick(("f", "float"), ("", "double"));
            let source = String::from_iter(FUNCTIONS.iter().map(|(name, _, reference)| {
                kernel(
                    &format!("{name}{suffix}"),
                    ty,
                    matches!(reference, Binary(_)),
                )
            }));
            let module = gpu.load(&compile(&source)).unwrap();
            let mut wrong = String::new();
            for &(name, allowed, reference) in FUNCTIONS {
                let results = width.map(&gpu, module, &format!("k_{name}{suffix}"));
                for ([a, b, _], found) in width.operands().into_iter().zip(results) {
                    let expected = match reference {
                        Unary(function) => function(a),
                        Binary(function) => function(a, b),
                    };
                    if (width.place(found) - width.place(expected)).abs() > allowed {
                        writeln!(
                            wrong,
                            "{name}{suffix}({a:e}, {b:e}) is {found:e}, not {expected:e}"
                        )
                        .unwrap();
                    }
                }
            }
            assert!(wrong.is_empty(), "{wrong}");
        }
    });
}

#[test]
fn libdevice_through_nvrtc() {
    let kernel = |name: &str, ty: &str, is_binary| {
        let arguments = if is_binary { "at(0), at(1)" } else { "at(0)" };
        format!(
            "KERNEL k_{name}(double* rows) {{
                auto at = [&](int n) -> {ty}& {{ return *({ty}*)(rows + 4 * I + n); }};
                at(3) = {name}({arguments});
            }}\n"
        )
    };
    check_libdevice(kernel, cuda_c);
}

#[test]
fn libdevice_through_llvm() {
    let kernel = |name: &str, ty: &str, is_binary| {
        let arguments = if is_binary {
            format!("{ty} %a, {ty} %b")
        } else {
            format!("{ty} %a")
        };
        format!(
            "declare {ty} @__nv_{name}({arguments})
            define ptx_kernel void @k_{name}(ptr addrspace(1) noalias %rows) {{
                %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
                %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
                %at_a = getelementptr [128 x [4 x i64]],
                    ptr addrspace(1) %rows, i32 %block, i32 %thread
                %at_b = getelementptr i64, ptr addrspace(1) %at_a, i32 1
                %at_result = getelementptr i64, ptr addrspace(1) %at_a, i32 3
                %a = load {ty}, ptr addrspace(1) %at_a
                %b = load {ty}, ptr addrspace(1) %at_b
                %result = call {ty} @__nv_{name}({arguments})
                store {ty} %result, ptr addrspace(1) %at_result
                ret void
            }}\n"
        )
    };
    check_libdevice(kernel, |source| llvm_ir(source, "sm_70"));
}
