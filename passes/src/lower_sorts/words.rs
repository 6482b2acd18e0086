//! Keys as unsigned integers that are in the same order, for a radix sort.

use irc_ir::routine::Direction;
use irc_ir::{Builder, DType, Result, Scalar, ScalarOp, Value};

/// An array of `u32` or `u64`, all below `2^bits`.
#[derive(Clone, Copy)]
pub(super) struct Word {
    pub value: Value,
    pub bits: u32,
}

impl Word {
    /// Ordered as [`Order::Keys`](irc_ir::routine::Order::Keys) orders `key`.
    pub fn of_key(b: &Builder, key: Value, direction: Direction) -> Result<Self> {
        let dtype = b.ty(key).dtype;
        let bits = match dtype {
            DType::Bool => 1,
            _ => dtype.bits(),
        };
        let ascending = Self::of_unsigned(b, unsigned(b, key)?, bits)?;
        if direction == Direction::Ascending {
            return Ok(ascending);
        }
        let greatest = b.constant(ascending.greatest())?;
        let value = b.sub(greatest, ascending.value)?;
        Ok(Self { value, bits })
    }

    pub fn of_unsigned(b: &Builder, x: Value, bits: u32) -> Result<Self> {
        let value = b.cast(x, dtype_for(bits))?;
        Ok(Self { value, bits })
    }

    pub fn greatest(self) -> Scalar {
        Scalar::from_bits(dtype_for(self.bits), u64::MAX >> (u64::BITS - self.bits))
    }

    /// Joins neighbours while they fit in one. The most significant comes first.
    pub fn pack(b: &Builder, words: impl IntoIterator<Item = Self>) -> Result<Vec<Self>> {
        let mut packed: Vec<Self> = Vec::new();
        for low in words {
            match packed.last_mut() {
                Some(high) if high.bits + low.bits <= u64::BITS => *high = high.above(b, low)?,
                _ => packed.push(low),
            }
        }
        Ok(packed)
    }

    fn above(self, b: &Builder, low: Self) -> Result<Self> {
        let bits = self.bits + low.bits;
        let high = b.cast(self.value, dtype_for(bits))?;
        let shifted = b.map(ScalarOp::Shl, &[high, b.number(high, low.bits.into())?])?;
        let value = b.or(shifted, b.cast(low.value, dtype_for(bits))?)?;
        Ok(Self { value, bits })
    }
}

fn dtype_for(bits: u32) -> DType {
    if bits <= u32::BITS {
        DType::U32
    } else {
        DType::U64
    }
}

/// Unsigned integers of the size of `key`, and in its order.
fn unsigned(b: &Builder, key: Value) -> Result<Value> {
    let dtype = b.ty(key).dtype;
    if !dtype.is_signed() && !dtype.is_float() {
        return Ok(key);
    }
    let word = |bits| b.constant(Scalar::from_bits(dtype.unsigned(), bits));
    let sign = word(1 << (dtype.bits() - 1))?;
    let bits = b.map(ScalarOp::Bitcast(dtype.unsigned()), &[key])?;
    if dtype.is_signed() {
        return b.map(ScalarOp::Xor, &[bits, sign]);
    }
    // −0 is not less than 0, and so becomes the same word.
    let is_negative = b.lt(key, b.number(key, 0.0)?)?;
    let number = b.select(is_negative, b.not(bits)?, b.or(bits, sign)?)?;
    b.select(b.ne(key, key)?, word(u64::MAX)?, number)
}
