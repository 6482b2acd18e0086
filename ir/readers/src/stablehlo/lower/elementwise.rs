//! Elementwise ops whose meaning differs from a primitive's, or that work on the bits of floats.

use super::Site;
use super::expr::Expr;
use irc_ir::{Affine, Builder, DType, Result, Scalar, ScalarOp, Value, bail, ensure};

pub fn map(site: &Site, op: ScalarOp) -> Result<Value> {
    let is_boolean = site
        .args
        .first()
        .is_some_and(|&x| site.b.ty(x).dtype == DType::Bool);
    site.b
        .map(if is_boolean { on_booleans(op) } else { op }, site.args)
}

/// StableHLO's arithmetic on booleans is logic.
pub fn on_booleans(op: ScalarOp) -> ScalarOp {
    match op {
        ScalarOp::Add | ScalarOp::Max => ScalarOp::Or,
        ScalarOp::Mul | ScalarOp::Min => ScalarOp::And,
        _ => op,
    }
}

/// `x · y + z` with one rounding.
pub fn fused_multiply_add(site: &Site) -> Result<Value> {
    let b = site.b;
    let operands = site.operands::<3>()?;
    let [dtype, others @ ..] = operands.map(|x| b.ty(x).dtype);
    if !dtype.is_half() || others != [dtype; 2] {
        return b.map(ScalarOp::Fma, &operands);
    }
    // In `f64` the product of halves is exact, and so is the sum unless one term dwarfs the other.
    // A dwarfed addend can only break a tie, which it still does if it is raised to fit.
    let [x, y, z] = operands.map(|x| b.cast(x, DType::F64));
    let product = b.mul(x?, y?)?;
    let exact = Expr::apply(b, [product, z?], |[product, z]| {
        let least = product.abs().min(1e100) * 2f64.powi(-30);
        product + z.abs().less(least).select(z.sign() * least, z)
    })?;
    b.cast(exact, dtype)
}

pub fn clamp(site: &Site) -> Result<Value> {
    let [low, x, high] = site.operands()?;
    let above = map(
        &Site {
            args: &[x, low],
            ..*site
        },
        ScalarOp::Max,
    )?;
    map(
        &Site {
            args: &[above, high],
            ..*site
        },
        ScalarOp::Min,
    )
}

/// Even a `bool` is made of the real part alone.
pub fn convert(site: &Site) -> Result<Value> {
    let [x] = site.operands()?;
    let to = site.declared()?.dtype;
    let x = if to.is_complex() { x } else { site.b.real(x)? };
    site.b.cast(x, to)
}

pub fn compare(site: &Site) -> Result<Value> {
    let b = site.b;
    let [x, y] = site.operands()?;
    let op = match site.attributes.case("comparison_direction")? {
        "EQ" => ScalarOp::Eq,
        "NE" => ScalarOp::Ne,
        "LT" => ScalarOp::Lt,
        "LE" => ScalarOp::Le,
        "GT" => ScalarOp::Gt,
        "GE" => ScalarOp::Ge,
        other => bail!("{other} is not a comparison"),
    };
    if b.ty(x).dtype.is_float() && site.attributes.case("compare_type") == Ok("TOTALORDER") {
        return b.map(op, &[total_order(b, x)?, total_order(b, y)?]);
    }
    b.map(op, &[x, y])
}

/// Integers that are ordered as IEEE 754's `totalOrder` orders the floats.
pub fn total_order(b: &Builder, x: Value) -> Result<Value> {
    let dtype = signed(b.ty(x).dtype);
    let bits = same_size_bitcast(b, x, dtype)?;
    let flipped = b.map(ScalarOp::Xor, &[bits, b.constant(Scalar::highest(dtype))?])?;
    b.select(b.lt(bits, b.number(bits, 0.0)?)?, flipped, bits)
}

fn signed(dtype: DType) -> DType {
    [DType::I8, DType::I16, DType::I32, DType::I64][dtype.size().ilog2() as usize]
}

pub fn shift_right_arithmetic(site: &Site) -> Result<Value> {
    shift_right(site, signed)
}

pub fn shift_right_logical(site: &Site) -> Result<Value> {
    shift_right(site, DType::unsigned)
}

/// The primitive takes its kind from the dtype.
fn shift_right(site: &Site, kind: fn(DType) -> DType) -> Result<Value> {
    let b = site.b;
    let [x, by] = site.operands()?;
    let dtype = ScalarOp::Shr.result_dtype(&[b.ty(x).dtype, b.ty(by).dtype])?;
    b.cast(
        b.map(
            ScalarOp::Shr,
            &[b.cast(x, kind(dtype))?, b.cast(by, kind(dtype))?],
        )?,
        dtype,
    )
}

/// The upper half of the product of twice the width, from the products of half words.
pub fn multiply_high(site: &Site) -> Result<Value> {
    let b = site.b;
    let [x, y] = site.operands()?;
    let dtype = ScalarOp::Shr.result_dtype(&[b.ty(x).dtype, b.ty(y).dtype])?;
    let word = |value: u64| b.constant(Scalar::from_bits(dtype.unsigned(), value));
    let high = |x| b.map(ScalarOp::Shr, &[x, word((dtype.bits() / 2).into())?]);
    let low = |x| b.and(x, word((1 << (dtype.bits() / 2)) - 1)?);
    let u = b.cast(x, dtype.unsigned())?;
    let v = b.cast(y, dtype.unsigned())?;
    let first = b.add(b.mul(high(u)?, low(v)?)?, high(b.mul(low(u)?, low(v)?)?)?)?;
    let second = b.add(b.mul(low(u)?, high(v)?)?, low(first)?)?;
    let product = b.cast(
        b.add(
            b.mul(high(u)?, high(v)?)?,
            b.add(high(first)?, high(second)?)?,
        )?,
        dtype,
    )?;
    // Read as unsigned, a negative factor was too large by 2ⁿ, which added the other factor to the
    // upper half.
    let zero = b.number(x, 0.0)?;
    let excess = |factor, other| b.select(b.lt(factor, zero)?, other, zero);
    b.sub(b.sub(product, excess(x, y)?)?, excess(y, x)?)
}

pub fn same_size_bitcast(b: &Builder, x: Value, dtype: DType) -> Result<Value> {
    if b.ty(x).dtype == dtype {
        Ok(x)
    } else {
        b.map(ScalarOp::Bitcast(dtype), &[x])
    }
}

/// Between sizes, the narrow side has a last dimension for the pieces of a wide element, the least
/// significant first.
pub fn bitcast(site: &Site) -> Result<Value> {
    let b = site.b;
    let [x] = site.operands()?;
    let from = b.ty(x);
    let to = site.declared()?.dtype;
    ensure!(
        from.dtype == to || !(from.dtype.is_complex() || to.is_complex()),
        Unsupported: "the bits of {} cannot be read as {to}; take the real and imaginary parts",
        from.dtype
    );
    if from.dtype.size() == to.size() {
        return same_size_bitcast(b, x, to);
    }
    let bits = same_size_bitcast(b, x, from.dtype.unsigned())?;
    let (wide, narrow) = if from.dtype.size() > to.size() {
        (from.dtype, to)
    } else {
        (to, from.dtype)
    };
    let pieces = (wide.size() / narrow.size()) as i64;
    let piece_bits = b.constant(Scalar::from_int(wide.unsigned(), narrow.bits().into()))?;
    let shifts = b.mul(b.iota(wide.unsigned(), &[pieces], 0)?, piece_bits)?;
    let converted = if narrow == to {
        let shape = [&from.shape[..], &[pieces]].concat();
        let copies = b.view(bits, &shape, (0..from.ndim()).map(Affine::along).collect())?;
        b.cast(b.map(ScalarOp::Shr, &[copies, shifts])?, to.unsigned())?
    } else {
        ensure!(
            from.shape.last() == Some(&pieces),
            "the last extent of {from} must be {pieces} to make {to}"
        );
        let placed = b.map(ScalarOp::Shl, &[b.cast(bits, to.unsigned())?, shifts])?;
        b.reduce(ScalarOp::Or, placed, &[from.ndim() - 1])?
    };
    same_size_bitcast(b, converted, to)
}

/// The bits of an array of floats, as unsigned integers.
struct FloatBits<'a> {
    b: &'a Builder,
    dtype: DType,
    bits: Value,
}

impl<'a> FloatBits<'a> {
    fn of(b: &'a Builder, x: Value) -> Result<Self> {
        let dtype = b.ty(x).dtype;
        ensure!(dtype.is_float(), "takes floats, not {dtype}");
        Ok(Self {
            b,
            dtype,
            bits: same_size_bitcast(b, x, dtype.unsigned())?,
        })
    }

    fn word(&self, bits: u64) -> Result<Value> {
        self.b
            .constant(Scalar::from_bits(self.dtype.unsigned(), bits))
    }

    fn sign_bit(&self) -> u64 {
        1 << (self.dtype.bits() - 1)
    }

    fn sign(&self) -> Result<Value> {
        self.b.and(self.bits, self.word(self.sign_bit())?)
    }

    fn float(&self, bits: Value) -> Result<Value> {
        same_size_bitcast(self.b, bits, self.dtype)
    }
}

pub fn next_after(site: &Site) -> Result<Value> {
    let b = site.b;
    let [x, toward] = site.operands()?;
    let from = FloatBits::of(b, x)?;
    let zero = b.number(x, 0.0)?;
    let one = from.word(1)?;
    let grows = b.eq(b.lt(x, toward)?, b.gt(x, zero)?)?;
    let neighbour = b.select(grows, b.add(from.bits, one)?, b.sub(from.bits, one)?)?;
    let smallest = b.or(FloatBits::of(b, toward)?.sign()?, one)?;
    let moved = from.float(b.select(b.eq(x, zero)?, smallest, neighbour)?)?;
    let has_nan = b.or(b.ne(x, x)?, b.ne(toward, toward)?)?;
    b.select(
        has_nan,
        b.number(x, f64::NAN)?,
        b.select(b.eq(x, toward)?, toward, moved)?,
    )
}

/// Rounds to a narrower format, ties to even. What overflows it becomes ±∞, and what is subnormal
/// in it ±0.
pub fn reduce_precision(site: &Site) -> Result<Value> {
    let b = site.b;
    let [x] = site.operands()?;
    let (exponent, mantissa) = format(site)?;
    let float = FloatBits::of(b, x)?;
    let infinity = Scalar::highest(float.dtype).bits();
    let own_exponent = infinity.count_ones();
    let own_mantissa = infinity.trailing_zeros();
    let mut magnitude = b.and(float.bits, float.word(float.sign_bit() - 1)?)?;
    if mantissa < own_mantissa {
        let dropped = own_mantissa - mantissa;
        let is_odd = b.and(
            b.map(ScalarOp::Shr, &[magnitude, float.word(dropped.into())?])?,
            float.word(1)?,
        )?;
        let nudge = b.add(is_odd, float.word((1 << (dropped - 1)) - 1)?)?;
        magnitude = b.and(b.add(magnitude, nudge)?, float.word(u64::MAX << dropped)?)?;
    }
    if exponent < own_exponent {
        let own_bias = (1u64 << (own_exponent - 1)) - 1;
        let bias = (1u64 << (exponent - 1)) - 1;
        let overflows = b.ge(
            magnitude,
            float.word((own_bias + bias + 1) << own_mantissa)?,
        )?;
        let underflows = b.lt(
            magnitude,
            float.word((own_bias - bias + 1) << own_mantissa)?,
        )?;
        magnitude = b.select(
            overflows,
            float.word(infinity)?,
            b.select(underflows, float.word(0)?, magnitude)?,
        )?;
    }
    b.select(
        b.ne(x, x)?,
        x,
        float.float(b.or(float.sign()?, magnitude)?)?,
    )
}

/// The bits of exponent and of mantissa, which the pretty form writes as `e5m10`.
fn format(site: &Site) -> Result<(u32, u32)> {
    let bits = match site.attributes.get("format") {
        Some(format) => (format.peek_word().strip_prefix('e'))
            .and_then(|rest| rest.split_once('m'))
            .and_then(|(exponent, mantissa)| exponent.parse().ok().zip(mantissa.parse().ok())),
        None => {
            let count = |name| {
                site.attributes
                    .int(name)
                    .map(|bits| u32::try_from(bits).ok())
            };
            count("exponent_bits")?.zip(count("mantissa_bits")?)
        }
    };
    let Some(bits @ (1.., _)) = bits else {
        bail!("the format needs 1 or more bits of exponent, and 0 or more of mantissa")
    };
    Ok(bits)
}
