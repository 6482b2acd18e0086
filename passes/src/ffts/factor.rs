//! The `factor-ffts` pass: afterwards no FFT is of a few long lines, unless their length has no
//! large factor. A line is never shared among devices or threads.
//!
//! A line of `rows · columns` elements is folded into a matrix. Its columns are transformed, each
//! element is turned by a twiddle factor, and its rows are transformed; the transpose of that is
//! the spectrum. Only shapes decide, so the bits are the same on any mesh.

use std::f64::consts::TAU;

use irc_ir::routine::{Fft, FftKind};
use irc_ir::{Builder, DType, IndexBox, Module, Result, Scalar, ScalarOp, Shape, Value};
use itertools::Itertools;

use super::FftCall;
use crate::Context;
use crate::rewrite::{Rewriter, Site, rewrite};

const LONG_LINE: i64 = 1 << 18;

/// This many lines are enough to share out.
const ENOUGH_LINES: i64 = 64;

/// A matrix of fewer rows would be little better than the line.
const FEWEST_ROWS: i64 = 4;

pub(crate) fn factor_ffts(module: &Module, _: &mut Context) -> Result<Module> {
    let has_long_line = module.graph.contains(&|graph, node| {
        let call = FftCall::of(&node.op);
        call.is_some_and(|call| is_factored(&call, &graph.ty(node.operands[0]).shape))
    });
    match has_long_line {
        true => rewrite(module, &[&factor]),
        false => Ok(module.clone()),
    }
}

fn is_factored(call: &FftCall, shape: &[i64]) -> bool {
    let mut steps = (0..call.fft.dims.len()).map(|k| call.stage(k..k + 1));
    steps.any(|step| Folding::choose(&step, shape).is_some())
}

fn factor(rw: &Rewriter, Site { node, args, .. }: Site) -> Result<Option<Vec<Value>>> {
    let call = FftCall::of(&node.op);
    let Some(call) = call.filter(|call| is_factored(call, &rw.shape(args[0]))) else {
        return Ok(None);
    };
    let shape = rw.shape(args[0]);
    let mut planes = args.to_vec();
    for k in 0..call.fft.dims.len() {
        let step = call.stage(k..k + 1);
        planes = match Folding::choose(&step, &shape) {
            Some(folding) => folding.apply(rw, &planes)?,
            None => step.apply(rw, &planes)?,
        };
    }
    Ok(Some(planes))
}

/// The transform along one dimension, by way of a matrix.
struct Folding<'a> {
    step: &'a FftCall,
    dim: usize,
    rows: i64,
    columns: i64,
}

impl<'a> Folding<'a> {
    fn choose(step: &'a FftCall, shape: &[i64]) -> Option<Self> {
        let dim = step.fft.dims[0];
        let length = step.fft.kind.length(shape[dim]);
        let others = (step.lanes.len()..shape.len()).filter(|&other| other != dim);
        let lines: i64 = others.map(|other| shape[other]).product();
        if length < LONG_LINE || !(1..ENOUGH_LINES).contains(&lines) {
            return None;
        }
        let rows = (FEWEST_ROWS..=length.isqrt()).rfind(|rows| length % rows == 0)?;
        Some(Self {
            step,
            dim,
            rows,
            columns: length / rows,
        })
    }

    fn length(&self) -> i64 {
        self.rows * self.columns
    }

    fn apply(&self, b: &Builder, planes: &[Value]) -> Result<Vec<Value>> {
        match self.step.fft.kind {
            FftKind::Forward | FftKind::Inverse => self.complex(b, planes),
            FftKind::RealForward => self.of_real(b, planes[0]),
            FftKind::RealInverse { .. } => self.to_real(b, planes),
        }
    }

    fn of_real(&self, b: &Builder, x: Value) -> Result<Vec<Value>> {
        let spectrum = self.complex(b, &[x, b.zeros(&b.ty(x))?])?;
        let half = self.shape_with(b, x, 1, &[self.length() / 2 + 1]);
        let re = b.slice(spectrum[0], &IndexBox::of_shape(&half))?;
        let im = b.slice(spectrum[1], &IndexBox::of_shape(&half))?;
        let is_paired = b.is_paired_frequency(&half, self.dim, self.length())?;
        Ok(vec![re, b.select(is_paired, im, b.number(im, 0.0)?)?])
    }

    /// A frequency and its mirror image add the same real part, so the one is counted twice.
    fn to_real(&self, b: &Builder, planes: &[Value]) -> Result<Vec<Value>> {
        let zero = b.number(planes[0], 0.0)?;
        let one_sided = |x: Value, unpaired: Value| {
            let shape = b.shape(x);
            let is_paired = b.is_paired_frequency(&shape, self.dim, self.length())?;
            let mut widths = vec![(0, 0); shape.len()];
            widths[self.dim].1 = self.length() - shape[self.dim];
            b.pad(b.select(is_paired, b.add(x, x)?, unpaired)?, &widths, zero)
        };
        let re = one_sided(planes[0], planes[0])?;
        let im = one_sided(planes[1], zero)?;
        Ok(vec![self.complex(b, &[re, im])?[0]])
    }

    fn complex(&self, b: &Builder, planes: &[Value]) -> Result<Vec<Value>> {
        let dim = self.dim;
        let along = |dim: usize, planes: &[Value]| {
            let kind = self.step.fft.kind.complex();
            let dims = vec![dim];
            self.step.with(Fft { kind, dims }).apply(b, planes)
        };
        let fold = |&x: &Value| b.reshape(x, &self.shape_with(b, x, 1, &[self.rows, self.columns]));
        let unfold = |&x: &Value| {
            let mut axes = (0..b.ty(x).ndim()).collect_vec();
            axes.swap(dim, dim + 1);
            let shape = self.shape_with(b, x, 2, &[self.length()]);
            b.reshape(b.transpose(x, &axes)?, &shape)
        };
        let matrix: Vec<_> = planes.iter().map(fold).try_collect()?;
        let turned = self.twiddle(b, &along(dim, &matrix)?)?;
        along(dim + 1, &turned)?.iter().map(unfold).collect()
    }

    /// Multiplies element `(row, column)` by that root of unity to the power of `row · column`.
    fn twiddle(&self, b: &Builder, planes: &[Value]) -> Result<[Value; 2]> {
        let (re, im) = (planes[0], planes[1]);
        let ty = b.ty(re);
        let matrix = [self.rows, self.columns];
        let turn = if self.step.fft.kind.is_inverse() {
            TAU
        } else {
            -TAU
        };
        let unit = b.constant(Scalar::from_f64(DType::F64, turn / self.length() as f64))?;
        let power = b.mul(
            b.iota(DType::F64, &matrix, 0)?,
            b.iota(DType::F64, &matrix, 1)?,
        )?;
        let angle = b.mul(power, unit)?;
        let factor = |function| {
            let rounded = b.cast(b.map(function, &[angle])?, ty.dtype)?;
            b.broadcast_in_dims(rounded, &ty.shape, &[self.dim, self.dim + 1])
        };
        let cos = factor(ScalarOp::Cos)?;
        let sin = factor(ScalarOp::Sin)?;
        Ok([
            b.sub(b.mul(re, cos)?, b.mul(im, sin)?)?,
            b.add(b.mul(re, sin)?, b.mul(im, cos)?)?,
        ])
    }

    /// The shape of `x`, with `extents` in place of `count` dimensions from the transformed one on.
    fn shape_with(&self, b: &Builder, x: Value, count: usize, extents: &[i64]) -> Shape {
        let shape = b.shape(x);
        let parts = [&shape[..self.dim], extents, &shape[self.dim + count..]];
        parts.concat().into()
    }
}
