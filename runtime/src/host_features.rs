//! Whether this processor can run a piece of native code.

use irc_ir::{Error, Result};
use itertools::Itertools;

use crate::CpuCode;

impl CpuCode {
    /// Refuses code that may use instructions which this processor lacks.
    pub fn check_host(&self) -> Result<()> {
        let missing = self
            .features
            .iter()
            .filter(|feature| host_has(feature) == Some(false))
            .join(", ");
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::device(format!(
            "the code was compiled for {}, and this processor lacks {missing}",
            self.cpu
        ))
        .with_help("compile it for this processor, or for a common level such as --cpu x86-64-v3"))
    }
}

/// Knows, by LLVM's names, the extensions that LLVM uses unasked in arithmetic and loops. The
/// others, for cryptography, system software and the like, are reached only through intrinsics,
/// which no kernel calls.
#[cfg(target_arch = "x86_64")]
fn host_has(feature: &str) -> Option<bool> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    macro_rules! detect {
        ($($name:tt)*) => {
            match feature {
                $($name => Some(is_x86_feature_detected!($name)),)*
                other => unknown_to_std(other),
            }
        };
    }
    fn unknown_to_std(feature: &str) -> Option<bool> {
        let amd_leaf = || __cpuid(0x8000_0001).ecx;
        let has_avx10 =
            |version| is_x86_feature_detected!("avx512fp16") && avx10_version() >= version;
        Some(match feature {
            "bmi" => is_x86_feature_detected!("bmi1"),
            "fma4" => amd_leaf() >> 16 & 1 == 1,
            "xop" => amd_leaf() >> 11 & 1 == 1,
            "avx10.1" => has_avx10(1),
            "avx10.2" => has_avx10(2),
            "egpr" | "ndd" | "nf" | "ccmp" | "cf" | "ppx" | "push2pop2" | "zu" => {
                extended_leaf() >> 21 & 1 == 1
            }
            _ => return None,
        })
    }
    fn extended_leaf() -> u32 {
        if __cpuid(0).eax >= 7 {
            __cpuid_count(7, 1).edx
        } else {
            0
        }
    }
    fn avx10_version() -> u8 {
        if extended_leaf() >> 19 & 1 == 1 {
            __cpuid(0x24).ebx as u8
        } else {
            0
        }
    }

    detect! {
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "movbe" "bmi2" "tbm" "adx"
        "f16c" "fma" "gfni" "avx" "avx2" "avxvnni" "avxvnniint8" "avxvnniint16" "avxifma"
        "avxneconvert" "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512ifma"
        "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bitalg" "avx512vpopcntdq"
        "avx512bf16" "avx512fp16"
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn host_has(_: &str) -> Option<bool> {
    None
}
