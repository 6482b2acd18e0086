//! What a graph must give. It runs `vmap` lane by lane and `shard_map` device by device, so it owes
//! nothing to the passes that rewrite them. It cannot run `jvp` or `vjp`.

mod complex;
mod estimate;
mod manual;
mod recurrence;
mod spectral;

use std::cell::Cell;

pub use estimate::{Estimate, same};
use irc_ir::op::Transform;
use irc_ir::{
    Builder, DType, Graph, HostArray, IndexBox, Interval, Mesh, Node, Op, Rank, Scalar, Value,
};
use itertools::{Itertools, izip};

/// The most elements that are computed for one program.
const FUEL: i64 = 4_000_000;

/// The program takes too long, or its course depends on bits that are not promised.
pub struct Undecided;

type Outcome<T> = Result<T, Undecided>;
type Tuple = Vec<Estimate>;

/// The results of `graph`. With `may_fuse`, the passes may yet fuse its products into sums.
pub fn reference(mesh: &Mesh, graph: &Graph, args: &[HostArray], may_fuse: bool) -> Outcome<Tuple> {
    Machine::new(mesh, may_fuse).run(graph, args)
}

/// Whether an op of `graph` takes or gives a subnormal number. If none does, flushing them changes
/// nothing.
pub fn meets_subnormals(mesh: &Mesh, graph: &Graph, args: &[HostArray]) -> Outcome<bool> {
    let machine = Machine::new(mesh, false);
    machine.run(graph, args)?;
    Ok(machine.has_met_subnormals.get() || args.iter().any(has_subnormals))
}

fn has_subnormals(array: &HostArray) -> bool {
    let is_subnormal = |x: Scalar| match x.dtype() {
        DType::F64 => x.to_f64().is_subnormal(),
        DType::F32 | DType::BF16 => (x.to_f64() as f32).is_subnormal(),
        _ => false,
    };
    array.elements().any(is_subnormal)
}

struct Machine<'a> {
    mesh: &'a Mesh,
    may_fuse: bool,
    fuel: Cell<i64>,
    has_met_subnormals: Cell<bool>,
}

impl<'a> Machine<'a> {
    fn new(mesh: &'a Mesh, may_fuse: bool) -> Self {
        Self {
            mesh,
            may_fuse,
            fuel: FUEL.into(),
            has_met_subnormals: false.into(),
        }
    }

    fn run(&self, graph: &Graph, args: &[HostArray]) -> Outcome<Tuple> {
        self.alone(graph, args.iter().cloned().map(Estimate::exact).collect())
    }

    fn alone(&self, graph: &Graph, args: Tuple) -> Outcome<Tuple> {
        Ok(self.graph(graph, &[Rank(0)], vec![args])?.remove(0))
    }

    /// The one result of a few primitives.
    fn formula(
        &self,
        args: &[Estimate],
        build: impl FnOnce(&Builder, &[Value]) -> irc_ir::Result<Value>,
    ) -> Outcome<Estimate> {
        let b = Builder::new();
        let params: irc_ir::Result<Vec<_>> = args
            .iter()
            .map(|arg| b.param(arg.value.ty().clone()))
            .collect();
        let result = params.and_then(|params| build(&b, &params));
        let graph = result
            .and_then(|result| b.finish(&[result]))
            .expect("the formula is well typed");
        Ok(self.alone(&graph, args.to_vec())?.remove(0))
    }

    /// Runs a graph on some devices in step, each with its own arguments.
    fn graph(&self, graph: &Graph, devices: &[Rank], args: Vec<Tuple>) -> Outcome<Vec<Tuple>> {
        let live = graph.live_nodes();
        let mut values = vec![vec![Tuple::new(); graph.node_count()]; devices.len()];
        for (own, args) in izip!(&mut values, args) {
            izip!(graph.params(), args).for_each(|(param, arg)| own[param.node.index()].push(arg));
        }
        let lookup = |values: &[Vec<Tuple>], ids: &[irc_ir::ValueId]| -> Vec<Tuple> {
            let on_device = |own: &Vec<Tuple>| {
                let value = |id: &irc_ir::ValueId| own[id.node.index()][id.position()].clone();
                ids.iter().map(value).collect()
            };
            values.iter().map(on_device).collect()
        };
        for (id, node) in graph
            .nodes()
            .filter(|(id, node)| live[id.index()] && !matches!(node.op, Op::Param(_)))
        {
            let work = node.types.iter().map(|ty| ty.len() + 8).sum::<i64>() * devices.len() as i64;
            let left = self.fuel.get() - work;
            if left <= 0 {
                return Err(Undecided);
            }
            self.fuel.set(left);
            let results = self.node(node, devices, lookup(&values, &node.operands))?;
            if results.iter().flatten().any(|it| has_subnormals(&it.value)) {
                self.has_met_subnormals.set(true);
            }
            izip!(&mut values, results).for_each(|(own, results)| own[id.index()] = results);
        }
        Ok(lookup(&values, graph.results()))
    }

    fn node(&self, node: &Node, devices: &[Rank], mut args: Vec<Tuple>) -> Outcome<Vec<Tuple>> {
        let count = node.types.len();
        match &node.op {
            Op::Repeat(op) => {
                let counts: Vec<_> = args.iter().map(|own| decided(&own[0])).try_collect()?;
                for step in 0..counts.iter().copied().max().unwrap_or(0) {
                    args.iter_mut()
                        .for_each(|own| own[0] = Estimate::exact(Scalar::from(step).into()));
                    for (k, next) in self.among(&op.body, devices, &args, |k| step < counts[k])? {
                        args[k].splice(1..=count, next);
                    }
                }
                Ok(args.iter().map(|own| own[1..=count].to_vec()).collect())
            }
            Op::While(op) => loop {
                let running: Vec<_> = self
                    .graph(&op.cond, devices, args.clone())?
                    .iter()
                    .map(|own| decided(&own[0]))
                    .try_collect()?;
                if !running.contains(&1) {
                    return Ok(args.iter().map(|own| own[..count].to_vec()).collect());
                }
                for (k, next) in self.among(&op.body, devices, &args, |k| running[k] == 1)? {
                    args[k].splice(..count, next);
                }
            },
            Op::If(op) => {
                let chosen: Vec<_> = args
                    .iter_mut()
                    .map(|own| decided(&own.remove(0)))
                    .try_collect()?;
                let then = self.among(&op.then, devices, &args, |k| chosen[k] == 1)?;
                let otherwise = self.among(&op.otherwise, devices, &args, |k| chosen[k] == 0)?;
                Ok(then
                    .into_iter()
                    .merge_by(otherwise, |a, b| a.0 < b.0)
                    .map(|(_, results)| results)
                    .collect())
            }
            Op::Recurrence(op) if op.shape[op.dim] > 0 && !devices.is_empty() => {
                let steps = recurrence::unrolled(op, &args[0]).expect("the steps are well typed");
                self.graph(&steps, devices, args)
            }
            Op::Transform(Transform::StopGradient) => Ok(args),
            Op::Transform(Transform::Vmap { in_axes, body }) => {
                self.vmap(node, in_axes, body, devices, &args)
            }
            Op::Transform(Transform::Collective { axes, kind }) => {
                self.collective(axes, kind, devices, &args)
            }
            Op::Transform(Transform::HaloExchange(op)) => args
                .iter()
                .map(|own| Ok(vec![self.halo_exchange(op, own)?]))
                .collect(),
            Op::Transform(Transform::ShardMap {
                in_specs,
                out_specs,
                body,
                ..
            }) => args
                .iter()
                .map(|own| self.shard_map(node, in_specs, out_specs, body, own))
                .collect(),
            _ => Ok(args
                .iter()
                .map(|own| estimate::evaluate(node, own, self.may_fuse))
                .collect()),
        }
    }

    /// Runs a graph on the chosen devices, and gives each one's position with its results.
    fn among(
        &self,
        graph: &Graph,
        devices: &[Rank],
        args: &[Tuple],
        chosen: impl Fn(usize) -> bool,
    ) -> Outcome<Vec<(usize, Tuple)>> {
        let (positions, devices, args): (Vec<_>, Vec<_>, Vec<_>) = (0..devices.len())
            .filter(|&k| chosen(k))
            .map(|k| (k, devices[k], args[k].clone()))
            .multiunzip();
        Ok(izip!(positions, self.graph(graph, &devices, args)?).collect())
    }

    fn vmap(
        &self,
        node: &Node,
        in_axes: &[Option<usize>],
        body: &Graph,
        devices: &[Rank],
        args: &[Tuple],
    ) -> Outcome<Vec<Tuple>> {
        let lane_types = body.param_types();
        let run = |lane: i64| {
            let of_lane = |(arg, axis, ty): (&Estimate, &Option<usize>, &irc_ir::ArrayType)| {
                let Some(dim) = *axis else {
                    return Ok(arg.clone());
                };
                let place = arg
                    .value
                    .ty()
                    .bounds()
                    .with(dim, Interval::new(lane, lane + 1));
                self.formula(std::slice::from_ref(arg), |b, x| {
                    b.reshape(b.slice(x[0], &place)?, &ty.shape)
                })
            };
            let args = args
                .iter()
                .map(|own| izip!(own, in_axes, &lane_types).map(of_lane).collect())
                .try_collect()?;
            self.graph(body, devices, args)
        };
        let lanes: Vec<_> = (0..node.types[0].shape[0]).map(run).try_collect()?;
        let stack = |device: usize, k: usize| {
            let ty = &node.types[k];
            let parts = lanes
                .iter()
                .map(|lane| lane[device][k].clone())
                .collect_vec();
            let places =
                (0..ty.shape[0]).map(|lane| ty.bounds().with(0, Interval::new(lane, lane + 1)));
            self.assemble(ty, &parts, places)
        };
        (0..devices.len())
            .map(|device| (0..node.types.len()).map(|k| stack(device, k)).collect())
            .collect()
    }

    /// An array that has the elements of each part at its place.
    fn assemble(
        &self,
        ty: &irc_ir::ArrayType,
        parts: &[Estimate],
        places: impl Iterator<Item = IndexBox>,
    ) -> Outcome<Estimate> {
        self.formula(parts, |b, parts| {
            let laid = izip!(places, parts)
                .map(|(place, &part)| Ok((place.clone(), b.reshape(part, &place.shape())?)));
            if ty.is_empty() {
                b.zeros(ty)
            } else {
                b.overlay(&ty.shape, laid.collect::<irc_ir::Result<Vec<_>>>()?)
            }
        })
    }
}

/// A count or a condition.
fn decided(scalar: &Estimate) -> Outcome<i64> {
    scalar
        .is_exact()
        .then(|| scalar.value.get(0).to_int() as i64)
        .ok_or(Undecided)
}
