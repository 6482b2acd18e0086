//! The MPI calls that rsmpi does not wrap, or wraps only for memory that Rust may read, which a
//! GPU's is not.
//!
//! MPI's errors are fatal by default, so no return code is looked at.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, Range};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use irc_ir::Rank;
use mpi::environment::{Threading, is_finalized};
use mpi::ffi::{self, MPI_Request, RSMPI_REQUEST_NULL, RSMPI_STATUSES_IGNORE, RSMPI_UINT8_T};
use mpi::raw::AsRaw;
use mpi::topology::{Communicator, SimpleCommunicator};

const TAG: c_int = 0;

/// Whether MPI was started by irc, and is still running.
static OURS: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// glibc's `atexit`, whose handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Starts MPI for the rest of the process, unless it is running.
pub fn start() {
    extern "C" fn leave(status: c_int, _: *mut c_void) {
        if OURS.load(Ordering::SeqCst) && !is_finalized() && SimpleCommunicator::world().size() > 1
        {
            match status {
                0 => super::take_leave(),
                _ => SimpleCommunicator::world().abort(status),
            }
        }
        finalize();
    }

    if let Some((universe, _)) = mpi::initialize_with_threading(Threading::Serialized) {
        // Its destructor would finalise even while a lone rank unwinds, and wait there for ranks
        // that never come.
        mem::forget(universe);
        OURS.store(true, Ordering::SeqCst);
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(leave, ptr::null_mut()) };
    }
}

pub fn finalize() {
    if OURS.swap(false, Ordering::SeqCst) && !is_finalized() {
        // SAFETY: MPI is running, and the swap lets only one caller through.
        unsafe { ffi::MPI_Finalize() };
    }
}

/// Whether the library says that it takes addresses in GPU memory. One that cannot be asked does
/// not.
pub fn cuda_aware() -> bool {
    let process = libloading::os::unix::Library::this();
    // SAFETY: Open MPI and MPICH both declare the function so.
    let query = unsafe { process.get::<extern "C" fn() -> c_int>(b"MPIX_Query_cuda_support\0") };
    query.is_ok_and(|query| query() == 1)
}

/// A communicator that may change threads, and outlive MPI.
pub struct Handle(ManuallyDrop<SimpleCommunicator>);

// SAFETY: a handle is not tied to a thread; its owner keeps to MPI's threading level.
unsafe impl Send for Handle {}

impl Handle {
    pub fn new(communicator: SimpleCommunicator) -> Self {
        Self(ManuallyDrop::new(communicator))
    }
}

impl Deref for Handle {
    type Target = SimpleCommunicator;

    fn deref(&self) -> &SimpleCommunicator {
        &self.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !is_finalized() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

/// The bytes for each member of a group, and where they start.
pub struct Spread {
    pub counts: Vec<c_int>,
    pub offsets: Vec<c_int>,
}

/// Transfers under way. Dropping it waits for them, so the memory given to a method must stay
/// valid, and otherwise untouched, until then.
#[derive(Default)]
pub struct Pending {
    requests: RefCell<Vec<MPI_Request>>,
    /// MPI reads these until the collective is over.
    spreads: Vec<Spread>,
}

impl Pending {
    fn post(&mut self, call: impl FnOnce(*mut MPI_Request) -> c_int) {
        // SAFETY: a constant of the MPI library.
        let mut request = unsafe { RSMPI_REQUEST_NULL };
        call(&mut request);
        self.requests.get_mut().push(request);
    }

    /// # Safety
    /// See [`Pending`].
    pub unsafe fn send(&mut self, over: &Handle, peer: Rank, outbox: *const u8, at: Range<usize>) {
        let start = outbox.wrapping_add(at.start).cast();
        let count = at.len() as c_int;
        let peer = peer.0 as c_int;
        // SAFETY: the caller's promise.
        self.post(|request| unsafe {
            ffi::MPI_Isend(
                start,
                count,
                RSMPI_UINT8_T,
                peer,
                TAG,
                over.as_raw(),
                request,
            )
        });
    }

    /// # Safety
    /// See [`Pending`].
    pub unsafe fn receive(&mut self, over: &Handle, peer: Rank, inbox: *mut u8, at: Range<usize>) {
        let start = inbox.wrapping_add(at.start).cast();
        let count = at.len() as c_int;
        let peer = peer.0 as c_int;
        // SAFETY: the caller's promise.
        self.post(|request| unsafe {
            ffi::MPI_Irecv(
                start,
                count,
                RSMPI_UINT8_T,
                peer,
                TAG,
                over.as_raw(),
                request,
            )
        });
    }

    /// # Safety
    /// See [`Pending`]. Each spread has an entry for every member of `group`.
    pub unsafe fn all_to_all(
        &mut self,
        group: &Handle,
        outbox: (*const u8, Spread),
        inbox: (*mut u8, Spread),
    ) {
        let (outbox, sends) = outbox;
        let (inbox, receives) = inbox;
        // MPICH refuses equal addresses even where nothing is moved, and an empty box may have any
        // address.
        let is_idle = |spread: &Spread| spread.counts.iter().all(|&count| count == 0);
        let outbox = if is_idle(&sends) {
            sends.counts.as_ptr().cast()
        } else {
            outbox
        };
        let inbox = if is_idle(&receives) {
            receives.counts.as_ptr().cast_mut().cast()
        } else {
            inbox
        };
        // SAFETY: the caller's promise; the lists stay where they are when their spreads are moved
        // below.
        self.post(|request| unsafe {
            ffi::MPI_Ialltoallv(
                outbox.cast(),
                sends.counts.as_ptr(),
                sends.offsets.as_ptr(),
                RSMPI_UINT8_T,
                inbox.cast(),
                receives.counts.as_ptr(),
                receives.offsets.as_ptr(),
                RSMPI_UINT8_T,
                group.as_raw(),
                request,
            )
        });
        self.spreads.extend([sends, receives]);
    }

    /// Most libraries move data only during their own calls.
    pub fn advance(&self) {
        let mut requests = self.requests.borrow_mut();
        let mut done = 0;
        // SAFETY: each request is live or null.
        unsafe {
            ffi::MPI_Testall(
                requests.len() as c_int,
                requests.as_mut_ptr(),
                &mut done,
                RSMPI_STATUSES_IGNORE,
            )
        };
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let requests = self.requests.get_mut();
        // SAFETY: each request is live or null.
        unsafe {
            ffi::MPI_Waitall(
                requests.len() as c_int,
                requests.as_mut_ptr(),
                RSMPI_STATUSES_IGNORE,
            )
        };
    }
}
