//! The [`Backend`] for NVIDIA GPUs.
//!
//! Each GPU has one stream for all its shards, so their work takes effect in the order given.

use std::sync::Arc;

use irc_ir::{Result, bail};
use itertools::Itertools;
use smallvec::SmallVec;

use super::ffi::{Context, Cublas, CublasLibrary, Device, Driver, Event, Stream};
use super::heap::GpuHeap;
use super::program::{Functions, Program, check_support};
use super::staging::{Courier, Mailbox};
use super::{GpuInfo, blas, copy, stash};
use crate::backend::{Address, Backend, BoxCopy, Call, DeviceId, Gemm, Heap, Kernels, Transporter};
use crate::{Code, Compiled, Config, Transport};

struct Gpu {
    info: GpuInfo,
    context: Arc<Context>,
    heap: Arc<GpuHeap>,
    /// Made at the first large product: it takes time and memory.
    cublas: Option<Cublas>,
    stream: Stream,
    mark: Event,
}

impl Gpu {
    fn new(device: Device, shards: usize) -> Result<Self> {
        let info = device.info()?;
        let context = Context::new(device).map_err(|error| error.context(&info))?;
        Ok(Self {
            heap: Arc::new(GpuHeap::new(context.clone(), info.clone(), shards)),
            cublas: None,
            stream: Stream::new(&context)?,
            mark: Event::new(&context)?,
            info,
            context,
        })
    }

    /// Holds its later work back until `other`'s earlier work is done.
    fn follow(&self, other: &Gpu) -> Result<()> {
        other.stream.record(&other.mark)?;
        self.stream.wait_for(&other.mark)
    }
}

pub(crate) struct Cuda {
    driver: Driver,
    /// Device `d` is on the GPU at `d` modulo their number.
    gpus: Vec<Gpu>,
    /// Only under MPI.
    courier: Option<Courier>,
}

impl Cuda {
    /// Takes a GPU for each of the process's `devices` while they last. Under MPI, ranks take them in turn on each node.
    pub fn new(config: &Config, devices: usize) -> Result<Self> {
        let driver = Driver::open()?;
        let (visible, world) = (driver.devices()?, config.communicator.as_deref());
        let (first, on_node) = world.map_or((0, devices), |world| world.on_node());
        let take = |position: usize| {
            let ordinal = (first + position) % visible.len();
            // Ranks that share a GPU share its memory, as shards of one process do.
            Gpu::new(visible[ordinal], (ordinal..on_node).step_by(visible.len()).len())
        };
        let gpus: Vec<Gpu> = (0..devices.min(visible.len())).map(take).try_collect()?;
        gpus.iter().permutations(2).try_for_each(|pair| pair[0].context.link_to(&pair[1].context))?;
        let courier = world.map(|world| {
            let direct = match config.transport {
                Transport::Auto => world.takes_device_memory(),
                Transport::Host => false,
                Transport::Device => true,
            };
            Courier::new(&gpus[0].context, direct)
        });
        Ok(Self { driver, courier: courier.transpose()?, gpus })
    }

    fn position(&self, device: DeviceId) -> usize {
        device.0 % self.gpus.len()
    }

    fn gpu(&self, device: DeviceId) -> &Gpu {
        &self.gpus[self.position(device)]
    }

    fn courier(&mut self) -> (&mut Courier, &Stream) {
        (self.courier.as_mut().expect("only a runtime with a communicator exchanges"), &self.gpus[0].stream)
    }
}

fn program(kernels: &Kernels) -> &Program {
    kernels.downcast_ref().expect("this backend loaded the kernels")
}

impl Backend for Cuda {
    fn describe(&self, device: DeviceId) -> String {
        self.gpu(device).info.to_string()
    }

    fn heap(&self, device: DeviceId) -> Arc<dyn Heap> {
        self.gpu(device).heap.clone()
    }

    fn load(&mut self, compiled: &Compiled) -> Result<Kernels> {
        let Code::Cuda(code) = &compiled.code else { bail!("a GPU cannot run code compiled for the CPU") };
        let load = |gpu: &Gpu| {
            check_support(code, self.driver.version, &gpu.info)?;
            Functions::load(&gpu.context, code)
        };
        Ok(Arc::new(Program {
            geometries: code.geometries.clone(),
            functions: self.gpus.iter().map(load).try_collect()?,
        }))
    }

    fn launch(&mut self, device: DeviceId, kernels: &Kernels, Call { kernel, words, .. }: Call) -> Result<()> {
        let program = program(kernels);
        let Some((grid, tiling)) = program.geometries[kernel.0].grid(words)? else { return Ok(()) };
        let (functions, stream) = (&program.functions[self.position(device)], &self.gpu(device).stream);
        let words: SmallVec<[i64; 32]> = words.iter().copied().chain(tiling).collect();
        let (direct, stashed) = words.split_at(words.len().min(stash::DIRECT_WORDS));
        if let Some(function) = &functions.stash {
            stash::launches(stashed, |grid, table| stream.launch(function, grid, [table].into_iter()))?;
        }
        stream.launch(&functions.kernels[kernel.0], grid, direct.chunks(1))
    }

    fn gemm(&mut self, device: DeviceId, gemm: &Gemm) -> Result<bool> {
        let Some((extents, matrices)) = blas::arrange(gemm) else { return Ok(false) };
        let Some(library) = CublasLibrary::find(self.driver) else { return Ok(false) };
        let position = self.position(device);
        let gpu = &mut self.gpus[position];
        let cublas = match &mut gpu.cublas {
            Some(cublas) => cublas,
            empty => empty.insert(Cublas::new(library, &gpu.stream)?),
        };
        cublas.gemm(gemm.dtype, extents, matrices, gemm.accumulate).map(|()| true)
    }

    fn copy(&mut self, device: DeviceId, kernels: &Kernels, copies: &[BoxCopy]) -> Result<()> {
        let function = &program(kernels).functions[self.position(device)].copy;
        copy::launches(copies, |grid, table| self.gpu(device).stream.launch(function, grid, [table].into_iter()))
    }

    fn copy_between(&mut self, from: (DeviceId, Address), to: (DeviceId, Address), bytes: usize) -> Result<()> {
        let (source, target) = (self.gpu(from.0), self.gpu(to.0));
        let copy = || target.stream.copy(&source.context, from.1, to.1, bytes);
        match bytes {
            0 => Ok(()),
            _ if std::ptr::eq(source, target) => copy(),
            _ => target.follow(source).and_then(|()| copy()).and_then(|()| source.follow(target)),
        }
    }

    fn upload(&mut self, device: DeviceId, to: Address, bytes: &[u8]) -> Result<()> {
        self.gpu(device).stream.upload(to, bytes)
    }

    fn download(&mut self, device: DeviceId, from: Address, bytes: &mut [u8]) -> Result<()> {
        self.gpu(device).stream.download(from, bytes)
    }

    fn synchronize(&mut self) -> Result<()> {
        self.gpus.iter().try_for_each(|gpu| gpu.stream.synchronize())
    }

    fn exchange(
        &mut self,
        outbox: Mailbox,
        inbox: Mailbox,
        interior: &mut dyn FnMut(&mut dyn Backend) -> Result<()>,
        transport: &mut Transporter,
    ) -> Result<()> {
        let (courier, stream) = self.courier();
        courier.begin(stream, outbox, inbox)?;
        interior(self)?;
        let (courier, stream) = self.courier();
        courier.finish(stream, outbox, inbox, transport)
    }
}
