//! Functions that are traced, compiled and cached as they are called.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use irc_ir::routine::Closure;
use irc_ir::{Error, SourceLoc};
use irc_readers::program::Input;
use itertools::izip;
use smallvec::SmallVec;

use crate::compiler::Code;
use crate::error::caller;
use crate::memo::Memo;
use crate::signature::{Signature, inputs, leaf_types};
use crate::trace::{Function, trace};
use crate::tree::{Flat, Leaf, Structure, leaf_names};
use crate::{Array, ArrayType, Compiler, DeviceArray, Program, Result, Traced, Tree};

/// A function from the tree `A` to the tree `R` that runs as compiled code, from [`Compiler::jit`]
/// or [`Compiler::djit`].
///
/// It is `Send` and `Sync`, and clones share what has been compiled.
pub struct Jit<A, R>(Arc<Shared<A, R>>);

struct Shared<A, R> {
    compiler: Compiler,
    function: Box<dyn Fn(A) -> R + Send + Sync>,
    /// `None` traces at each call.
    versions: Option<Memo<Signature, Version>>,
    /// Where it was made, for errors that have no better place.
    loc: SourceLoc,
}

/// The function, compiled for one signature.
struct Version {
    code: Arc<Code>,
    /// Its own, though other functions may share the code.
    closures: Vec<Closure>,
    result: Structure,
}

/// # Functions
impl Compiler {
    /// A function that is traced and compiled once for each *signature*: the structure of its
    /// argument, with the dtype, shape and sharding of each leaf.
    ///
    /// A number in the argument is passed at run time, so a new value compiles nothing; to fix one
    /// while tracing, wrap it in [`Static`](crate::Static). What `f` captures is fixed when it is
    /// traced.
    #[track_caller]
    pub fn jit<A: Traced, R: Traced>(
        &self,
        f: impl Fn(A) -> R + Send + Sync + 'static,
    ) -> Jit<A, R> {
        let versions = Some(Memo::new(self.memory_cache()));
        Jit(Arc::new(Shared {
            compiler: self.clone(),
            function: Box::new(f),
            versions,
            loc: caller(),
        }))
    }

    /// As [`jit`](Self::jit), but `f` is traced at every call, so it may depend on state that
    /// changes. Only a graph that has not been seen is compiled.
    #[track_caller]
    pub fn djit<A: Traced, R: Traced>(
        &self,
        f: impl Fn(A) -> R + Send + Sync + 'static,
    ) -> Jit<A, R> {
        Jit(Arc::new(Shared {
            compiler: self.clone(),
            function: Box::new(f),
            versions: None,
            loc: caller(),
        }))
    }

    /// A [program file](Program::load) as a function. The argument's leaves are its inputs, in
    /// order, and the results its outputs.
    ///
    /// It runs on this compiler's mesh, which must have the axes that the program names.
    #[track_caller]
    pub fn load<A: Traced>(&self, path: impl AsRef<Path>) -> Result<Jit<A, Vec<Array>>> {
        let program = Program::load(path)?;
        let loc = caller();
        Ok(self.jit(move |args| program.inline_at(&args, &loc)))
    }
}

impl<A: Traced, R: Traced> Jit<A, R> {
    /// Runs the function on a tree like `A`, whose leaves are [`DeviceArray`]s and numbers.
    /// Collective.
    ///
    /// An array that is passed by value, and has no clone, gives up its memory for the results. One
    /// that is passed by reference is left as it is.
    #[track_caller]
    pub fn call(&self, args: impl Tree<With<Array> = A>) -> Result<R::With<DeviceArray>> {
        let flat = Flat::of(&args);
        let version = match self.known_version(&flat) {
            Some(version) => version,
            None => {
                // An array of another mesh would fail later, and for a less plain reason.
                self.check_meshes(&flat)?;
                self.specialize(leaf_names("input", &args), &flat)?
            }
        };
        self.0.compiler.admit_call(&version.code)?;
        // Leaves that came by value now have one owner again.
        drop(args);
        let results = run(&version, flat)?;
        Ok(version
            .result
            .fill::<R, _>(results.into_iter().map(DeviceArray::new)))
    }

    /// Inside another traced function, applies this one. Its ops become part of the caller's graph.
    pub fn inline(&self, args: A) -> R {
        (self.0.function)(args)
    }

    /// Compiles ahead of time, so that a [`call`](Self::call) with such arguments finds its code,
    /// and returns the types of the results. Any leaf may be an [`ArrayType`]. Collective.
    #[track_caller]
    pub fn compile(&self, args: impl Tree<With<Array> = A>) -> Result<R::With<ArrayType>> {
        let version = self.version(&args, &Flat::of(&args))?;
        let mesh = self.0.compiler.runtime().mesh();
        let outputs = version.code.loaded.outputs().iter();
        let types =
            outputs.map(|decl| ArrayType::from_ir(mesh, &decl.ty, &decl.partition().sharding()));
        Ok(version.result.fill::<R, _>(types))
    }

    /// The program that the function is for such arguments, to show or to save. Any leaf may be an
    /// [`ArrayType`]. Nothing is compiled. A function that has a [`Callback`](crate::Callback) is
    /// refused, since no file can hold a closure.
    ///
    /// Shardings are kept even along mesh axes of one device. The result of a call does not record
    /// those, so on such a mesh it gets a warning: give its type in its place.
    pub fn trace(&self, args: impl Tree<With<Array> = A>) -> Result<Program> {
        let flat = Flat::of(&args);
        let names = leaf_names("input", &args);
        let mut types = leaf_types(&flat)?;
        for (name, leaf, ty) in izip!(&names, &flat.leaves, &mut types) {
            if let Leaf::Device(array) = leaf {
                *ty = self.type_to_save(name, array);
            }
        }
        let function = self.record(&flat.structure, inputs(names, &types))?;
        Program::new(function.recording.into_ast()?)
    }

    /// A saved program may run on a larger mesh, where the axes that have one device here matter.
    fn type_to_save(&self, name: &str, array: &DeviceArray) -> ArrayType {
        if let Some(ty) = array.given_type() {
            return ty;
        }
        let compiler = &self.0.compiler;
        let ty = array.ty();
        let single = compiler.mesh().into_iter().find(|&(_, size)| size == 1);
        if let Some((axis, _)) = single.filter(|_| !ty.shape().is_empty()) {
            let message = format!(
                "the input {name:?} is saved as replicated along the mesh axis {axis:?}: that has \
                 one device, and a computed array does not record whether it is split there"
            );
            let help = "trace with an `ArrayType` that has the sharding";
            compiler.warn(Error::new(message).with_help(help).at(&self.0.loc));
        }
        ty
    }

    #[track_caller]
    fn version(&self, args: &impl Tree, flat: &Flat) -> Result<Arc<Version>> {
        match self.known_version(flat) {
            Some(version) => Ok(version),
            None => self.specialize(leaf_names("input", args), flat),
        }
    }

    #[inline]
    fn known_version(&self, flat: &Flat) -> Option<Arc<Version>> {
        let versions = self.0.versions.as_ref()?;
        let known = versions.find(|signature| signature.matches(flat))?;
        self.0.compiler.count_hit();
        Some(known)
    }

    fn check_meshes(&self, flat: &Flat) -> Result<()> {
        let runtime = self.0.compiler.runtime();
        for (position, leaf) in flat.leaves.iter().enumerate() {
            if let Leaf::Device(array) = leaf {
                runtime.check_argument(position, &array.lock())?;
            }
        }
        Ok(())
    }

    #[cold]
    #[track_caller]
    fn specialize(&self, names: Vec<String>, flat: &Flat) -> Result<Arc<Version>> {
        let Shared {
            compiler, versions, ..
        } = &*self.0;
        let mesh = compiler.runtime().mesh();
        let signature = Signature::new(mesh, &flat.structure, &names, &leaf_types(flat)?)?;
        let inputs = inputs(names, &signature.types(mesh));
        let loc = caller();
        let mut is_hit = true;
        let make = || {
            is_hit = false;
            let function = self.record(&flat.structure, inputs)?;
            Ok(Version {
                code: compiler.code_for(&function.module, &loc)?,
                closures: function.closures,
                result: function.structure,
            })
        };
        let version = match versions {
            Some(versions) => versions.get_or_make(signature, make)?,
            None => Arc::new(make()?),
        };
        if is_hit {
            compiler.count_hit();
        }
        Ok(version)
    }

    fn record(&self, structure: &Structure, inputs: Vec<Input>) -> Result<Function> {
        Ok(trace(
            self.0.compiler.runtime().mesh(),
            (structure, inputs),
            &*self.0.function,
            &self.0.loc,
        )?)
    }
}

fn run(version: &Version, args: Flat) -> Result<Vec<irc_runtime::DeviceArray>> {
    let code = &version.code.loaded;
    let mut arrays = SmallVec::<[_; 4]>::new();
    for (position, leaf) in args.leaves.into_iter().enumerate() {
        arrays.push(match leaf {
            Leaf::Device(array) => array.into_argument(code, position)?,
            Leaf::Scalar(value) => code
                .runtime()
                .scalar(code.inputs()[position].clone(), value)?,
            Leaf::Traced(_) | Leaf::Type(_) | Leaf::Host(_) => Err(Error::new(
                "an `ArrayType` has no data to call a function with",
            ))?,
        });
    }
    Ok(code.call_with(arrays, &version.closures)?)
}

impl<A, R> Clone for Jit<A, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A, R> fmt::Debug for Jit<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Jit({})", self.0.loc)
    }
}
