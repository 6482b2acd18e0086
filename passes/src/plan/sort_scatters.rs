//! The `sort-scatters` pass: gives each large scatter that must act in order a
//! [ranking](Kernel::ranking) of its points, so that a GPU finds those of one element side by side.
//!
//! A launch computes each point's *key*, the row-major number of its element, and every device
//! sorts its own keys. Both steps leave the loops that do not change the indices, and scatters with
//! the same indices share them.

use irc_ir::routine::{Argsort, Routine, ShardArgsort};
use irc_ir::schedule::analysis::{Dependence, needed};
use irc_ir::schedule::{
    Access, Action, ArrayId, Block, Buffering, Call, Expr, ExprId, Kernel, KernelBuilder, Launch,
    OperandId, Output, Placement, Schedule, Step, Walk,
};
use irc_ir::{Affine, ArrayType, Cut, DType, IndexMap, Partition, ScalarOp, SourceLoc, op};
use itertools::Itertools;
use rustc_hash::FxHashSet;

pub(super) fn sort_scatters(schedule: &mut Schedule) {
    let mut main = std::mem::take(&mut schedule.main);
    sort_in(schedule, &mut main, false);
    schedule.main = main;
}

/// Returns the sorts that are to be made before the loop, if the block is part of one.
fn sort_in(schedule: &mut Schedule, block: &mut Block, is_looped: bool) -> Vec<Sort> {
    let own: FxHashSet<_> = block.own_arrays().collect();
    let mut known = Vec::new();
    let mut hoisted = Vec::new();
    for mut step in std::mem::take(&mut block.steps) {
        let mut wanted = Vec::new();
        if let Action::Launch(launch) = &mut step.action
            && let Some(keys) = Keys::of(schedule, launch)
        {
            let shared = known.iter().find(|sort: &&Sort| sort.keys == keys);
            let positions = match shared {
                Some(sort) => sort.positions,
                None => {
                    let sort = Sort::new(schedule, keys.clone(), &step.loc);
                    wanted.push_mut(sort).positions
                }
            };
            rank(schedule, launch, positions, keys.place());
        }
        let is_loop = !matches!(step.action, Action::If { .. });
        for inner in step.blocks_mut() {
            wanted.extend(sort_in(schedule, inner, is_loop));
        }
        for sort in wanted {
            let Keys { kernel, inputs, .. } = &sort.keys;
            let varies = kernel.reads_step() || inputs.iter().any(|input| own.contains(input));
            if is_looped && !varies {
                hoisted.push(sort.clone());
            } else {
                block.steps.extend(sort.steps(schedule));
            }
            known.push(sort);
        }
        block.steps.push(step);
    }
    hoisted
}

/// Makes the launch's kernel read its ranking from `positions`.
fn rank(schedule: &mut Schedule, launch: &mut Launch, positions: ArrayId, place: IndexMap) {
    let mut kernel = schedule.kernel(launch.kernel).clone();
    let operand = OperandId::Loaded(launch.inputs.len());
    let load = Expr::Load(Access::new(operand, place, kernel.bounds()));
    kernel.ranking = Some(ExprId(kernel.exprs.len() as u32));
    kernel.exprs.push((load, DType::U32));
    launch.inputs.push(positions);
    launch.kernel = schedule.add_kernel(kernel);
}

/// A launch that computes the keys of a scatter's points.
#[derive(Clone, PartialEq)]
struct Keys {
    kernel: Kernel,
    /// The scatter's, but for an extent of 1 along the dimensions that are not ranked.
    domain: Partition,
    inputs: Vec<ArrayId>,
    /// The dimensions that are ranked. Along the others, a point updates a row of the array.
    dims: Vec<usize>,
    bits: u32,
}

impl Keys {
    /// `None` unless the launch is a scatter that is worth sorting.
    fn of(schedule: &Schedule, launch: &Launch) -> Option<Self> {
        let scatter = schedule.kernel(launch.kernel);
        let fewest = schedule.target.info().fewest_sorted_points?;
        let (Walk::Ordered { dims: ordered, .. }, [store]) = (&scatter.walk, &scatter.stores[..])
        else {
            return None;
        };
        let dims = ranked_dims(scatter, &store.access);
        let points = |dims: &[usize]| dims.iter().map(|&dim| scatter.shard[dim]).product::<i64>();
        let array = &schedule.array(launch.outputs[0].array).ty;
        let suits = points(ordered) >= fewest
            && (1..=Argsort::LONGEST).contains(&points(&dims))
            && scatter.atomic_op().is_none()
            && launch.region == launch.domain.bounds()
            && !launch.region.is_empty()
            && !array.is_empty();
        suits.then(|| Self::new(schedule, launch, dims))
    }

    fn new(schedule: &Schedule, launch: &Launch, dims: Vec<usize>) -> Self {
        let scatter = schedule.kernel(launch.kernel);
        let access = &scatter.stores[0].access;
        let mut domain = launch.domain.clone();
        for dim in (0..domain.ndim()).filter(|dim| !dims.contains(dim)) {
            domain.0[dim] = Cut::whole(1);
        }
        let shard = domain.largest(&schedule.mesh);
        let mut builder = KernelBuilder::new(domain.shape(), shard, &scatter.source.kernel);
        let indices = copy_indices(&mut builder, scatter, access, &dims);
        let shape = &schedule.array(launch.outputs[0].array).ty.shape;
        let (key, bits) = number_element(&mut builder, &indices, shape);
        builder.store(OperandId::Stored(0), place_of(&dims), key);
        let mut kernel = builder.finish_by_use();
        Self {
            inputs: kernel.rebind_loads(|load| launch.operand(load.operand)),
            kernel,
            domain,
            dims,
            bits,
        }
    }

    /// Where a point has its key and its position.
    fn place(&self) -> IndexMap {
        place_of(&self.dims)
    }

    fn partition(&self) -> Partition {
        let cuts = self.dims.iter().map(|&dim| self.domain.0[dim].clone());
        Partition(cuts.collect())
    }
}

fn place_of(dims: &[usize]) -> IndexMap {
    dims.iter().copied().map(Affine::along).collect()
}

/// All dimensions but those along which the store walks a dimension of the array, whatever the
/// run-time indices are.
fn ranked_dims(kernel: &Kernel, store: &Access) -> Vec<usize> {
    let varying = Dependence::of(kernel).union(store.shifts.iter().map(|&(_, shift)| shift));
    let is_row = |dim: usize| {
        let mut walked = store.map.iter().positions(|index| index.dim == Some(dim));
        !varying.contains(dim) && walked.next().is_some_and(|it| !store.is_shifted(it))
    };
    let all = 0..kernel.shape.len();
    all.filter(|&dim| !is_row(dim)).collect()
}

/// Adds the store's index along each dimension of the array in which the ranked points may differ.
fn copy_indices(
    builder: &mut KernelBuilder,
    scatter: &Kernel,
    store: &Access,
    ranked: &[usize],
) -> Vec<(usize, ExprId)> {
    let bounds = builder.kernel().bounds();
    let mut moved = vec![None; scatter.exprs.len()];
    for id in needed(scatter, store.shifts.iter().map(|&(_, shift)| shift)) {
        let copied = |input: ExprId| moved[input.index()].expect("inputs come first");
        let mut expr = scatter.expr(id).map_inputs(copied);
        if let Expr::Load(load) = &mut expr {
            load.guard = load.guard.intersect(&bounds);
        }
        builder.set_loc(scatter.source.of(id));
        moved[id.index()] = Some(builder.intern(expr, scatter.dtype(id)));
    }
    let mut indices = Vec::new();
    for (dim, &fixed) in store.map.iter().enumerate() {
        let shift = store.shifts.iter().find(|&&(shifted, _)| shifted == dim);
        let shift = shift.and_then(|&(_, shift)| moved[shift.index()]);
        if shift.is_some() || fixed.dim.is_some_and(|along| ranked.contains(&along)) {
            let fixed = builder.intern(Expr::Index(fixed), DType::I64);
            let sum = shift.map(|shift| builder.apply(ScalarOp::Add, &[fixed, shift], DType::I64));
            indices.push((dim, sum.unwrap_or(fixed)));
        }
    }
    indices
}

/// The row-major number of the element at `indices`, and its bits. All that are out of range get
/// the number after the last.
fn number_element(
    builder: &mut KernelBuilder,
    indices: &[(usize, ExprId)],
    shape: &[i64],
) -> (ExprId, u32) {
    use ScalarOp::{Add, And, Cast, Ge, Lt, Mul, Select};
    let zero = builder.constant(0i64.into());
    let mut number = zero;
    let mut is_inside = builder.constant(true.into());
    for &(dim, index) in indices {
        let extent = builder.constant(shape[dim].into());
        let major = builder.apply(Mul, &[number, extent], DType::I64);
        number = builder.apply(Add, &[major, index], DType::I64);
        for (comparison, bound) in [(Ge, zero), (Lt, extent)] {
            let holds = builder.apply(comparison, &[index, bound], DType::Bool);
            is_inside = builder.apply(And, &[is_inside, holds], DType::Bool);
        }
    }
    let count: i64 = indices.iter().map(|&(dim, _)| shape[dim]).product();
    let dropped = builder.constant(count.into());
    let number = builder.apply(Select, &[is_inside, number, dropped], DType::I64);
    let bits = count.ilog2() + 1;
    let dtype = if bits <= 32 { DType::U32 } else { DType::U64 };
    (builder.apply(Cast(dtype), &[number], dtype), bits)
}

/// A sort that has yet to be given its place among the steps.
#[derive(Clone)]
struct Sort {
    keys: Keys,
    positions: ArrayId,
    loc: SourceLoc,
}

impl Sort {
    fn new(schedule: &mut Schedule, keys: Keys, loc: &SourceLoc) -> Self {
        Self {
            positions: declare(schedule, DType::U32, keys.partition()),
            keys,
            loc: loc.clone(),
        }
    }

    fn steps(&self, schedule: &mut Schedule) -> [Step; 2] {
        let Keys { kernel, domain, .. } = &self.keys;
        let dtype = kernel.dtype(kernel.stores[0].value);
        let array = declare(schedule, dtype, self.keys.partition());
        let launch = Launch::new(
            schedule.add_kernel(kernel.clone()),
            domain.clone(),
            self.keys.inputs.clone(),
            vec![Output {
                array,
                buffer: Buffering::Fresh,
            }],
        );
        let bits = self.keys.bits;
        let call = Call {
            op: op::Call::new(Routine::ShardArgsort(ShardArgsort { bits })),
            domain: self.keys.partition(),
            inputs: vec![array],
            outputs: vec![self.positions],
        };
        [Action::Launch(launch), Action::Call(call)].map(|action| Step::new(action, &self.loc))
    }
}

fn declare(schedule: &mut Schedule, dtype: DType, partition: Partition) -> ArrayId {
    let ty = ArrayType::new(dtype, &partition.shape());
    schedule.add_array(ty, Placement::Owned(partition))
}
