//! Ops that hold graphs, and collectives. Each takes the parts of its operands side by side.

use std::ops::Range;
use std::sync::Arc;

use irc_ir::op::{Call, Collective, Reduce, Transform};
use irc_ir::routine::{Callback, Routine};
use irc_ir::{ArrayType, Combiner, ComplexPorts, Op, Result, ScalarOp, bail};
use itertools::{Itertools, izip};

use super::{Parts, Splitter, flatten, part_types, regroup, split_body};

impl Splitter<'_> {
    /// `types` are those of the results before they were split.
    pub(super) fn with_bodies(
        &self,
        mut op: Op,
        args: &[Parts],
        types: &[ArrayType],
    ) -> Result<Vec<Parts>> {
        for body in op.bodies_mut() {
            *body = split_body(body)?;
        }
        Ok(regroup(self.b.node(op, &flatten(args))?, types))
    }

    pub(super) fn transform(
        &self,
        transform: &Transform,
        args: &[Parts],
        types: &[ArrayType],
    ) -> Result<Vec<Parts>> {
        let mut split = transform.clone();
        let widths = || args.iter().map(Parts::len);
        match &mut split {
            Transform::Vmap { in_axes, .. } => *in_axes = repeat_each(in_axes, widths()),
            Transform::Jvp { primals, .. } => *primals = widths().take(*primals).sum(),
            // JAX pairs a cotangent with a tangent by the real part of their plain product. Pairing
            // part with part is the same, for the conjugate of the cotangent.
            Transform::Vjp { primals, body } => {
                let outputs = body.results().len();
                let args = self.conjugate(args.to_vec(), *primals..*primals + outputs)?;
                *primals = widths().take(*primals).sum();
                let results = self.with_bodies(Op::Transform(split), &args, types)?;
                return self.conjugate(results, outputs..types.len());
            }
            Transform::ShardMap {
                in_specs,
                out_specs,
                ..
            } => {
                *in_specs = repeat_each(in_specs, widths());
                *out_specs = repeat_each(out_specs, types.iter().map(|ty| ty.dtype.parts()));
            }
            Transform::Collective { kind, .. } if let Some(op) = mixing_op(kind) => {
                *kind = Collective::AllGather { dim: 0 };
                return self.fold_gathered(op, split, &args[0], types);
            }
            Transform::Collective { .. } | Transform::StopGradient | Transform::HaloExchange(_) => {
                return Ok(vec![self.each_part(&Op::Transform(split), args)?]);
            }
        }
        self.with_bodies(Op::Transform(split), args, types)
    }

    fn conjugate(&self, mut arrays: Vec<Parts>, which: Range<usize>) -> Result<Vec<Parts>> {
        for im in arrays[which]
            .iter_mut()
            .filter_map(|parts| parts.get_mut(1))
        {
            *im = self.b.neg(*im)?;
        }
        Ok(arrays)
    }

    /// An all-reduce folds one array. For a pair, each device gathers all and folds them itself.
    fn fold_gathered(
        &self,
        op: ScalarOp,
        gather: Transform,
        operand: &Parts,
        types: &[ArrayType],
    ) -> Result<Vec<Parts>> {
        let ty = &types[0];
        let row = Op::Reshape([&[1], &ty.shape[..]].concat().into());
        let rows = self.each_part(&row, std::slice::from_ref(operand))?;
        let gathered = self.each_part(&Op::Transform(gather), &[rows])?;
        let reduce = Reduce {
            dims: vec![0],
            combiner: Combiner::simple(op, ty.dtype),
        };
        self.reduce(&reduce, &[gathered], types)
    }

    pub(super) fn call(
        &self,
        call: &Call,
        args: &[Parts],
        types: &[ArrayType],
    ) -> Result<Vec<Parts>> {
        let Routine::Callback(callback) = &call.routine else {
            bail!(Internal: "{call} was given complex numbers, and not their parts")
        };
        let linearity = callback.linearity.map(|mut linearity| {
            linearity.coefficients = flatten(&args[..linearity.coefficients]).len();
            linearity
        });
        let derivative = callback.derivative.as_deref().map(split_body).transpose()?;
        let own_args = call.operands(args).args;
        let results = &callback.result_types;
        let callback = Callback {
            complex: ComplexPorts {
                inputs: own_args.iter().map(|parts| parts.len() == 2).collect(),
                outputs: results.iter().map(|ty| ty.dtype.is_complex()).collect(),
            },
            result_types: results.iter().flat_map(part_types).collect(),
            linearity,
            derivative: derivative.map(Arc::new),
            ..callback.clone()
        };
        let call = Call {
            routine: Routine::Callback(callback),
            ..call.clone()
        };
        Ok(regroup(self.b.node(Op::Call(call), &flatten(args))?, types))
    }
}

/// The op of an all-reduce in which one part of the result depends on both of the operand.
fn mixing_op(kind: &Collective) -> Option<ScalarOp> {
    match *kind {
        Collective::AllReduce(op) if op != ScalarOp::Add => Some(op),
        _ => None,
    }
}

fn repeat_each<T: Clone>(items: &[T], counts: impl Iterator<Item = usize>) -> Vec<T> {
    let repeated = izip!(items, counts).map(|(item, count)| vec![item.clone(); count]);
    repeated.concat()
}
