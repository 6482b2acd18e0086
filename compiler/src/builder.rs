//! The choices that make a [`Compiler`]. They are those of the command line.

use std::path::PathBuf;
use std::sync::Arc;

use irc_ir::{Mesh, schedule};
use irc_runtime::comm::{self, Communicator, agree};
use irc_runtime::{Config, Runtime, cuda};

use crate::driver::{DiskCache, Driver, copy_kernel};
use crate::error::ensure;
use crate::{Compiler, Result};

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// The host's cores.
    Cpu,
    /// NVIDIA GPUs.
    Cuda,
}

/// How the devices of a mesh reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// MPI if `mpirun` or `srun` started the process, and else [`Local`](Self::Local).
    #[default]
    Auto,
    /// This process holds the whole mesh, and MPI is never started.
    Local,
    /// Each MPI rank is one device. GPU data passes through host memory.
    Mpi,
    /// Each MPI rank is one GPU, and MPI is given its memory.
    MpiDevice,
}

/// Options for a [`Compiler`], from [`Compiler::builder`]. [`build`](Self::build) checks them all.
#[derive(Clone)]
#[must_use]
pub struct CompilerBuilder {
    axes: Vec<String>,
    /// `None` spreads the devices at hand over the axes.
    sizes: Option<Vec<usize>>,
    target: Option<Target>,
    transport: Transport,
    communicator: Option<irc_ir::Result<Arc<dyn Communicator>>>,
    threads: Option<usize>,
    driver: Driver,
    memory_cache: usize,
}

impl CompilerBuilder {
    pub(crate) fn new() -> Self {
        Self {
            axes: Vec::new(),
            sizes: Some(Vec::new()),
            target: None,
            transport: Transport::Auto,
            communicator: None,
            threads: None,
            driver: Driver {
                cache: DiskCache::standard(),
                ..Driver::default()
            },
            memory_cache: 256,
        }
    }

    /// The names and sizes of the axes of a grid of devices. By default there is one device.
    ///
    /// Under MPI each rank is one device, in row-major order. Otherwise this process holds them
    /// all.
    pub fn mesh(self, axes: impl IntoIterator<Item = (impl Into<String>, usize)>) -> Self {
        let (axes, sizes) = axes
            .into_iter()
            .map(|(name, size)| (name.into(), size))
            .unzip();
        Self {
            axes,
            sizes: Some(sizes),
            ..self
        }
    }

    /// A mesh with these axes and sizes as even as can be, for the devices at hand: the MPI ranks,
    /// or else the GPUs. The CPU is best used as one device.
    pub fn auto_mesh(self, axes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            axes: axes.into_iter().map(Into::into).collect(),
            sizes: None,
            ..self
        }
    }

    /// By default, GPUs if every process can use them, and else the CPU.
    pub fn target(self, target: Target) -> Self {
        Self {
            target: Some(target),
            ..self
        }
    }

    /// Whether to use MPI, and how.
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// Runs on the ranks of your communicator, not on the whole job. Collective.
    ///
    /// irc works on a duplicate, so its messages never meet yours, and MPI stays yours to finalise.
    #[cfg(feature = "mpi")]
    pub fn communicator(self, communicator: &impl mpi::topology::Communicator) -> Self {
        Self {
            communicator: Some(comm::adopt(communicator)),
            ..self
        }
    }

    /// CPU threads for this process. By default, its share of the machine's cores.
    pub fn threads(self, threads: usize) -> Self {
        Self {
            threads: Some(threads),
            ..self
        }
    }

    /// Forces this many steps of a loop for each halo exchange and cache tile; 1 turns time tiling
    /// off. No result depends on it.
    pub fn time_tile(mut self, steps: u32) -> Self {
        self.driver.options.time_tile = Some(steps);
        self
    }

    /// The bytes that a gradient through a loop may keep on each device. With fewer, it recomputes
    /// more. The default is about a quarter of the memory that is free when the compiler is built.
    pub fn checkpoint_memory(mut self, bytes: u64) -> Self {
        self.driver.options.checkpoint_memory = Some(bytes);
        self
    }

    /// Moves the disk cache, which by default is the command line's: `$IRC_CACHE_DIR`, or
    /// `$XDG_CACHE_HOME/irc`.
    pub fn cache_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.driver.cache = Some(DiskCache::new(directory.into()));
        self
    }

    /// Neither reads nor writes the disk cache.
    pub fn no_disk_cache(mut self) -> Self {
        self.driver.cache = None;
        self
    }

    /// How many graphs the compiler keeps loaded, and how many signatures each function does. The
    /// default is 256.
    pub fn memory_cache(self, entries: usize) -> Self {
        Self {
            memory_cache: entries,
            ..self
        }
    }

    /// Opens the devices, and starts MPI if it is needed and not yet running. Collective.
    pub fn build(self) -> Result<Compiler> {
        ensure!(
            self.threads != Some(0),
            "the number of threads must be at least 1"
        );
        ensure!(
            self.driver.options.time_tile != Some(0),
            "a time tile has at least 1 step"
        );
        let (transport, implied) = match self.transport {
            Transport::Auto | Transport::Local => (irc_runtime::Transport::Auto, None),
            Transport::Mpi => (irc_runtime::Transport::Host, None),
            Transport::MpiDevice => (irc_runtime::Transport::Device, Some(Target::Cuda)),
        };
        ensure!(
            implied.is_none() || self.target != Some(Target::Cpu),
            "`Transport::MpiDevice` needs GPUs"
        );
        let communicator = self.connect()?;
        let mesh = self.mesh_for(communicator.as_ref().map(|world| world.size()))?;
        let config = |target| Config {
            threads: self.threads,
            time_tile: self.driver.options.time_tile,
            communicator: communicator.clone(),
            transport,
            copy_kernel: Some(copy_kernel),
            ..Config::new(target)
        };
        let open = |target| {
            agree(
                communicator.as_deref(),
                Runtime::new(mesh.clone(), config(target)),
            )
        };
        let runtime = match self.target.or(implied) {
            Some(Target::Cpu) => open(schedule::Target::Cpu)?,
            Some(Target::Cuda) => open(schedule::Target::Cuda)?,
            None => Runtime::preferring_gpu(mesh.clone(), config(schedule::Target::Cuda))?.0,
        };
        let driver = self.driver.on(&runtime);
        Ok(Compiler::with(runtime, driver, self.memory_cache))
    }

    fn connect(&self) -> irc_ir::Result<Option<Arc<dyn Communicator>>> {
        match (&self.communicator, self.transport) {
            (Some(_), Transport::Local) => {
                irc_ir::bail!("`Transport::Local` has no use for a communicator")
            }
            (Some(given), _) => given.clone().map(Some),
            (None, Transport::Local) => Ok(None),
            (None, Transport::Auto) if !comm::launched() => Ok(None),
            (None, _) => comm::world().map(Some),
        }
    }

    fn mesh_for(&self, ranks: Option<usize>) -> irc_ir::Result<Mesh> {
        let gpus = || {
            (self.target != Some(Target::Cpu))
                .then(cuda::probe)?
                .ok()
                .map(|survey| survey.gpus.len())
        };
        let at_hand = || ranks.or_else(gpus).unwrap_or(1).max(1);
        let sizes = self
            .sizes
            .clone()
            .unwrap_or_else(|| even_factors(at_hand(), self.axes.len()));
        let mesh = crate::types::mesh_from_axes(self.axes.iter().zip(sizes))?;
        match ranks.filter(|&ranks| ranks != mesh.devices()) {
            Some(ranks) => Err(irc_ir::Error::new(format!(
                "{ranks} MPI ranks cannot run a mesh of {}",
                mesh.devices()
            ))
            .with_help(
                "start one rank for each device, or let `auto_mesh` fit the mesh to the ranks",
            )),
            None => Ok(mesh),
        }
    }
}

/// `count` factors of `n` in falling order, the first as small as can be, then the second, and so
/// on.
fn even_factors(n: usize, count: usize) -> Vec<usize> {
    if count <= 1 {
        return vec![n; count];
    }
    let with_first = |first| [vec![first], even_factors(n / first, count - 1)].concat();
    let mut candidates = (1..=n)
        .filter(|&first| n.is_multiple_of(first) && (first > 1 || n == 1))
        .map(with_first);
    candidates
        .find(|factors| factors[0] >= factors[1])
        .expect("`n` itself may come first")
}

#[cfg(test)]
mod tests {
    use super::even_factors;

    #[test]
    fn ranks_are_spread_evenly() {
        assert_eq!(even_factors(1, 2), [1, 1]);
        assert_eq!(even_factors(7, 3), [7, 1, 1]);
        assert_eq!(even_factors(72, 2), [9, 8]);
        assert_eq!(even_factors(48, 3), [4, 4, 3]);
    }
}
