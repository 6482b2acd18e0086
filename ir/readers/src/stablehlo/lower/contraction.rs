//! Matrix products, as sums of products of views.

use itertools::{Itertools, izip};

use super::Site;
use super::elementwise::on_booleans;
use irc_ir::{Affine, Builder, DType, IndexMap, Result, ScalarOp, Value, ensure};

/// Sums of products in the dtype that a contraction accumulates in.
pub struct Arithmetic<'a> {
    pub b: &'a Builder,
    pub dtype: DType,
}

impl<'a> Arithmetic<'a> {
    /// That of `result`, or of a wider or complex float among the operands; `f32` for halves.
    pub fn of(site: &Site<'a>, result: DType) -> Self {
        let result = result.accumulator();
        let dtypes = || {
            site.args
                .iter()
                .map(|&x| site.b.ty(x).dtype)
                .chain([result])
        };
        let has_double = dtypes().any(|dtype| dtype.real() == DType::F64);
        let dtype = match (dtypes().any(DType::is_complex), has_double) {
            (true, true) => DType::C128,
            (true, false) => DType::C64,
            (false, true) if result.is_float() => DType::F64,
            (false, _) => result,
        };
        Self { b: site.b, dtype }
    }

    /// As in XLA, a dot product of floats is summed in floats even if its result is an integer.
    fn of_dot(site: &Site<'a>) -> Result<Self> {
        let declared = site.declared()?.dtype;
        let are_floats = site.args.iter().all(|&x| site.b.ty(x).dtype.is_float());
        let is_truncated = are_floats && !declared.is_inexact();
        Ok(Self::of(
            site,
            if is_truncated { DType::F32 } else { declared },
        ))
    }

    pub fn op(&self, op: ScalarOp) -> ScalarOp {
        if self.dtype == DType::Bool {
            on_booleans(op)
        } else {
            op
        }
    }

    /// The sum of `x · y` over all but the first `kept` dimensions.
    pub fn contract(&self, x: Value, y: Value, kept: usize) -> Result<Value> {
        let product = self.b.map(self.op(ScalarOp::Mul), &[x, y])?;
        self.b.reduce(
            self.op(ScalarOp::Add),
            product,
            &(kept..self.b.ty(product).ndim()).collect_vec(),
        )
    }
}

pub fn dot_general(site: &Site) -> Result<Value> {
    let [lhs, rhs] = site.operands()?;
    let dims = |name, x| site.attributes.dims(name, site.b.ty(x).ndim());
    let batch = [
        dims("lhs_batching_dimensions", lhs)?,
        dims("rhs_batching_dimensions", rhs)?,
    ];
    product(
        site,
        batch,
        [
            dims("lhs_contracting_dimensions", lhs)?,
            dims("rhs_contracting_dimensions", rhs)?,
        ],
    )
}

pub fn dot(site: &Site) -> Result<Value> {
    let [lhs, rhs] = site.operands()?.map(|x| site.b.ty(x));
    ensure!(
        lhs.ndim() > 0 && rhs.ndim() > 0,
        "takes vectors or matrices, not {lhs} and {rhs}"
    );
    product(site, Default::default(), [vec![lhs.ndim() - 1], vec![0]])
}

/// The products are laid out as the batch, the free dimensions of each side, and then the
/// contracted ones.
fn product(site: &Site, batch: [Vec<usize>; 2], contracted: [Vec<usize>; 2]) -> Result<Value> {
    let b = site.b;
    let operands = site.operands::<2>()?;
    let arithmetic = Arithmetic::of_dot(site)?;
    let types = operands.map(|x| b.ty(x));
    let extents =
        |side: usize, dims: &[usize]| dims.iter().map(|&dim| types[side].shape[dim]).collect_vec();
    let agree = |dims: &[Vec<usize>; 2]| extents(0, &dims[0]) == extents(1, &dims[1]);
    let are_apart = |side: usize| {
        batch[side]
            .iter()
            .all(|dim| !contracted[side].contains(dim))
    };
    let fits = agree(&batch) && agree(&contracted) && are_apart(0) && are_apart(1);
    ensure!(
        fits,
        "the batching and contracting dimensions of {} and {} do not match",
        types[0],
        types[1]
    );
    let free = [0, 1].map(|side| {
        (0..types[side].ndim())
            .filter(|dim| !batch[side].contains(dim) && !contracted[side].contains(dim))
            .collect_vec()
    });
    let shape = [
        extents(0, &batch[0]),
        extents(0, &free[0]),
        extents(1, &free[1]),
        extents(0, &contracted[0]),
    ]
    .concat();
    let kept = shape.len() - contracted[0].len();
    let spread = |side: usize| {
        let mut map = IndexMap::identity(types[side].ndim());
        let first_free = batch[0].len() + side * free[0].len();
        for (dims, first) in [
            (&batch[side], 0),
            (&free[side], first_free),
            (&contracted[side], kept),
        ] {
            izip!(dims, first..).for_each(|(&dim, place)| map[dim] = Affine::along(place));
        }
        b.view(b.cast(operands[side], arithmetic.dtype)?, &shape, map)
    };
    b.cast(
        arithmetic.contract(spread(0)?, spread(1)?, kept)?,
        site.declared()?.dtype,
    )
}
