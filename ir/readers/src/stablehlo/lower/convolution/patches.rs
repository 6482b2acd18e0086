//! A convolution over features, as a few matrix products.
//!
//! The window is cut in two. What the *inner* taps read, along the last dimensions, is joined along
//! the features into *patches*, as are their weights. Each *outer* tap then takes one product.
//! For few outputs one wider product serves them all, and each reads its own part of the result.

use std::iter::repeat_n;

use irc_ir::{Affine, Builder, IndexBox, IndexMap, Interval, Result, ScalarOp, Shape, Value};
use itertools::{Itertools, chain, izip};

use super::LEADING;
use crate::stablehlo::limits::MAX_TAPS;
use crate::stablehlo::lower::contraction::Arithmetic;
use crate::stablehlo::lower::window::Window;

/// A library's product needs this many output features, and terms in each.
const THINNEST_MATRIX: i64 = 8;

/// With fewer outputs, the outer taps share one product.
const NARROWEST_LONE_PRODUCT: i64 = 32;

/// Dimensions of a kernel. An image has its features in the same place.
const OUTPUT: usize = 1;
const FEATURE: usize = 2;

pub struct Patches<'a> {
    window: &'a Window,
    /// The first dimension of the inner taps.
    cut: usize,
    /// Whether the features come last in the input's memory.
    are_features_last: bool,
}

impl<'a> Patches<'a> {
    /// For a `kernel` of this shape that is laid on the input at so many `places`. Nothing, if plain
    /// loops are better.
    pub fn plan(
        window: &'a Window,
        places: &[i64],
        kernel: &[i64],
        are_features_last: bool,
    ) -> Option<Self> {
        let [outputs, features] = [kernel[OUTPUT], kernel[FEATURE]];
        // Loops over a few outputs would have neither weights nor results side by side.
        let is_widened = are_features_last && outputs > 1 && features >= THINNEST_MATRIX;
        let terms = features.saturating_mul(window.tap_count());
        if features == 1 || (outputs.min(terms) < THINNEST_MATRIX && !is_widened) {
            return None;
        }
        // The gradient of a kernel has a whole image for its window, and few places.
        if window.tap_count() > MAX_TAPS.max(places[LEADING..].iter().product()) {
            return None;
        }
        let tap_counts = |cut: usize| window.split_at(cut).map(|part| part.tap_count());
        let is_unrolled = |&cut: &usize| tap_counts(cut).iter().all(|&count| count <= MAX_TAPS);
        // The elements that are stored for each place. A library packs the weights anew for each run
        // of places that follow one another in memory.
        let traffic = |&cut: &usize| {
            let [outer, inner] = tap_counts(cut);
            let spatial = &places[(cut - 1).max(LEADING)..];
            let batch = (cut == LEADING && are_features_last).then_some(&places[0]);
            let run: i64 = chain(batch, spatial).product();
            let [patches, products] = [inner * features, outer * outputs];
            let packed_weights = terms * outputs / run;
            patches + products + packed_weights
        };
        let cut = (LEADING..=kernel.len())
            .filter(is_unrolled)
            .min_by_key(traffic)?;
        Some(Self {
            window,
            cut,
            are_features_last,
        })
    }

    /// The convolution, with the dimensions (batch, group, output, …).
    pub fn multiply(&self, arithmetic: &Arithmetic, padded: Value, kernel: Value) -> Result<Value> {
        let b = arithmetic.b;
        let [outer, inner] = self.window.split_at(self.cut);
        let patches = self.patches(b, &inner, padded)?;
        let weights = self.join_taps(b, &inner, kernel, FEATURE)?;
        let places = outer.places(&b.shape(patches));
        let outputs = b.shape(kernel)[OUTPUT];
        // A shared product is made at every place of the patches, whether or not a tap reads it.
        let is_mostly_read = b.ty(patches).len() / 2 < places.iter().product();
        let terms: Vec<_> = if is_mostly_read && outputs < NARROWEST_LONE_PRODUCT {
            let weights = self.join_taps(b, &outer, weights, OUTPUT)?;
            let all = self.product(arithmetic, patches, weights)?;
            let term = |(k, tap): (i64, &Shape)| {
                let own = Interval::new(0, outputs).shift(k * outputs);
                let own = b.slice(all, &b.ty(all).bounds().with(FEATURE, own))?;
                let mut places = places.clone();
                places[FEATURE] = outputs;
                outer.read_tap(b, own, &places, tap)
            };
            izip!(0.., &taps(&outer)).map(term).try_collect()?
        } else {
            let term = |tap: &Shape| {
                let read = outer.read_tap(b, patches, &places, tap)?;
                self.product(arithmetic, read, weights_of(b, &outer, weights, tap)?)
            };
            taps(&outer).iter().map(term).try_collect()?
        };
        let add = |sum, &term| b.map(arithmetic.op(ScalarOp::Add), &[sum, term]);
        terms[1..].iter().try_fold(terms[0], add)
    }

    fn patches(&self, b: &Builder, inner: &Window, padded: Value) -> Result<Value> {
        let shape = b.shape(padded);
        // A few features would be joined element by element, so they are joined as planes.
        let is_last = self.are_features_last && shape[FEATURE] >= THINNEST_MATRIX;
        let Order { order, back } = Order::new(shape.len(), is_last);
        let places = inner.places(&shape);
        let patch = |tap: &Shape| b.transpose(inner.read_tap(b, padded, &places, tap)?, &order);
        let patches: Vec<_> = taps(inner).iter().map(patch).try_collect()?;
        b.transpose(b.concat(&patches, back[FEATURE])?, &back)
    }

    /// The weights of each tap of `part`, one after another along `dim`. In memory, each of the
    /// remaining taps has a whole matrix.
    fn join_taps(&self, b: &Builder, part: &Window, kernel: Value, dim: usize) -> Result<Value> {
        let matrix = match self.are_features_last {
            true => [FEATURE, OUTPUT],
            false => [OUTPUT, FEATURE],
        };
        let spatial = LEADING..b.ty(kernel).ndim();
        let Order { order, back } = Order::of(chain!(spatial, [0], matrix).collect());
        let of_tap = |tap: &Shape| b.transpose(weights_of(b, part, kernel, tap)?, &order);
        let weights: Vec<_> = taps(part).iter().map(of_tap).try_collect()?;
        b.transpose(b.concat(&weights, back[dim])?, &back)
    }

    /// Multiplies the features at each place by the weights of one tap.
    fn product(&self, arithmetic: &Arithmetic, image: Value, weights: Value) -> Result<Value> {
        let b = arithmetic.b;
        let mut wanted = b.shape(image);
        let ndim = wanted.len();
        let features = wanted[FEATURE];
        wanted[FEATURE] = b.shape(weights)[OUTPUT];
        // The outputs that this adds are dropped.
        let mut widths = vec![(0, 0); ndim];
        widths[OUTPUT].1 = (THINNEST_MATRIX - wanted[FEATURE]).max(0);
        let weights = b.pad(weights, &widths, b.number(weights, 0.0)?)?;

        let Order { order, back } = Order::new(ndim, self.are_features_last);
        let [group, output] = [back[1], back[FEATURE]];
        let mut shape = order.iter().map(|&dim| wanted[dim]).collect_vec();
        shape[output] = b.shape(weights)[OUTPUT];
        shape.push(features);
        let image_map: IndexMap = back.iter().copied().map(Affine::along).collect();
        let one_tap = repeat_n(Affine::fixed(0), ndim - LEADING);
        let weight_map = chain([group, output, ndim].map(Affine::along), one_tap).collect();
        let sums = arithmetic.contract(
            b.view(image, &shape, image_map.with(FEATURE, Affine::along(ndim)))?,
            b.view(weights, &shape, weight_map)?,
            ndim,
        )?;
        b.slice(b.transpose(sums, &back)?, &IndexBox::of_shape(&wanted))
    }
}

/// The slice of a kernel at one tap of `part`.
fn weights_of(b: &Builder, part: &Window, kernel: Value, tap: &[i64]) -> Result<Value> {
    let extents = izip!(b.shape(kernel), part.sizes()).map(|(extent, taps)| extent / taps);
    b.slice(kernel, &IndexBox::at(tap, &extents.collect_vec()))
}

/// That of some dimensions in memory.
struct Order {
    order: Vec<usize>,
    /// Its inverse.
    back: Vec<usize>,
}

impl Order {
    /// For (batch, group, feature, …).
    fn new(ndim: usize, are_features_last: bool) -> Self {
        let mut order = (0..ndim).collect_vec();
        if are_features_last {
            order[1..].rotate_left(2);
        }
        Self::of(order)
    }

    fn of(order: Vec<usize>) -> Self {
        let back = (0..order.len()).sorted_by_key(|&k| order[k]).collect();
        Self { order, back }
    }
}

fn taps(part: &Window) -> Vec<Shape> {
    part.taps().expect("the cut leaves both parts small")
}
