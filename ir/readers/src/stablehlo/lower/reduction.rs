//! Reductions of whole dimensions and of windows.

use itertools::{Itertools, izip};

use super::Site;
use super::combiner::Reducer;
use super::movement::Padding;
use super::window::{Slide, Window};
use irc_ir::op::{Scatter, Subscript};
use irc_ir::{Builder, DType, Op, Result, Scalar, Value, bail, ensure};

/// The body, the arrays and the initial values of a reduction.
fn operands(site: &Site) -> Result<(Reducer, Vec<Value>, Vec<Value>)> {
    let b = site.b;
    let reducer = Reducer::new(site, &site.regions::<1>()?[0])?;
    let (arrays, inits) = site.args.split_at(site.args.len() / 2);
    ensure!(
        arrays.iter().map(|&x| b.shape(x)).all_equal(),
        "the shapes of {} differ",
        b.types(arrays).iter().join(" and ")
    );
    ensure!(
        inits.iter().all(|&init| b.ty(init).ndim() == 0),
        "an initial value must be a scalar"
    );
    let arrays = reducer.promote(b, arrays)?;
    let inits = reducer.promote(b, inits)?;
    Ok((reducer, arrays, inits))
}

pub fn reduce(site: &Site) -> Result<Vec<Value>> {
    let (reducer, arrays, inits) = operands(site)?;
    reducer.reduce(
        site.b,
        &arrays,
        &inits,
        &site
            .attributes
            .dims("dimensions", site.b.ty(arrays[0]).ndim())?,
    )
}

fn window(site: &Site, ndim: usize) -> Result<Window> {
    let sizes = site.attributes.ints("window_dimensions", ndim)?;
    ensure!(
        sizes.iter().all(|&size| size > 0),
        "window_dimensions must be positive"
    );
    Window::read(site, &sizes, ["base_dilations", "window_dilations"])
}

pub fn reduce_window(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let (reducer, arrays, inits) = operands(site)?;
    let shape = b.shape(arrays[0]);
    let window = window(site, shape.len())?;
    let places = window.places(&shape);
    if places.contains(&0) {
        return inits
            .iter()
            .map(|&init| b.broadcast(init, &places))
            .collect();
    }
    let sliding = window
        .0
        .iter()
        .positions(|&slide| slide != Slide::NONE)
        .collect_vec();
    if let [dim] = sliding[..]
        && let Some(reverse) = scan_direction(window.0[dim], shape[dim])
        && let Some(scanned) = reducer.scan(b, &arrays, &inits, dim, reverse)?
    {
        return Ok(scanned);
    }
    let padded: Vec<_> = izip!(arrays, &inits)
        .map(|(x, &init)| window.pad(b, x, init))
        .try_collect()?;
    let Some(taps) = window.taps() else {
        let unfolded: Vec<_> = padded
            .iter()
            .map(|&x| window.unfold(b, x, &places, &sliding))
            .try_collect()?;
        return reducer.reduce(
            b,
            &unfolded,
            &inits,
            &(shape.len()..shape.len() + sliding.len()).collect_vec(),
        );
    };
    let read = |tap| {
        padded
            .iter()
            .map(|&x| window.read_tap(b, x, &places, tap))
            .collect::<Result<Vec<_>>>()
    };
    let first = reducer.starting_from(b, &inits, read(&taps[0])?)?;
    taps[1..]
        .iter()
        .try_fold(first, |folded, tap| reducer.apply(b, &folded, &read(tap)?))
}

/// Whether it scans in reverse, if each window holds just the elements up to its own place, or from
/// there on.
fn scan_direction(slide: Slide, extent: i64) -> Option<bool> {
    let running = |low, high| Slide {
        size: extent,
        padding: Padding { low, high, step: 1 },
        ..Slide::NONE
    };
    [running(extent - 1, 0), running(0, extent - 1)]
        .iter()
        .position(|&running| running == slide)
        .map(|k| k == 1)
}

/// The gradient of pooling: each element of `source` is scattered to the element that its window
/// selects.
pub fn select_and_scatter(site: &Site) -> Result<Value> {
    let b = site.b;
    let [x, source, init] = site.operands()?;
    let [select, scatter] = site.regions()?;
    let select = Reducer::with_any_results(site, select)?;
    let scatter = Reducer::new(site, scatter)?;
    let ty = b.ty(x);
    let window = window(site, ty.ndim())?;
    let places = window.places(&ty.shape);
    ensure!(
        b.shape(source) == places,
        "the source {} needs one element for each window",
        b.ty(source)
    );
    let filled = b.broadcast(scatter.promote(b, &[init])?[0], &ty.shape)?;
    if places.contains(&0) {
        return Ok(filled);
    }
    let indices = selected_indices(b, &select, select.promote(b, &[x])?[0], &window)?;
    let op = Scatter {
        subscripts: vec![Subscript::Indexed; ty.ndim()],
        combiner: scatter.for_scatter(),
        unique: false,
    };
    b.op(
        Op::Scatter(op),
        &[vec![filled], scatter.promote(b, &[source])?, indices].concat(),
    )
}

/// For each window, the index of the element of `x` that beats the others. Padding never does.
fn selected_indices(
    b: &Builder,
    keeps_left: &Reducer,
    x: Value,
    window: &Window,
) -> Result<Vec<Value>> {
    let shape = b.shape(x);
    let places = window.places(&shape);
    // Each candidate is a value, whether it is inside `x`, and its index, which is out of range if
    // it is not.
    let mut fields = vec![window.pad(b, x, b.number(x, 0.0)?)?];
    fields.push(window.pad(
        b,
        b.full(&shape, true.into())?,
        b.constant(Scalar::from(false))?,
    )?);
    for dim in 0..shape.len() {
        fields.push(window.pad(b, b.iota(DType::I64, &shape, dim)?, b.index(-1)?)?);
    }
    let read = |tap: &[i64]| -> Result<Vec<_>> {
        let field = |&field| window.read_tap(b, field, &places, tap);
        fields.iter().map(field).collect()
    };
    let contest = |best: &[Value], next: Vec<Value>| -> Result<Vec<_>> {
        let [wins] = keeps_left.apply(b, &best[..1], &next[..1])?[..] else {
            bail!("select must give one result")
        };
        let keep = b.or(b.not(next[1])?, b.and(best[1], wins)?)?;
        izip!(best, next)
            .map(|(&best, next)| b.select(keep, best, next))
            .collect()
    };
    let first = read(&vec![0; shape.len()])?;
    let mut best = match window.taps() {
        Some(taps) => (taps[1..].iter()).try_fold(first, |best, tap| contest(&best, read(tap)?))?,
        // The contest need not be associative, so a large window is a loop and no reduction.
        None => b.repeat(b.index(window.tap_count() - 1)?, &first, |step, best| {
            let number = b.add(step, b.index(1)?)?;
            let field = |&field| window.read_numbered_tap(b, field, &places, number);
            contest(best, fields.iter().map(field).try_collect()?)
        })?,
    };
    Ok(best.split_off(2))
}
