//! Where a gather reads, in a form that can be followed back through views.

use irc_ir::ScalarOp::{self, Add, Max, Min, Mul, Rem};
use irc_ir::op::{Gather, Subscript};
use irc_ir::{Affine, DType, IndexBox, IndexMap, Interval, Op, Result, Value};
use itertools::izip;

use crate::rewrite::Rewriter;
use crate::simplify::arithmetic::map;

/// How the gather's domain addresses one dimension of an array.
#[derive(Clone, Copy)]
pub(super) enum Address {
    /// By an index that is known now.
    Known(Affine),
    /// By `then` of `start[i]`, plus `i[window]` if there is one. The dimension that `then` names
    /// means nothing.
    Moving {
        start: Value,
        window: Option<usize>,
        then: Affine,
    },
}

impl Address {
    /// What is applied last.
    pub fn function(self) -> Affine {
        match self {
            Self::Known(function) | Self::Moving { then: function, .. } => function,
        }
    }

    pub fn with_function(mut self, function: Affine) -> Self {
        let (Self::Known(own) | Self::Moving { then: own, .. }) = &mut self;
        *own = function;
        self
    }

    /// The same address, in the form that may be out of range.
    pub fn as_moving(self, rw: &Rewriter, domain: &[i64]) -> Result<Self> {
        let Self::Known(index) = self else {
            return Ok(self);
        };
        Ok(Self::Moving {
            start: rw.full(domain, 0.into())?,
            window: index.dim,
            then: index,
        })
    }

    /// The address that is `distance[i]` further on.
    pub fn moved_by(self, rw: &Rewriter, domain: &[i64], distance: Value) -> Result<Self> {
        let (first, window) = match self.as_moving(rw, domain)? {
            // A window stays one, so that it is still read as a row.
            Self::Moving {
                start,
                window,
                then,
            } if then.scale == 1 && then.period.is_none() => (applied(rw, then, start)?, window),
            _ => (self.indices(rw, domain)?, None),
        };
        Ok(Self::Moving {
            start: map(rw, Add, &[first, distance])?,
            window,
            then: Affine::along(0),
        })
    }

    /// The index at each point of the domain.
    pub fn indices(self, rw: &Rewriter, domain: &[i64]) -> Result<Value> {
        let Self::Moving {
            start,
            window,
            then,
        } = self.as_moving(rw, domain)?
        else {
            unreachable!("it has that form")
        };
        let walked = match window {
            Some(dim) => map(rw, Add, &[start, rw.iota(DType::I64, domain, dim)?])?,
            None => start,
        };
        applied(rw, then, walked)
    }

    /// Whether one of a gather's own [`addresses`] is sure to lie within `extent`.
    pub fn is_in_range(self, rw: &Rewriter, domain: &[i64], extent: i64) -> bool {
        let Self::Moving { start, window, .. } = self else {
            return true;
        };
        let size = window.map_or(1, |dim| domain[dim]);
        Interval::new(0, extent + 1 - size).covers(range_of(rw, start))
    }
}

/// One for each dimension of the gather's own array. A constant index counts as known if it is in
/// range.
pub(super) fn addresses(rw: &Rewriter, gather: &Gather, args: &[Value]) -> Vec<Address> {
    let bounds = IndexBox::of_shape(&gather.shape);
    let mut starts = args[1..].iter().copied();
    let address = |(&subscript, &extent): (&Subscript, &i64)| {
        if let Subscript::Aligned(dim) = subscript {
            return Address::Known(Affine::along(dim));
        }
        let start = starts.next().expect("the node has been checked");
        let window = subscript.dim();
        let walk = window.map_or(Affine::fixed(0), Affine::along);
        let last = extent - walk.image(&bounds).hi;
        match rw.splat(start).map(|start| start.to_int() as i64) {
            Some(start) if (0..=last).contains(&start) => Address::Known(walk.shifted(start)),
            _ => Address::Moving {
                start,
                window,
                then: Affine::along(0),
            },
        }
    };
    izip!(&gather.subscripts, &rw.shape(args[0]))
        .map(address)
        .collect()
}

/// The addresses in the source, of `extents`, of a view with this `map`.
pub(super) fn behind_view(
    addresses: &[Address],
    map: &IndexMap,
    extents: &[i64],
) -> Option<Vec<Address>> {
    let functions = addresses.iter().map(|it| it.function()).collect();
    let composed = map.after(&functions, extents)?;
    let behind = |(index, &function): (&Affine, &Affine)| match index.dim {
        Some(dim) => addresses[dim].with_function(function),
        None => Address::Known(function),
    };
    Some(izip!(map.iter(), composed.iter()).map(behind).collect())
}

/// Bounds on the elements of an index array, from the clamps in front of it.
fn range_of(rw: &Rewriter, index: Value) -> Interval {
    const ANY: Interval = Interval {
        lo: i64::MIN / 2,
        hi: i64::MAX / 2,
    };
    let node = rw.def(index);
    let bound = || {
        let bound = rw.splat(node.operands[1])?.to_int() as i64;
        Some(bound).filter(|&bound| ANY.contains(bound))
    };
    let inner = || range_of(rw, node.operands[0]);
    match node.op {
        Op::View(_) => inner(),
        Op::Map(Max) if let Some(least) = bound() => {
            let Interval { lo, hi } = inner();
            Interval::new(lo.max(least), hi.max(least + 1))
        }
        Op::Map(Min) if let Some(last) = bound() => {
            let Interval { lo, hi } = inner();
            Interval::new(lo.min(last), hi.min(last + 1))
        }
        _ => ANY,
    }
}

/// `function` of each index.
pub(super) fn applied(rw: &Rewriter, function: Affine, index: Value) -> Result<Value> {
    let shape = rw.shape(index);
    let with = |op: ScalarOp, x: Value, constant: i64| {
        map(rw, op, &[x, rw.full(&shape, constant.into())?])
    };
    let Some(period) = function.period else {
        return with(Add, with(Mul, index, function.scale)?, function.offset);
    };
    // `Rem` takes the sign of what it divides.
    let [scale, offset] = [function.scale, function.offset].map(|n| n.rem_euclid(period));
    with(Rem, with(Add, with(Mul, index, scale)?, offset)?, period)
}
