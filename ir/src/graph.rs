//! The dataflow graph. It only grows, and a node follows its operands, so node order is a
//! topological order. A pass makes a new graph rather than edit one.

use std::hash::{Hash, Hasher};

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use smallvec::SmallVec;

use crate::{ArrayType, ComplexPorts, Mesh, Op, Result, Sharding, SourceLoc};

/// A node of one [`Graph`]. Ids are ordered as the nodes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    /// Its position, for tables with one entry a node.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn result(self, k: usize) -> ValueId {
        ValueId {
            node: self,
            result: k as u32,
        }
    }
}

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId {
    pub node: NodeId,
    result: u32,
}

impl ValueId {
    /// Which of its node's results it is.
    pub fn position(self) -> usize {
        self.result as usize
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub operands: SmallVec<[ValueId; 3]>,
    /// One a result.
    pub types: Vec<ArrayType>,
    /// One a result. Before `propagate-sharding`, only declared inputs have one; after it, every
    /// value does.
    pub shardings: Vec<Option<Sharding>>,
    pub loc: SourceLoc,
}

/// A function from arrays to arrays. Equality and hashing ignore source locations.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// An edge runs from a producer to a consumer, and holds the position of the operand.
    nodes: DiGraph<Node, u32>,
    params: Vec<ValueId>,
    results: Vec<ValueId>,
}

impl Graph {
    /// Appends a node, if its type rule allows.
    pub fn add(&mut self, op: Op, operands: &[ValueId], loc: &SourceLoc) -> Result<NodeId> {
        let args: SmallVec<[_; 4]> = operands.iter().map(|&value| self.ty(value)).collect();
        let types = op.result_types(&args).map_err(|error| error.at(loc))?;
        drop(args);
        Ok(self.push(Node {
            op,
            operands: operands.into(),
            shardings: vec![None; types.len()],
            types,
            loc: loc.clone(),
        }))
    }

    /// Appends a parameter, of a type that has been checked.
    pub(crate) fn add_param(&mut self, ty: ArrayType, loc: &SourceLoc) -> ValueId {
        let node = self.push(Node {
            op: Op::Param(ty.clone()),
            operands: SmallVec::new(),
            types: vec![ty],
            shardings: vec![None],
            loc: loc.clone(),
        });
        node.result(0)
    }

    /// Appends a node whose types are those that its type rule gives.
    pub(crate) fn push(&mut self, node: Node) -> NodeId {
        let id = NodeId(self.node_count() as u32);
        if matches!(node.op, Op::Param(_)) {
            self.params.push(id.result(0));
        }
        let operands = node.operands.clone();
        let index = self.nodes.add_node(node);
        for (position, operand) in operands.iter().enumerate() {
            let producer = NodeIndex::new(operand.node.index());
            self.nodes.add_edge(producer, index, position as u32);
        }
        id
    }

    pub fn set_results(&mut self, results: Vec<ValueId>) {
        self.results = results;
    }

    pub fn set_sharding(&mut self, value: ValueId, sharding: Option<Sharding>) {
        self.nodes[NodeIndex::new(value.node.index())].shardings[value.position()] = sharding;
    }

    /// The graphs nested in a node, to be changed without changing their signatures.
    pub fn bodies_mut(&mut self, id: NodeId) -> Vec<&mut Graph> {
        self.nodes[NodeIndex::new(id.index())].op.bodies_mut()
    }

    /// Reorders the parameters: the new `k`th is the old `order[k]`th.
    pub(crate) fn permute_params(&mut self, order: &[usize]) {
        self.params = order.iter().map(|&k| self.params[k]).collect();
    }

    pub fn params(&self) -> &[ValueId] {
        &self.params
    }

    pub fn results(&self) -> &[ValueId] {
        &self.results
    }

    pub fn param_types(&self) -> Vec<ArrayType> {
        self.params
            .iter()
            .map(|&value| self.ty(value).clone())
            .collect()
    }

    pub fn result_types(&self) -> Vec<ArrayType> {
        self.results
            .iter()
            .map(|&value| self.ty(value).clone())
            .collect()
    }

    pub fn node_count(&self) -> usize {
        self.nodes.node_count()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[NodeIndex::new(id.index())]
    }

    /// In topological order.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        (0..self.node_count() as u32).map(|index| (NodeId(index), self.node(NodeId(index))))
    }

    /// The results of a node.
    pub fn values(&self, id: NodeId) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.node(id).types.len()).map(move |k| id.result(k))
    }

    pub fn ty(&self, value: ValueId) -> &ArrayType {
        &self.node(value.node).types[value.position()]
    }

    pub fn sharding(&self, value: ValueId) -> Option<&Sharding> {
        self.node(value.node).shardings[value.position()].as_ref()
    }

    /// Each node that reads `value`, with the position of the operand. Being a result of the graph
    /// is not a use.
    pub fn uses(&self, value: ValueId) -> impl Iterator<Item = (NodeId, usize)> {
        self.nodes
            .edges_directed(NodeIndex::new(value.node.index()), Direction::Outgoing)
            .map(|edge| {
                (
                    NodeId(edge.target().index() as u32),
                    *edge.weight() as usize,
                )
            })
            .filter(move |&(user, position)| self.node(user).operands[position] == value)
    }

    /// Whether `test` holds for any of its nodes, or of those of the bodies within it.
    pub fn contains(&self, test: &impl Fn(&Graph, &Node) -> bool) -> bool {
        self.nodes().any(|(_, node)| {
            test(self, node) || node.op.bodies().iter().any(|body| body.contains(test))
        })
    }

    /// For each node, whether a result of the graph depends on it.
    pub fn live_nodes(&self) -> Vec<bool> {
        let mut live = vec![false; self.node_count()];
        self.results
            .iter()
            .for_each(|value| live[value.node.index()] = true);
        for (id, node) in self.nodes().rev() {
            if live[id.index()] {
                node.operands
                    .iter()
                    .for_each(|value| live[value.node.index()] = true);
            }
        }
        live
    }

    fn structure(&self) -> impl Iterator<Item = (&Op, &[ValueId], &[Option<Sharding>])> {
        self.nodes()
            .map(|(_, node)| (&node.op, &node.operands[..], &node.shardings[..]))
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.params == other.params
            && self.results == other.results
            && self.structure().eq(other.structure())
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.params, &self.results, self.node_count()).hash(state);
        self.structure().for_each(|node| node.hash(state));
    }
}

/// A whole program: a graph, the mesh that it runs on, and the names of its parameters and results.
///
/// A graph with effects has one more result than there are names: its last token.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub mesh: Mesh,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub graph: Graph,
    /// The parameters and results that `split-complex` has [interleaved](ArrayType::interleaved).
    pub complex: ComplexPorts,
}

impl Module {
    /// The same module, with another graph of the same signature.
    pub fn with_graph(&self, graph: Graph) -> Self {
        Self {
            mesh: self.mesh.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            graph,
            complex: self.complex.clone(),
        }
    }
}
