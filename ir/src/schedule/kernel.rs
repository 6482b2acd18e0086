//! A fused kernel: scalar expressions of a global index `i`, evaluated over a box of its domain.
//!
//! # Calling convention
//!
//! A kernel takes 64-bit words: `lo` and `hi` for each dimension of the box; the step number of the
//! enclosing `repeat`; for each operand, loaded ones first, the address where its global index 0
//! would lie, which may be outside the buffer; and for each of its [`bounded`](Kernel::bounded)
//! dimensions, `lo` and `hi` of the indices that the device holds. Everything else is a constant,
//! so one binary serves every device, thread and cache tile.
//!
//! The box lies within the domain. Only a reduction is called on an empty box, and then only
//! reduced dimensions are empty.

use std::hash::{Hash, Hasher};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::pipeline::Blocking;
use super::{Alias, Layout, OperandId, PerOperand, Target};
use crate::{
    Affine, Combiner, DType, IndexBox, IndexMap, Interval, Scalar, ScalarOp, Shape, SourceLoc,
};

/// A position in [`Kernel::exprs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExprId(pub u32);

impl ExprId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An element of an operand, as a function of `i`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub operand: OperandId,
    /// An index that keeps a period wraps in the kernel; those that read ghost cells have lost
    /// theirs.
    pub map: IndexMap,
    /// `i64` values added, wrapping on overflow, to some of those indices, one to each. If a sum falls
    /// outside what the device holds, a load gives zero and a store is dropped.
    pub shifts: Vec<(usize, ExprId)>,
    /// For `i` outside this box of the domain, memory must not be touched, and a load may give
    /// anything.
    pub guard: IndexBox,
}

impl Access {
    /// One that every point of `guard` makes, at an index known before the kernel runs.
    pub fn new(operand: OperandId, map: IndexMap, guard: IndexBox) -> Self {
        Self {
            operand,
            map,
            shifts: Vec::new(),
            guard,
        }
    }

    /// Whether the index along `dim` of the operand is known only at run time.
    pub fn is_shifted(&self, dim: usize) -> bool {
        self.shift(dim).is_some()
    }

    /// What is added at run time to the index along `dim`.
    pub fn shift(&self, dim: usize) -> Option<ExprId> {
        let found = self.shifts.iter().find(|&&(shifted, _)| shifted == dim);
        found.map(|&(_, shift)| shift)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(
    clippy::large_enum_variant,
    reason = "loads are a third of all expressions, and are matched everywhere"
)]
pub enum Expr {
    Constant(Scalar),
    /// The step number, as `i64`.
    Step,
    /// A function of `i`, as `i64`.
    Index(Affine),
    /// Whether `i[dim]` lies in `range`. All boundaries and masks come down to these, so that an
    /// emitter can split the box where they change, and fold them away in the interior.
    Within {
        dim: usize,
        range: Interval,
    },
    Load(Access),
    Apply(ScalarOp, SmallVec<[ExprId; 3]>),
    /// The value that another expression has at `i + offset`, wrapped around the domain where that
    /// is [periodic](Blocking::periodic). Only a [`Walk::Pipeline`] has these.
    Neighbour {
        of: ExprId,
        offset: Shape,
    },
    /// One member of the result of one of [`Kernel::folds`].
    Folded {
        fold: usize,
        member: usize,
    },
}

impl Expr {
    /// The expressions that it reads directly.
    pub fn inputs(&self) -> SmallVec<[ExprId; 3]> {
        match self {
            Expr::Apply(_, args) => args.clone(),
            Expr::Neighbour { of, .. } => SmallVec::from_elem(*of, 1),
            Expr::Load(access) => access.shifts.iter().map(|&(_, shift)| shift).collect(),
            Expr::Constant(_)
            | Expr::Step
            | Expr::Index(_)
            | Expr::Within { .. }
            | Expr::Folded { .. } => SmallVec::new(),
        }
    }

    /// The same expression of other inputs.
    pub fn map_inputs(&self, replace: impl Fn(ExprId) -> ExprId) -> Self {
        let mut expr = self.clone();
        match &mut expr {
            Expr::Neighbour { of, .. } => *of = replace(*of),
            Expr::Apply(_, args) => args.iter_mut().for_each(|arg| *arg = replace(*arg)),
            Expr::Load(access) => {
                for (_, shift) in &mut access.shifts {
                    *shift = replace(*shift);
                }
            }
            Expr::Constant(_)
            | Expr::Step
            | Expr::Index(_)
            | Expr::Within { .. }
            | Expr::Folded { .. } => {}
        }
        expr
    }
}

/// A tuple of expressions, combined along the dimensions that the kernel's [`Walk`] names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fold {
    /// Empty unless it is a [recurrence](crate::op::Recurrence), whose step the combiner is. The
    /// state of each line then starts from these, which are the same all along it.
    pub initial: Vec<ExprId>,
    pub inputs: Vec<ExprId>,
    pub combiner: Combiner,
}

impl Fold {
    /// The expressions that it reads directly.
    pub fn operands(&self) -> impl Iterator<Item = ExprId> {
        self.initial.iter().chain(&self.inputs).copied()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Store {
    /// Its map has no period. Only in a [parallel](Walk::Parallel) kernel may its guard be less
    /// than the whole domain.
    pub access: Access,
    pub value: ExprId,
    /// Merges the old element (left) with the value (right).
    pub combiner: Option<Combiner>,
    /// In a reduction or a recurrence: made once for each *row*, the points that differ only in
    /// reduced dimensions. Neither its place nor its value then depends on those.
    pub per_row: bool,
}

impl Store {
    /// The same store of other expressions.
    pub fn map_inputs(&self, replace: impl Fn(ExprId) -> ExprId) -> Self {
        let mut store = self.clone();
        store.value = replace(store.value);
        for (_, shift) in &mut store.access.shifts {
            *shift = replace(*shift);
        }
        store
    }
}

/// How the points of the box depend on each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Walk {
    /// Not at all.
    Parallel,
    /// Folds run over `dims`, in an order fixed by the box alone; sums of floats are as accurate as
    /// pairwise ones. A fold or store may read earlier folds, as in a softmax, so a row may take
    /// several sweeps. Stores that are not per row belong to the last sweep.
    ///
    /// With `parts` above 1, each row is cut into that many parts, in any fixed way. Folds then
    /// feed only per-row stores, directly, and part `p` lies `p` steps further along dimension 0 of
    /// their operands. A GPU kernel makes all parts in one launch. A CPU kernel ignores `parts`:
    /// the runtime calls it once for each.
    Reduce { dims: Vec<usize>, parts: i64 },
    /// The one fold runs along `dim`, and gives its running value. The box covers `dim`, unless it
    /// is a [relayed](super::Relay) recurrence. The per-row stores of a recurrence follow the box's
    /// last step, and read only its state.
    Scan { dim: usize, reverse: bool },
    /// Points that differ only in `dims` may store to one element, and must act as if in row-major
    /// order.
    ///
    /// With `parts` above 1, `dims` are cut into that many parts as a reduction's are, and each
    /// scatters into a copy of its own: part `p` lies `p` steps along dimension 0 of every stored
    /// operand. A call first fills its copy with the identity of the store's combiner. Only a CPU
    /// is given parts.
    Ordered { dims: Vec<usize>, parts: i64 },
    /// Points read each other's expressions, so it loads in a [halo](Kernel::pipeline_halo) round
    /// the box, and no operand is an alias. Each stores to its own index. Only a GPU runs these, as
    /// [`pipeline`](super::pipeline) describes.
    Pipeline(Blocking),
}

impl Walk {
    /// How many calls it takes to cover the dimensions along which points depend on each other.
    pub fn parts(&self) -> i64 {
        match *self {
            Walk::Reduce { parts, .. } | Walk::Ordered { parts, .. } => parts,
            _ => 1,
        }
    }

    /// Whether it is a reduction along `dim`.
    pub fn reduces(&self, dim: usize) -> bool {
        matches!(self, Walk::Reduce { dims, .. } if dims.contains(&dim))
    }
}

/// The dimensions along which a large `f32` or `f64` reduction is a matrix product. Such a kernel
/// has one fold, the sum of a product of two unguarded, unshifted, unwrapped loads, and stores it
/// once a row, in one part. Other kept dimensions are batches; other reduced ones add further
/// products.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Product {
    /// The load that moves with `m` and `k` but not `n`.
    pub left: ExprId,
    /// The load that moves with `k` and `n` but not `m`.
    pub right: ExprId,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// The lines of the user's source that a kernel comes from. They change nothing that it computes,
/// so all maps compare and hash as equal.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    /// The op that the kernel was made for.
    pub kernel: SourceLoc,
    pub(super) exprs: Vec<SourceLoc>,
}

impl SourceMap {
    /// The place of an expression, or the kernel's if it has none of its own.
    pub fn of(&self, id: ExprId) -> &SourceLoc {
        let own = self.exprs.get(id.index()).filter(|loc| loc.is_known());
        own.unwrap_or(&self.kernel)
    }
}

impl PartialEq for SourceMap {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for SourceMap {}

impl Hash for SourceMap {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kernel {
    /// The domain's extents. It may have no dimensions.
    pub shape: Shape,
    /// The extents of the largest shard, as a hint: a box is usually smaller, and with deep halos a
    /// little larger.
    pub shard: Shape,
    /// Empty until the `merge-kernels` pass. No operand overlaps another but as `aliases` say.
    /// Several stores may go to disjoint parts of one operand.
    pub operands: PerOperand<Layout>,
    pub aliases: Vec<Alias>,
    /// Each after those that it reads, with their dtypes. All are live.
    pub exprs: Vec<(Expr, DType)>,
    pub folds: Vec<Fold>,
    pub stores: Vec<Store>,
    pub walk: Walk,
    /// If set, the runtime calls a library in place of the kernel where it has one.
    pub product: Option<Product>,
    /// In an [ordered](Walk::Ordered) kernel of one store, a load of what
    /// [`ShardArgsort`](crate::routine::ShardArgsort) made of its points. It lists those that store
    /// to one element together, and last those whose indices lie outside the array. It changes no
    /// result. The box must be the device's whole shard along the dimensions that the load uses.
    pub ranking: Option<ExprId>,
    /// Only code generation reads it, so it is not saved.
    #[serde(skip)]
    pub source: SourceMap,
}

impl Kernel {
    /// One that computes nothing yet.
    pub fn new(shape: Shape, shard: Shape, walk: Walk) -> Self {
        Self {
            shape,
            shard,
            operands: PerOperand::default(),
            aliases: Vec::new(),
            exprs: Vec::new(),
            folds: Vec::new(),
            stores: Vec::new(),
            walk,
            product: None,
            ranking: None,
            source: SourceMap::default(),
        }
    }

    pub fn expr_ids(&self) -> impl Iterator<Item = ExprId> + use<> {
        (0..self.exprs.len() as u32).map(ExprId)
    }

    pub fn expr(&self, id: ExprId) -> &Expr {
        &self.exprs[id.index()].0
    }

    pub fn dtype(&self, id: ExprId) -> DType {
        self.exprs[id.index()].1
    }

    pub fn bounds(&self) -> IndexBox {
        IndexBox::of_shape(&self.shape)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> + Clone {
        self.exprs.iter().filter_map(|(expr, _)| match expr {
            Expr::Load(access) => Some(access),
            _ => None,
        })
    }

    pub fn loads_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        self.exprs.iter_mut().filter_map(|(expr, _)| match expr {
            Expr::Load(access) => Some(access),
            _ => None,
        })
    }

    /// Gives the kernel one loaded operand for each distinct answer of `source_of`, which may also
    /// change the load. Returns the answers, in the order of those operands.
    pub fn rebind_loads<T: PartialEq>(
        &mut self,
        mut source_of: impl FnMut(&mut Access) -> T,
    ) -> Vec<T> {
        let mut sources = PerOperand::default();
        for load in self.loads_mut() {
            load.operand = sources.intern_loaded(source_of(load));
        }
        sources.loaded
    }

    /// Loads, then stores.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> + Clone {
        self.loads()
            .chain(self.stores.iter().map(|store| &store.access))
    }

    /// Whether it has nothing to do for `region`. A reduction over no points still writes its
    /// identity.
    pub fn is_idle_on(&self, region: &IndexBox) -> bool {
        (0..region.len()).any(|dim| region[dim].is_empty() && !self.walk.reduces(dim))
    }

    /// Whether a CPU can cut its box into time tiles. A reduction is cut only between its rows, so
    /// its bits do not change.
    pub fn is_tileable(&self) -> bool {
        let has_rows = |dim: usize| self.shard[dim] > 1 && !self.walk.reduces(dim);
        // The sums of such a kernel keep their order only while that dimension is whole.
        let keeps_short_row = self.shard.last().is_some_and(|&extent| {
            has_rows(self.shard.len() - 1) && extent <= Target::Cpu.info().longest_unrolled_row
        });
        match self.walk {
            Walk::Parallel => true,
            Walk::Reduce { parts: 1, .. } if !keeps_short_row => {
                self.product.is_none() && (0..self.shard.len()).any(has_rows)
            }
            _ => false,
        }
    }

    /// The op by which its one store merges, if a GPU has an atomic instruction for that, and any
    /// order gives the same result.
    pub fn atomic_op(&self) -> Option<ScalarOp> {
        use ScalarOp::{Add, And, Max, Min, Or, Xor};
        let [store] = &self.stores[..] else {
            return None;
        };
        let dtype = self.dtype(store.value);
        let op = store.combiner.as_ref()?.as_simple()?;
        let is_word = dtype.is_integer() && dtype.size() >= 4;
        (is_word && matches!(op, Add | And | Or | Xor | Min | Max)).then_some(op)
    }

    /// Whether it is a scan that must take its steps in order.
    pub fn is_recurrence(&self) -> bool {
        self.folds.iter().any(|fold| !fold.initial.is_empty())
    }

    /// The ops of its recurrence, if it has one. They are not among its expressions.
    pub fn recurrence_ops(&self) -> impl Iterator<Item = ScalarOp> {
        let recurrences = self.folds.iter().filter(|fold| !fold.initial.is_empty());
        recurrences.flat_map(|fold| fold.combiner.ops())
    }

    pub fn reads_step(&self) -> bool {
        self.exprs.iter().any(|(expr, _)| *expr == Expr::Step)
    }

    /// Each `(operand, dimension)` that some access shifts, in increasing order.
    pub fn bounded(&self) -> Vec<(OperandId, usize)> {
        let shifted = self
            .accesses()
            .flat_map(|access| access.shifts.iter().map(|&(dim, _)| (access.operand, dim)));
        shifted.sorted().dedup().collect()
    }

    /// The position of the step number among the argument words. Dimension `d` has words `2d` and
    /// `2d + 1`.
    pub fn step_word(&self) -> usize {
        2 * self.shape.len()
    }

    /// The position of an operand's address among the argument words.
    pub fn address_word(&self, operand: OperandId) -> usize {
        self.step_word() + 1 + self.operands.position(operand)
    }

    /// The position of `lo` of what the device holds along a [`bounded`](Self::bounded) dimension.
    /// `hi` follows it.
    pub fn bounds_word(&self, operand: OperandId, dim: usize) -> usize {
        let position = self.bounded().binary_search(&(operand, dim));
        self.first_bounds_word() + 2 * position.expect("an access shifts the dimension")
    }

    /// The position of the first word after the addresses.
    pub fn first_bounds_word(&self) -> usize {
        self.step_word() + 1 + self.operands.len()
    }

    pub fn word_count(&self) -> usize {
        self.first_bounds_word() + 2 * self.bounded().len()
    }
}
