//! Builds graphs, nested bodies included. Readers, tracing and passes all go through it.
//!
//! Methods take `&self`, so that formulae nest. A value of an enclosing graph may be used inside a
//! body, and becomes one of its captures.

mod control;
mod formula;
mod indexed;
mod movement;
mod special;

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::{
    ArrayType, Error, Graph, Node, Op, Result, Scalar, Shape, Sharding, SourceLoc, ValueId, ensure,
};

/// An array in a [`Builder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(u32);

/// A finished nested graph. Its parameters are the declared ones, then one for each capture.
#[derive(Clone, Debug)]
pub struct Body {
    pub graph: Graph,
    pub captures: Vec<Value>,
}

/// A graph that is being built.
#[derive(Default)]
struct Scope {
    graph: Graph,
    /// Its own values, and those that it has captured.
    ids: FxHashMap<Value, ValueId>,
    captures: Vec<Value>,
}

struct State {
    /// Outermost first.
    scopes: Vec<Scope>,
    /// For each [`Value`], its type, and the scalar that fills it if that is known.
    values: Vec<(ArrayType, Option<Scalar>)>,
    loc: SourceLoc,
}

impl State {
    fn innermost(&mut self) -> &mut Scope {
        self.scopes
            .last_mut()
            .expect("the outermost scope stays open")
    }

    /// The id of `value` in the innermost graph, which captures it if need be.
    fn resolve(&mut self, value: Value) -> Result<ValueId> {
        if let Some(&id) = self.innermost().ids.get(&value) {
            return Ok(id);
        }
        if !self
            .scopes
            .iter()
            .any(|scope| scope.ids.contains_key(&value))
        {
            return Err(Error::new("an array is used outside the body that made it").at(&self.loc));
        }
        let param = Op::Param(self.values[value.0 as usize].0.clone());
        let loc = self.loc.clone();
        let scope = self.innermost();
        let id = scope.graph.add(param, &[], &loc)?.result(0);
        scope.ids.insert(value, id);
        scope.captures.push(value);
        Ok(id)
    }
}

pub struct Builder(RefCell<State>);

impl Default for Builder {
    fn default() -> Self {
        Self(RefCell::new(State {
            scopes: vec![Scope::default()],
            values: Vec::new(),
            loc: SourceLoc::default(),
        }))
    }
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the place of the nodes and errors that follow.
    pub fn set_loc(&self, loc: &SourceLoc) {
        self.0.borrow_mut().loc = loc.clone();
    }

    pub fn loc(&self) -> SourceLoc {
        self.0.borrow().loc.clone()
    }

    /// How many values it has made, in all its graphs.
    pub fn value_count(&self) -> usize {
        self.0.borrow().values.len()
    }

    pub fn ty(&self, value: Value) -> ArrayType {
        self.0.borrow().values[value.0 as usize].0.clone()
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.ty(value).shape
    }

    /// The scalar that fills `value`, if it is a uniform constant or a view of one.
    pub fn splat(&self, value: Value) -> Option<Scalar> {
        self.0.borrow().values[value.0 as usize].1
    }

    /// Appends a node to the innermost graph, and returns its results.
    pub fn node(&self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        let splat = match &op {
            Op::Constant(array) => array.splat(),
            Op::View(_) | Op::Reshape(_) => {
                operands.first().and_then(|&operand| self.splat(operand))
            }
            _ => None,
        };
        let state = &mut *self.0.borrow_mut();
        let ids: Vec<_> = operands
            .iter()
            .map(|&value| state.resolve(value))
            .try_collect()?;
        let scope = state
            .scopes
            .last_mut()
            .expect("the outermost scope stays open");
        let node = scope.graph.add(op, &ids, &state.loc)?;
        let results = scope.graph.values(node).map(|id| {
            let value = Value(state.values.len() as u32);
            state.values.push((scope.graph.ty(id).clone(), splat));
            scope.ids.insert(value, id);
            value
        });
        Ok(results.collect())
    }

    /// Appends a node that has one result.
    pub fn op(&self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.node(op, operands)?[0])
    }

    /// Adds a parameter to the outermost graph.
    pub fn param(&self, ty: ArrayType) -> Result<Value> {
        self.op(Op::Param(ty), &[])
    }

    /// Records the sharding of a value of the innermost graph.
    pub fn set_sharding(&self, value: Value, sharding: Option<Sharding>) -> Result<()> {
        let mut state = self.0.borrow_mut();
        let id = state.resolve(value)?;
        state.innermost().graph.set_sharding(id, sharding);
        Ok(())
    }

    /// Builds a nested graph. The builder's place is the same afterwards as before.
    pub fn body(
        &self,
        params: &[ArrayType],
        build: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
    ) -> Result<Body> {
        let loc = self.loc();
        self.0.borrow_mut().scopes.push(Scope::default());
        let params: Result<Vec<_>> = params.iter().map(|ty| self.param(ty.clone())).collect();
        let built = params
            .and_then(|params| build(&params))
            .and_then(|results| self.set_results(&results));
        let scope = self.0.borrow_mut().scopes.pop().expect("pushed above");
        self.set_loc(&loc);
        built.map(|()| Body {
            graph: scope.graph,
            captures: scope.captures,
        })
    }

    fn set_results(&self, results: &[Value]) -> Result<()> {
        let mut state = self.0.borrow_mut();
        let ids = results
            .iter()
            .map(|&value| state.resolve(value))
            .try_collect()?;
        state.innermost().graph.set_results(ids);
        Ok(())
    }

    pub fn finish(self, results: &[Value]) -> Result<Graph> {
        self.set_results(results)?;
        Ok(self.0.into_inner().scopes.swap_remove(0).graph)
    }

    /// Appends a copy of `node` with new operands, keeping its shardings.
    pub fn copy(&self, node: &Node, operands: &[Value]) -> Result<Vec<Value>> {
        let results = self.node(node.op.clone(), operands)?;
        for (&value, sharding) in results.iter().zip(&node.shardings) {
            self.set_sharding(value, sharding.clone())?;
        }
        Ok(results)
    }

    /// Appends the live nodes of `graph`, applied to `args`.
    pub fn inline(&self, graph: &Graph, args: &[Value]) -> Result<Vec<Value>> {
        self.rewrite(graph, args, |node, operands| self.copy(node, operands))
    }

    /// Walks the live nodes of `graph`, other than parameters, and lets `rule` replace each, at
    /// that node's place. `T` is whatever the caller tracks for a value: a [`Value`], or one with
    /// its tangent or batch axis.
    pub fn rewrite<T: Clone>(
        &self,
        graph: &Graph,
        args: &[T],
        mut rule: impl FnMut(&Node, &[T]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        ensure!(
            args.len() == graph.params().len(),
            "takes {} arguments, not {}",
            graph.params().len(),
            args.len()
        );
        let live = graph.live_nodes();
        let loc = self.loc();
        let mut made: Vec<Vec<T>> = vec![Vec::new(); graph.node_count()];
        for (param, arg) in graph.params().iter().zip(args) {
            made[param.node.index()].push(arg.clone());
        }
        let lookup = |made: &[Vec<T>], ids: &[ValueId]| {
            ids.iter()
                .map(|id| made[id.node.index()][id.position()].clone())
                .collect_vec()
        };
        for (id, node) in graph
            .nodes()
            .filter(|(id, node)| live[id.index()] && !matches!(node.op, Op::Param(_)))
        {
            self.set_loc(&node.loc);
            made[id.index()] =
                rule(node, &lookup(&made, &node.operands)).map_err(|error| error.at(&node.loc))?;
        }
        self.set_loc(&loc);
        Ok(lookup(&made, graph.results()))
    }

    /// A new graph with the parameters of `graph`, whose results `build` makes from them.
    pub fn rebuild(
        graph: &Graph,
        build: impl FnOnce(&Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Graph> {
        let b = Builder::new();
        let copy = |param: &ValueId| {
            b.set_loc(&graph.node(param.node).loc);
            Ok(b.copy(graph.node(param.node), &[])?[0])
        };
        let params: Vec<_> = graph.params().iter().map(copy).collect::<Result<_>>()?;
        let results = build(&b, &params)?;
        b.finish(&results)
    }
}
