//! For each op, which dimensions of its operands and results are best split alike. It is an einsum
//! spec, as data.

use irc_ir::op::{Call, Recurrence, Subscript};
use irc_ir::routine::Dimension;
use irc_ir::{Graph, Node, Op};
use itertools::{Itertools, chain, iproduct, izip};
use smallvec::{SmallVec, smallvec};

use crate::ffts::{FftCall, Route};
use crate::histogram::histogram_op;
use crate::regroup::groups;

/// Dimensions of two values that hold the same elements, major first. Only a reshape has more than
/// one a side.
pub(super) type Factor = [SmallVec<[usize; 2]>; 2];

#[derive(Clone, Copy)]
pub(super) enum Port {
    Operand(usize),
    Result(usize),
}

/// Operand `from` is read where `to` lies.
pub(super) struct Link {
    pub from: usize,
    pub to: Port,
    pub factors: Vec<Factor>,
    /// Whether dimensions outside the factors are folded or indexed in place, rather than fetched.
    pub in_place: bool,
    /// Set if mesh axes change dimensions on the way.
    pub route: Option<Route>,
}

impl Link {
    fn new(from: usize, to: Port, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        Self {
            from,
            to,
            factors: factors(pairs),
            in_place: false,
            route: None,
        }
    }

    fn in_place(self) -> Self {
        Self {
            in_place: true,
            ..self
        }
    }
}

fn factors(pairs: impl IntoIterator<Item = (usize, usize)>) -> Vec<Factor> {
    pairs
        .into_iter()
        .map(|(from, to)| [smallvec![from], smallvec![to]])
        .collect()
}

/// The factors between two values of `ndim` dimensions that line up.
pub(super) fn aligned(ndim: usize) -> Vec<Factor> {
    factors(izip!(0..ndim, 0..ndim))
}

/// The links of an op without bodies.
pub(super) fn links(graph: &Graph, node: &Node) -> Vec<Link> {
    let count = node.operands.len();
    let result = Port::Result(0);
    let shape = |k: usize| &graph.ty(node.operands[k]).shape;
    let same = |from, to| Link {
        from,
        to,
        factors: aligned(shape(from).len()),
        in_place: false,
        route: None,
    };
    // The members of a tuple are folded together, where the first lies.
    let tuple = (1..count).map(|k| same(k, Port::Operand(0)));
    match &node.op {
        Op::Map(_) | Op::Overlay(_) | Op::StridedUpdate(_) | Op::Shard(_) => {
            (0..count).map(|k| same(k, result)).collect()
        }
        Op::View(view) => {
            vec![Link::new(
                0,
                result,
                view.map
                    .iter()
                    .enumerate()
                    .filter_map(|(dim, index)| Some((dim, index.dim?))),
            )]
        }
        Op::Reshape(to) => {
            let factors = groups(shape(0), to)
                .into_iter()
                .map(|group| group.map(SmallVec::from))
                .collect();
            vec![Link {
                from: 0,
                to: result,
                factors,
                in_place: false,
                route: None,
            }]
        }
        Op::Reduce(reduce) => {
            let link =
                |k| Link::new(0, Port::Result(k), reduce.kept(shape(0).len()).zip(0..)).in_place();
            chain(tuple, (0..count).map(link)).collect()
        }
        Op::Scan(_) => chain(tuple, (0..count).map(|k| same(0, Port::Result(k)))).collect(),
        Op::Recurrence(recurrence) => recurrence_links(recurrence, count),
        Op::Gather(gather) => {
            let array = Link::new(
                0,
                result,
                addressed(&gather.subscripts, shape(0), &gather.shape),
            )
            .in_place();
            chain([array], (1..count).map(|k| same(k, result))).collect()
        }
        Op::Scatter(scatter) => {
            let pairs = addressed(&scatter.subscripts, shape(0), shape(1))
                .map(|(array, domain)| (domain, array));
            let indices = (2..count).map(|k| same(k, Port::Operand(1)));
            let updates = Link {
                in_place: histogram_op(graph, node).is_some(),
                ..Link::new(1, result, pairs)
            };
            chain([same(0, result), updates], indices).collect_vec()
        }
        Op::Call(call) => match FftCall::of(&node.op) {
            Some(fft) => fft_links(graph, node, &fft),
            None => call_links(graph, node, call),
        },
        Op::Param(_) | Op::Constant(_) | Op::Iota { .. } => Vec::new(),
        Op::Repeat(_) | Op::While(_) | Op::If(_) | Op::Transform(_) => Vec::new(),
    }
}

/// Ties each of `count` operands to each result. A state lacks the dimension of the steps.
fn recurrence_links(op: &Recurrence, count: usize) -> Vec<Link> {
    let position = |dim: usize, is_state: bool| match is_state {
        true => op.across().position(|it| it == dim),
        false => Some(dim),
    };
    let link = |(from, to)| {
        let pair = |dim| position(dim, from < op.carries).zip(position(dim, to >= op.stacked()));
        Link::new(from, Port::Result(to), (0..op.shape.len()).filter_map(pair)).in_place()
    };
    let results = 0..op.stacked() + op.carries;
    iproduct!(0..count, results).map(link).collect()
}

/// Ties each operand's batch dimensions to those of the results, and of the operand that has the
/// most. That the whole dimensions are gathered is plain from the routine, and needs no warning.
fn call_links(graph: &Graph, node: &Node, call: &Call) -> Vec<Link> {
    let types = node.operands.iter().map(|&x| graph.ty(x)).collect_vec();
    let signature = call.signature(&types).expect("the node has been checked");
    let is_free = |dimension| matches!(dimension, Dimension::Batch(batch) if call.is_free(batch));
    let free_count = |dims: &Vec<Dimension>| dims.iter().filter(|&&dim| is_free(dim)).count();
    let leader = signature.args.iter().map(free_count).position_max();
    let leader = leader.map(|k| (Port::Operand(k), &signature.args[k]));
    let results = izip!((0..).map(Port::Result), &signature.results);
    let targets = chain(leader, results).collect_vec();

    let own_types = call
        .operands(&types)
        .args
        .iter()
        .map(|ty| call.lane_type(ty));
    let own_types = own_types.collect_vec();
    let distributed = call
        .routine
        .distributed_dim(&own_types.iter().collect_vec());
    let distributed = distributed.map(|dim| (call.lanes.len() + dim, call.lanes.len() + dim));

    let mut links = Vec::new();
    for ((from, source), &(to, target)) in iproduct!(signature.args.iter().enumerate(), &targets) {
        let pairs = iproduct!(0..source.len(), 0..target.len())
            .filter(|&(i, j)| source[i] == target[j] && is_free(source[i]));
        links.push(Link::new(from, to, chain(pairs, distributed)).in_place());
    }
    links
}

/// Ties the planes of the operand to each other, and to those of the result by way of the route.
fn fft_links(graph: &Graph, node: &Node, call: &FftCall) -> Vec<Link> {
    let result = &node.types[0];
    let mut links = Vec::new();
    for (from, &plane) in node.operands.iter().enumerate() {
        let ty = graph.ty(plane);
        let is_shared = |dim: usize| ty.shape[dim] == 1 && result.shape[dim] > 1;
        let own = (0..ty.ndim()).filter(|&dim| !is_shared(dim));
        let pairs = own.map(|dim| (dim, dim)).collect_vec();
        let to_result = |k| Link {
            route: Some(Route::new(call, ty, result)),
            ..Link::new(from, Port::Result(k), pairs.clone())
        };
        links.extend((0..node.types.len()).map(to_result));
        if from > 0 {
            links.push(Link::new(from, Port::Operand(0), pairs));
        }
    }
    links
}

/// Pairs dimensions of an indexed array with those of the domain. A narrow window is better whole
/// on every device, as its place is not known.
fn addressed(
    subscripts: &[Subscript],
    array: &[i64],
    domain: &[i64],
) -> impl Iterator<Item = (usize, usize)> {
    let pairs = subscripts
        .iter()
        .enumerate()
        .filter_map(|(dim, subscript)| Some((dim, subscript.dim()?)));
    pairs.filter(|&(dim, walked)| 2 * domain[walked] >= array[dim])
}
