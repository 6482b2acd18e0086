//! Sorts rows that lie whole on a device: finds where each element comes from, and gathers.

use irc_ir::op::{Gather, Subscript};
use irc_ir::routine::{Argsort, Comparator, Order, Routine};
use irc_ir::{Builder, DType, IndexBox, Op, Result, Scalar, Sharding, Value};
use itertools::{Itertools, chain, izip};

use super::words::Word;
use super::{network, with_last};

/// Arrays of one shape, whose elements move together along the last dimension.
#[derive(Clone)]
pub(super) struct Records<'a> {
    keys: Keys<'a>,
    places: Option<Places>,
    values: Value,
}

#[derive(Clone)]
enum Keys<'a> {
    /// The most significant first.
    Words(Vec<Word>),
    Compared(&'a Comparator, Vec<Value>),
}

/// Where each record was at the start, counting from 1. It settles ties after records have moved.
/// Padding has a place of 0, or one above `last`.
#[derive(Clone, Copy)]
pub(super) struct Places {
    pub word: Word,
    pub last: i64,
}

/// What an array holds in the padding that goes before all records, and in that which goes after.
#[derive(Clone, Copy)]
pub(super) struct Padding {
    pub before: Scalar,
    pub after: Scalar,
}

impl<'a> Records<'a> {
    pub fn new(b: &Builder, order: &'a Order, keys: &[Value], values: Value) -> Result<Self> {
        let keys = match order {
            Order::Keys(directions) => {
                let word = |(&key, &direction)| Word::of_key(b, key, direction);
                let words: Vec<_> = izip!(keys, directions).map(word).try_collect()?;
                Keys::Words(Word::pack(b, words)?)
            }
            Order::Comparator(comparator) => Keys::Compared(comparator, keys.to_vec()),
        };
        Ok(Self {
            keys,
            places: None,
            values,
        })
    }

    pub fn values(&self) -> Value {
        self.values
    }

    /// The same records, with their present positions for places.
    pub fn numbered(&self, b: &Builder) -> Result<Self> {
        let shape = b.shape(self.values);
        let last = shape[shape.len() - 1];
        let positions = b.iota(DType::I64, &shape, shape.len() - 1)?;
        let word = Word::of_unsigned(b, b.add(positions, b.index(1)?)?, (last + 1).ilog2() + 1)?;
        Ok(Self {
            places: Some(Places { word, last }),
            ..self.clone()
        })
    }

    /// Moves every array alike.
    pub fn map(&self, b: &Builder, f: impl Fn(Value, Padding) -> Result<Value>) -> Result<Self> {
        let padded_with = |x: Value, after: Scalar| {
            let before = Scalar::zero(after.dtype());
            f(x, Padding { before, after })
        };
        let word = |word: Word| -> Result<Word> {
            let value = padded_with(word.value, word.greatest())?;
            Ok(Word { value, ..word })
        };
        let other = |x: Value| padded_with(x, Scalar::zero(b.ty(x).dtype));
        let keys = match &self.keys {
            Keys::Words(words) => Keys::Words(words.iter().copied().map(word).try_collect()?),
            Keys::Compared(comparator, keys) => {
                Keys::Compared(comparator, keys.iter().copied().map(other).try_collect()?)
            }
        };
        let moved = |places: Places| word(places.word).map(|word| Places { word, ..places });
        Ok(Self {
            keys,
            places: self.places.map(moved).transpose()?,
            values: other(self.values)?,
        })
    }

    /// The first `count` of each row in order. Records that tie must be in order of place already.
    pub fn sorted(&self, b: &Builder, count: i64, sharding: &Sharding) -> Result<Self> {
        self.gathered(b, self.ranking(b, count, sharding)?, sharding)
    }

    /// The records at `positions` of each row.
    pub fn gathered(&self, b: &Builder, positions: Value, sharding: &Sharding) -> Result<Self> {
        self.map(b, |x, _| {
            let gathered = gather(b, x, positions)?;
            b.advise(gathered, Some(sharding));
            Ok(gathered)
        })
    }

    /// The positions of the records that [`sorted`](Self::sorted) gives.
    pub fn ranking(&self, b: &Builder, count: i64, sharding: &Sharding) -> Result<Value> {
        let positions = match &self.keys {
            Keys::Words(words) => radix_ranking(b, words, count, sharding)?,
            Keys::Compared(comparator, keys) => {
                let all = network::ranking(b, comparator, keys, self.places, sharding)?;
                let kept = with_last(&b.shape(all), 1, &[count]);
                b.slice(all, &IndexBox::of_shape(&kept))?
            }
        };
        b.advise(positions, Some(sharding));
        Ok(positions)
    }

    /// The same records, made so that none ties with another, wherever they lie.
    pub fn without_ties(&self, b: &Builder) -> Result<Self> {
        let mut distinct = self.clone();
        if let Keys::Words(words) = &mut distinct.keys {
            let places = self.places.map(|places| places.word);
            *words = Word::pack(b, chain(words.iter().copied(), places))?;
        }
        Ok(distinct)
    }
}

/// Sorts by each word in turn, from the least significant.
fn radix_ranking(b: &Builder, words: &[Word], count: i64, sharding: &Sharding) -> Result<Value> {
    let (&Word { value, bits }, rest) = words.split_first().expect("a sort has a key");
    let argsort = |keys| -> Result<Value> {
        let positions = b.call(Routine::Argsort(Argsort { bits, count }), &[keys])?[0];
        b.advise(keys, Some(sharding));
        b.advise(positions, Some(sharding));
        Ok(positions)
    };
    if rest.is_empty() {
        return argsort(value);
    }
    let extent = *b.shape(value).last().expect("it has rows");
    let by_rest = radix_ranking(b, rest, extent, sharding)?;
    gather(b, by_rest, argsort(gather(b, value, by_rest)?)?)
}

/// The elements at `positions` of each row of `x`.
pub(super) fn gather(b: &Builder, x: Value, positions: Value) -> Result<Value> {
    let shape = b.shape(positions);
    let rows = (0..shape.len() - 1).map(Subscript::Aligned);
    let subscripts = chain(rows, [Subscript::Indexed]).collect();
    let indices = b.cast(positions, DType::I64)?;
    b.op(Op::Gather(Gather { shape, subscripts }), &[x, indices])
}
