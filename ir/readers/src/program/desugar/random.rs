//! Counter-based random numbers, bit for bit as JAX's partitionable Threefry draws them.
//!
//! An element is a function of the key and its own index alone, so it is the same on any mesh.

use std::f64::consts::SQRT_2;

use crate::generators::{join_words, threefry, with_bits};
use crate::program::Distribution;
use irc_ir::{ArrayType, Builder, DType, Result, Scalar, ScalarOp, Value, ensure};

/// Two arrays of `u32`, the high word first.
type Words = [Value; 2];

pub fn draw(
    b: &Builder,
    ty: &ArrayType,
    seed: i128,
    folded: &[Value],
    distribution: Distribution,
) -> Result<Value> {
    ty.check()?;
    ensure!(ty.dtype.is_float(), "draws floats, not {}", ty.dtype);
    ensure!(
        (i64::MIN.into()..=u64::MAX.into()).contains(&seed),
        Unsupported: "the seed is past the limit of 64 bits"
    );
    let mut key = [word(b, seed as u64 >> 32)?, word(b, seed as u64)?];
    for &data in folded {
        let given = b.ty(data);
        ensure!(
            given.ndim() == 0 && given.dtype.is_integer(),
            "an argument must be an integer scalar, not {given}"
        );
        key = threefry(b, key, [word(b, 0)?, b.cast(data, DType::U32)?])?;
    }
    let uniform = unit_interval(b, threefry(b, key, counters(b, ty)?)?, ty.dtype)?;
    if distribution == Distribution::Uniform {
        return Ok(uniform);
    }
    // The number just above -1 keeps erfinv finite.
    let lowest = Scalar::from_bits(ty.dtype, Scalar::from_int(ty.dtype, -1).bits() - 1);
    let signed = b.add(
        b.mul(uniform, b.number(uniform, 2.0)?)?,
        b.constant(lowest)?,
    )?;
    b.mul(b.number(uniform, SQRT_2)?, b.erfinv(signed)?)
}

fn word(b: &Builder, bits: u64) -> Result<Value> {
    b.constant(Scalar::from_bits(DType::U32, bits))
}

/// Each element's row-major index.
fn counters(b: &Builder, ty: &ArrayType) -> Result<Words> {
    let dtype = if ty.len() <= 1 << 32 {
        DType::U32
    } else {
        DType::U64
    };
    let mut index = None;
    for (dim, &extent) in ty.shape.iter().enumerate() {
        let own = b.iota(dtype, &ty.shape, dim)?;
        index = Some(index.map_or(Ok(own), |outer| {
            b.add(with_bits(b, ScalarOp::Mul, outer, extent as u64)?, own)
        })?);
    }
    let index = index.map_or_else(|| word(b, 0), Ok)?;
    let high = if dtype == DType::U32 {
        word(b, 0)?
    } else {
        with_bits(b, ScalarOp::Shr, index, 32)?
    };
    Ok([b.cast(high, DType::U32)?, b.cast(index, DType::U32)?])
}

/// Makes the top random bits the mantissa of a number in [1, 2), and subtracts 1.
fn unit_interval(b: &Builder, [high, low]: Words, dtype: DType) -> Result<Value> {
    let (source, mantissa) = match dtype {
        DType::F64 => (DType::U64, 52),
        DType::F32 => (DType::U32, 23),
        DType::F16 => (DType::U16, 10),
        _ => (DType::U8, 7),
    };
    let bits = if source == DType::U64 {
        join_words(b, [low, high])?
    } else {
        b.cast(b.map(ScalarOp::Xor, &[high, low])?, source)?
    };
    let top = with_bits(
        b,
        ScalarOp::Shr,
        b.cast(bits, dtype.unsigned())?,
        u64::from(source.bits() - mantissa),
    )?;
    let number = b.map(
        ScalarOp::Bitcast(dtype),
        &[with_bits(b, ScalarOp::Or, top, Scalar::one(dtype).bits())?],
    )?;
    b.sub(number, b.number(number, 1.0)?)
}
