//! Functions as data: what a trace gives, and what a `program.json` holds.

use std::fmt;
use std::path::Path;

use irc_ir::{Module, SourceLoc, ensure};
use irc_readers::program::{self, Input, Operand, Operation};
use irc_runtime::{file_error, write_atomically};
use itertools::{Itertools, izip};

use crate::error::caller;
use crate::trace::{Trace, attempt, flatten, or_poisoned};
use crate::{Array, ArrayType, Result, Traced};

/// A function with fixed input types, from [`Jit::trace`](crate::Jit::trace) or from a
/// `program.json`.
///
/// It displays as its graph. A saved one runs without Rust, under `irc run`.
///
/// ```
/// use irc::prelude::*;
///
/// let compiler = Compiler::new()?;
/// let program = compiler.jit(|u: Array| u * u).trace(ArrayType::new(DType::F64, [3], []))?;
/// assert!(program.to_string().contains("mul %input, %input : f64[3]"));
///
/// let square = Program::from_json(&program.to_json())?;
/// let norm = compiler.jit(move |u: Array| square.inline(u)[0].sum().sqrt());
/// assert_eq!(norm.call(compiler.array(&[2.0, 3.0, 6.0], [])?)?.to_scalar::<f64>()?, 7.0);
/// # Ok::<(), irc::Error>(())
/// ```
#[derive(Clone)]
pub struct Program {
    source: program::Ast,
    module: Module,
}

impl Program {
    pub(crate) fn new(source: program::Ast) -> Result<Self> {
        Ok(Self {
            module: source.desugar(None)?,
            source,
        })
    }

    #[cfg(test)]
    pub(crate) fn module(&self) -> &Module {
        &self.module
    }

    /// Reads and checks a `program.json`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(file_error("read", path))?;
        Self::new(program::Ast::from_json(
            &path.display().to_string(),
            &bytes,
        )?)
    }

    /// Reads and checks the text of a `program.json`.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::new(program::Ast::from_json("<text>", text.as_bytes())?)
    }

    /// Writes it as a `program.json`, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(write_atomically(path.as_ref(), self.to_json().as_bytes())?)
    }

    /// The text of its `program.json`.
    pub fn to_json(&self) -> String {
        self.source.to_json()
    }

    /// Its graph in Graphviz's language.
    pub fn to_dot(&self) -> String {
        self.module.to_dot()
    }

    /// The name and size of each axis of the mesh that it was written for, as
    /// [`CompilerBuilder::mesh`](crate::CompilerBuilder::mesh) takes them.
    pub fn mesh(&self) -> Vec<(&str, usize)> {
        crate::types::mesh_axes(&self.module.mesh)
    }

    /// The name and type of each input, in order. One that declares no sharding shows as
    /// replicated.
    ///
    /// In a traced program a name is the leaf's path, such as `params.dt`, or `input0` for the
    /// first of a tuple.
    pub fn inputs(&self) -> Vec<(&str, ArrayType)> {
        let Module {
            mesh,
            inputs,
            graph,
            ..
        } = &self.module;
        let ty = |&param| {
            ArrayType::from_ir(
                mesh,
                graph.ty(param),
                &graph.sharding(param).cloned().unwrap_or_default(),
            )
        };
        izip!(
            inputs.iter().map(String::as_str),
            graph.params().iter().map(ty)
        )
        .collect()
    }

    /// The name of each output, in order. In a traced program, one whose path an input has too ends
    /// in `_out`.
    pub fn outputs(&self) -> Vec<&str> {
        self.module.outputs.iter().map(String::as_str).collect()
    }

    /// Inside a traced function, applies the program to the leaves of `args`, and returns its
    /// outputs.
    #[track_caller]
    pub fn inline(&self, args: impl Traced) -> Vec<Array> {
        self.inline_at(&args, &caller())
    }

    pub(crate) fn inline_at(&self, args: &impl Traced, loc: &SourceLoc) -> Vec<Array> {
        let results = attempt(loc, |trace| self.replay(trace, &flatten(args).1));
        or_poisoned(results)
            .take(self.module.outputs.len())
            .collect()
    }

    fn replay(&self, trace: &Trace, args: &[Array]) -> irc_ir::Result<Vec<Array>> {
        let tracer = &trace.tracer;
        let inputs = &self.source.inputs;
        ensure!(
            args.len() == inputs.len(),
            "the program has {} inputs, but is given {}",
            inputs.len(),
            args.len()
        );
        let admit = |(Input { name, ty, sharding }, var): (&Input, _)| {
            ensure!(
                tracer.ty(var) == *ty,
                "the input {:?} is {ty}, but is given {}",
                name.text,
                tracer.ty(var)
            );
            let Some(sharding) = sharding.clone() else {
                return Ok(var);
            };
            Ok(tracer.apply(
                Operation::Shard { sharding },
                &[Operand::Value(var)],
                Vec::new(),
                &name.loc,
            )?[0])
        };
        let args: Vec<_> = izip!(inputs, trace.vars(args)?).map(admit).try_collect()?;
        Ok(trace.arrays(&tracer.replay(&self.source, &args)?))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.module.fmt(f)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Program")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish()
    }
}
