//! `rng_bit_generator`, with the bits and the next state that XLA gives.
//!
//! The state is a `u64` key and then a counter. One hash yields several elements, but each element
//! computes its own: it is then a formula in its index, which fuses and is the same on any mesh.

use itertools::Itertools;

use super::Site;
use super::elementwise::same_size_bitcast;
use crate::generators::{join_words, philox, split_words, threefry, with_bits};
use irc_ir::ScalarOp::{Add, And, Div, Eq, Mul, Rem, Shr};
use irc_ir::{Affine, ArrayType, Builder, DType, Result, Scalar, Shape, Value, bail, ensure};

/// Random words of 32 or 64 bits, and the state after them.
struct Draw {
    words: Value,
    state: Vec<Value>,
}

pub fn bit_generator(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [state] = site.operands()?;
    let [_, ty] = site.op.types.as_slice() else {
        bail!("has 2 results, not {}", site.op.types.len())
    };
    ensure!(
        ty.dtype.is_integer() || ty.dtype.is_float(),
        "draws integers or floats, not {}",
        ty.dtype
    );
    let state_type = b.ty(state);
    let is_state = |length| state_type == ArrayType::new(DType::U64, &[length]);
    let member = |k| b.view(state, &[], [Affine::fixed(k)].into_iter().collect());
    let draw = match site.attributes.case("rng_algorithm")? {
        "THREE_FRY" if is_state(2) => draw_threefry(b, ty, member(0)?, member(1)?)?,
        // A short state lends its key to the counter's upper half.
        "DEFAULT" | "PHILOX" if is_state(2) => {
            let mut draw = draw_philox(b, ty, member(0)?, [member(1)?, member(0)?])?;
            draw.state.pop();
            draw
        }
        "DEFAULT" | "PHILOX" if is_state(3) => {
            draw_philox(b, ty, member(0)?, [member(1)?, member(2)?])?
        }
        algorithm => bail!("{algorithm} is no generator with a state of {state_type}"),
    };
    let members: Vec<_> = draw
        .state
        .iter()
        .map(|&member| b.broadcast(member, &[1]))
        .try_collect()?;
    let bits = b.cast(b.broadcast(draw.words, &ty.shape)?, ty.dtype.unsigned())?;
    Ok(vec![
        b.concat(&members, 0)?,
        same_size_bitcast(b, bits, ty.dtype)?,
    ])
}

/// A hash gives one wide element, or two narrow ones that are neighbours along [`paired_dim`].
fn draw_threefry(b: &Builder, ty: &ArrayType, key: Value, counter: Value) -> Result<Draw> {
    let is_wide = ty.dtype.size() == 8;
    let paired = paired_dim(&ty.shape).filter(|_| !is_wide);
    let mut hashes = ty.shape.clone();
    let mut index = indices(b, &ty.shape)?;
    let mut is_second = b.constant(Scalar::from(false))?;
    if let Some(dim) = paired {
        hashes[dim] = (hashes[dim] + 1) / 2;
        is_second = with_bits(b, Eq, with_bits(b, And, index[dim], 1)?, 1)?;
        index[dim] = with_bits(b, Shr, index[dim], 1)?;
    }
    let own_counter = b.add(counter, row_major(b, &index, &hashes)?)?;
    let [first, second] = threefry(b, split_words(b, key)?, split_words(b, own_counter)?)?;
    let words = if is_wide {
        join_words(b, [first, second])?
    } else {
        b.select(is_second, second, first)?
    };
    let used = ty.with_shape(&hashes).len();
    Ok(Draw {
        words,
        state: vec![key, with_bits(b, Add, counter, used as u64)?],
    })
}

/// The first even dimension, or else the first of the longest.
fn paired_dim(shape: &Shape) -> Option<usize> {
    let even = shape.iter().position(|extent| extent % 2 == 0);
    even.or_else(|| shape.iter().map(|extent| -extent).position_min())
}

/// A hash gives two wide or four narrow elements, in row-major order. The counter has 128 bits, the
/// low half first.
fn draw_philox(b: &Builder, ty: &ArrayType, key: Value, counter: [Value; 2]) -> Result<Draw> {
    let is_wide = ty.dtype.size() == 8;
    let per_hash = if is_wide { 2 } else { 4 };
    let advanced = |steps| -> Result<[Value; 2]> {
        let low = b.add(counter[0], steps)?;
        let carry = b.cast(b.lt(low, counter[0])?, DType::U64)?;
        Ok([low, b.add(counter[1], carry)?])
    };
    let position = row_major(b, &indices(b, &ty.shape)?, &ty.shape)?;
    let [low, high] = advanced(with_bits(b, Div, position, per_hash)?)?;
    let [c0, c1] = split_words(b, low)?;
    let [c2, c3] = split_words(b, high)?;
    let [w0, w1, w2, w3] = philox(b, split_words(b, key)?, [c0, c1, c2, c3])?;
    let choices = if is_wide {
        vec![join_words(b, [w0, w1])?, join_words(b, [w2, w3])?]
    } else {
        vec![w0, w1, w2, w3]
    };
    let place = with_bits(b, Rem, position, per_hash)?;
    let mut words = choices[0];
    for (k, &choice) in (1..).zip(&choices[1..]) {
        words = b.select(with_bits(b, Eq, place, k)?, choice, words)?;
    }
    let used = (ty.len() as u64).div_ceil(per_hash);
    let [low, high] = advanced(b.constant(Scalar::from_bits(DType::U64, used))?)?;
    Ok(Draw {
        words,
        state: vec![key, low, high],
    })
}

/// Each element's index, as one array of `u64` a dimension.
fn indices(b: &Builder, shape: &[i64]) -> Result<Vec<Value>> {
    (0..shape.len())
        .map(|dim| b.iota(DType::U64, shape, dim))
        .collect()
}

/// The position of `index` in an array of `shape`.
fn row_major(b: &Builder, index: &[Value], shape: &[i64]) -> Result<Value> {
    let mut position = b.constant(Scalar::zero(DType::U64))?;
    for (&own, &extent) in index.iter().zip(shape) {
        position = b.add(with_bits(b, Mul, position, extent as u64)?, own)?;
    }
    Ok(position)
}
