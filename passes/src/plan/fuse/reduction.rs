//! How a reduction is carried out: as a library's matrix product or as loops, and in how many
//! parts.
//!
//! The parts depend on shapes alone, never on the number of threads, so a sum repeats bit for bit.

use irc_ir::op::Reduce;
use irc_ir::schedule::{Expr, Kernel, Parts, Product, Target};
use irc_ir::{DType, Graph, IndexMap, Mesh, MeshAxis, NodeId, Op, Partition, ScalarOp, ValueId};

/// A row that is swept several times should stay in cache meanwhile.
const LONGEST_SWEPT_ROW: i64 = 1 << 16;

/// The longest last dimension that is sure to be worth unrolling.
const MOST_COMPONENTS: i64 = 4;

/// A library pays only if each of a product's three extents is at least this…
const THINNEST_PRODUCT: i64 = 8;
/// …or half of it, with further dimensions that make it this long, as a small image's do…
const SHORTEST_JOINED: i64 = 32;
/// …and it has at least this many multiplications.
const SMALLEST_PRODUCT: i64 = 1 << 14;

/// A reduction is made [by rows](ReductionPlan::by_rows) if a device has this many cells of a field…
const FEWEST_TILED_CELLS: i64 = 1 << 17;
/// …and this many rows of terms…
const FEWEST_TILED_ROWS: i64 = 32;
/// …each at least this long…
const SHORTEST_TILED_ROW: i64 = 16;
/// …and so few that their results cost little to finish and to keep, beside the cells.
const FEWEST_CELLS_A_ROW: i64 = 96;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct ReductionPlan {
    /// Those that its kernel folds…
    pub dims: Vec<usize>,
    /// …and those, all before them, that are left to a later one.
    pub later_dims: Vec<usize>,
    pub parts: i64,
    /// Whether its kernel may also store values of its domain's shape.
    pub takes_cells: bool,
    pub product: Option<MatrixProduct>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct MatrixProduct {
    /// The reduction, the multiplication and the views under it. All else must be in memory.
    pub fused: Vec<NodeId>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl MatrixProduct {
    /// Checks that the kernel has come out in the form that a library takes.
    pub fn locate(&self, kernel: &Kernel) -> Option<Product> {
        let &Self { m, n, k, .. } = self;
        let Expr::Apply(ScalarOp::Mul, factors) = kernel.expr(kernel.folds[0].inputs[0]) else {
            return None;
        };
        let moves = |id, with, without| match kernel.expr(id) {
            Expr::Load(load) => load.map.uses(with) && !load.map.uses(without),
            _ => false,
        };
        let left = factors[0];
        let right = factors[1];
        (moves(left, m, n) && moves(right, n, m)).then_some(Product {
            left,
            right,
            m,
            n,
            k,
        })
    }
}

impl ReductionPlan {
    pub fn loops(mesh: &Mesh, target: Target, domain: &Partition, dims: &[usize]) -> Self {
        Self {
            dims: dims.to_vec(),
            later_dims: Vec::new(),
            parts: choose_parts(target, &domain.largest(mesh), dims),
            takes_cells: true,
            product: None,
        }
    }

    /// The same reduction with a kernel that folds only the rows in memory. Time tiles can cut that
    /// between any two rows and leave the bits alone, where a part would have to run whole.
    ///
    /// The loop's largest field has `cells`. The terms may cover only a part of it.
    pub fn by_rows(
        &self,
        mesh: &Mesh,
        target: Target,
        domain: &Partition,
        cells: i64,
    ) -> Option<Self> {
        let shard = domain.largest(mesh);
        let cells_a_term = (cells / domain.bounds().volume().max(1)).max(1);
        let terms_from = |dim: usize| shard[dim..].iter().product::<i64>();
        let shortest = SHORTEST_TILED_ROW.max(FEWEST_CELLS_A_ROW / cells_a_term);
        let first = (0..shard.len())
            .rev()
            .take_while(|dim| self.dims.contains(dim))
            .find(|&dim| terms_from(dim) >= shortest)?;
        let suits = !target.info().has_pipelines
            && self.product.is_none()
            && terms_from(0) * cells_a_term >= FEWEST_TILED_CELLS
            && terms_from(0) / terms_from(first) >= FEWEST_TILED_ROWS;
        let (later_dims, dims) = self.dims.iter().partition(|&&dim| dim < first);
        suits.then(|| Self {
            dims,
            later_dims,
            parts: 1,
            // A kernel that folds cannot compute the ghost cells of a deep halo.
            takes_cells: !domain.is_split(),
            product: None,
        })
    }

    /// The mesh axes that split the reduced dimensions.
    pub fn axes(&self, domain: &Partition) -> Vec<MeshAxis> {
        self.dims
            .iter()
            .flat_map(|&dim| domain.0[dim].axes.clone())
            .collect()
    }

    /// Whether the kernel leaves partial results, for a later one to combine.
    pub fn is_partial(&self, domain: &Partition) -> bool {
        self.parts > 1 || !self.later_dims.is_empty() || !self.axes(domain).is_empty()
    }

    /// Whether the kernel could go on to use the result in a further sweep over each row.
    pub fn sweeps_rows(&self, domain: &Partition) -> bool {
        let is_trailing = self
            .dims
            .iter()
            .copied()
            .eq(domain.ndim() - self.dims.len()..domain.ndim());
        let row: i64 = self.dims.iter().map(|&dim| domain.0[dim].extent).product();
        self.product.is_none()
            && !self.is_partial(domain)
            && is_trailing
            && (2..=LONGEST_SWEPT_ROW).contains(&row)
    }
}

pub(super) fn plan(
    graph: &Graph,
    mesh: &Mesh,
    target: Target,
    id: NodeId,
    reduce: &Reduce,
    domain: &Partition,
) -> ReductionPlan {
    match find_product(graph, id, reduce, &domain.largest(mesh)) {
        Some(product) => ReductionPlan {
            dims: reduce.dims.clone(),
            later_dims: Vec::new(),
            parts: 1,
            takes_cells: false,
            product: Some(product),
        },
        None => ReductionPlan::loops(mesh, target, domain, &reduce.dims),
    }
}

fn choose_parts(target: Target, shard: &[i64], dims: &[usize]) -> i64 {
    let row: i64 = dims.iter().map(|&dim| shard[dim]).product();
    let rows: i64 = (0..shard.len())
        .filter(|dim| !dims.contains(dim))
        .map(|dim| shard[dim])
        .product::<i64>()
        .max(1);
    let info = target.info();
    // A few components of each term do not make the walk one down columns.
    let leading = match shard.split_last() {
        Some((&last, leading))
            if last <= info.longest_unrolled_row.min(MOST_COMPONENTS)
                && !dims.contains(&leading.len()) =>
        {
            leading
        }
        _ => shard,
    };
    let along_rows = leading
        .iter()
        .rposition(|&extent| extent > 1)
        .is_some_and(|dim| dims.contains(&dim));
    let limits = if along_rows {
        info.row_parts
    } else {
        info.column_parts
    };
    let Parts { most, shortest } = limits(rows);
    let longest_dim = dims.iter().map(|&dim| shard[dim]).max().unwrap_or(1);
    most.min(row / shortest).min(longest_dim).max(1)
}

fn find_product(
    graph: &Graph,
    id: NodeId,
    reduce: &Reduce,
    shard: &[i64],
) -> Option<MatrixProduct> {
    let product = graph.node(id).operands[0];
    let is_sum = reduce.combiner.as_simple() == Some(ScalarOp::Add)
        && matches!(graph.ty(product).dtype, DType::F32 | DType::F64);
    if !is_sum
        || graph.node(product.node).op != Op::Map(ScalarOp::Mul)
        || graph.uses(product).nth(1).is_some()
        || graph.results().contains(&product)
    {
        return None;
    }
    let mut fused = vec![id, product.node];
    let [left, right] =
        [0, 1].map(|k| strip_views(graph, graph.node(product.node).operands[k], &mut fused));
    let longest = |in_left, in_right, reduced| {
        let suits = |&dim: &usize| {
            (left.uses(dim), right.uses(dim), reduce.dims.contains(&dim))
                == (in_left, in_right, reduced)
        };
        let dims = (0..shard.len()).filter(suits);
        let joined: i64 = dims.clone().map(|dim| shard[dim]).product();
        let thinnest = match joined >= SHORTEST_JOINED {
            true => THINNEST_PRODUCT / 2,
            false => THINNEST_PRODUCT,
        };
        let longest = dims.max_by_key(|&dim| shard[dim]);
        longest.filter(|&dim| shard[dim] >= thinnest)
    };
    let m = longest(true, false, false)?;
    let n = longest(false, true, false)?;
    let k = longest(true, true, true)?;
    (shard[m] * shard[n] * shard[k] >= SMALLEST_PRODUCT).then_some(MatrixProduct { fused, m, n, k })
}

/// The index into what lies under the views that make `value`, which are added to `views`.
fn strip_views(graph: &Graph, mut value: ValueId, views: &mut Vec<NodeId>) -> IndexMap {
    let mut map = IndexMap::identity(graph.ty(value).ndim());
    while let Op::View(view) = &graph.node(value.node).op {
        let operand = graph.node(value.node).operands[0];
        // Libraries want rows without gaps, so a part of an interleaved array is copied out.
        let is_part = view.map.last().is_some_and(|index| index.dim.is_none())
            && graph.ty(operand).shape.split_last() == Some((&2, &view.shape));
        if is_part {
            break;
        }
        match view.map.after(&map, &graph.ty(operand).shape) {
            Some(inner) if inner.iter().all(|index| index.period.is_none()) => map = inner,
            _ => break,
        }
        views.push(value.node);
        value = operand;
    }
    map
}
