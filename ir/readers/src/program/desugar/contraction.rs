//! `einsum` and `correlate`, as sums of products of views. Halves accumulate in `f32`.

use std::collections::BTreeMap;

use itertools::{Itertools, izip};

use irc_ir::op::{Gather, Subscript};
use irc_ir::{Affine, ArrayType, Builder, DType, Error, IndexBox, Op, Result, Value, bail, ensure};

/// The search for an order of contraction takes cubic time.
const MAX_OPERANDS: usize = 32;

/// Up to this many taps a correlation is written out, and is then a stencil like any other.
const MAX_UNROLLED_TAPS: i64 = 343;

/// Taps are summed in runs of this many, and the runs pairwise.
const RUN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Label {
    Letter(char),
    /// One of the dimensions that `...` stands for, counted from the last.
    Unnamed(usize),
}

struct Factor {
    value: Value,
    /// One a dimension.
    labels: Vec<Label>,
}

type Extents = BTreeMap<Label, i64>;

/// The dtype that all of `args` have.
fn common_dtype(b: &Builder, args: &[Value]) -> Result<DType> {
    let dtypes = args
        .iter()
        .map(|&arg| b.ty(arg).dtype)
        .unique()
        .collect_vec();
    ensure!(
        dtypes.len() == 1,
        "the dtypes {} differ, and none is promoted",
        dtypes.iter().join(" and ")
    );
    ensure!(dtypes[0] != DType::Bool, "takes numbers, not bool");
    Ok(dtypes[0])
}

pub fn einsum(b: &Builder, spec: &str, args: &[Value]) -> Result<Value> {
    ensure!(
        args.len() <= MAX_OPERANDS,
        Unsupported: "{} operands are past the limit of {MAX_OPERANDS}",
        args.len()
    );
    let dtype = common_dtype(b, args)?;
    let (inputs, output, extents) = parse(spec, &b.types(args))?;
    let widened = |(&arg, labels)| {
        Ok(Factor {
            value: b.cast(arg, dtype.accumulator())?,
            labels,
        })
    };
    let mut factors: Vec<_> = izip!(args, inputs).map(widened).collect::<Result<_>>()?;
    // What only one factor has is summed before any product.
    for k in 0..factors.len() {
        let kept = survivors(&factors, &[k], &output);
        if kept.len() < factors[k].labels.len() {
            factors[k] = contract(b, &[&factors[k]], kept, &extents)?;
        }
    }
    while let Some((i, j)) = cheapest_pair(&factors, &extents) {
        factors[i] = contract(
            b,
            &[&factors[i], &factors[j]],
            survivors(&factors, &[i, j], &output),
            &extents,
        )?;
        factors.remove(j);
    }
    b.cast(contract(b, &[&factors[0]], output, &extents)?.value, dtype)
}

/// The labels of the chosen factors that the result or another factor still needs, those of the
/// result first.
fn survivors(factors: &[Factor], chosen: &[usize], output: &[Label]) -> Vec<Label> {
    let others = factors
        .iter()
        .enumerate()
        .filter(|(k, _)| !chosen.contains(k))
        .flat_map(|(_, other)| &other.labels);
    let is_own = |label: &Label| chosen.iter().any(|&k| factors[k].labels.contains(label));
    output
        .iter()
        .chain(others)
        .copied()
        .filter(is_own)
        .unique()
        .collect()
}

/// The two factors whose product has the fewest terms, among those that share a label if any do.
fn cheapest_pair(factors: &[Factor], extents: &Extents) -> Option<(usize, usize)> {
    (0..factors.len())
        .tuple_combinations()
        .min_by_key(|&(i, j): &(usize, usize)| {
            let left = &factors[i].labels;
            let right = &factors[j].labels;
            let terms = left
                .iter()
                .chain(right)
                .unique()
                .fold(1, |terms: i64, label| terms.saturating_mul(extents[label]));
            (!left.iter().any(|label| right.contains(label)), terms)
        })
}

/// The product of `factors`, summed over every label but `kept`.
fn contract(
    b: &Builder,
    factors: &[&Factor],
    kept: Vec<Label>,
    extents: &Extents,
) -> Result<Factor> {
    let all = kept
        .iter()
        .chain(factors.iter().flat_map(|factor| &factor.labels))
        .copied()
        .unique()
        .collect_vec();
    let shape = all.iter().map(|label| extents[label]).collect_vec();
    let spread = |factor: &Factor| {
        let index = |(label, n)| match all.iter().position(|other| other == label) {
            Some(dim) if shape[dim] == n => Affine::along(dim),
            _ => Affine::fixed(0),
        };
        b.view(
            factor.value,
            &shape,
            izip!(&factor.labels, b.shape(factor.value))
                .map(index)
                .collect(),
        )
    };
    let product = factors[1..]
        .iter()
        .try_fold(spread(factors[0])?, |product, next| {
            b.mul(product, spread(next)?)
        })?;
    Ok(Factor {
        value: b.sum(product, &(kept.len()..all.len()).collect_vec())?,
        labels: kept,
    })
}

/// The labels of each operand, those of the result, and the extent of each label.
fn parse(spec: &str, types: &[ArrayType]) -> Result<(Vec<Vec<Label>>, Vec<Label>, Extents)> {
    let compact = spec.replace(char::is_whitespace, "");
    let Some((operands, result)) = compact.split_once("->") else {
        let error = Error::new(format!("the spec {spec:?} has no \"->\""));
        return Err(error.with_help("name the result's indices, as in \"ik,kj->ij\""));
    };
    let terms = operands.split(',').collect_vec();
    ensure!(
        terms.len() == types.len(),
        "the spec {spec:?} is for {} operands, not {}",
        terms.len(),
        types.len()
    );
    let mut inputs = Vec::new();
    let mut extents = Extents::new();
    for (term, ty) in izip!(terms, types) {
        let labels = labels(
            term,
            ty.ndim()
                .saturating_sub(term.chars().filter(|&c| c != '.').count()),
        )?;
        ensure!(
            labels.len() == ty.ndim(),
            "{term:?} has {} indices, but its operand is {ty}",
            labels.len()
        );
        for (position, (&label, &n)) in izip!(&labels, &ty.shape).enumerate() {
            let extent = extents.entry(label).or_insert(n);
            // As in NumPy, an extent of 1 stretches to that of another operand, but a diagonal must
            // be square.
            let is_square =
                izip!(&labels[..position], &ty.shape).all(|(&other, &m)| other != label || m == n);
            let name = if let Label::Letter(letter) = label {
                letter.to_string()
            } else {
                "...".to_owned()
            };
            ensure!(
                is_square,
                "index {name:?} takes a diagonal of {ty}, whose extents differ"
            );
            ensure!(
                *extent == n || *extent == 1 || n == 1,
                "index {name:?} has the extents {extent} and {n}"
            );
            *extent = if n == 1 { *extent } else { n };
        }
        inputs.push(labels);
    }
    let output = labels(
        result,
        extents
            .keys()
            .filter(|label| matches!(label, Label::Unnamed(_)))
            .count(),
    )?;
    ensure!(
        output.iter().all_unique(),
        "the result {result:?} repeats an index"
    );
    if let Some(Label::Letter(letter)) = output.iter().find(|label| !extents.contains_key(label)) {
        bail!("the result's index \"{letter}\" is in no operand");
    }
    Ok((inputs, output, extents))
}

/// The labels of one term of a spec, where `...` stands for `unnamed` dimensions.
fn labels(term: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, unnamed, after) = term
        .split_once("...")
        .map_or((term, 0, ""), |(before, after)| (before, unnamed, after));
    if let Some(other) = before
        .chars()
        .chain(after.chars())
        .find(|c| !c.is_alphabetic())
    {
        bail!("an index is a letter, but {term:?} has {other:?}");
    }
    let middle = (0..unnamed).rev().map(Label::Unnamed);
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(middle)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

pub fn correlate(b: &Builder, x: Value, w: Value) -> Result<Value> {
    let dtype = common_dtype(b, &[x, w])?;
    let ty = b.ty(x);
    let window = b.ty(w);
    let fits = ty.ndim() == window.ndim() && izip!(&window.shape, &ty.shape).all(|(k, n)| k <= n);
    ensure!(fits, "the window {window} does not fit in {ty}");
    let shape = izip!(&ty.shape, &window.shape)
        .map(|(n, k)| n - k + 1)
        .collect_vec();
    if window.is_empty() {
        return b.zeros(&ty.with_shape(&shape));
    }
    let x = b.cast(x, dtype.accumulator())?;
    let w = b.cast(w, dtype.accumulator())?;
    let sum = if window.len() <= MAX_UNROLLED_TAPS {
        unrolled
    } else {
        gathered
    };
    b.cast(sum(b, x, w, &shape)?, dtype)
}

fn unrolled(b: &Builder, x: Value, w: Value, shape: &[i64]) -> Result<Value> {
    let terms = b.ty(w).bounds().points().map(|tap| {
        let weight = b.view(w, shape, tap.iter().copied().map(Affine::fixed).collect())?;
        b.mul(weight, b.slice(x, &IndexBox::at(&tap, shape))?)
    });
    let add = |sum: Result<Value>, term: Result<Value>| b.add(sum?, term?);
    terms
        .chunks(RUN)
        .into_iter()
        .filter_map(|run| run.reduce(add))
        .tree_reduce(add)
        .expect("the window is not empty")
}

fn gathered(b: &Builder, x: Value, w: Value, shape: &[i64]) -> Result<Value> {
    let domain = [shape, &b.shape(w)].concat();
    let taps = (shape.len()..domain.len()).collect_vec();
    let offsets: Vec<_> = taps
        .iter()
        .map(|&dim| b.iota(DType::I64, &domain, dim))
        .try_collect()?;
    let gather = Gather {
        shape: domain.into(),
        subscripts: (0..shape.len()).map(Subscript::Window).collect(),
    };
    b.sum(
        b.mul(b.op(Op::Gather(gather), &[&[x], &offsets[..]].concat())?, w)?,
        &taps,
    )
}
