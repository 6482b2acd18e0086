//! All values of a graph and of its bodies as one flat network, along whose edges mesh axes spread.

use irc_ir::{Graph, Mesh, MeshAxis, Module, Node, Op, Shape, Sharding, SourceLoc, ValueId};
use itertools::{Itertools, izip};

use super::coarse::coarsens;
use super::rules::{Factor, Port, aligned, links};
use crate::facts::Facts;
use crate::ffts::Route;
use crate::rewrite::Signature;

/// An edge in a loop counts as carrying `2^LOOP_WEIGHT` times its bytes, so that data moves before
/// the loop instead.
const LOOP_WEIGHT: u32 = 8;

/// A value. They are numbered in the order of the nodes, a node's results before its bodies'
/// values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Slot(usize);

impl Slot {
    pub fn index(self) -> usize {
        self.0
    }
}

struct State {
    shape: Shape,
    sharding: Sharding,
    fixed: bool,
    /// How many leading dimensions may take axes.
    open: usize,
    /// Leads to the slot that stands for all the values that must agree with this one.
    leader: Slot,
}

/// What an edge would gather, if its two ends were split differently.
pub(super) struct Read {
    /// The dimensions of the source along which its elements differ and would be fetched.
    pub dims: Vec<usize>,
    pub bytes: i64,
    pub loc: SourceLoc,
}

pub(super) struct Edge {
    pub from: Slot,
    pub to: Slot,
    pub factors: Vec<Factor>,
    /// Set if mesh axes change dimensions on the way.
    pub route: Option<Route>,
    /// Whether it may lead to a coarser grid.
    pub coarsens: bool,
    /// The logarithm of the bytes that it carries, so that near sizes tie.
    pub weight: u32,
    /// `None` if the user asked for the move, or it takes a small part of the source.
    pub read: Option<Read>,
}

pub(super) struct Network {
    slots: Vec<State>,
    /// Between leaders.
    pub edges: Vec<Edge>,
}

/// One graph's place in the network.
struct GraphSlots<'a> {
    graph: &'a Graph,
    facts: Vec<Facts>,
    /// For each node, the slot of its first result.
    first: Vec<usize>,
    loops: u32,
}

impl GraphSlots<'_> {
    fn slot(&self, value: ValueId) -> Slot {
        Slot(self.first[value.node.index()] + value.position())
    }

    fn footprint(&self, value: ValueId) -> i64 {
        self.facts[value.node.index()].footprint(self.graph.ty(value))
    }

    /// An edge that carries `bytes` of `from` to `reader`. Dimensions outside the factors stay put
    /// if `in_place`.
    fn edge(
        &self,
        reader: &Node,
        from: ValueId,
        to: Slot,
        factors: Vec<Factor>,
        bytes: i64,
        in_place: bool,
    ) -> Edge {
        let fetched = |dim: &usize| {
            self.facts[from.node.index()].varies_along(*dim)
                && (!in_place || factors.iter().any(|[dims, _]| dims.contains(dim)))
        };
        let dims = (0..self.graph.ty(from).ndim()).filter(fetched).collect();
        let unasked = 2 * bytes > self.footprint(from) && !matches!(reader.op, Op::Shard(_));
        let read = unasked.then(|| Read {
            dims,
            bytes,
            loc: reader.loc.clone(),
        });
        let weight = bytes
            .checked_ilog2()
            .map_or(0, |bits| 1 + bits + LOOP_WEIGHT * self.loops);
        Edge {
            from: self.slot(from),
            to,
            factors,
            route: None,
            coarsens: coarsens(self.graph, reader),
            weight,
            read,
        }
    }
}

impl Network {
    pub fn new(module: &Module) -> Self {
        let graph = &module.graph;
        let mut network = Self {
            slots: Vec::new(),
            edges: Vec::new(),
        };
        let slots = network.add_graph(graph, 0);
        let params = izip!(graph.params(), &module.complex.inputs);
        let results = izip!(graph.results(), &module.complex.outputs);
        for (&port, _) in params.chain(results).filter(|(_, is_complex)| **is_complex) {
            network.keep_parts_together(slots.slot(port));
        }
        for k in 0..network.edges.len() {
            let Edge { from, to, .. } = network.edges[k];
            (network.edges[k].from, network.edges[k].to) =
                (network.leader(from), network.leader(to));
        }
        network
    }

    fn add_graph<'a>(&mut self, graph: &'a Graph, loops: u32) -> GraphSlots<'a> {
        let mut slots = GraphSlots {
            graph,
            facts: Facts::of_graph(graph),
            first: Vec::new(),
            loops,
        };
        for (id, node) in graph.nodes() {
            slots.first.push(self.slots.len());
            for (ty, declared) in izip!(&node.types, &node.shardings) {
                let fixed = if let Op::Shard(sharding) = &node.op {
                    Some(sharding)
                } else {
                    declared.as_ref()
                };
                let given = fixed.map_or(&[][..], |sharding| &sharding.0);
                let open = ty.ndim() - given.len();
                let sharding = Sharding([&Sharding::replicated(open).0, given].concat());
                self.slots.push(State {
                    shape: ty.shape.clone(),
                    sharding,
                    fixed: fixed.is_some(),
                    open,
                    leader: Slot(self.slots.len()),
                });
            }
            let results = graph.values(id).collect_vec();
            match Signature::of(&node.op) {
                Some(signature) => self.add_control(&slots, node, &results, signature),
                None => self.add_op(&slots, node, &results),
            }
        }
        slots
    }

    fn add_op(&mut self, slots: &GraphSlots, node: &Node, results: &[ValueId]) {
        for link in links(slots.graph, node) {
            let from = node.operands[link.from];
            let to = match link.to {
                Port::Operand(k) => node.operands[k],
                Port::Result(k) => results[k],
            };
            // An op that makes less than it is given can do so first, and move the lesser.
            let bytes = slots.footprint(from).min(slots.footprint(to));
            let to = slots.slot(to);
            self.edges.push(Edge {
                route: link.route,
                ..slots.edge(node, from, to, link.factors, bytes, link.in_place)
            });
        }
    }

    /// State is split one way throughout a loop, and a branch's results one way on both sides.
    /// Operands may differ from the parameters, as they move only once.
    fn add_control(
        &mut self,
        outer: &GraphSlots,
        node: &Node,
        results: &[ValueId],
        signature: Signature,
    ) {
        let loops = outer.loops + u32::from(!matches!(node.op, Op::If(_)));
        let mut entries: Vec<Slot> = Vec::new();
        for (body, yields) in Signature::bodies(&node.op) {
            let inner = self.add_graph(body, loops);
            let params = body.params()[signature.counters..]
                .iter()
                .map(|&param| inner.slot(param))
                .collect_vec();
            izip!(&entries, &params).for_each(|(&a, &b)| self.unite(a, b));
            izip!(results, &params[..signature.state])
                .for_each(|(&a, &b)| self.unite(outer.slot(a), b));
            if yields {
                izip!(results, body.results())
                    .for_each(|(&a, &b)| self.unite(outer.slot(a), inner.slot(b)));
            }
            entries = params;
        }
        for (&from, to) in izip!(&node.operands[signature.controls..], entries) {
            let factors = aligned(outer.graph.ty(from).ndim());
            self.edges
                .push(outer.edge(node, from, to, factors, outer.footprint(from), false));
        }
    }

    /// A device must have both parts of a complex number, which are the last dimension.
    fn keep_parts_together(&mut self, slot: Slot) {
        let leader = self.leader(slot);
        let state = &mut self.slots[leader.0];
        state.open = state.open.min(state.shape.len() - 1);
    }

    fn leader(&self, mut slot: Slot) -> Slot {
        while self.slots[slot.0].leader != slot {
            slot = self.slots[slot.0].leader;
        }
        slot
    }

    /// Two fixed values stay apart.
    fn unite(&mut self, a: Slot, b: Slot) {
        let [a, b] = [a, b].map(|slot| self.leader(slot));
        match (self.slots[a.0].fixed, self.slots[b.0].fixed) {
            (_, false) => self.slots[b.0].leader = a,
            (false, true) => self.slots[a.0].leader = b,
            (true, true) => {}
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn fixed_slots(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().positions(|state| state.fixed).map(Slot)
    }

    pub fn sharding(&self, slot: Slot) -> &Sharding {
        &self.slots[self.leader(slot).0].sharding
    }

    pub fn set_sharding(&mut self, slot: Slot, sharding: Sharding) {
        let leader = self.leader(slot);
        self.slots[leader.0].sharding = sharding;
    }

    pub fn shape(&self, slot: Slot) -> &Shape {
        &self.slots[slot.0].shape
    }

    pub fn is_fixed(&self, slot: Slot) -> bool {
        self.slots[self.leader(slot).0].fixed
    }

    /// One for each slot, in order.
    pub fn shardings(&self) -> impl Iterator<Item = &Sharding> {
        (0..self.slots.len()).map(|k| self.sharding(Slot(k)))
    }

    /// Offers one end's axes to the other, and returns that end if it took any. A dimension takes
    /// axes that extend its own and that its value does not use yet, so each value changes only a
    /// few times.
    pub fn spread(&mut self, mesh: &Mesh, edge: usize, forwards: bool) -> Option<Slot> {
        let edge = &self.edges[edge];
        let (source, target) = if forwards {
            (edge.from, edge.to)
        } else {
            (edge.to, edge.from)
        };
        let landed = edge.route.as_ref().map(|route| {
            let start = &self.slots[source.0].sharding;
            match forwards {
                true => route.landing(mesh, start),
                false => route.reversed().landing(mesh, start),
            }
        });
        let mut changed = None;
        for factor in &edge.factors {
            let giving = &factor[usize::from(!forwards)];
            let taking = &factor[usize::from(forwards)];
            if taking[0] >= self.slots[target.0].open {
                continue;
            }
            let given = &landed.as_ref().unwrap_or(&self.slots[source.0].sharding).0;
            let offer: Vec<MeshAxis> = giving
                .iter()
                .flat_map(|&dim| given[dim].iter().copied())
                .collect();
            let sharding = &mut self.slots[target.0].sharding;
            for &axis in offer
                .strip_prefix(&sharding.0[taking[0]][..])
                .unwrap_or_default()
            {
                if sharding.axes().contains(&axis) {
                    break;
                }
                sharding.0[taking[0]].push(axis);
                changed = Some(target);
            }
        }
        changed
    }
}
