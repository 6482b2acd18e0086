//! Builds a kernel's expressions: merges equal ones, and turns masks made from indices into range
//! tests.

use irc_ir::schedule::{Access, ArrayId, Expr, ExprId, Fold, Kernel, Store, Walk};
use irc_ir::{Affine, Combiner, DType, IndexBox, IndexMap, Interval, Scalar, ScalarOp, Shape};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// A kernel under construction. Until it is finished, the `operand` of a load is the index of an
/// [`ArrayId`].
pub(super) struct Formula {
    bounds: IndexBox,
    exprs: Vec<(Expr, DType)>,
    known: FxHashMap<Expr, ExprId>,
    folds: Vec<Fold>,
    stores: Vec<Store>,
}

impl Formula {
    pub fn new(bounds: IndexBox) -> Self {
        Self {
            bounds,
            exprs: Vec::new(),
            known: FxHashMap::default(),
            folds: Vec::new(),
            stores: Vec::new(),
        }
    }

    pub fn push(&mut self, expr: Expr, dtype: DType) -> ExprId {
        *self.known.entry(expr).or_insert_with_key(|expr| {
            self.exprs.push((expr.clone(), dtype));
            ExprId(self.exprs.len() as u32 - 1)
        })
    }

    fn expr(&self, id: ExprId) -> &Expr {
        &self.exprs[id.index()].0
    }

    fn dtype(&self, id: ExprId) -> DType {
        self.exprs[id.index()].1
    }

    pub fn constant(&mut self, value: Scalar) -> ExprId {
        self.push(Expr::Constant(value), value.dtype())
    }

    fn as_constant(&self, id: ExprId) -> Option<Scalar> {
        if let Expr::Constant(value) = self.expr(id) {
            Some(*value)
        } else {
            None
        }
    }

    pub fn load(
        &mut self,
        array: ArrayId,
        dtype: DType,
        map: &IndexMap,
        shifts: Vec<(usize, ExprId)>,
        guard: &IndexBox,
    ) -> ExprId {
        let stays_inside = |index: Affine| index.simplified(guard) == index.unwrapped();
        let map = map
            .iter()
            .map(|&index| {
                if stays_inside(index) {
                    index.unwrapped()
                } else {
                    index
                }
            })
            .collect();
        self.push(
            Expr::Load(Access {
                operand: array.index(),
                map,
                shifts,
                guard: guard.clone(),
            }),
            dtype,
        )
    }

    pub fn index(&mut self, index: Affine, dtype: DType) -> ExprId {
        let wide = match index.dim {
            Some(_) => self.push(Expr::Index(index.simplified(&self.bounds)), DType::I64),
            None => self.constant(index.offset.into()),
        };
        self.apply(ScalarOp::Cast(dtype), &[wide], dtype)
    }

    fn within(&mut self, dim: usize, range: Interval) -> ExprId {
        match range.intersect(self.bounds[dim]) {
            range if range.is_empty() => self.constant(false.into()),
            range if range == self.bounds[dim] => self.constant(true.into()),
            range => self.push(Expr::Within { dim, range }, DType::Bool),
        }
    }

    /// Whether the index is in `inner`, given that it is in `outer`.
    pub fn inside(&mut self, inner: &IndexBox, outer: &IndexBox) -> ExprId {
        let mut all = self.constant(true.into());
        for dim in (0..inner.len()).filter(|&dim| !inner[dim].covers(outer[dim])) {
            let test = self.within(dim, inner[dim]);
            all = self.apply(ScalarOp::And, &[all, test], DType::Bool);
        }
        all
    }

    pub fn apply(&mut self, op: ScalarOp, args: &[ExprId], dtype: DType) -> ExprId {
        let constants = args.iter().map(|&arg| self.as_constant(arg)).collect_vec();
        if let Some(values) = constants.iter().copied().collect::<Option<Vec<_>>>()
            && !op.is_library_call()
        {
            return self.constant(op.eval(&values));
        }
        let shortcut = match (op, constants.as_slice()) {
            (ScalarOp::Cast(to), _) if to == self.dtype(args[0]) => Some(args[0]),
            (ScalarOp::Select, [Some(condition), ..]) => {
                Some(args[if condition.bits() != 0 { 1 } else { 2 }])
            }
            (ScalarOp::Select, _) if args[1] == args[2] => Some(args[1]),
            (ScalarOp::And | ScalarOp::Or, _) if dtype == DType::Bool => (0..2).find_map(|k| {
                let decides = (constants[k]?.bits() != 0) == (op == ScalarOp::Or);
                Some(args[if decides { k } else { 1 - k }])
            }),
            _ if op.is_comparison() => self.range_test(op, args),
            _ => None,
        };
        shortcut.unwrap_or_else(|| self.push(Expr::Apply(op, args.into()), dtype))
    }

    /// A comparison of an index with a constant, as a [`Expr::Within`].
    fn range_test(&mut self, op: ScalarOp, args: &[ExprId]) -> Option<ExprId> {
        let side = (0..2).find(|&k| self.as_constant(args[1 - k]).is_some())?;
        let index = self.as_index(args[side])?;
        let bound = self.as_constant(args[1 - side])?;
        if bound.to_f64().is_nan() {
            return None;
        }
        let image = index.image(&self.bounds);
        let clamp = |value: i128| value.clamp((image.lo - 1).into(), image.hi.into()) as i64;
        let (floor, ceiling) = match bound.dtype().is_float() {
            true => (
                clamp(bound.to_f64().floor() as i128),
                clamp(bound.to_f64().ceil() as i128),
            ),
            false => (clamp(bound.to_int()), clamp(bound.to_int())),
        };
        let (lo, hi) = match (op, side) {
            (ScalarOp::Lt, 0) | (ScalarOp::Gt, 1) => (image.lo, ceiling),
            (ScalarOp::Le, 0) | (ScalarOp::Ge, 1) => (image.lo, floor + 1),
            (ScalarOp::Gt, 0) | (ScalarOp::Lt, 1) => (floor + 1, image.hi),
            (ScalarOp::Ge, 0) | (ScalarOp::Le, 1) => (ceiling, image.hi),
            _ => (ceiling, floor + 1),
        };
        let test = self.within(index.dim?, index.preimage(Interval::new(lo, hi)));
        Some(if op == ScalarOp::Ne {
            self.apply(ScalarOp::Not, &[test], DType::Bool)
        } else {
            test
        })
    }

    /// The index that an expression equals exactly, all over the domain.
    fn as_index(&self, id: ExprId) -> Option<Affine> {
        let small = |id| {
            self.as_constant(id)
                .filter(|c| c.to_f64().abs() < 1e15 && c.to_f64().fract() == 0.0)
                .map(|c| c.to_int() as i64)
        };
        let index = match self.expr(id) {
            Expr::Index(index) if index.period.is_none() => *index,
            Expr::Apply(ScalarOp::Cast(_), args) => self.as_index(args[0])?,
            Expr::Apply(ScalarOp::Add, args) => {
                small(args[1]).and_then(|by| Some(self.as_index(args[0])?.shifted(by)))?
            }
            Expr::Apply(ScalarOp::Sub, args) => {
                small(args[1]).and_then(|by| Some(self.as_index(args[0])?.shifted(-by)))?
            }
            _ => return None,
        };
        let (least, greatest) = match self.dtype(id) {
            DType::F16 | DType::BF16 => (-1 << 8, 1 << 8),
            DType::F32 => (-1 << 24, 1 << 24),
            DType::F64 => (-1 << 53, 1 << 53),
            dtype => dtype.integer_range(),
        };
        let image = index.image(&self.bounds);
        (least <= image.lo.into() && i128::from(image.hi - 1) <= greatest).then_some(index)
    }

    /// The members of the fold's result.
    pub fn fold(&mut self, inputs: Vec<ExprId>, combiner: &Combiner) -> Vec<ExprId> {
        let fold = self.folds.len();
        self.folds.push(Fold {
            inputs,
            combiner: combiner.clone(),
        });
        combiner
            .dtypes()
            .enumerate()
            .map(|(member, dtype)| self.push(Expr::Folded { fold, member }, dtype))
            .collect()
    }

    /// Adds a store to the kernel's next output, which the caller may refine.
    pub fn store(&mut self, map: IndexMap, value: ExprId) -> &mut Store {
        let access = Access {
            operand: self.stores.len(),
            map,
            shifts: Vec::new(),
            guard: self.bounds.clone(),
        };
        self.stores.push_mut(Store {
            access,
            value,
            combiner: None,
            per_row: false,
        })
    }

    /// The kernel, still without layouts, and the arrays that it loads. Each expression comes just
    /// before its first use, which keeps few registers live.
    pub fn finish(mut self, walk: Walk, shard: Shape) -> (Kernel, Vec<ArrayId>) {
        let mut roots = self
            .folds
            .iter_mut()
            .flat_map(|fold| &mut fold.inputs)
            .collect_vec();
        for store in &mut self.stores {
            roots.extend(
                store
                    .access
                    .shifts
                    .iter_mut()
                    .map(|(_, shift)| shift)
                    .chain([&mut store.value]),
            );
        }
        let mut exprs = Vec::new();
        let mut inputs = Vec::new();
        let mut moved = vec![None; self.exprs.len()];
        for root in roots {
            let mut stack = vec![*root];
            while let Some(&id) = stack.last() {
                let (expr, dtype) = &self.exprs[id.index()];
                if let Some(input) = expr
                    .inputs()
                    .into_iter()
                    .find(|input| moved[input.index()].is_none())
                {
                    stack.push(input);
                    continue;
                }
                stack.pop();
                if moved[id.index()].is_none() {
                    exprs.push((renumbered(expr, &moved, &mut inputs), *dtype));
                    moved[id.index()] = Some(ExprId(exprs.len() as u32 - 1));
                }
            }
            *root = moved[root.index()].expect("placed above");
        }
        self.stores
            .iter_mut()
            .for_each(|store| store.access.operand += inputs.len());
        let shape = self.bounds.shape();
        let folds = self.folds;
        let stores = self.stores;
        (
            Kernel {
                shape,
                shard,
                operands: Vec::new(),
                aliases: Vec::new(),
                exprs,
                folds,
                stores,
                walk,
                product: None,
            },
            inputs,
        )
    }
}

fn renumbered(expr: &Expr, moved: &[Option<ExprId>], inputs: &mut Vec<ArrayId>) -> Expr {
    let mut expr = expr.clone();
    let renumber = |id: &mut ExprId| *id = moved[id.index()].expect("inputs are placed first");
    match &mut expr {
        Expr::Apply(_, args) => args.iter_mut().for_each(renumber),
        Expr::Load(access) => {
            access
                .shifts
                .iter_mut()
                .for_each(|(_, shift)| renumber(shift));
            access.operand = crate::plan::intern(inputs, ArrayId(access.operand as u32));
        }
        _ => {}
    }
    expr
}
