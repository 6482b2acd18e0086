//! Maps a syntax tree onto primitives, inlining its calls. It assumes that
//! [`limits`](super::limits) has passed it.
//!
//! Each op's results are checked against their declared types. Small integer results are folded as
//! they are made, because JAX computes even a constant index with several ops, and an index must be
//! seen to be constant.

mod batch_norm;
mod collective;
mod combiner;
mod complex;
mod contraction;
mod control;
mod convolution;
mod custom_call;
mod elementwise;
mod entry;
mod fft;
mod indexed;
mod linalg;
mod manual;
mod meshes;
mod movement;
mod random;
mod reduction;
mod rules;
mod sharding;
mod sort;
mod special;
mod unreduced;
mod window;

use std::cell::{Cell, RefCell};

use itertools::Itertools;
use meshes::Meshes;
use rules::Rule;
use rustc_hash::FxHashMap;
use unreduced::Terms;

pub use entry::{Boundary, Lowered, Port};

use super::limits::MAX_VALUES;
use super::text::{Attributes, ModuleOp, Operation, Region, ValueUse};
use irc_ir::{
    ArrayType, Body, Builder, Error, HostArray, Mesh, MeshAxis, Result, Sharding, SourceLoc, Value,
    bail, ensure, expr, interpret,
};

/// The most elements of a constant that is followed through ops: one index for each dimension of
/// any array.
const MAX_FOLDED: i64 = irc_ir::MAX_NDIM as i64;

pub fn is_supported(op: &Operation) -> bool {
    rules::find(op).is_some()
}

pub fn module(program: &ModuleOp, resized: Option<&Mesh>, boundary: Boundary) -> Result<Lowered> {
    let main = program.main()?;
    let lowering = Lowering {
        program,
        meshes: Meshes::read(program)?,
        constants: RefCell::default(),
        stacks: RefCell::default(),
        device_numbers: RefCell::default(),
        shardings: RefCell::default(),
        terms: RefCell::default(),
        has_blamed: Cell::default(),
    };
    let mesh = lowering.meshes.resized(resized)?;
    lowering
        .main(main, mesh, boundary)
        .map_err(|error| error.at(&main.start.loc()))
}

struct Lowering<'a> {
    program: &'a ModuleOp<'a>,
    meshes: Meshes<'a>,
    /// The values of small constants.
    constants: RefCell<FxHashMap<Value, HostArray>>,
    /// The values that join slabs one element thick, with the dimension and the slabs. JAX makes
    /// indices so.
    stacks: RefCell<FxHashMap<Value, (usize, Vec<Value>)>>,
    /// The values that number the devices along some mesh axes, major first.
    device_numbers: RefCell<FxHashMap<Value, Vec<MeshAxis>>>,
    /// The shardings that the text gives. That of a constant counts only if it is a result.
    shardings: RefCell<FxHashMap<Value, Sharding>>,
    /// The values that are unreduced.
    terms: RefCell<FxHashMap<Value, Terms>>,
    /// Whether the error on its way out already names an op.
    has_blamed: Cell<bool>,
}

/// What the ops of a region can see.
#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<&'a str, Vec<Value>>,
    outer: Option<&'a Scope<'a>>,
    /// The user's line for ops that have none, as in the functions of JAX's own library.
    origin: Option<SourceLoc>,
    /// Inside a manual computation, the mesh axes that it is manual over.
    manual_axes: Option<&'a [MeshAxis]>,
}

impl Scope<'_> {
    fn lookup(&self, ValueUse { name, index }: ValueUse) -> Result<Value> {
        let values = std::iter::successors(Some(self), |scope| scope.outer)
            .find_map(|scope| scope.names.get(name));
        let Some(values) = values else {
            bail!("%{name} is not defined")
        };
        values
            .get(index)
            .copied()
            .ok_or_else(|| Error::new(format!("%{name} has no result #{index}")))
    }
}

/// One op that is being lowered: all that a rule needs.
#[derive(Clone, Copy)]
struct Site<'a> {
    b: &'a Builder,
    op: &'a Operation<'a>,
    attributes: &'a Attributes<'a>,
    args: &'a [Value],
    origin: Option<&'a SourceLoc>,
    scope: &'a Scope<'a>,
    lowering: &'a Lowering<'a>,
    /// The mesh axes along which its result is declared to be unreduced.
    unreduced: &'a [MeshAxis],
    /// Whether `b` is a scratch builder, of whose values `lowering` must keep none.
    is_folding: bool,
}

impl<'a> Lowering<'a> {
    /// Appends the ops of `region`, applied to `args`, and gives what it returns.
    fn region<'s>(
        &self,
        b: &Builder,
        region: &Region<'s>,
        args: &[Value],
        mut scope: Scope<'s>,
    ) -> Result<Vec<Value>> {
        let wanted = region.param_types();
        let given = b.types(args);
        ensure!(
            wanted == given,
            "the body takes ({}) but is given ({})",
            wanted.iter().join(", "),
            given.iter().join(", ")
        );
        scope.names.extend(
            region
                .params
                .iter()
                .zip(args)
                .map(|(&(name, _), &arg)| (name, vec![arg])),
        );
        for (position, op) in region.ops.iter().enumerate() {
            let origin = self.program.origin(op).or_else(|| scope.origin.clone());
            let blame = |error| self.blame(error, op, origin.as_ref());
            let args: Vec<_> = op
                .operands
                .iter()
                .map(|&operand| scope.lookup(operand))
                .try_collect()
                .map_err(blame)?;
            if op.is_return() {
                return Ok(args);
            }
            let attributes = &op.attributes;
            let origin = origin.as_ref();
            let next = region.ops.get(position + 1);
            let unreduced = next.map_or(Vec::new(), |next| self.unreduced_axes(op, next));
            let site = Site {
                unreduced: &unreduced,
                b,
                op,
                attributes,
                args: &args,
                origin,
                scope: &scope,
                lowering: self,
                is_folding: false,
            };
            let mut results = site.lower().map_err(blame)?.into_iter();
            for &(name, count) in &op.results {
                if scope
                    .names
                    .insert(name, results.by_ref().take(count).collect())
                    .is_some()
                {
                    return Err(blame(Error::new(format!("%{name} is defined twice"))));
                }
            }
        }
        bail!("a body does not end with a return")
    }

    /// Makes an error name the innermost op that it passes through, in the text and in the user's
    /// script.
    fn blame(&self, error: Error, op: &Operation, origin: Option<&SourceLoc>) -> Error {
        if self.has_blamed.replace(true) {
            return error;
        }
        let origin = origin
            .map(|origin| format!(" (from {origin})"))
            .unwrap_or_default();
        let blamed = op
            .start
            .error(format!("{}{origin}: {}", op.title(), error.message()))
            .with_kind(error.kind());
        error.help().into_iter().fold(blamed, Error::with_help)
    }
}

impl<'a> Site<'a> {
    fn lower(&self) -> Result<Vec<Value>> {
        let Some(rule) = rules::find(self.op) else {
            bail!(Unsupported: "it is not supported here")
        };
        let named: usize = self.op.results.iter().map(|(_, count)| count).sum();
        ensure!(
            named == self.op.types.len(),
            "names {named} results but declares {}",
            self.op.types.len()
        );
        self.set_loc();
        let results = if let Some(number) = self.device_number()? {
            vec![number]
        } else if let Some(constant) = self.fold(rule)? {
            vec![self.constant(constant)?]
        } else if let Some(sum) = self.term_by_term(rule)? {
            vec![sum]
        } else {
            rule.apply(self)?
        };
        self.check_types(&results)?;
        ensure!(
            self.b.value_count() <= MAX_VALUES,
            Unsupported: "the program is past the limit of {MAX_VALUES} values"
        );
        self.set_loc();
        self.constrain_results(results)
    }

    fn set_loc(&self) {
        self.b
            .set_loc(&self.origin.cloned().unwrap_or_else(|| self.op.start.loc()));
    }

    fn check_types(&self, results: &[Value]) -> Result<()> {
        let made = self.b.types(results);
        let declared = &self.op.types;
        ensure!(
            made == *declared,
            "gives ({}) but declares ({})",
            made.iter().join(", "),
            declared.iter().join(", ")
        );
        Ok(())
    }

    /// The op's one result, if that is a few integers and its operands are known.
    fn fold(&self, rule: Rule) -> Result<Option<HostArray>> {
        let is_index = |ty: &ArrayType| !ty.dtype.is_inexact() && ty.len() <= MAX_FOLDED;
        if !rule.folds() || !self.declared().is_ok_and(is_index) {
            return Ok(None);
        }
        let Some(known) = self
            .args
            .iter()
            .map(|&arg| self.known(arg))
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let b = Builder::new();
        let args: Vec<_> = known
            .into_iter()
            .map(|array| b.constant(array))
            .try_collect()?;
        let scratch = Site {
            b: &b,
            args: &args,
            is_folding: true,
            ..*self
        };
        let results = rule.apply(&scratch)?;
        scratch.check_types(&results)?;
        Ok(interpret(&b.finish(&results)?, &[]).pop())
    }

    fn known(&self, value: Value) -> Option<HostArray> {
        let ty = self.b.ty(value);
        match self.b.splat(value) {
            Some(element) if ty.len() <= MAX_FOLDED => Some(HostArray::from_elements(
                ty.clone(),
                (0..ty.len()).map(|_| element),
            )),
            _ => self.lowering.constants.borrow().get(&value).cloned(),
        }
    }

    fn constant(&self, array: HostArray) -> Result<Value> {
        if let Some(element) = array.splat() {
            return self.b.full(&array.ty().shape, element);
        }
        let copy = (array.ty().len() <= MAX_FOLDED).then(|| array.clone());
        let value = self.b.constant(array)?;
        self.lowering
            .constants
            .borrow_mut()
            .extend(copy.map(|copy| (value, copy)));
        Ok(value)
    }

    fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        self.args
            .try_into()
            .map_err(|_| Error::new(format!("takes {N} operands, not {}", self.args.len())))
    }

    fn regions<const N: usize>(&self) -> Result<&'a [Region<'a>; N]> {
        let regions = self.op.regions.as_slice();
        regions
            .try_into()
            .map_err(|_| Error::new(format!("takes {N} regions, not {}", regions.len())))
    }

    /// The declared type of the only result.
    fn declared(&self) -> Result<&'a ArrayType> {
        match self.op.types.as_slice() {
            [ty] => Ok(ty),
            types => bail!("has 1 result, not {}", types.len()),
        }
    }

    /// The scope of a function that the op calls, which sees none of the names here.
    fn isolated_scope(&self) -> Scope<'a> {
        Scope {
            origin: self.origin.cloned(),
            manual_axes: self.scope.manual_axes,
            ..Scope::default()
        }
    }

    /// Appends one of the op's regions, applied to `args`.
    fn inline(&self, region: &Region<'a>, args: &[Value]) -> Result<Vec<Value>> {
        self.lowering.region(
            self.b,
            region,
            args,
            Scope {
                outer: Some(self.scope),
                ..self.isolated_scope()
            },
        )
    }

    /// One of the op's regions as a graph of its own.
    fn body(&self, region: &Region<'a>) -> Result<Body> {
        self.b
            .body(&region.param_types(), |params| self.inline(region, params))
    }
}
