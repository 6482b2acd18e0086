//! The devices, and the code that has been loaded on them.

use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use irc_ir::{Error, Module, SourceLoc, schedule};
use irc_runtime::comm::{Communicator, gather};
use irc_runtime::session::{Admission, Session};
use irc_runtime::{Loaded, Runtime};
use itertools::Itertools;

use crate::collective::{announce, announce_at};
use crate::driver::{Driver, Key};
use crate::error::place_of;
use crate::memo::Memo;
use crate::{CompilerBuilder, Result, Target};

/// A mesh of devices, with the means to compile functions for it and to put arrays on it.
///
/// It is a handle: clones share the devices and the caches. Under MPI every rank runs the same
/// code, and must make the calls that are marked *collective* in the same order.
#[derive(Clone)]
pub struct Compiler(Arc<Shared>);

struct Shared {
    session: Session,
    runtime: Runtime,
    driver: Driver,
    loaded: Memo<Key, Code>,
    hits: AtomicU64,
    misses: AtomicU64,
    /// Whether even the calls of a time loop are announced. It is the same on all ranks.
    checks_ranks: bool,
}

/// A graph's code on the devices.
pub(crate) struct Code {
    pub loaded: Loaded,
    admission: Admission,
}

/// How often compiled code was found, from [`Compiler::cache_stats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Calls whose code was already loaded.
    pub memory_hits: u64,
    /// Calls whose code had to be read from disk or compiled.
    pub memory_misses: u64,
    /// Graphs that were read from the disk cache. Under MPI only rank 0 uses it.
    pub disk_hits: u64,
    /// Graphs that the disk cache lacked.
    pub disk_misses: u64,
}

impl Compiler {
    /// One device, with the default options.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// The way to choose a mesh, a target and the other options.
    pub fn builder() -> CompilerBuilder {
        CompilerBuilder::new()
    }

    pub(crate) fn with(
        session: &Session,
        runtime: Runtime,
        driver: Driver,
        capacity: usize,
        checks_ranks: bool,
    ) -> Self {
        Self(Arc::new(Shared {
            session: session.on(&runtime),
            runtime,
            driver,
            loaded: Memo::new(capacity),
            hits: 0.into(),
            misses: 0.into(),
            checks_ranks,
        }))
    }

    pub(crate) fn warn(&self, warning: irc_ir::Error) {
        self.0.session.warn(warning);
    }

    /// A compiler with the same options, for another mesh of the same devices.
    pub(crate) fn sibling(&self, runtime: Runtime) -> Self {
        Self::with(
            &self.0.session,
            runtime,
            self.0.driver.clone(),
            self.memory_cache(),
            self.checks_ranks(),
        )
    }

    /// The kind of device that was opened.
    pub fn target(&self) -> Target {
        match self.runtime().config().target {
            schedule::Target::Cpu => Target::Cpu,
            schedule::Target::Cuda => Target::Cuda,
        }
    }

    /// The name and size of each axis of the mesh.
    pub fn mesh(&self) -> Vec<(&str, usize)> {
        crate::types::mesh_axes(self.runtime().mesh())
    }

    /// The number of devices in the mesh. Their *ranks* count from 0, in row-major order.
    pub fn device_count(&self) -> usize {
        self.runtime().mesh().devices()
    }

    /// The devices that this process drives: under MPI its own, and else all.
    pub fn local_ranks(&self) -> Range<usize> {
        let ranks = self.runtime().ranks();
        ranks[0].0..ranks[0].0 + ranks.len()
    }

    /// Whether this process drives device 0, and so is the one to print.
    pub fn is_root(&self) -> bool {
        self.local_ranks().start == 0
    }

    /// What each device of the mesh is, for people to read. Collective.
    #[track_caller]
    pub fn describe_devices(&self) -> Result<Vec<String>> {
        announce(self.world(), "describes the devices")?;
        let mine = self
            .runtime()
            .ranks()
            .iter()
            .map(|&rank| self.runtime().describe(rank))
            .collect_vec();
        Ok(gather(self.world(), mine)
            .into_iter()
            .flatten()
            .try_collect()?)
    }

    /// Waits until this process's devices are idle. Only a timing needs this: a GPU may still be at
    /// work when a call returns, but reading an array waits for it.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.runtime().synchronize()?)
    }

    /// Gives back the memory that this process's devices keep for reuse. Arrays and compiled code
    /// stay, and the next call is slower.
    pub fn trim_memory(&self) -> Result<()> {
        Ok(self.runtime().trim_memory()?)
    }

    /// The hits and misses of this process since the compiler was built.
    pub fn cache_stats(&self) -> CacheStats {
        let disk = self.0.driver.cache.as_ref().map(|cache| cache.counts());
        let (disk_hits, disk_misses) = disk.map_or((0, 0), |counts| (counts.hits, counts.misses));
        let [memory_hits, memory_misses] =
            [&self.0.hits, &self.0.misses].map(|count| count.load(Ordering::Relaxed));
        CacheStats {
            memory_hits,
            memory_misses,
            disk_hits,
            disk_misses,
        }
    }

    pub(crate) fn session(&self) -> &Session {
        &self.0.session
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    pub(crate) fn world(&self) -> Option<&dyn Communicator> {
        self.runtime().world()
    }

    pub(crate) fn memory_cache(&self) -> usize {
        self.0.loaded.capacity()
    }

    pub(crate) fn checks_ranks(&self) -> bool {
        self.0.checks_ranks
    }

    pub(crate) fn count_hit(&self) {
        self.0.hits.fetch_add(1, Ordering::Relaxed);
    }

    /// The module's code, from memory, from disk or from the compiler, for the user's call at
    /// `loc`. Collective.
    pub(crate) fn code_for(&self, module: &Module, loc: &SourceLoc) -> Result<Arc<Code>> {
        let Shared {
            session,
            runtime,
            driver,
            ..
        } = &*self.0;
        let mut counter = &self.0.hits;
        let target = runtime.config().target;
        let loaded = self.0.loaded.get_or_make(driver.key(module, target)?, || {
            counter = &self.0.misses;
            let name = program_name(module, driver.program_key(module, target));
            announce_at(self.world(), format_args!("compiles {name}"), loc)?;
            let mut warnings = Vec::new();
            let compiled = driver.compile(module, target, self.world(), &mut warnings)?;
            for warning in warnings {
                session.warn(Error::new(warning.message).at(&warning.loc));
            }
            Ok(Code {
                loaded: session.agree(runtime.load(Arc::new(compiled)))?,
                admission: Admission::new(name, self.checks_ranks()),
            })
        });
        counter.fetch_add(1, Ordering::Relaxed);
        loaded
    }

    /// What comes before a call of `code`. Collective.
    #[inline]
    #[track_caller]
    pub(crate) fn admit_call(&self, code: &Code) -> Result<()> {
        let caller = Location::caller();
        let Code { loaded, admission } = code;
        Ok(admission.admit(&self.0.session, loaded, || place_of(caller))?)
    }
}

/// Such as `program 1f0c77a2(f64[8] {x}, f64[] {})`.
fn program_name(module: &Module, key: Key) -> String {
    let Module { graph, mesh, .. } = module;
    let input = |&param| match graph.sharding(param) {
        Some(sharding) => format!("{} {}", graph.ty(param), sharding.display(mesh)),
        None => graph.ty(param).to_string(),
    };
    let inputs = graph.params().iter().map(input).join(", ");
    format!("program {}({inputs})", key.abbreviated())
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Compiler")
            .field("target", &self.target())
            .field("mesh", &self.mesh())
            .finish_non_exhaustive()
    }
}
