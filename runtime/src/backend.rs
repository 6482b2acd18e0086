//! What the executor asks of a kind of device.
//!
//! One backend drives all the devices of the process, from one thread at a time. Work for a device
//! takes effect in the order given, but perhaps only when [`Backend::synchronize`] or
//! [`Backend::download`] needs it. Memory that the executor lets go is reused only by later work on
//! the same device, so a backend need not keep buffers alive.
//!
//! Addresses are trusted: the executor makes them from live buffers and a schedule whose accesses
//! were verified.

use std::any::Any;
use std::sync::Arc;

use irc_ir::routine::Routine;
use irc_ir::schedule::strand::StrandId;
use irc_ir::schedule::{KernelId, PerOperand};
use irc_ir::{DType, Result, Shape, bail};

use crate::comm::Route;
use crate::cuda::GpuInfo;
use crate::image::Entry;
use crate::memory::{Buffer, Pool};
use crate::{Compiled, GpuStream};

/// One of this process's devices, by position. Under MPI there is only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceId(pub usize);

/// A place in a device's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address(pub u64);

impl Address {
    pub fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }
}

/// The first element of a box in memory, and the elements between neighbours in each dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub start: Address,
    pub strides: Shape,
}

/// A copy of a box that is not empty between two places on one device, which do not overlap.
#[derive(Clone, Debug)]
pub(crate) struct BoxCopy {
    pub from: Strided,
    pub to: Strided,
    pub shape: Shape,
    pub element_size: usize,
}

impl BoxCopy {
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * self.element_size
    }

    /// The copy between two buffers, if its addresses count from their starts.
    pub fn between(&self, from: Address, to: Address) -> Self {
        let mut copy = self.clone();
        copy.from.start = from.offset(self.from.start.0 as i64);
        copy.to.start = to.offset(self.to.start.0 as i64);
        copy
    }
}

/// `c = a · b`, or `c += a · b`, for each of `batch` triples of matrices. Strides are
/// `[batch, row, column]`, and may be zero or negative in `a` and `b`. No extent is zero.
#[derive(Clone, Debug)]
pub(crate) struct Gemm {
    pub dtype: DType,
    pub batch: i64,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub a: Strided,
    pub b: Strided,
    pub c: Strided,
    pub accumulate: bool,
}

/// What one device has of an argument or a result of a routine.
#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub dtype: DType,
    /// Where its first element lies.
    pub start: Address,
    pub shape: Shape,
    /// In elements. Rows may be padded, but the last stride is 1, unless it is a lane's.
    pub strides: Shape,
}

impl Shard {
    /// Where the block with this number starts, in row-major order over the first `dims`
    /// dimensions.
    pub fn block(&self, dims: usize, number: usize) -> Address {
        let mut rest = number as i64;
        let mut elements = 0;
        for dim in (0..dims).rev() {
            elements += rest % self.shape[dim] * self.strides[dim];
            rest /= self.shape[dim];
        }
        self.start.offset(elements * self.dtype.size() as i64)
    }
}

/// One device's part of a call. No batch dimension is empty, though a whole one may be.
///
/// No result overlaps anything else, except that of a routine that
/// [works in place](irc_ir::routine::Rules::works_in_place): it may be the very same memory as the
/// argument in its position.
#[derive(Debug)]
pub(crate) struct NativeCall<'a> {
    pub routine: &'a Routine,
    /// The code of the program that makes the call.
    pub kernels: &'a Kernels,
    /// How many dimensions `vmap` and `shard_map` have put before the routine's own. All shards
    /// have the same extents there; an argument that lanes share has a stride of 0.
    pub lanes: usize,
    pub args: Vec<Shard>,
    pub results: Vec<Shard>,
}

/// One run of a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch<'a> {
    pub kernel: KernelId,
    /// As [`irc_ir::schedule::Kernel`]'s calling convention says.
    pub words: &'a [i64],
    pub addressing: &'a Arc<PerOperand<Addressing>>,
}

/// A buffer that a strand reads.
pub(crate) struct StrandBuffer<'a> {
    pub buffer: &'a Buffer,
    pub is_written: bool,
}

/// How an operand's indices relate to its buffer, for a backend that works out which calls touch
/// the same elements.
#[derive(Clone, Debug)]
pub(crate) struct Addressing {
    /// Operands of one class find an index at the same place in their buffers.
    pub class: usize,
    /// The bytes from the buffer's start to the address that the kernel is given.
    pub offset: i64,
    /// Added to the kernel's indices, it gives the buffer's. It is zero unless the call computes
    /// periodic images.
    pub wrap: Shape,
    /// The buffer's index of its first element.
    pub first: Shape,
}

/// How much time tiling there has been.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sweeps {
    pub count: u64,
    /// Those that ran in a sweep, together with others.
    pub launches: u64,
}

/// A backend's own handle on loaded code. Dropping the last one unloads it.
pub(crate) type Kernels = Arc<dyn Any + Send + Sync>;

/// An allocator, which several devices may share. It outlives the backend for as long as arrays do.
pub(crate) trait Heap: Send + Sync {
    /// At least one byte, aligned to 256.
    fn allocate(&self, bytes: usize) -> Result<Address>;

    /// Gives back what [`allocate`](Self::allocate) gave. The device is idle.
    fn free(&self, address: Address, bytes: usize);

    /// The bytes that are free now.
    fn available(&self) -> u64;

    /// How many of the job's processes draw on the same memory.
    fn processes(&self) -> usize;
}

pub(crate) trait Backend: Send {
    /// A short description for people: a processor and its threads, or a GPU and its ordinal.
    fn describe(&self, device: DeviceId) -> String;

    fn gpu_info(&self, _device: DeviceId) -> Option<GpuInfo> {
        None
    }

    /// Where a GPU's work goes between calls. Other devices have no stream.
    fn gpu_stream(&mut self, _device: DeviceId) -> Result<Option<GpuStream>> {
        Ok(None)
    }

    fn heap(&self, device: DeviceId) -> Arc<dyn Heap>;

    /// Loads the code on every device, or says why it cannot run there.
    fn load(&mut self, compiled: &Compiled) -> Result<Kernels>;

    fn launch(&mut self, device: DeviceId, kernels: &Kernels, dispatch: Dispatch) -> Result<()>;

    /// Makes one or more runs of one kernel, none of which touches what another writes.
    fn launch_together(
        &mut self,
        device: DeviceId,
        kernels: &Kernels,
        dispatches: &[Dispatch],
    ) -> Result<()> {
        let launch = |&dispatch| self.launch(device, kernels, dispatch);
        dispatches.iter().try_for_each(launch)
    }

    /// Finishes the earlier work that a strand on these buffers must follow, and gives its code,
    /// for the executor's own thread to call.
    fn enter(
        &mut self,
        _kernels: &Kernels,
        strand: StrandId,
        _buffers: &mut dyn Iterator<Item = StrandBuffer>,
    ) -> Result<Entry> {
        bail!(Internal: "this kind of device cannot run the strand {strand}")
    }

    /// Queues one stint of a strand, on a target whose strands cannot poll.
    fn launch_stint(
        &mut self,
        _device: DeviceId,
        _kernels: &Kernels,
        strand: StrandId,
        _words: Vec<i64>,
    ) -> Result<()> {
        bail!(Internal: "this kind of device cannot launch the strand {strand}")
    }

    /// Starts the launches that it holds back. It then has nothing left of any call.
    fn flush(&mut self) -> Result<()>;

    /// Notes a block that has just come from the heap, and that no work uses yet.
    fn welcome(&mut self, _block: Address, _bytes: usize) {}

    /// Takes a buffer that the executor is done with. It may delay the buffer's return to the pool,
    /// if reuse would hold up other work.
    fn retire(&mut self, buffer: Buffer) -> Result<()> {
        drop(buffer);
        Ok(())
    }

    /// Whether a launch does well to write over this operand, at its last use.
    fn favours_overwriting(&self, _operand: &Buffer) -> bool {
        true
    }

    /// Notes the end of a loop's iteration, or of a round of them. The same work is likely to come
    /// again.
    fn end_iteration(&mut self) -> Result<()> {
        Ok(())
    }

    fn sweeps(&self) -> Sweeps {
        Sweeps::default()
    }

    /// Whether a copy on one device may read another's memory.
    fn shares_memory(&self) -> bool {
        false
    }

    /// If devices share memory, holds back the later work of each until the earlier work of all is
    /// done.
    fn barrier(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns false, having done nothing, if it has no library or the library cannot take these
    /// strides.
    fn gemm(&mut self, device: DeviceId, gemm: &Gemm) -> Result<bool>;

    /// Whether it has its own implementation. If not, the reference value is computed on the host.
    fn implements(&self, routine: &Routine) -> bool;

    /// Refuses a routine whose library is missing, before any work is done.
    fn check_routine(&self, _routine: &Routine) -> Result<()> {
        Ok(())
    }

    /// Runs a routine that it [implements](Self::implements), with scratch memory from `pool`.
    fn call(&mut self, device: DeviceId, call: &NativeCall, pool: &Arc<Pool>) -> Result<()>;

    /// No copy reads or writes what another writes.
    fn copy(&mut self, device: DeviceId, copies: &[BoxCopy]) -> Result<()>;

    /// Copies bytes, perhaps to another device, in order with the earlier and later work of both.
    fn copy_between(
        &mut self,
        from: (DeviceId, Address),
        to: (DeviceId, Address),
        bytes: usize,
    ) -> Result<()>;

    /// `bytes` may be reused as soon as this returns.
    fn upload(&mut self, device: DeviceId, to: Address, bytes: &[u8]) -> Result<()>;

    /// Likewise for a box with gaps, which are left as they are. `copy.from` counts from the start
    /// of `bytes`. Returns false, having done nothing, if it cannot.
    fn upload_box(&mut self, _device: DeviceId, _copy: &BoxCopy, _bytes: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// Waits for the earlier work that writes this buffer, and for the copy.
    fn download(&mut self, device: DeviceId, from: Address, bytes: &mut [u8]) -> Result<()>;

    /// Likewise for a box with gaps, which are left unread. `copy.to` counts from the start of
    /// `bytes`. Returns false, having done nothing, if it cannot.
    fn download_box(
        &mut self,
        _device: DeviceId,
        _copy: &BoxCopy,
        _bytes: &mut [u8],
    ) -> Result<bool> {
        Ok(false)
    }

    fn synchronize(&mut self) -> Result<()>;

    /// Whether copies between the devices of this process take long enough to be worth hiding.
    fn overlaps_copies(&self) -> bool {
        false
    }

    /// If it [overlaps copies](Self::overlaps_copies), runs them beside `interior`, after all
    /// earlier work and before all later. Neither may write what the other touches.
    fn overlap(&mut self, _copies: Work, _interior: Work) -> Result<()> {
        bail!(Internal: "this kind of device does not overlap copies")
    }

    /// Whether it reaches the devices of other processes without their communicator.
    fn sends_messages(&self) -> bool {
        false
    }

    /// If so, this takes the place of [`exchange`](Self::exchange). The route's peers are ranks of
    /// the job.
    fn send_messages(
        &mut self,
        _route: &Route,
        _outbox: Address,
        _inbox: Address,
        _interior: Work,
    ) -> Result<()> {
        bail!(Internal: "this kind of device sends no messages")
    }

    /// Whether [`exchange`](Self::exchange) gives MPI addresses in a GPU's memory.
    fn exchanges_device_memory(&self) -> bool {
        false
    }

    /// Exchanges the first device's outbox and inbox, each an address and a size that may be zero,
    /// with other processes.
    ///
    /// `deliver` gets addresses that MPI can use, once earlier work has filled the outbox, and a
    /// function to call while messages travel. `interior` queues work that touches neither box; the
    /// backend calls it once, at the moment that best hides the exchange. Later work sees the inbox
    /// filled.
    fn exchange(
        &mut self,
        outbox: (Address, usize),
        inbox: (Address, usize),
        interior: Work,
        deliver: &mut Delivery,
    ) -> Result<()>;
}

/// Queues some work on the backend that calls it.
pub(crate) type Work<'a> = &'a mut dyn FnMut(&mut dyn Backend) -> Result<()>;

/// [`Communicator::exchange`](crate::comm::Communicator::exchange), with its route chosen.
pub(crate) type Delivery<'a> =
    dyn FnMut(*const u8, *mut u8, &mut dyn FnMut(&dyn Fn()) -> Result<()>) -> Result<()> + 'a;
