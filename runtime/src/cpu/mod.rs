//! The [`Backend`] for the host's cores. All the devices of the process share its memory and its
//! threads.

mod code;
mod control_group;
mod copy;
mod cost;
mod fft;
mod gemm;
mod heap;
mod host;
mod job;
mod last_level;
mod linalg;
mod retired;
mod sort;
mod spread;
mod tiling;
mod workers;

use std::sync::Arc;

use irc_ir::routine::Routine;
use irc_ir::schedule::strand::StrandId;
use irc_ir::{Result, bail};

use self::code::LoadedCode;
pub(crate) use self::copy::copy_box;
use self::fft::Ffts;
pub use self::heap::HUGE_PAGE;
use self::heap::HostHeap;
pub(crate) use self::heap::footprint;
use self::host::Host;
pub(crate) use self::host::hardware_threads;
use self::job::Job;
use self::retired::{Retired, is_small};
use self::tiling::{Claim, Tiler};
use self::workers::Workers;
use crate::backend::{
    Address, Backend, BoxCopy, Delivery, DeviceId, Dispatch, Gemm, Heap, Kernels, NativeCall,
    StrandBuffer, Sweeps,
};
use crate::image::Entry;
use crate::memory::{Buffer, Pool};
use crate::{Code, Compiled, Config};

/// How often MPI may advance during the interior of a launch.
const POLLS: i64 = 8;

/// An array of up to this many bytes may be a loop's clock, which should run ahead of the tiles. A
/// larger one that no launch broadcasts is taken for a layer of the grid, which moves with them.
const MOST_CLOCK_BYTES: usize = 4096;

pub(crate) struct Cpu {
    host: Host,
    heap: Arc<HostHeap>,
    workers: Workers,
    tiler: Tiler,
    retired: Retired,
    ffts: Ffts,
    /// Set during an exchange: the launches that are to run while its messages travel.
    interior: Option<Vec<Job>>,
}

impl Cpu {
    pub fn new(config: &Config, devices: usize) -> Result<Self> {
        let processes = config
            .communicator
            .as_ref()
            .map_or(1, |world| world.on_node().1);
        let host = Host::detect(config, processes);
        let heap = Arc::new(HostHeap::new(processes));
        let tiler = Tiler::new(devices, &host, config.time_tile);
        Ok(Self {
            workers: Workers::new(host.threads)?,
            host,
            heap,
            tiler,
            retired: Retired::new(devices),
            ffts: Ffts::default(),
            interior: None,
        })
    }

    /// Runs the held-back work that must come before the claims.
    fn make_way(&mut self, claims: impl IntoIterator<Item = Claim>) {
        if self.tiler.held_back() == 0 {
            return;
        }
        let claims = Vec::from_iter(claims);
        self.tiler.make_way(&claims, &mut self.workers);
        if self.tiler.held_back() == 0 {
            self.retired.release();
        }
    }
}

impl Backend for Cpu {
    fn describe(&self, _: DeviceId) -> String {
        self.host.to_string()
    }

    fn heap(&self, _: DeviceId) -> Arc<dyn Heap> {
        self.heap.clone()
    }

    fn load(&mut self, compiled: &Compiled) -> Result<Kernels> {
        let Code::Cpu(code) = &compiled.code else {
            bail!(Internal: "the program has no code for the CPU")
        };
        Ok(Arc::new(LoadedCode::load(code, &compiled.schedule)?))
    }

    fn launch(&mut self, device: DeviceId, kernels: &Kernels, dispatch: Dispatch) -> Result<()> {
        let function = LoadedCode::of(kernels).function(dispatch.kernel);
        if let Some(interior) = &mut self.interior {
            interior.push(Job::new(function, dispatch));
        } else if self.tiler.wants(device, function, dispatch.words) {
            self.tiler
                .push(device, Job::new(function, dispatch), &mut self.workers);
            if self.tiler.held_back() == 0 {
                self.retired.release();
            }
        } else {
            self.flush()?;
            spread::run(
                function,
                dispatch.words,
                self.host.cache_bytes,
                &mut self.workers,
            );
        }
        Ok(())
    }

    fn enter(
        &mut self,
        kernels: &Kernels,
        strand: StrandId,
        buffers: &mut dyn Iterator<Item = StrandBuffer>,
    ) -> Result<Entry> {
        if self.tiler.held_back() > 0 {
            for StrandBuffer { buffer, is_written } in buffers {
                if self
                    .tiler
                    .holds_up(buffer.device(), buffer.address(), is_written)
                {
                    self.flush()?;
                }
            }
        }
        Ok(LoadedCode::of(kernels).strand(strand))
    }

    fn flush(&mut self) -> Result<()> {
        self.tiler.flush(&mut self.workers);
        self.retired.release();
        Ok(())
    }

    fn welcome(&mut self, block: Address, bytes: usize) {
        // The thread that leads a sweep would take all the page faults, while the others waited.
        if self.tiler.held_back() > 0 {
            heap::fault_in(block, bytes, &mut self.workers);
        }
    }

    fn retire(&mut self, buffer: Buffer) -> Result<()> {
        let held_back = self.tiler.held_back();
        if self.retired.is_full_for(&buffer, held_back) {
            self.flush()?;
        } else if is_small(buffer.bytes(), held_back) {
            self.retired.keep(buffer);
        }
        Ok(())
    }

    fn favours_overwriting(&self, operand: &Buffer) -> bool {
        let is_layer = || {
            operand.bytes() > MOST_CLOCK_BYTES
                && !self.tiler.broadcasts(operand.device(), operand.address())
        };
        !is_small(operand.bytes(), self.tiler.held_back()) || is_layer()
    }

    fn sweeps(&self) -> Sweeps {
        self.tiler.sweeps
    }

    fn shares_memory(&self) -> bool {
        true
    }

    fn gemm(&mut self, _: DeviceId, product: &Gemm) -> Result<bool> {
        self.flush()?;
        Ok(gemm::multiply(product, &mut self.workers))
    }

    fn implements(&self, routine: &Routine) -> bool {
        !matches!(routine, Routine::Callback(_))
    }

    fn call(&mut self, _: DeviceId, call: &NativeCall, pool: &Arc<Pool>) -> Result<()> {
        self.flush()?;
        match call.routine {
            Routine::Callback(_) => bail!(Internal: "a callback runs on host copies"),
            Routine::Sort(_) => bail!(Internal: "lower-sorts has not run"),
            Routine::ShardArgsort(_) => bail!(Internal: "a CPU sorts no scatter"),
            Routine::Argsort(argsort) => {
                let job = sort::Job::new(argsort, call, self.workers.count());
                let scratch = pool.take(job.scratch_bytes(), self)?;
                job.run(scratch.address(), &mut self.workers);
                Ok(())
            }
            Routine::Linalg(routine) => linalg::solve(routine, call, &mut self.workers),
            Routine::Fft(fft) => self.ffts.run(fft, call, &mut self.workers),
        }
    }

    fn copy(&mut self, _: DeviceId, copies: &[BoxCopy]) -> Result<()> {
        self.make_way(copies.iter().flat_map(Claim::of_copy));
        copy::boxes(copies, &mut self.workers);
        Ok(())
    }

    fn copy_between(
        &mut self,
        from: (DeviceId, Address),
        to: (DeviceId, Address),
        bytes: usize,
    ) -> Result<()> {
        self.flush()?;
        copy::bytes(from.1, to.1, bytes, &mut self.workers);
        Ok(())
    }

    fn upload(&mut self, device: DeviceId, to: Address, bytes: &[u8]) -> Result<()> {
        self.copy_between(
            (device, Address(bytes.as_ptr() as u64)),
            (device, to),
            bytes.len(),
        )
    }

    fn download(&mut self, device: DeviceId, from: Address, bytes: &mut [u8]) -> Result<()> {
        if self.tiler.owes(device, from) {
            self.flush()?;
        }
        copy::bytes(
            from,
            Address(bytes.as_mut_ptr() as u64),
            bytes.len(),
            &mut self.workers,
        );
        Ok(())
    }

    fn upload_box(&mut self, _: DeviceId, copy: &BoxCopy, bytes: &[u8]) -> Result<bool> {
        self.flush()?;
        let copy = copy.between(Address(bytes.as_ptr() as u64), Address(0));
        copy::boxes(&[copy], &mut self.workers);
        Ok(true)
    }

    fn download_box(&mut self, _: DeviceId, copy: &BoxCopy, bytes: &mut [u8]) -> Result<bool> {
        self.flush()?;
        let copy = copy.between(Address(0), Address(bytes.as_mut_ptr() as u64));
        copy::boxes(&[copy], &mut self.workers);
        Ok(true)
    }

    fn synchronize(&mut self) -> Result<()> {
        self.flush()
    }

    fn exchange(
        &mut self,
        outbox: (Address, usize),
        inbox: (Address, usize),
        interior: &mut dyn FnMut(&mut dyn Backend) -> Result<()>,
        deliver: &mut Delivery,
    ) -> Result<()> {
        let boxes = [(outbox, false), (inbox, true)].into_iter();
        let boxes = boxes.filter(|&((_, bytes), _)| bytes > 0);
        self.make_way(boxes.map(|(mailbox, writes)| Claim::of_bytes(mailbox, writes)));
        // An interior that follows launches which are held back is tiled with them.
        self.interior = (self.tiler.held_back() == 0).then(Vec::new);
        let queued = interior(self);
        let jobs = self.interior.take().unwrap_or_default();
        queued?;
        deliver(
            outbox.0.0 as *const u8,
            inbox.0.0 as *mut u8,
            &mut |advance| {
                for slab in jobs.iter().flat_map(|job| job.slabs(POLLS)) {
                    advance();
                    spread::run(
                        &slab.function,
                        &slab.words,
                        self.host.cache_bytes,
                        &mut self.workers,
                    );
                }
                Ok(())
            },
        )
    }
}
