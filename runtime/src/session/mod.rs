//! From a program file to loaded code, as far as that needs no compiler. The commands and the Rust
//! API both go this way.
//!
//! A [`Session`] joins the job, reads a [`ProgramFile`], opens the devices and loads the code that
//! a [`CodeSource`] gives: an `.ircx` file [as it is](Precompiled), or else the compiler.

mod admission;
mod file;
mod memory;
mod open;
mod options;
mod precompiled;

use std::sync::Arc;

use irc_ir::schedule::{Schedule, Target};
use irc_ir::{Error, Mesh, Rank, Result, bail};

pub use self::admission::Admission;
pub use self::file::ProgramFile;
use self::memory::check_memory;
pub use self::memory::{Arguments, peak_memory};
pub use self::options::{
    CompileOptions, DeviceOptions, MAX_THREADS, MAX_TIME_TILE, MeshChoice, Spelling,
};
pub use self::precompiled::Precompiled;
use crate::comm::{self, Communicator};
use crate::{Compiled, Loaded, Runtime, Transport, cuda};

/// Something for the user to know, which stops nothing.
#[derive(Clone, Debug)]
pub enum Notice {
    /// A choice that irc has made.
    Note(String),
    Warning(Error),
}

/// Hears the notices of a session, in the root process alone.
pub type Listener = Arc<dyn Fn(Notice) + Send + Sync>;

/// A program with its mesh and options settled, and the means to give code for it.
pub trait CodeSource {
    fn inputs(&self) -> &[String];

    fn outputs(&self) -> &[String];

    fn mesh(&self) -> &Mesh;

    /// Whether it could have been given another mesh, which takes a compiler.
    fn is_resizable(&self) -> bool {
        true
    }

    /// The number of steps a tile that the user has forced.
    fn time_tile(&self) -> Option<u32>;

    /// Whether it has or can make code for `target`.
    fn offers(&self, target: Target) -> bool;

    /// Collective.
    fn schedule(&self, target: Target) -> Result<Schedule>;

    /// The schedule for its own mesh with other sizes. Collective.
    fn schedule_on(&self, mesh: &Mesh, target: Target) -> Result<Schedule>;

    /// The code to run on these devices. Collective.
    fn compiled_for(&self, runtime: &Runtime) -> Result<Compiled>;
}

/// The processes that work together, and the way to speak to their user.
#[derive(Clone)]
pub struct Session {
    world: Option<Arc<dyn Communicator>>,
    transport: Transport,
    listener: Listener,
    spelling: &'static Spelling,
}

impl Session {
    /// Starts MPI, if `transport` calls for it and no communicator is `given`. If the session
    /// `may_use_gpus`, the rank first takes its own. Collective.
    pub fn join(
        transport: Transport,
        may_use_gpus: bool,
        given: Option<Arc<dyn Communicator>>,
        listener: Listener,
        spelling: &'static Spelling,
    ) -> Result<Self> {
        let world = match (given, transport) {
            (Some(_), Transport::Local) => {
                bail!("the local transport has no use for a communicator")
            }
            (Some(given), _) => Some(given),
            (None, Transport::Local) => None,
            (None, Transport::Auto) if !comm::launched() => None,
            (None, _) => {
                if may_use_gpus {
                    cuda::choose_before_mpi();
                }
                Some(comm::world()?)
            }
        };
        Ok(Self {
            world,
            transport,
            listener,
            spelling,
        })
    }

    /// The session of just the processes of one mesh.
    pub fn on(&self, runtime: &Runtime) -> Self {
        Self {
            world: runtime.shared_world(),
            ..self.clone()
        }
    }

    pub fn world(&self) -> Option<&dyn Communicator> {
        self.world.as_deref()
    }

    pub fn rank(&self) -> Rank {
        self.world().map_or(Rank(0), Communicator::rank)
    }

    /// Whether this is the process that speaks, and writes the files that one process writes.
    pub fn is_root(&self) -> bool {
        self.rank() == Rank(0)
    }

    pub fn spelling(&self) -> &'static Spelling {
        self.spelling
    }

    /// Succeeds only if all ranks did. Collective.
    pub fn agree<T>(&self, result: Result<T>) -> Result<T> {
        comm::agree(self.world(), result)
    }

    /// Runs `work` on the root alone, and gives all its outcome. Collective.
    pub fn on_root(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        comm::share(self.world(), Rank(0), work)
    }

    pub fn note(&self, text: impl ToString) {
        self.tell(Notice::Note(text.to_string()));
    }

    pub fn warn(&self, warning: Error) {
        self.tell(Notice::Warning(warning));
    }

    fn tell(&self, notice: Notice) {
        if self.is_root() {
            (self.listener)(notice);
        }
    }

    /// Puts code on the devices, if they have the memory to run it. Collective.
    pub fn load(
        &self,
        runtime: &Runtime,
        compiled: Compiled,
        arguments: Arguments,
    ) -> Result<Loaded> {
        self.check_fits(runtime, &compiled.schedule, arguments)?;
        self.agree(runtime.load(Arc::new(compiled)))
    }

    /// Fails unless every device has the memory for a call. Collective.
    fn check_fits(
        &self,
        runtime: &Runtime,
        schedule: &Schedule,
        arguments: Arguments,
    ) -> Result<()> {
        let needed = arguments.bytes_needed(schedule);
        self.agree(check_memory(runtime, "the program", needed))
    }
}
