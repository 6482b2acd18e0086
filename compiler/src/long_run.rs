//! Many calls, with snapshots and restarts between them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use irc_ir::Error;
use irc_storage::{Field, Identity, Options, Period};
use itertools::{Itertools, izip};

use crate::collective::announce;
use crate::error::ensure;
use crate::tree::{Flat, Leaf, Structure, leaf_names};
use crate::{Compiler, DeviceArray, Result, Tree};

/// A job of many calls on a tree of arrays, from [`Compiler::long_run`]. It does what
/// `irc run --calls` does, and writes the same files.
///
/// ```
/// use irc::prelude::*;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let folder = folder.path();
/// let compiler = Compiler::builder().mesh([("x", 2)]).build()?;
/// let step = compiler.jit(|u: Array| u + u.roll(1, 0));
/// let start = compiler.array(&[1.0, 0.0, 0.0, 0.0], ["x"])?;
///
/// let end = compiler
///     .long_run("pascal", 3)
///     .snapshots(folder.join("run.zarr"), 1)
///     .restart_dir(folder.join("state"))
///     .run(start, |u, _| step.call(u))?;
/// assert_eq!(end.state.to_vec::<f64>()?, [1.0, 3.0, 3.0, 1.0]);
/// # Ok::<(), irc::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is run"]
pub struct LongRun {
    compiler: Compiler,
    name: String,
    options: Options,
}

/// How far a [`LongRun`] has come, before a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The calls that have been made, those of earlier starts included.
    pub done: u64,
    /// At the pace so far. It is known from the third call of a start on.
    pub time_left: Option<Duration>,
}

/// How a [`LongRun`] ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome<S> {
    /// What the last call gave.
    pub state: S,
    /// The calls that have been made, those of earlier starts included.
    pub done: u64,
    /// False if a signal ended the job early. Its restart has then been saved.
    pub is_finished: bool,
}

/// # Long runs
impl Compiler {
    /// A job of `calls` calls in all. A restart is resumed only by a job of the same `name` whose
    /// state has the same leaves, so change the name when you change the model.
    pub fn long_run(&self, name: impl Into<String>, calls: u64) -> LongRun {
        LongRun {
            compiler: self.clone(),
            name: name.into(),
            options: Options::new(calls),
        }
    }
}

impl LongRun {
    /// Saves the state after every so many calls, while the next one runs. `PATH.zarr` is for
    /// xarray, and `PATH.pvd` for ParaView. Each leaf is named by its path in the tree, or `state` if
    /// it is alone.
    pub fn snapshots(mut self, path: impl Into<PathBuf>, every: u64) -> Self {
        self.options.snapshots = Some(path.into());
        self.options.snapshot_every = every;
        self
    }

    /// Keeps the state in this folder, and resumes from there if it can, on any mesh. While the job
    /// runs, SIGTERM, SIGUSR1 and SIGXCPU let the call finish, save the state and end the job.
    pub fn restart_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.restart_dir = Some(path.into());
        self
    }

    /// The calls from one restart to the next.
    pub fn restart_every(mut self, calls: u64) -> Self {
        self.options.restart_every = Period::Calls(calls);
        self
    }

    /// The time from one restart to the next; ten minutes by default.
    pub fn restart_period(mut self, time: Duration) -> Self {
        self.options.restart_every = Period::Time(time);
        self
    }

    /// Whether a NaN or an infinity in the state ends the job with an error, before it is saved.
    pub fn check_finite(mut self, checks: bool) -> Self {
        self.options.checks_finite = checks;
        self
    }

    /// Whether Zarr snapshots and restarts are compressed, with Zstandard.
    pub fn compress(mut self, compresses: bool) -> Self {
        self.options.compresses = compresses;
        self
    }

    /// Gives `call` the state again and again, starting with `start` or with the restart. Each call
    /// must give a tree of the same structure, dtypes and shapes. Collective.
    #[track_caller]
    pub fn run<S: Tree<With<DeviceArray> = S>>(
        &self,
        start: S,
        mut call: impl FnMut(S, Progress) -> Result<S>,
    ) -> Result<Outcome<S>> {
        let Self {
            compiler, options, ..
        } = self;
        let first = Leaves::of(compiler, "state", &start)?;
        let fields = first.fields();
        let structure = first.structure.clone();
        drop(first);
        self.announce(&fields)?;

        let session = compiler.session();
        let listener = session.agree(options.listen())?;
        let identity = Identity {
            name: self.name.clone(),
            source: None,
            carries: None,
        };
        let run = irc_storage::LongRun::open(
            session,
            compiler.runtime(),
            options,
            listener.as_ref(),
            identity,
            fields.clone(),
        )?;
        let mut start = (!run.is_resumed()).then_some(start);
        let rebuild =
            |arrays: Vec<_>| structure.fill::<S, _>(arrays.into_iter().map(DeviceArray::new));
        let outcome = run.run(
            |earlier,
             irc_storage::Progress {
                 done, time_left, ..
             }| {
                let state = earlier.map(rebuild).or_else(|| start.take());
                let next = call(
                    state.expect("there is a start"),
                    Progress { done, time_left },
                )?;
                let arrays = Leaves::of(compiler, "state", &next)?.like(&structure, &fields)?;
                // The closure may have failed on some ranks alone.
                announce(compiler.world(), "ends a call of a long run")?;
                Ok::<_, crate::Error>(arrays)
            },
        )?;
        Ok(Outcome {
            state: rebuild(outcome.arrays),
            done: outcome.done,
            is_finished: outcome.done == options.calls,
        })
    }

    /// Paths may differ between machines.
    #[track_caller]
    fn announce(&self, fields: &[Field]) -> Result<()> {
        let without_path = |path: &Option<PathBuf>| path.as_ref().map(|_| PathBuf::new());
        let options = Options {
            snapshots: without_path(&self.options.snapshots),
            restart_dir: without_path(&self.options.restart_dir),
            ..self.options.clone()
        };
        let types = fields.iter().map(|field| &field.decl.ty).join(", ");
        let call = format_args!("runs {:?} on ({types}) with {options:?}", self.name);
        Ok(announce(self.compiler.world(), call)?)
    }
}

/// A tree of arrays, taken apart.
pub(crate) struct Leaves {
    structure: Structure,
    pub names: Vec<String>,
    pub arrays: Vec<irc_runtime::DeviceArray>,
}

impl Leaves {
    /// They must be on the compiler's mesh. `root` begins the names that have no word of their own.
    pub fn of(compiler: &Compiler, root: &str, tree: &impl Tree) -> Result<Self> {
        let Flat {
            structure, leaves, ..
        } = Flat::of(tree);
        let names = leaf_names(root, tree);
        ensure!(
            names.iter().all_unique(),
            "two leaves have one name: {names:?}"
        );
        let array = |(name, leaf): (&String, Leaf)| match leaf {
            Leaf::Device(array) if array.lock().runtime().is(compiler.runtime()) => {
                Ok(array.buffers())
            }
            _ => Err(Error::new(format!(
                "{name:?} is not an array of this compiler's mesh"
            ))),
        };
        Ok(Self {
            structure,
            arrays: izip!(&names, leaves).map(array).try_collect()?,
            names,
        })
    }

    fn fields(&self) -> Vec<Field> {
        let field = |(name, array): (&String, &irc_runtime::DeviceArray)| Field {
            name: name.clone(),
            decl: Arc::new(array.decl().clone()),
            is_carried: true,
        };
        izip!(&self.names, &self.arrays).map(field).collect()
    }

    /// The arrays, if they can follow those of the start.
    fn like(
        self,
        structure: &Structure,
        fields: &[Field],
    ) -> Result<Vec<irc_runtime::DeviceArray>> {
        ensure!(
            self.structure == *structure,
            "a call has changed the structure of the state"
        );
        for (Field { name, decl, .. }, array) in izip!(fields, &self.arrays) {
            ensure!(
                decl.ty == *array.ty(),
                "a call has changed {name:?} from {} to {}",
                decl.ty,
                array.ty()
            );
        }
        Ok(self.arrays)
    }
}
