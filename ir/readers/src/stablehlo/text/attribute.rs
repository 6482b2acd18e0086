//! The attributes of an op, read on demand.

use itertools::Itertools;

use super::{Cursor, Dense};
use irc_ir::{Error, Result, Shape, ensure};

/// The greatest magnitude of a size, offset or count, so that sums of a few cannot overflow.
const MAX_MAGNITUDE: i64 = 1 << 56;

/// The most integers in a list: a pair for each device of the largest mesh.
const MAX_INTEGERS: i64 = 1 << 21;

/// Attributes whose fields the pretty form writes as attributes of the op.
const RECORDS: [&str; 3] = [
    "#stablehlo.dot<",
    "#stablehlo.gather<",
    "#stablehlo.scatter<",
];

/// Dictionaries that hold the attributes of a custom call's target, or of a composite.
const SETTINGS: [&str; 4] = [
    "backend_config",
    "composite_attributes",
    "mhlo.attributes",
    "mhlo.backend_config",
];

#[derive(Default)]
pub struct Attributes<'a> {
    own: Vec<(&'a str, Cursor<'a>)>,
    /// The entries of [`SETTINGS`]. The op's own attributes hide those of the same name.
    settings: Vec<(&'a str, Cursor<'a>)>,
}

impl<'a> Attributes<'a> {
    pub(super) fn insert(&mut self, name: &'a str, value: Cursor<'a>) {
        self.own.push((name, value));
    }

    /// Adds the entries of `{name = value, flag, …}`.
    pub(super) fn read_dictionary(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        for (name, mut value) in entries(text, "{}")? {
            if RECORDS.iter().any(|record| value.sees(record)) {
                value.skip_tag()?;
                self.own.extend(entries(&mut value, "<>")?);
            } else if SETTINGS.contains(&name) && value.sees("{") {
                self.settings.extend(entries(&mut value, "{}")?);
            } else {
                self.insert(name, value);
            }
        }
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = &(&'a str, Cursor<'a>)> {
        self.own.iter().chain(&self.settings)
    }

    pub(super) fn bytes(&self) -> usize {
        self.all().map(|(_, value)| value.rest().len() + 1).sum()
    }

    pub fn get(&self, name: &str) -> Option<Cursor<'a>> {
        self.all()
            .find(|(key, _)| *key == name)
            .map(|&(_, value)| value)
    }

    pub fn require(&self, name: &str) -> Result<Cursor<'a>> {
        self.get(name)
            .ok_or_else(|| Error::new(format!("the attribute {name} is missing")))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| value.peek_word() == "true")
    }

    /// The case of an enumeration: `LT`, or `#stablehlo<comparison_direction LT>`.
    pub fn case(&self, name: &str) -> Result<&'a str> {
        let mut value = self.require(name)?;
        value.skip_tag()?;
        if value.eat("<") {
            value.word("an enumeration")?;
        }
        value.name()
    }

    pub fn int(&self, name: &str) -> Result<i64> {
        self.require(name)?.bounded()
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        self.get(name)
            .map_or(Ok(default), |mut value| value.bounded())
    }

    /// A list of exactly `count` integers, in row-major order if it is nested.
    pub fn ints(&self, name: &str, count: usize) -> Result<Shape> {
        let values = self.require(name)?.integers()?;
        ensure!(
            values.len() == count,
            "{name} has {} entries, not {count}",
            values.len()
        );
        Ok(values)
    }

    /// The same, with `default` throughout if the attribute is absent.
    pub fn ints_or(&self, name: &str, count: usize, default: i64) -> Result<Shape> {
        if self.get(name).is_some() {
            self.ints(name, count)
        } else {
            Ok(Shape::from_elem(default, count))
        }
    }

    /// A dimension of an array that has `ndim`.
    pub fn dim(&self, name: &str, ndim: usize) -> Result<usize> {
        to_dim(name, self.int(name)?, ndim)
    }

    /// Distinct dimensions of an array that has `ndim`. An absent list is empty.
    pub fn dims(&self, name: &str, ndim: usize) -> Result<Vec<usize>> {
        let values = self
            .get(name)
            .map_or(Ok(Shape::new()), |mut value| value.integers())?;
        ensure!(values.iter().all_unique(), "{name} repeats a dimension");
        values
            .into_iter()
            .map(|value| to_dim(name, value, ndim))
            .collect()
    }
}

fn to_dim(name: &str, value: i64, ndim: usize) -> Result<usize> {
    ensure!(
        (0..ndim as i64).contains(&value),
        "{name} names dimension {value} of an array that has {ndim}"
    );
    Ok(value as usize)
}

/// `name = value` pairs between brackets. A flag has an empty value.
pub(super) fn entries<'a>(
    text: &mut Cursor<'a>,
    brackets: &str,
) -> Result<Vec<(&'a str, Cursor<'a>)>> {
    text.list(brackets, |text| {
        let name = text.name()?;
        Ok((
            name,
            if text.eat("=") {
                text.item()?
            } else {
                text.since(*text)
            },
        ))
    })
}

impl Cursor<'_> {
    /// A size, offset or count. `false` and `true` are 0 and 1.
    pub fn bounded(&mut self) -> Result<i64> {
        let start = *self;
        match ["false", "true"]
            .iter()
            .position(|word| self.eat_word(word))
        {
            Some(value) => Ok(value as i64),
            None => start.within_bounds(self.number()?),
        }
    }

    fn within_bounds(&self, value: i128) -> Result<i64> {
        if value.unsigned_abs() > MAX_MAGNITUDE as u128 {
            return Err(self.unsupported(format!(
                "{value} is past the limit of 2^{} for a size",
                MAX_MAGNITUDE.ilog2()
            )));
        }
        Ok(value as i64)
    }

    /// `[1, 2]`, `[[1, 2]]`, `array<i64: 1, 2>` or `dense<[1, 2]> : tensor<2xi64>`.
    pub fn integers(&mut self) -> Result<Shape> {
        if self.eat_word("array") {
            self.expect("<")?;
            self.word("a type")?;
            let mut values = Shape::new();
            while self.eat(if values.is_empty() { ":" } else { "," }) {
                values.push(self.bounded()?);
            }
            return self.expect(">").map(|()| values);
        }
        if self.peek_word() == "dense" {
            return Ok(self.table()?.1);
        }
        let row = |text: &mut Self| {
            if text.sees("[") {
                text.list("[]", Self::bounded)
            } else {
                Ok(vec![text.bounded()?])
            }
        };
        Ok(self.list("[]", row)?.into_iter().flatten().collect())
    }

    /// The shape and the integers of `dense<…> : tensor<…>`.
    pub fn table(&mut self) -> Result<(Shape, Shape)> {
        let mut literal = self.term()?;
        self.expect(":")?;
        let ty = self
            .array_type()?
            .map_err(|what| literal.unsupported(format!("{what} is not supported")))?;
        if ty.len() > MAX_INTEGERS || ty.dtype.is_inexact() {
            return Err(literal.error(format!(
                "expected integers, up to the limit of {MAX_INTEGERS}, found {ty}"
            )));
        }
        let start = literal;
        let values: Result<Shape> = match literal.dense(&ty)? {
            Dense::Splat(value) => (0..ty.len())
                .map(|_| start.within_bounds(value.to_int()))
                .collect(),
            Dense::Elements(array) => array
                .elements()
                .map(|value| start.within_bounds(value.to_int()))
                .collect(),
        };
        Ok((ty.shape, values?))
    }
}
