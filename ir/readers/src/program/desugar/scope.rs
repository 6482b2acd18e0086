//! Walks a program, and resolves its names.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Closure, Desugarer, Operand, resolve_sharding};
use crate::program::{Arg, Ast, Body, Input, Name, Node, Operation};
use irc_ir::unknown;
use irc_ir::{Error, Mesh, Module, Result, SourceLoc, Value};

/// Takes a program's ops in turn, as [`Desugarer::apply`] does, and has a `V` for each value.
pub(crate) type Apply<'a, V> =
    dyn Fn(&Operation, &[Operand<V>], Vec<Closure<V>>, &SourceLoc) -> Result<Vec<V>> + 'a;

impl Ast {
    /// The program as primitives and transforms. `mesh` replaces the program's own, and has the
    /// axes that it uses.
    pub fn desugar(&self, mesh: Option<&Mesh>) -> Result<Module> {
        let desugarer = Desugarer::new(mesh.unwrap_or(&self.mesh).clone());
        let args: Vec<_> = self
            .inputs
            .iter()
            .map(|input| desugarer.input(input))
            .try_collect()?;
        let results = self.run(&args, &|op, args, bodies, loc| {
            desugarer.apply(op, args, bodies, loc)
        })?;
        Ok(Module {
            complex: Default::default(),
            inputs: self
                .inputs
                .iter()
                .map(|input| input.name.text.clone())
                .collect(),
            outputs: self.outputs.iter().map(|name| name.text.clone()).collect(),
            graph: desugarer.b.finish(&results)?,
            mesh: desugarer.mesh,
        })
    }

    /// Gives each node to `apply`, starting from one value for each input.
    pub(crate) fn run<V: Copy>(&self, args: &[V], apply: &Apply<V>) -> Result<Vec<V>> {
        let mut scope = Namespace {
            apply,
            outer: None,
            values: FxHashMap::default(),
        };
        self.inputs
            .iter()
            .zip(args)
            .try_for_each(|(input, &value)| scope.define(&input.name, value))?;
        scope.run(&self.nodes, &self.outputs)
    }
}

impl Desugarer {
    /// Adds a parameter to the program.
    pub fn input(&self, Input { name, ty, sharding }: &Input) -> Result<Value> {
        self.b.set_loc(&name.loc);
        let in_input = |error: Error| {
            error
                .context(format_args!("input {:?}", name.text))
                .at(&name.loc)
        };
        let value = self.b.param(ty.clone()).map_err(in_input)?;
        let sharding = sharding
            .as_ref()
            .map(|spec| resolve_sharding(&self.mesh, spec, ty))
            .transpose();
        self.b.advise(value, sharding.map_err(in_input)?.as_ref());
        Ok(value)
    }
}

struct Namespace<'a, V> {
    apply: &'a Apply<'a, V>,
    outer: Option<&'a Namespace<'a, V>>,
    values: FxHashMap<&'a str, V>,
}

impl<'a, V: Copy> Namespace<'a, V> {
    fn define(&mut self, name: &'a Name, value: V) -> Result<()> {
        match self.values.insert(&name.text, value) {
            Some(_) => {
                Err(Error::new(format!("the name {:?} is defined twice", name.text)).at(&name.loc))
            }
            None => Ok(()),
        }
    }

    /// `later` holds the nodes of this scope that have not yet defined their names.
    fn lookup(&self, name: &Name, later: &[Node]) -> Result<V> {
        let scopes = || std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes().find_map(|scope| scope.values.get(name.text.as_str()).copied());
        found.ok_or_else(|| {
            let error = if later
                .iter()
                .flat_map(|node| &node.names)
                .any(|defined| defined.text == name.text)
            {
                Error::new(format!(
                    "the name {:?} is used before it is defined",
                    name.text
                ))
            } else {
                unknown(
                    "name",
                    &name.text,
                    scopes()
                        .flat_map(|scope| scope.values.keys().copied())
                        .sorted(),
                )
            };
            error.at(&name.loc)
        })
    }

    fn run(mut self, nodes: &'a [Node], results: &[Name]) -> Result<Vec<V>> {
        for (position, node) in nodes.iter().enumerate() {
            let values = self.apply(node, &nodes[position..])?;
            node.names
                .iter()
                .zip(values)
                .try_for_each(|(name, value)| self.define(name, value))?;
        }
        results.iter().map(|name| self.lookup(name, &[])).collect()
    }

    fn apply(&self, node: &Node, later: &[Node]) -> Result<Vec<V>> {
        let in_op = |error: Error| error.context(node.op.name()).at(&node.loc);
        let operand = |arg: &Arg| match arg {
            Arg::Name(name) => self.lookup(name, later).map(Operand::Value).map_err(in_op),
            Arg::Literal(literal) => Ok(Operand::Literal(*literal)),
        };
        let args: Vec<_> = node.args.iter().map(operand).try_collect()?;
        let bodies = node
            .bodies
            .iter()
            .map(|body| Closure::new(body.params.len(), |args| self.call(body, args)));
        let values = (self.apply)(&node.op, &args, bodies.collect(), &node.loc)?;
        if values.len() != node.names.len() {
            return Err(in_op(Error::new(format!(
                "has {} names for {} results",
                node.names.len(),
                values.len()
            ))));
        }
        Ok(values)
    }

    fn call(&self, body: &Body, args: &[V]) -> Result<Vec<V>> {
        let mut inner = Namespace {
            apply: self.apply,
            outer: Some(self),
            values: FxHashMap::default(),
        };
        body.params
            .iter()
            .zip(args)
            .try_for_each(|(name, &value)| inner.define(name, value))?;
        inner.run(&body.nodes, &body.results)
    }
}
