//! Batcher's bitonic network, for a comparator that no radix sort can stand for.
//!
//! It is a loop with one kernel, in which each element meets the one whose position differs from
//! its own by a mask, and the lesser takes the lower position. A partner past the end would be
//! greater than all, and is left out. Whatever the comparator says, the steps and their reads are
//! the same, and the result is a permutation.

use irc_ir::routine::Comparator;
use irc_ir::{ArrayType, Builder, DType, HostArray, Result, Scalar, ScalarOp, Sharding, Value};
use itertools::{Itertools, chain, izip};

use super::ranking::{Places, gather};

/// The positions of each row's keys in order. Ties go by `places`, or else by position.
pub(super) fn ranking(
    b: &Builder,
    comparator: &Comparator,
    keys: &[Value],
    places: Option<Places>,
    sharding: &Sharding,
) -> Result<Value> {
    let shape = b.shape(keys[0]);
    let last = shape.len() - 1;
    let masks = masks(shape[last]);
    let steps = b.index(masks.ty().len())?;
    let masks = b.constant(masks)?;
    let network = Network {
        b,
        comparator,
        key_count: keys.len(),
        last_place: places.map(|places| places.last),
    };

    let positions = b.iota(DType::I64, &shape, last)?;
    let places = places.map(|places| places.word.value);
    let state = chain!(keys.iter().copied(), places, [positions]).collect_vec();
    let sorted = b.repeat(steps, &state, |step, own| {
        let here = b.iota(DType::I64, &shape, last)?;
        let there = b.map(ScalarOp::Xor, &[here, b.take(masks, step, 0)?])?;
        let there = b.select(b.lt(there, b.index(shape[last])?)?, there, here)?;
        let other: Vec<_> = own.iter().map(|&x| gather(b, x, there)).try_collect()?;
        let swaps = network.swaps(b.lt(here, there)?, own, &other)?;
        izip!(own, other)
            .map(|(&own, other)| b.select(swaps, other, own))
            .collect()
    })?;
    sorted.iter().for_each(|&x| b.advise(x, Some(sharding)));
    Ok(sorted[sorted.len() - 1])
}

/// One for each step. Two sorted runs are merged by folding one back onto the other, and then
/// halving the distance.
fn masks(extent: i64) -> HostArray {
    let levels = (extent as u64).next_power_of_two().ilog2().max(1);
    let merge = |level: u32| chain([(2i64 << level) - 1], (0..level).rev().map(|bit| 1 << bit));
    let masks = (0..levels).flat_map(merge).map(Scalar::from).collect_vec();
    HostArray::from_elements(ArrayType::new(DType::I64, &[masks.len() as i64]), masks)
}

/// Compares records, each of which is its keys and then what settles a tie.
struct Network<'a> {
    b: &'a Builder,
    comparator: &'a Comparator,
    key_count: usize,
    /// Set if ties go by [`Places`], so that some records may be padding.
    last_place: Option<i64>,
}

impl Network<'_> {
    /// Both partners put the same question, so that they agree on the answer.
    fn swaps(&self, is_low: Value, own: &[Value], other: &[Value]) -> Result<Value> {
        let b = self.b;
        let either = |if_low: &[Value], if_high: &[Value]| -> Result<Vec<Value>> {
            let pairs = izip!(if_low, if_high).take(self.key_count + 1);
            pairs.map(|(&x, &y)| b.select(is_low, x, y)).collect()
        };
        self.precedes(&either(other, own)?, &either(own, other)?)
    }

    fn precedes(&self, left: &[Value], right: &[Value]) -> Result<Value> {
        let b = self.b;
        let (left_keys, left_place) = (&left[..self.key_count], left[self.key_count]);
        let (right_keys, right_place) = (&right[..self.key_count], right[self.key_count]);
        let forwards = self.comparator.apply(b, left_keys, right_keys)?;
        let backwards = self.comparator.apply(b, right_keys, left_keys)?;
        let mut keys_decide = b.ne(forwards, backwards)?;
        if let Some(last) = self.last_place {
            let place = |number: i64| b.constant(Scalar::from(number).cast(b.ty(left_place).dtype));
            let after_first = b.ge(b.min(left_place, right_place)?, place(1)?)?;
            let before_last = b.le(b.max(left_place, right_place)?, place(last)?)?;
            keys_decide = b.and(keys_decide, b.and(after_first, before_last)?)?;
        }
        b.select(keys_decide, forwards, b.lt(left_place, right_place)?)
    }
}
