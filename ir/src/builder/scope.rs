//! The nodes of the graphs that a [`Builder`](super::Builder) has open.

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Body, Value};
use crate::{ArrayType, Error, Graph, Node, Op, Result, Scalar, Sharding, SourceLoc, ValueId};

/// A node of a graph that is being built.
#[derive(Debug)]
pub struct Definition {
    pub op: Op,
    pub operands: SmallVec<[Value; 3]>,
    /// One a result.
    pub types: Vec<ArrayType>,
    pub loc: SourceLoc,
    /// Its results are numbered from this one.
    first: Value,
}

impl Definition {
    pub fn results(&self) -> impl Iterator<Item = Value> + use<> {
        let first = self.first.0;
        (first..first + self.types.len() as u32).map(Value)
    }

    /// Which of its results `value` is.
    pub fn position(&self, value: Value) -> usize {
        value.index() - self.first.index()
    }
}

/// A node, as far as that decides its values.
struct Computation(Rc<Definition>);

impl Computation {
    fn key(&self) -> (&Op, SmallVec<[Value; 3]>) {
        let mut operands = self.0.operands.clone();
        if matches!(self.0.op, Op::Map(op) if op.commutes()) {
            operands.sort();
        }
        (&self.0.op, operands)
    }
}

impl PartialEq for Computation {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Computation {}

impl Hash for Computation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// What is known of one [`Value`].
pub(super) struct Record {
    pub definition: Rc<Definition>,
    /// The scalar that fills it.
    pub splat: Option<Scalar>,
    pub sharding: Option<Sharding>,
    /// Its place in its graph, once that is closed.
    id: Option<ValueId>,
}

/// One open graph.
#[derive(Default)]
struct Scope {
    nodes: Vec<Rc<Definition>>,
    /// Empty unless equal nodes are merged.
    computations: FxHashMap<Computation, ()>,
}

pub(super) struct Scopes {
    /// Outermost first.
    open: Vec<Scope>,
    /// One for each [`Value`].
    pub records: Vec<Record>,
    /// The place of the nodes and errors that follow.
    pub loc: SourceLoc,
    merges: bool,
}

impl Scopes {
    pub fn new(merges: bool) -> Self {
        Self {
            open: vec![Scope::default()],
            records: Vec::new(),
            loc: SourceLoc::default(),
            merges,
        }
    }

    pub fn ty(&self, value: Value) -> &ArrayType {
        let definition = &self.records[value.index()].definition;
        &definition.types[definition.position(value)]
    }

    /// Checks that the graphs of these values are still open.
    pub fn check_visible(&self, values: &[Value]) -> Result<()> {
        let is_closed = |value: &Value| self.records[value.index()].id.is_some();
        if values.iter().any(is_closed) {
            return Err(Error::new("an array is used outside the body that made it").at(&self.loc));
        }
        Ok(())
    }

    /// Appends a node to the innermost graph, if its type rule allows.
    pub fn append(&mut self, op: Op, operands: &[Value]) -> Result<Rc<Definition>> {
        self.check_visible(operands)?;
        let args: SmallVec<[_; 4]> = operands.iter().map(|&value| self.ty(value)).collect();
        let types = op.result_types(&args);
        drop(args);
        let definition = Rc::new(Definition {
            op,
            operands: operands.into(),
            types: types.map_err(|error| error.at(&self.loc))?,
            loc: self.loc.clone(),
            first: Value(self.records.len() as u32),
        });

        let scope = self.open.last_mut().expect("the outermost stays open");
        if self.merges && !matches!(definition.op, Op::Param(_)) {
            match scope.computations.entry(Computation(definition.clone())) {
                Entry::Occupied(equal) => return Ok(equal.key().0.clone()),
                Entry::Vacant(entry) => entry.insert(()),
            };
        }
        scope.nodes.push(definition.clone());
        let splat = match &definition.op {
            Op::Constant(array) => array.splat(),
            Op::View(_) | Op::Reshape(_) => self.records[operands[0].index()].splat,
            _ => None,
        };
        self.records.extend(definition.results().map(|_| Record {
            definition: definition.clone(),
            splat,
            sharding: None,
            id: None,
        }));
        Ok(definition)
    }

    pub fn open(&mut self) {
        self.open.push(Scope::default());
    }

    /// Makes a graph of the innermost scope. What it reads from the others becomes its captures.
    pub fn close(&mut self, results: &[Value]) -> Body {
        let scope = self.open.pop().expect("each scope is closed once");
        let mut graph = Graph::default();
        let mut captured = FxHashMap::default();
        let mut captures = Vec::new();
        let mut resolve = |this: &Self, graph: &mut Graph, value: Value, loc: &SourceLoc| {
            let capture = || {
                captures.push(value);
                graph.add_param(this.ty(value).clone(), loc)
            };
            let own = this.records[value.index()].id;
            own.unwrap_or_else(|| *captured.entry(value).or_insert_with(capture))
        };
        for definition in &scope.nodes {
            let operands = definition
                .operands
                .iter()
                .map(|&value| resolve(self, &mut graph, value, &definition.loc))
                .collect();
            let records = &mut self.records[definition.first.index()..][..definition.types.len()];
            let node = graph.push(Node {
                op: definition.op.clone(),
                operands,
                types: definition.types.clone(),
                shardings: records.iter_mut().map(|r| r.sharding.take()).collect(),
                loc: definition.loc.clone(),
            });
            for (position, record) in records.iter_mut().enumerate() {
                record.id = Some(node.result(position));
            }
        }
        let results = results
            .iter()
            .map(|&value| resolve(self, &mut graph, value, &self.loc))
            .collect();
        graph.set_results(results);
        Body { graph, captures }
    }
}
