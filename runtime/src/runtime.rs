//! This process's devices of a mesh.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use irc_ir::schedule::{ArrayDecl, Target};
use irc_ir::{Error, Mesh, Rank, Result, Scalar, ensure};
use itertools::Itertools;

use crate::DeviceArray;
use crate::array::Shards;
use crate::backend::{Backend, DeviceId, Sweeps};
use crate::comm::{Communicator, agree};
use crate::cpu::Cpu;
use crate::cuda::Cuda;
use crate::memory::{Buffer, Pool};

/// How GPU memory reaches other processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// MPI is given device memory if it can take it.
    #[default]
    Auto,
    /// Messages pass through pinned host memory.
    Host,
    /// MPI is given device memory, on the user's word that it can take it.
    Device,
}

#[derive(Clone)]
pub struct Config {
    pub target: Target,
    /// CPU threads for this process; by default, its share of the cores that it may use.
    pub threads: Option<usize>,
    /// Forces this many steps a cache tile, whatever the size; 1 turns time tiling off.
    pub time_tile: Option<u32>,
    /// Replaces the measured size of a core's cache, from which tile sizes follow.
    pub cache_bytes: Option<usize>,
    /// With one, each process is one device. Without, this process holds the whole mesh.
    pub communicator: Option<Arc<dyn Communicator>>,
    pub transport: Transport,
}

impl Config {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            threads: None,
            time_tile: None,
            cache_bytes: None,
            communicator: None,
            transport: Transport::Auto,
        }
    }
}

/// A shared handle. Calls from several threads take turns.
#[derive(Clone)]
pub struct Runtime(Arc<Devices>);

struct Devices {
    mesh: Mesh,
    config: Config,
    ranks: Vec<Rank>,
    backend: Mutex<Box<dyn Backend>>,
    pools: Vec<Arc<Pool>>,
}

impl Runtime {
    pub fn new(mesh: Mesh, config: Config) -> Result<Self> {
        let ranks = match &config.communicator {
            Some(world) => {
                let ranks = world.size();
                let devices = mesh.devices();
                ensure!(
                    ranks == devices,
                    "{ranks} MPI ranks were started, but the mesh ({mesh}) has {devices} devices"
                );
                vec![world.rank()]
            }
            None => mesh.ranks().collect(),
        };
        let backend: Box<dyn Backend> = match config.target {
            Target::Cpu => Box::new(Cpu::new(&config, ranks.len())?),
            Target::Cuda => Box::new(Cuda::new(&config, ranks.len())?),
        };
        let pools = (0..ranks.len())
            .map(|device| Pool::new(backend.heap(DeviceId(device))))
            .collect();
        Ok(Self(Arc::new(Devices {
            mesh,
            config,
            ranks,
            backend: Mutex::new(backend),
            pools,
        })))
    }

    /// On GPUs if every process can use one. Otherwise on the CPU, with the reason. Collective.
    pub fn preferring_gpu(mesh: Mesh, config: Config) -> Result<(Self, Option<Error>)> {
        let open = |target| {
            agree(
                config.communicator.as_deref(),
                Self::new(
                    mesh.clone(),
                    Config {
                        target,
                        ..config.clone()
                    },
                ),
            )
        };
        match open(Target::Cuda) {
            Ok(runtime) => Ok((runtime, None)),
            Err(reason) => Ok((open(Target::Cpu)?, Some(reason))),
        }
    }

    pub fn mesh(&self) -> &Mesh {
        &self.0.mesh
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The ranks whose devices this process drives: all of them, or under MPI its own.
    pub fn ranks(&self) -> &[Rank] {
        &self.0.ranks
    }

    /// Whether both are handles on the same devices.
    pub fn is(&self, other: &Runtime) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What `rank`'s device is, for people.
    pub fn describe(&self, rank: Rank) -> Result<String> {
        Ok(self.backend().describe(self.device_of(rank)?))
    }

    /// The bytes that each of this process's devices could still allocate.
    pub fn available_memory(&self) -> u64 {
        self.0
            .pools
            .iter()
            .map(|pool| pool.available())
            .min()
            .unwrap_or(0)
    }

    /// The bytes that are kept for reuse, on all of this process's devices.
    pub fn idle_bytes(&self) -> usize {
        self.0.pools.iter().map(|pool| pool.idle_bytes()).sum()
    }

    /// An array to be filled by [`DeviceArray::write`]. A program's own declaration of an input
    /// spares a copy.
    pub fn allocate(&self, decl: Arc<ArrayDecl>) -> Result<DeviceArray> {
        let shards = self.allocate_shards(decl.layout.bytes(), &mut **self.backend())?;
        Ok(DeviceArray {
            runtime: self.clone(),
            decl,
            shards,
        })
    }

    /// An array with no dimensions, as `decl` declares it, that holds `value` on every device.
    pub fn scalar(&self, decl: Arc<ArrayDecl>, value: Scalar) -> Result<DeviceArray> {
        ensure!(
            decl.ty.ndim() == 0 && decl.ty.dtype == value.dtype(),
            "{value} is no {}",
            decl.ty
        );
        let backend = &mut **self.backend();
        let bytes = value.bits().to_le_bytes();
        let shards = self.allocate_shards(decl.layout.bytes(), backend)?;
        for (device, buffer) in shards.iter().enumerate() {
            backend.upload(
                DeviceId(device),
                buffer.address(),
                &bytes[..value.dtype().size()],
            )?;
        }
        Ok(DeviceArray {
            runtime: self.clone(),
            decl,
            shards,
        })
    }

    pub fn sweeps(&self) -> Sweeps {
        self.backend().sweeps()
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        self.backend().synchronize()
    }

    pub(crate) fn allocate_shards(
        &self,
        bytes: usize,
        backend: &mut dyn Backend,
    ) -> Result<Shards> {
        Ok(Arc::new(
            self.0
                .pools
                .iter()
                .map(|pool| pool.take(bytes, backend))
                .try_collect()?,
        ))
    }

    pub(crate) fn allocate_on(
        &self,
        device: DeviceId,
        bytes: usize,
        backend: &mut dyn Backend,
    ) -> Result<Buffer> {
        self.0.pools[device.0].take(bytes, backend)
    }

    /// This process's devices, with their ranks.
    pub(crate) fn devices(&self) -> impl Iterator<Item = (DeviceId, Rank)> + Clone {
        self.ranks()
            .iter()
            .enumerate()
            .map(|(position, &rank)| (DeviceId(position), rank))
    }

    pub(crate) fn backend(&self) -> MutexGuard<'_, Box<dyn Backend>> {
        self.0
            .backend
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn device_of(&self, rank: Rank) -> Result<DeviceId> {
        let position = self.ranks().binary_search(&rank);
        position
            .map(DeviceId)
            .map_err(|_| Error::new(format!("rank {} is not in this process", rank.0)))
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        // The pools may free memory only on an idle device. A failure here has no one left to hear
        // of it.
        let _ = self
            .backend
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner)
            .synchronize();
    }
}
