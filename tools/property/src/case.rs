//! A program with all else that decides what happens when it is compiled and run.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fastrand::Rng;
use irc_ir::schedule::Target;
use irc_ir::{ArrayType, DType, HostArray, Scalar};
use irc_readers::program::Ast;
use serde::{Deserialize, Serialize};

/// The choices that must not change a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub threads: Option<usize>,
    pub time_tile: Option<u32>,
    pub cache_bytes: Option<usize>,
    pub checkpoint_memory: Option<u64>,
    /// Whether each device is a rank of a job.
    pub as_ranks: bool,
    /// Compiles for `x86-64-v2` or `-v3`, whose vectors may be narrower than the host's.
    pub x86_level: Option<u8>,
    /// Flushes subnormals, if the program meets none.
    pub flushes: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Case {
    pub seed: u64,
    /// The text of a program file.
    pub text: String,
    pub tuning: Tuning,
    /// With none, the program is planned but not run.
    pub targets: Vec<Target>,
    pub check_derivatives: bool,
    /// Whether it is checked for [growth](crate::growth), and not for its values.
    pub at_scale: bool,
    /// Compiling for one target must take less processor time than this.
    pub compile_seconds: u64,
}

impl Case {
    pub fn new(
        seed: u64,
        program: &Ast,
        check_derivatives: bool,
        targets: &[Target],
        compile_seconds: u64,
    ) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let tuning = Tuning {
            threads: rng.choice([1, 2, 3, 5]),
            time_tile: choose(&mut rng, 2, &[1, 2, 2, 3, 4, 7]),
            cache_bytes: choose(&mut rng, 1, &[256, 2 << 10, 8 << 10, 64 << 10]),
            checkpoint_memory: choose(&mut rng, 1, &[1, 20 << 10]),
            as_ranks: rng.bool(),
            x86_level: choose(&mut rng, 3, &[2, 3, 3]).filter(|_| has_avx2()),
            flushes: rng.u8(..3) == 0,
        };
        Self {
            seed,
            text: program.to_json(),
            tuning,
            targets: targets.to_vec(),
            check_derivatives,
            at_scale: false,
            compile_seconds,
        }
    }

    pub fn program(&self) -> Ast {
        Ast::from_json("case.json", self.text.as_bytes()).expect("a written program can be read")
    }

    /// The values of an array. They depend on its name, so they stay as the program around it
    /// shrinks.
    pub fn sample(&self, name: &str, ty: &ArrayType) -> HostArray {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let mut rng = Rng::with_seed(hasher.hash_one((self.seed, name)));
        if ty.dtype.is_complex() {
            let part =
                |part| self.sample(&format!("{part} {name}"), &ty.with_dtype(ty.dtype.real()));
            return HostArray::from_parts(&part("real"), &part("imag"));
        }
        if self.seed % 16 == 15 && ty.dtype.is_float() && !self.check_derivatives {
            return cancelling(&mut Rng::with_seed(self.seed), &mut rng, ty);
        }
        let has_edges = !self.check_derivatives && rng.u8(..8) == 0;
        let element = |_| {
            if has_edges && rng.u8(..6) == 0 {
                edge(&mut rng, ty.dtype)
            } else {
                ordinary(&mut rng, ty.dtype)
            }
        };
        HostArray::from_elements(ty.clone(), (0..ty.len()).map(element))
    }
}

/// One of the values, or else the default, which is as likely as `default_weight` of them.
fn choose<T: Copy>(rng: &mut Rng, default_weight: usize, values: &[T]) -> Option<T> {
    let drawn = rng.usize(..default_weight + values.len());
    Some(values[drawn.checked_sub(default_weight)?])
}

fn has_avx2() -> bool {
    cfg_select! {
        target_arch = "x86_64" => { is_x86_feature_detected!("avx2") }
        _ => { false }
    }
}

fn ordinary(rng: &mut Rng, dtype: DType) -> Scalar {
    match dtype {
        DType::Bool => rng.bool().into(),
        _ if dtype.is_float() => Scalar::from_f64(dtype, 3.0 * rng.f64() - 1.0),
        _ => Scalar::from_int(dtype, rng.i128(if dtype.is_signed() { -4 } else { 0 }..24)),
    }
}

/// Small whole numbers, and others so large that adding one to them does nothing. All arrays draw
/// the places of those from `shared`, so they cancel in a difference, unless a pass regroups it.
fn cancelling(shared: &mut Rng, own: &mut Rng, ty: &ArrayType) -> HostArray {
    let number = |x: f64| Scalar::from_f64(ty.dtype, x);
    let mut large = 1.0;
    while number(large + 1.0) != number(large) {
        large *= 2.0;
    }
    let small = [0.0, 1.0, 1.0, 1.0, 3.0];
    let element = |_| match shared.u8(..4) {
        0 => number(large),
        _ => number(small[own.usize(..small.len())]),
    };
    HostArray::from_elements(ty.clone(), (0..ty.len()).map(element))
}

fn edge(rng: &mut Rng, dtype: DType) -> Scalar {
    if dtype.is_float() {
        let plain = [0.0, -0.0, 1.0, -1.0, 2.5, 0.5];
        let not_finite = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        let past_integers = [3e9, -1e19];
        let subnormal = [1e-40, 1e-310];
        let values = [&plain[..], &not_finite, &past_integers, &subnormal].concat();
        return Scalar::from_f64(dtype, values[rng.usize(..values.len())]);
    }
    let (least, greatest) = dtype.integer_range();
    let values = [least, greatest, -1, 0, rng.i128(..)];
    Scalar::from_int(dtype, values[rng.usize(..values.len())])
}
