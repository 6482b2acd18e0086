//! Convolutions, as sums of products of views.

mod patches;

use irc_ir::{Affine, Builder, IndexMap, Result, ScalarOp, Shape, Value, bail, ensure};
use itertools::Itertools;

use self::patches::Patches;
use super::Site;
use super::contraction::Arithmetic;
use super::window::{Slide, Window};
use crate::stablehlo::text::Cursor;

/// Reads `[b, f, 0, 1]`: the positions of the two dimensions that `letters` names, then those of
/// the spatial ones.
fn layout(text: &mut Cursor, letters: [&str; 2]) -> Result<Vec<usize>> {
    let labels = text.list("[]", |text| text.word("a dimension"))?;
    let spatial = (0..labels.len().saturating_sub(2)).map(|k| k.to_string());
    let position = |label: String| labels.iter().position(|&other| other == label);
    let positions = letters
        .map(str::to_owned)
        .into_iter()
        .chain(spatial)
        .take(irc_ir::MAX_NDIM + 1)
        .map(position);
    let Some(positions) = positions.collect() else {
        bail!("the dimension numbers are not a permutation")
    };
    Ok(positions)
}

/// The layouts of the input (batch, feature, …), the kernel (output, input, …) and the result
/// (batch, feature, …).
fn layouts(site: &Site) -> Result<[Vec<usize>; 3]> {
    let mut text = site.attributes.require("dimension_numbers")?;
    text.skip_tag()?;
    text.eat("<");
    let input = layout(&mut text, ["b", "f"])?;
    text.expect("x")?;
    let kernel = layout(&mut text, ["o", "i"])?;
    text.expect("->")?;
    let result = layout(&mut text, ["b", "f"])?;
    ensure!(
        input.len() == kernel.len() && input.len() == result.len(),
        "the dimension numbers differ in length"
    );
    Ok([input, kernel, result])
}

/// Cuts `dim` of `x` into `groups` equal runs, which become a dimension before it.
fn split(b: &Builder, x: Value, dim: usize, groups: i64) -> Result<Value> {
    let mut shape = b.shape(x);
    ensure!(
        groups > 0 && shape[dim] % groups == 0,
        "{} does not divide into {groups} groups",
        shape[dim]
    );
    shape[dim] /= groups;
    shape.insert(dim, groups);
    b.reshape(x, &shape)
}

/// Gives the input the dimensions (batch, group, input, …), and the kernel (group, output, input,
/// …).
fn grouped(site: &Site, input: Value, kernel: Value) -> Result<(Value, Value)> {
    let b = site.b;
    let count = |name| site.attributes.int_or(name, 1);
    let (input, groups) = match (count("feature_group_count")?, count("batch_group_count")?) {
        (groups, 1) => (split(b, input, 1, groups)?, groups),
        (1, groups) => {
            let input = split(b, input, 0, groups)?;
            (
                b.transpose(
                    input,
                    &[1, 0]
                        .into_iter()
                        .chain(2..b.ty(input).ndim())
                        .collect_vec(),
                )?,
                groups,
            )
        }
        _ => bail!("cannot group both features and batches"),
    };
    let kernel = split(b, kernel, 0, groups)?;
    let given = b.shape(input)[2];
    let wanted = b.shape(kernel)[2];
    ensure!(
        given == wanted,
        "the input has {given} features a group, but the kernel takes {wanted}"
    );
    Ok((input, kernel))
}

/// The dimensions before the spatial ones, once [`grouped`].
const LEADING: usize = 3;

pub fn convolution(site: &Site) -> Result<Value> {
    let b = site.b;
    let [input, kernel] = site.operands()?;
    let arithmetic = Arithmetic::of(site, site.declared()?.dtype);
    let [input_layout, kernel_layout, result_layout] = layouts(site)?;
    let arranged = |x, layout| b.transpose(b.cast(x, arithmetic.dtype)?, layout);
    let (input, kernel) = grouped(
        site,
        arranged(input, &input_layout)?,
        arranged(kernel, &kernel_layout)?,
    )?;
    let sizes = &b.shape(kernel)[LEADING..];
    let reversal = site.attributes.ints_or("window_reversal", sizes.len(), 0)?;
    let kernel = b.reverse(
        kernel,
        &reversal
            .iter()
            .positions(|&flag| flag != 0)
            .map(|k| LEADING + k)
            .collect_vec(),
    )?;
    let mut window = Window::read(site, sizes, ["lhs_dilation", "rhs_dilation"])?;
    window.0.splice(..0, [Slide::NONE; LEADING]);

    let are_features_last = input_layout[1] + 1 == input_layout.len();
    let sums = correlate(&arithmetic, input, kernel, &window, are_features_last)?;
    let mut shape = b.shape(sums);
    shape[1] *= shape.remove(2);
    let order = (0..shape.len())
        .sorted_by_key(|&k| result_layout[k])
        .collect_vec();
    b.cast(
        b.transpose(b.reshape(sums, &shape)?, &order)?,
        site.declared()?.dtype,
    )
}

/// The convolution of [`grouped`] operands, with the dimensions (batch, group, output, …).
fn correlate(
    arithmetic: &Arithmetic,
    input: Value,
    kernel: Value,
    window: &Window,
    are_features_last: bool,
) -> Result<Value> {
    let b = arithmetic.b;
    let places = window.places(&b.shape(input));
    let kept = places.len();
    let features = places[2];
    let mut shape = places.clone();
    shape[2] = b.shape(kernel)[1];
    let zero = b.number(input, 0.0)?;
    if places.contains(&0) || b.ty(kernel).is_empty() {
        return b.broadcast(zero, &shape);
    }
    let padded = window.pad(b, input, zero)?;
    if let Some(patches) = Patches::plan(window, &places, &b.shape(kernel), are_features_last) {
        return patches.multiply(arithmetic, padded, kernel);
    }
    // The products have the result's dimensions, and then the summed ones. With one feature they
    // are a plain stencil.
    let feature = if features == 1 {
        Affine::fixed(0)
    } else {
        Affine::along(kept)
    };
    shape.extend((features != 1).then_some(features));
    let contract = |read: Value, shape: &[i64], taps: Vec<Affine>| {
        let unfolded = taps.iter().copied().filter(|tap| tap.dim.is_some());
        let read_map = IndexMap::identity(kept)
            .with(2, feature)
            .iter()
            .copied()
            .chain(unfolded)
            .collect();
        let weight_map = [Affine::along(1), Affine::along(2), feature]
            .into_iter()
            .chain(taps)
            .collect();
        arithmetic.contract(
            b.view(read, shape, read_map)?,
            b.view(kernel, shape, weight_map)?,
            kept,
        )
    };
    let Some(taps) = window.taps() else {
        let unfolded = window.unfold(b, padded, &places, &(LEADING..kept).collect_vec())?;
        let taps = (shape.len()..)
            .take(kept - LEADING)
            .map(Affine::along)
            .collect();
        return contract(
            unfolded,
            &[&shape[..], &window.sizes()[LEADING..]].concat(),
            taps,
        );
    };
    let term = |tap: &Shape| {
        let fixed = tap[LEADING..].iter().map(|&k| Affine::fixed(k)).collect();
        contract(window.read_tap(b, padded, &places, tap)?, &shape, fixed)
    };
    taps[1..].iter().try_fold(term(&taps[0])?, |sum, tap| {
        b.map(arithmetic.op(ScalarOp::Add), &[sum, term(tap)?])
    })
}
