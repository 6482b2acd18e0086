//! Seeded arrays, their files, and comparisons between them.

use irc_ir::{ArrayType, DType, HostArray, Scalar};
use irc_runtime::npy::encode_header;
use itertools::izip;

/// Floats and the parts of complex numbers in [0.1, 1), integers in [1, 100), and fair booleans.
pub fn random(ty: &ArrayType, seed: u64) -> HostArray {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut draw = || match ty.dtype {
        DType::Bool => Scalar::from_bits(DType::Bool, rng.bool().into()),
        dtype if dtype.is_float() => Scalar::from_f64(dtype, 0.1 + 0.9 * rng.f64()),
        dtype if dtype.is_complex() => {
            let mut part = || Scalar::from_f64(dtype.real(), 0.1 + 0.9 * rng.f64());
            Scalar::complex(part(), part())
        }
        dtype => Scalar::from_int(dtype, rng.i128(1..100)),
    };
    HostArray::from_elements(ty.clone(), (0..ty.len()).map(|_| draw()))
}

pub fn to_npy(array: &HostArray) -> Vec<u8> {
    [&encode_header(array.ty()), array.bytes()].concat()
}

/// Reads a file that irc wrote, and that must hold an array of this type.
#[track_caller]
pub fn from_npy(ty: &ArrayType, file: &[u8]) -> HostArray {
    let Some(data) = file.strip_prefix(&encode_header(ty)[..]) else {
        let header = String::from_utf8_lossy(&file[..file.len().min(128)]);
        panic!("expected {ty}, found {header}");
    };
    HostArray::from_bytes(ty.clone(), data.into())
}

/// How nearly two floats must agree. Other dtypes must always be equal.
#[derive(Clone, Copy)]
pub enum Match {
    /// To the bit, but for the payload of a NaN.
    Bits,
    /// As after fused multiply-adds, reordered sums or another maths library: within some
    /// roundings of the value's size plus the array's typical size.
    Rounding,
}

/// Describes the first element that differs.
pub fn compare(got: &HostArray, want: &HostArray, how: Match) -> Result<(), String> {
    assert_eq!(got.ty(), want.ty());
    let dtype = want.ty().dtype;
    if dtype.is_complex() {
        return compare(&got.interleaved(), &want.interleaved(), how);
    }
    let typical = typical_size(want);
    let tolerance = match dtype {
        DType::F64 => 1e-11,
        DType::F32 => 2e-5,
        DType::F16 => 2e-3,
        _ => 2e-2,
    };
    let agrees = |got: Scalar, want: Scalar| {
        let (a, b) = (got.to_f64(), want.to_f64());
        let is_near = matches!(how, Match::Rounding)
            && b.is_finite()
            && (a - b).abs() <= tolerance * (b.abs() + typical);
        got == want || (dtype.is_float() && (is_near || (a.is_nan() && b.is_nan())))
    };
    for (index, got, want) in izip!(want.ty().bounds().points(), got.elements(), want.elements()) {
        if !agrees(got, want) {
            return Err(format!("at {index:?} is {got}, not {want}"));
        }
    }
    Ok(())
}

/// The median magnitude of the elements that are normal numbers.
fn typical_size(array: &HostArray) -> f64 {
    let sizes = array.elements().map(|x| x.to_f64().abs());
    let mut sizes: Vec<_> = sizes.filter(|size| size.is_normal()).collect();
    sizes.sort_by(f64::total_cmp);
    let middle = sizes.len().saturating_sub(1) / 2;
    sizes.get(middle).copied().unwrap_or(0.0)
}
