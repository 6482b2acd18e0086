//! A convolution over features, as a few matrix products.
//!
//! The window is cut in two. What the *inner* taps read, along the last dimensions, is joined along
//! the features into *patches*, as are their weights. Each *outer* tap then takes one product.

use irc_ir::{Affine, Builder, IndexBox, IndexMap, Result, ScalarOp, Shape, Value};
use itertools::{Itertools, chain};

use super::LEADING;
use crate::stablehlo::limits::MAX_TAPS;
use crate::stablehlo::lower::contraction::Arithmetic;
use crate::stablehlo::lower::window::Window;

/// A library's product needs this many output features, and terms in each.
const THINNEST_MATRIX: i64 = 8;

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
        let [outputs, features] = [kernel[1], kernel[2]];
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
        let outputs = b.shape(kernel)[1];
        // The outputs that this adds are dropped.
        let mut widths = vec![(0, 0); b.ty(kernel).ndim()];
        widths[1].1 = (THINNEST_MATRIX - outputs).max(0);
        let kernel = b.pad(kernel, &widths, b.number(kernel, 0.0)?)?;

        let [outer, inner] = self.window.split_at(self.cut);
        let patches = self.patches(b, &inner, padded)?;
        let weights = self.weights(b, &inner, kernel)?;
        let sums = self.products(arithmetic, &outer, patches, weights)?;
        let mut shape = b.shape(sums);
        shape[2] = outputs;
        b.slice(sums, &IndexBox::of_shape(&shape))
    }

    fn patches(&self, b: &Builder, inner: &Window, padded: Value) -> Result<Value> {
        let shape = b.shape(padded);
        // A few features would be joined element by element, so they are joined as planes.
        let is_last = self.are_features_last && shape[2] >= THINNEST_MATRIX;
        let Order { order, back } = Order::new(shape.len(), is_last);
        let places = inner.places(&shape);
        let patch = |tap: &Shape| b.transpose(inner.read_tap(b, padded, &places, tap)?, &order);
        let patches: Vec<_> = taps(inner).iter().map(patch).try_collect()?;
        b.transpose(b.concat(&patches, back[2])?, &back)
    }

    fn weights(&self, b: &Builder, inner: &Window, kernel: Value) -> Result<Value> {
        let mut of_one_tap = b.shape(kernel);
        of_one_tap[self.cut..].fill(1);
        let weight = |tap: &Shape| b.slice(kernel, &IndexBox::at(tap, &of_one_tap));
        let weights: Vec<_> = taps(inner).iter().map(weight).try_collect()?;
        b.concat(&weights, 2)
    }

    fn products(
        &self,
        arithmetic: &Arithmetic,
        outer: &Window,
        patches: Value,
        weights: Value,
    ) -> Result<Value> {
        let b = arithmetic.b;
        let places = outer.places(&b.shape(patches));
        let ndim = places.len();
        let Order { order, back } = Order::new(ndim, self.are_features_last);
        let [group, feature] = [back[1], back[2]];
        let mut shape = order.iter().map(|&dim| places[dim]).collect_vec();
        shape.push(places[2]);
        shape[feature] = b.shape(weights)[1];
        let read_map: IndexMap = back.iter().copied().map(Affine::along).collect();
        let read_map = read_map.with(2, Affine::along(ndim));
        let product = |tap: &Shape| {
            let read = outer.read_tap(b, patches, &places, tap)?;
            let fixed = tap[LEADING..].iter().map(|&k| Affine::fixed(k));
            let weight_map = chain([group, feature, ndim].map(Affine::along), fixed).collect();
            arithmetic.contract(
                b.view(read, &shape, read_map.clone())?,
                b.view(weights, &shape, weight_map)?,
                ndim,
            )
        };
        let taps = taps(outer);
        let sum = taps[1..].iter().try_fold(product(&taps[0])?, |sum, tap| {
            b.map(arithmetic.op(ScalarOp::Add), &[sum, product(tap)?])
        })?;
        b.transpose(sum, &back)
    }
}

/// That of the dimensions (batch, group, feature, …) in memory.
struct Order {
    order: Vec<usize>,
    /// Its inverse.
    back: Vec<usize>,
}

impl Order {
    fn new(ndim: usize, are_features_last: bool) -> Self {
        let mut order = (0..ndim).collect_vec();
        if are_features_last {
            order[1..].rotate_left(2);
        }
        let back = (0..ndim).sorted_by_key(|&k| order[k]).collect();
        Self { order, back }
    }
}

fn taps(part: &Window) -> Vec<Shape> {
    part.taps().expect("the cut leaves both parts small")
}
