//! The processor that code is made for.

use std::sync::LazyLock;

use irc_ir::schedule::Subnormals;
use irc_ir::{DType, Error, Result, ScalarOp};
use itertools::Itertools;
use melior::ir::Module;

use super::maths::Library;
use super::remainder::remainder;
use super::tanh::tanh;
use crate::codegen::arithmetic::Maths;
use crate::codegen::llvm;
use crate::codegen::mlir::{Cmp, Elem, Session, Ty, Val};

/// A processor of the host's architecture.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CpuOptions {
    /// LLVM's name for it, such as `znver4` or `x86-64-v3`.
    pub cpu: String,
    /// The extensions that it has (`+avx2`) and lacks (`-avx512f`), by LLVM's names.
    pub features: Vec<String>,
}

impl Default for CpuOptions {
    fn default() -> Self {
        Self::host()
    }
}

impl CpuOptions {
    /// The processor that this process runs on.
    pub fn host() -> Self {
        // Each `djit` call asks, and under a hypervisor the answer takes tens of microseconds.
        static HOST: LazyLock<CpuOptions> = LazyLock::new(|| {
            let (cpu, features) = llvm::host_cpu();
            let mut features: Vec<String> =
                features.split_terminator(',').map(str::to_owned).collect();
            features.sort();
            CpuOptions { cpu, features }
        });
        HOST.clone()
    }

    /// The processor that LLVM knows by this name, or the host for `native`.
    pub fn named(cpu: &str) -> Result<Self> {
        if cpu == "native" {
            return Ok(Self::host());
        }
        let is_name = !cpu.is_empty()
            && cpu
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let features = if is_name {
            features_of(cpu)?
        } else {
            Vec::new()
        };
        // For an unknown name LLVM falls back on a processor with next to nothing.
        let baseline = if cfg!(target_arch = "x86_64") {
            "+64bit"
        } else {
            "+neon"
        };
        if !features.iter().any(|feature| feature == baseline) {
            let error = Error::new(format!("`{cpu}` is not a 64-bit processor that LLVM knows"));
            return Err(error.with_help(
                "use `native`, a level such as x86-64-v3, or a name from `llc -mcpu=help`, such \
                 as znver4",
            ));
        }
        Ok(Self {
            cpu: cpu.to_owned(),
            features,
        })
    }

    pub(super) fn enabled(&self) -> impl Iterator<Item = &str> {
        self.features
            .iter()
            .filter_map(|feature| feature.strip_prefix('+'))
    }
}

/// LLVM's C interface does not list a processor's features, but an MLIR pass writes them into an
/// attribute.
fn features_of(cpu: &str) -> Result<Vec<String>> {
    let session = Session::new(&[]);
    let target = format!(
        "#llvm.target<triple = {:?}, chip = {cpu:?}>",
        llvm::triple()
    );
    let mut module = Module::parse(
        session.context(),
        &format!("module attributes {{llvm.target = {target}}} {{}}"),
    )
    .ok_or_else(|| session.failure("the target's description is not valid"))?;
    session.run(&mut module, "llvm-target-to-target-features")?;
    Ok(module
        .as_operation()
        .to_string()
        .split('"')
        .filter(|text| text.starts_with('+'))
        .map(str::to_owned)
        .collect())
}

/// What the emitter needs to know of a processor.
pub(super) struct Machine {
    pub vector_bytes: usize,
    /// The narrowest element that fills a vector. Narrower ones have no masked moves, which would
    /// be unrolled.
    pub least_lane_bytes: usize,
    has_masks: bool,
    has_fma: bool,
    /// Whether it has stores that go around the caches.
    pub can_stream: bool,
    pub converts_f16: bool,
    pub library: Library,
    subnormals: Subnormals,
}

impl Machine {
    pub fn new(options: &CpuOptions) -> Self {
        let has = |name| options.enabled().any(|feature| feature == name);
        let (vector_bytes, abi) = match () {
            _ if has("avx512f") && has("avx512dq") => (64, 'e'),
            _ if has("avx2") => (32, 'd'),
            _ if has("avx") => (32, 'c'),
            _ if has("neon") => (16, 'n'),
            _ => (16, 'b'),
        };
        Self {
            vector_bytes,
            least_lane_bytes: if has("avx512bw") { 1 } else { 4 },
            has_masks: has("avx"),
            has_fma: has("fma") || has("neon"),
            can_stream: has("sse2"),
            converts_f16: has("f16c") || has("fp-armv8"),
            library: Library::find(abi, vector_bytes),
            subnormals: Subnormals::Keep,
        }
    }

    /// The same, in the mode in which it will run.
    pub fn with(self, subnormals: Subnormals) -> Self {
        Self { subnormals, ..self }
    }

    /// Has the emitter make the code that it would for AVX-512, which LLVM then fits to the processor.
    #[cfg(test)]
    pub fn widened(self) -> Self {
        Self {
            vector_bytes: 64,
            least_lane_bytes: 1,
            has_masks: true,
            ..self
        }
    }

    /// Whether it has masked loads and stores of `dtype`.
    pub fn has_masks_for(&self, dtype: DType) -> bool {
        self.has_masks && dtype.size() >= self.least_lane_bytes
    }

    /// Whether a masked store is as quick as a plain one.
    pub fn has_mask_registers(&self) -> bool {
        self.vector_bytes == 64
    }

    /// Whether a gather or a scatter is sure to be one instruction that takes a mask.
    pub fn masks_scattered(&self, elem: Elem) -> bool {
        self.has_mask_registers() && elem.bytes() >= 4
    }

    /// Whether a load of `ty` is a whole cache line, and one instruction takes any run of lanes
    /// from two such vectors.
    pub fn realigns(&self, ty: Ty) -> bool {
        self.vector_bytes == 64 && ty.bytes() == 64 && ty.elem.bytes() >= 4
    }
}

impl Maths for Machine {
    fn call<'b>(&self, op: ScalarOp, args: &[Val<'b>]) -> Val<'b> {
        match op {
            ScalarOp::Rem if self.has_fma => remainder(args[0], args[1]),
            ScalarOp::Tanh if self.has_fma => tanh(args[0]),
            // These read a subnormal's bits, and then scale it by a product, which is flushed.
            ScalarOp::Log | ScalarOp::Pow | ScalarOp::Cbrt | ScalarOp::Atan2
                if self.subnormals == Subnormals::Flush =>
            {
                let args = args.iter().copied().map(flushed).collect_vec();
                self.library.call(op, &args, self.vector_bytes)
            }
            _ => self.library.call(op, args, self.vector_bytes),
        }
    }

    fn converts_f16(&self) -> bool {
        self.converts_f16
    }
}

/// `x`, or a zero of its sign if it is subnormal.
fn flushed(x: Val<'_>) -> Val<'_> {
    let least = match x.elem() {
        Elem::F32 => f32::MIN_POSITIVE.into(),
        _ => f64::MIN_POSITIVE,
    };
    let zero = x.b.float(x.ty, 0.0).map("math.copysign", &[x]);
    x.map("math.absf", &[]).cmp(Cmp::Lt, least).select(zero, x)
}
