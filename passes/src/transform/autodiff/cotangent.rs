//! A cotangent, as a sum that is not built until all its terms are known.
//!
//! Built term by term, the adjoint of a stencil would pad a scaled copy of its input for every
//! offset, and the adjoint of reading one face would add a whole array of zeros. Built at once, it
//! pads its input once and scales sums of windows, as a hand-written stencil does, and it adds
//! small parts in place.

use irc_ir::{ArrayType, Builder, IndexBox, Result, Shape, Value};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

/// `factor · value`, laid at `place`. It is zero elsewhere, and what lies outside the array does
/// not count.
#[derive(Clone)]
struct Term {
    value: Value,
    factor: f64,
    place: IndexBox,
}

#[derive(Clone)]
pub(super) struct Cotangent<'a> {
    b: &'a Builder,
    ty: ArrayType,
    terms: Vec<Term>,
}

impl<'a> Cotangent<'a> {
    pub fn zero(b: &'a Builder, ty: ArrayType) -> Self {
        Self {
            b,
            ty,
            terms: Vec::new(),
        }
    }

    pub fn new(b: &'a Builder, value: Value) -> Self {
        Self::placed(b, &b.shape(value), value, &b.ty(value).bounds().start())
    }

    /// An array of `shape` that has `value` at `start`, and zeros elsewhere.
    pub fn placed(b: &'a Builder, shape: &[i64], value: Value, start: &[i64]) -> Self {
        let mut cotangent = Self::zero(b, b.ty(value).with_shape(shape));
        cotangent.push(Term {
            value,
            factor: 1.0,
            place: IndexBox::at(start, &b.shape(value)),
        });
        cotangent
    }

    pub fn is_zero(&self) -> bool {
        self.terms.is_empty()
    }

    fn push(&mut self, term: Term) {
        if !self.covered(&term).is_empty() {
            self.terms.push(term);
        }
    }

    pub fn add(&mut self, other: Self) {
        self.terms.extend(other.terms);
    }

    /// The part inside `window`.
    pub fn slice(&self, window: &IndexBox) -> Self {
        let back: Shape = window.iter().map(|range| -range.lo).collect();
        let mut part = Self::zero(self.b, self.ty.with_shape(&window.shape()));
        self.terms.iter().for_each(|term| {
            part.push(Term {
                place: term.place.shift(&back),
                ..term.clone()
            })
        });
        part
    }

    /// The same sum with one term at most, so that several operands can share it without adding it
    /// up again.
    pub fn summed(self) -> Result<Self> {
        let b = self.b;
        match &self.terms[..] {
            [] => Ok(self),
            [term] if self.is_small(term) => Ok(self),
            _ => self.moved(|sum| Ok(Self::new(b, sum))),
        }
    }

    pub fn scaled(self, factor: f64) -> Result<Self> {
        let mut scaled = self.summed()?;
        // The product of two factors could overflow where the program does not.
        if factor.abs() != 1.0 && scaled.terms.iter().any(|term| term.factor.abs() != 1.0) {
            scaled = Self::new(scaled.b, scaled.build()?);
        }
        scaled
            .terms
            .iter_mut()
            .for_each(|term| term.factor *= factor);
        Ok(scaled)
    }

    /// Applies a linear function that only moves and adds elements, and leaves a common factor for
    /// later.
    pub fn moved(mut self, function: impl FnOnce(Value) -> Result<Self>) -> Result<Self> {
        let factor = self
            .terms
            .iter()
            .map(|term| term.factor)
            .all_equal_value()
            .unwrap_or(1.0);
        if factor != 1.0 {
            self.terms.iter_mut().for_each(|term| term.factor = 1.0);
        }
        let mut moved = function(self.build()?)?;
        moved
            .terms
            .iter_mut()
            .for_each(|term| term.factor *= factor);
        Ok(moved)
    }

    /// The sum as an array.
    pub fn build(&self) -> Result<Value> {
        let (small, large): (Vec<_>, Vec<_>) =
            self.terms.iter().partition(|term| self.is_small(term));
        let mut sum = self.sum_over(&self.ty.bounds(), &large, None)?;
        // Each round adds to boxes that do not overlap, and so is one overlay.
        let mut places = small
            .iter()
            .map(|term| self.covered(term))
            .unique()
            .collect_vec();
        while !places.is_empty() {
            let mut parts = vec![(
                self.ty.bounds(),
                sum.map_or_else(|| self.b.zeros(&self.ty), Ok)?,
            )];
            for place in std::mem::take(&mut places) {
                if parts[1..]
                    .iter()
                    .any(|(other, _)| !other.intersect(&place).is_empty())
                {
                    places.push(place);
                    continue;
                }
                let terms = small
                    .iter()
                    .copied()
                    .filter(|term| self.covered(term) == place)
                    .collect_vec();
                let before = sum.map(|sum| self.b.slice(sum, &place)).transpose()?;
                parts.extend(
                    self.sum_over(&place, &terms, before)?
                        .map(|after| (place, after)),
                );
            }
            sum = Some(self.b.overlay(&self.ty.shape, parts)?);
        }
        sum.map_or_else(|| self.b.zeros(&self.ty), Ok)
    }

    fn covered(&self, term: &Term) -> IndexBox {
        term.place.intersect(&self.ty.bounds())
    }

    fn is_small(&self, term: &Term) -> bool {
        2 * self.covered(term).volume() <= self.ty.len()
    }

    /// Adds `terms` to `sum`, which holds `region` of the array.
    fn sum_over(
        &self,
        region: &IndexBox,
        terms: &[&Term],
        mut sum: Option<Value>,
    ) -> Result<Option<Value>> {
        let b = self.b;
        let windows = self.windows(region, terms)?;
        for factor in terms
            .iter()
            .map(|term| term.factor)
            .unique_by(|factor| factor.to_bits())
        {
            let alike = izip!(terms, &windows)
                .filter(|(term, _)| term.factor.to_bits() == factor.to_bits());
            let alike = alike.map(|(_, &window)| window).collect_vec();
            let part = alike[1..]
                .iter()
                .try_fold(alike[0], |part, &window| b.add(part, window))?;
            let scaled = || {
                if factor == 1.0 {
                    Ok(part)
                } else {
                    b.mul(b.number(part, factor)?, part)
                }
            };
            sum = Some(match (sum, factor) {
                (Some(sum), -1.0) => b.sub(sum, part)?,
                (None, -1.0) => b.neg(part)?,
                (Some(sum), _) => b.add(sum, scaled()?)?,
                (None, _) => scaled()?,
            });
        }
        Ok(sum)
    }

    /// Each term over `region`, without its factor. Terms of one value are windows of one padded
    /// copy.
    fn windows(&self, region: &IndexBox, terms: &[&Term]) -> Result<Vec<Value>> {
        let b = self.b;
        let read =
            |term: &Term| region.shift(&term.place.iter().map(|range| -range.lo).collect_vec());
        let mut padded = FxHashMap::default();
        for value in terms.iter().map(|term| term.value).unique() {
            let own = b.ty(value).bounds();
            let hull = terms
                .iter()
                .filter(|term| term.value == value)
                .fold(own.clone(), |all, term| all.hull(&read(term)));
            let widths = izip!(hull.iter(), own.iter())
                .map(|(hull, own)| (-hull.lo, hull.hi - own.hi))
                .collect_vec();
            let copy = if hull == own {
                value
            } else {
                b.pad(value, &widths, b.number(value, 0.0)?)?
            };
            padded.insert(
                value,
                (copy, widths.iter().map(|&(low, _)| low).collect_vec()),
            );
        }
        let window = |term: &&Term| {
            let (copy, low) = &padded[&term.value];
            b.slice(*copy, &read(term).shift(low))
        };
        terms.iter().map(window).collect()
    }
}
