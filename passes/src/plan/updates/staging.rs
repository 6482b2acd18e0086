//! Frees a launch from an array that is about to change. What it needs of the array is *staged*:
//! computed beforehand, into arrays of its own.
//!
//! A staged array is cut as the launch's domain is, so staging adds no message, and it changes no
//! bit.

use irc_ir::schedule::analysis::{Dependence, needed, roots};
use irc_ir::schedule::{
    Access, Action, ArrayId, Buffering, Expr, ExprId, Kernel, KernelBuilder, Launch, OperandId,
    Output, Placement, Schedule, Step,
};
use irc_ir::{Affine, ArrayType, Cut, IndexBox, IndexMap, Interval, Partition, SourceLoc};
use itertools::{Itertools, izip};
use rustc_hash::{FxHashMap, FxHashSet};

/// Expressions of a launch's kernel through which all that it reads of some array passes.
pub(super) struct Staging {
    stages: Vec<Stage>,
    /// What the largest device stores.
    pub bytes: i64,
}

/// One expression, and the points at which it is computed.
struct Stage {
    expr: ExprId,
    /// The launch's, with one point along each dimension that the expression does not depend on.
    domain: Partition,
    region: IndexBox,
}

impl Staging {
    /// The smaller of two: the loads of `array` themselves, and the last values that can be made
    /// from them without the `unavailable` arrays. `None` if the loads' indices need those.
    pub fn plan(
        schedule: &Schedule,
        launch: &Launch,
        array: ArrayId,
        unavailable: &FxHashSet<ArrayId>,
    ) -> Option<Self> {
        let kernel = schedule.kernel(launch.kernel);
        if launch.owner_masked.is_some() || kernel.product.is_some() {
            return None;
        }
        let source = |id: ExprId| match kernel.expr(id) {
            Expr::Load(load) => Some(launch.operand(load.operand)),
            _ => None,
        };
        let is_late = downstream(kernel, |id| match kernel.expr(id) {
            Expr::Load(load) => unavailable.contains(&launch.operand(load.operand)),
            Expr::Constant(_) | Expr::Step | Expr::Index(_) | Expr::Within { .. } => false,
            expr => !matches!(expr, Expr::Apply(..)),
        });
        let is_load = |id: ExprId| source(id) == Some(array);
        let loads = kernel.expr_ids().filter(|&id| is_load(id)).collect_vec();
        if loads.iter().any(|load| is_late[load.index()]) {
            return None;
        }
        let reads_array = downstream(kernel, is_load);
        let late = kernel.expr_ids().filter(|id| is_late[id.index()]);
        let frontier = late
            .flat_map(|id| kernel.expr(id).inputs())
            .chain(roots(kernel))
            .filter(|id| reads_array[id.index()] && !is_late[id.index()])
            .unique()
            .collect_vec();
        let choices = [frontier, loads].map(|exprs| Self::of(schedule, launch, exprs));
        choices.into_iter().min_by_key(|staging| staging.bytes)
    }

    fn of(schedule: &Schedule, launch: &Launch, exprs: Vec<ExprId>) -> Self {
        let kernel = schedule.kernel(launch.kernel);
        let dependence = Dependence::of(kernel);
        let stage = |expr: ExprId| {
            let mut domain = launch.domain.clone();
            let mut region = match kernel.expr(expr) {
                Expr::Load(load) => launch.region.intersect(&load.guard),
                _ => launch.region.clone(),
            };
            for dim in (0..domain.ndim()).filter(|&dim| !dependence[expr].contains(dim)) {
                domain.0[dim] = Cut::whole(1);
                region[dim] = Interval::new(0, 1);
            }
            Stage {
                expr,
                domain,
                region,
            }
        };
        let bytes = |stage: &Stage| {
            let extents = izip!(stage.domain.largest(&schedule.mesh), stage.region.shape());
            let points: i64 = extents.map(|(shard, extent)| shard.min(extent)).product();
            points.saturating_mul(kernel.dtype(stage.expr).size() as i64)
        };
        let stages = exprs.into_iter().map(stage).collect_vec();
        Self {
            bytes: stages.iter().map(bytes).fold(0, i64::saturating_add),
            stages,
        }
    }

    /// Makes the launch load the staged arrays, and returns the steps that make them.
    pub fn apply(self, schedule: &mut Schedule, launch: &mut Launch, loc: &SourceLoc) -> Vec<Step> {
        let model = schedule.kernel(launch.kernel).clone();
        let mut steps = Vec::new();
        let mut staged = FxHashMap::default();
        let mut inputs = launch.inputs.clone();
        for stage in &self.stages {
            let early = stage.launch(schedule, launch, &model);
            let operand = OperandId::Loaded(inputs.len());
            inputs.push(early.outputs[0].array);
            staged.insert(stage.expr, stage.load(operand, launch));
            steps.push(Step::new(Action::Launch(early), loc));
        }

        let mut builder = KernelBuilder::like(&model);
        let mut moved: Vec<ExprId> = Vec::new();
        for id in model.expr_ids() {
            let as_it_was = || model.expr(id).map_inputs(|input| moved[input.index()]);
            let expr = staged.remove(&id).map_or_else(as_it_was, Expr::Load);
            builder.set_loc(model.source.of(id));
            moved.push(builder.intern(expr, model.dtype(id)));
        }
        builder.copy_roots(&model, &moved);
        let (mut kernel, _) = builder.finish_live();
        launch.inputs = inputs;
        launch.inputs = kernel.rebind_loads(|load| launch.operand(load.operand));
        schedule.kernels[launch.kernel.0] = kernel;
        steps
    }
}

impl Stage {
    /// The cuts of the staged array. It holds only the region, but along split dimensions it must
    /// line up with the domain.
    fn partition(&self) -> Partition {
        let cut = |(cut, range): (&Cut, &Interval)| {
            if cut.is_split() {
                cut.clone()
            } else {
                Cut::whole(range.len())
            }
        };
        Partition(izip!(&self.domain.0, self.region.iter()).map(cut).collect())
    }

    /// Where in the staged array each point's value lies.
    fn place(&self) -> IndexMap {
        let index = |(dim, cut): (usize, &Cut)| match cut {
            _ if cut.is_split() => Affine::along(dim),
            Cut { extent: 1, .. } => Affine::fixed(0),
            _ => Affine::new(dim, 1, -self.region[dim].lo),
        };
        self.domain.0.iter().enumerate().map(index).collect()
    }

    /// How the `reader` gets the expression's value.
    fn load(&self, operand: OperandId, reader: &Launch) -> Access {
        let mut guard = reader.domain.bounds();
        for dim in (0..guard.len()).filter(|&dim| self.domain.0[dim] == reader.domain.0[dim]) {
            guard[dim] = self.region[dim];
        }
        Access::new(operand, self.place(), guard)
    }

    /// The launch that stores the expression, which belongs to `model`, the kernel of `reader`.
    fn launch(&self, schedule: &mut Schedule, reader: &Launch, model: &Kernel) -> Launch {
        let shard = self.domain.largest(&schedule.mesh);
        let mut builder = KernelBuilder::new(self.domain.shape(), shard, &model.source.kernel);
        let mut moved = FxHashMap::default();
        for id in needed(model, [self.expr]) {
            let mut expr = model.expr(id).map_inputs(|input| moved[&input]);
            if let Expr::Load(load) = &mut expr {
                load.guard = load.guard.intersect(&self.domain.bounds());
            }
            builder.set_loc(model.source.of(id));
            moved.insert(id, builder.intern(expr, model.dtype(id)));
        }
        builder.store(OperandId::Stored(0), self.place(), moved[&self.expr]);
        let mut kernel = builder.finish();
        let inputs = kernel.rebind_loads(|load| reader.operand(load.operand));

        let partition = self.partition();
        let ty = ArrayType::new(model.dtype(self.expr), &partition.shape());
        let output = Output {
            array: schedule.add_array(ty, Placement::Owned(partition)),
            buffer: Buffering::Fresh,
        };
        Launch {
            region: self.region.clone(),
            ..Launch::new(
                schedule.add_kernel(kernel),
                self.domain.clone(),
                inputs,
                vec![output],
            )
        }
    }
}

/// For each expression, whether it `is_source` or is computed from one that is.
fn downstream(kernel: &Kernel, is_source: impl Fn(ExprId) -> bool) -> Vec<bool> {
    let mut reached: Vec<bool> = Vec::with_capacity(kernel.exprs.len());
    for id in kernel.expr_ids() {
        let inputs = kernel.expr(id).inputs();
        reached.push(is_source(id) || inputs.iter().any(|input| reached[input.index()]));
    }
    reached
}
