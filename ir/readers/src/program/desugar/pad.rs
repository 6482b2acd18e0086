//! NumPy's `pad`. Each mode becomes views and overlays, so that a padded stencil needs only halos.

use itertools::izip;

use crate::program::{Literal, PadMode};
use irc_ir::{Affine, Builder, DType, IndexMap, Result, ScalarOp, Value, ensure};

/// A view is split at each seam, so a pad that wraps more often than this is a gather.
const MAX_TURNS: i64 = 8;

pub fn pad(
    b: &Builder,
    x: Value,
    widths: &[(i64, i64)],
    mode: Option<PadMode>,
    value: Option<Literal>,
) -> Result<Value> {
    let ty = b.ty(x);
    ensure!(
        widths.len() == ty.ndim(),
        "{ty} needs {} pairs of widths, not {}",
        ty.ndim(),
        widths.len()
    );
    let mut padded = ty.clone();
    for (extent, &(low, high)) in izip!(&mut padded.shape, widths) {
        ensure!(
            low >= 0 && high >= 0,
            "the widths [{low}, {high}] must not be negative"
        );
        *extent = extent.saturating_add(low).saturating_add(high);
    }
    padded.check()?;
    let value = b.constant(value.unwrap_or(Literal::Int(0)).typed(ty.dtype)?)?;
    let mode = mode.unwrap_or(PadMode::Constant);
    if mode == PadMode::Constant {
        return b.pad(x, widths, value);
    }
    let mut sides = widths
        .iter()
        .enumerate()
        .filter(|(_, widths)| **widths != (0, 0));
    sides.try_fold(x, |x, (dim, &(low, high))| {
        ensure!(
            ty.shape[dim] > 0,
            "axis {dim} of {ty} is empty, and only the constant mode can extend it"
        );
        let line = Line {
            b,
            x,
            dim,
            n: ty.shape[dim],
        };
        match mode {
            PadMode::LinearRamp => line.ramps(low, high, value),
            _ if line.n == 1 => line.read(0, 0, low + 1 + high),
            PadMode::Wrap => line.wrapped(-low, low + line.n + high),
            PadMode::Reflect => line.mirrored(low, high, 1),
            PadMode::Symmetric => line.mirrored(low, high, 0),
            PadMode::Edge | PadMode::Constant => {
                line.between(line.read(0, 0, low)?, line.read(line.n - 1, 0, high)?)
            }
        }
    })
}

/// An array seen along one dimension, whose extent `n` is positive.
#[derive(Clone, Copy)]
struct Line<'a> {
    b: &'a Builder,
    x: Value,
    dim: usize,
    n: i64,
}

impl Line<'_> {
    fn view(self, index: Affine, count: i64) -> Result<Value> {
        let mut shape = self.b.shape(self.x);
        shape[self.dim] = count;
        self.b.view(
            self.x,
            &shape,
            IndexMap::identity(shape.len()).with(self.dim, index),
        )
    }

    /// `count` elements from `first`, `step` apart.
    fn read(self, first: i64, step: i64, count: i64) -> Result<Value> {
        self.view(Affine::new(self.dim, step, first), count)
    }

    fn between(self, low: Value, high: Value) -> Result<Value> {
        let mut parts = vec![low, self.x, high];
        parts.retain(|&part| self.b.shape(part)[self.dim] > 0);
        self.b.concat(&parts, self.dim)
    }

    /// `count` elements from `first` of the line repeated without end.
    fn wrapped(self, first: i64, count: i64) -> Result<Value> {
        let Self { b, x, dim, n } = self;
        if count / n <= MAX_TURNS {
            return self.view(Affine::new(dim, 1, first).wrapped(n), count);
        }
        let positions = b.add(
            b.iota(DType::I64, &[count], 0)?,
            b.index(first.rem_euclid(n))?,
        )?;
        b.take(x, b.rem(positions, b.index(n)?)?, dim)
    }

    /// The mirror image at each end leaves out the `skip` outermost elements.
    fn mirrored(self, low: i64, high: i64, skip: i64) -> Result<Value> {
        let last = self.n - 1 - skip;
        if low.max(high) <= last + 1 {
            return self.between(
                self.read(low - 1 + skip, -1, low)?,
                self.read(last, -1, high)?,
            );
        }
        let back = self.n - 2 * skip;
        let period = self
            .b
            .concat(&[self.x, self.read(last, -1, back)?], self.dim)?;
        Line {
            x: period,
            n: self.n + back,
            ..self
        }
        .wrapped(-low, low + self.n + high)
    }

    fn ramps(self, low: i64, high: i64, end: Value) -> Result<Value> {
        let falling = self
            .b
            .reverse(self.ramp(end, self.n - 1, high)?, &[self.dim])?;
        self.between(self.ramp(end, 0, low)?, falling)
    }

    /// `count` equal steps from `end` towards the element at `edge`. Integers are computed in `f64`
    /// and rounded down.
    fn ramp(self, end: Value, edge: i64, count: i64) -> Result<Value> {
        let b = self.b;
        let dtype = self.b.ty(self.x).dtype;
        ensure!(dtype != DType::Bool, "linear_ramp takes numbers, not bool");
        let wide = if dtype.is_inexact() {
            dtype.accumulator()
        } else {
            DType::F64
        };
        let end = b.cast(end, wide)?;
        let edge = b.cast(self.read(edge, 0, count)?, wide)?;
        let step = b.div(b.sub(edge, end)?, b.number(end, count as f64)?)?;
        let ramp = b.add(b.mul(b.iota(wide, &b.shape(edge), self.dim)?, step)?, end)?;
        b.cast(
            if dtype.is_inexact() {
                ramp
            } else {
                b.map(ScalarOp::Floor, &[ramp])?
            },
            dtype,
        )
    }
}
