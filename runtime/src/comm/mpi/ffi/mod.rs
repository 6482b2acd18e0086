//! Calls into an MPI library, linked or opened at run time. All data travels as bytes.
//!
//! MPI's errors are fatal by default, so no return code is looked at. Callers keep to its threading
//! level, and use a communicator only while MPI is running.

mod api;
#[cfg(feature = "mpi")]
pub mod linked;
pub mod loaded;
mod pending;

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use irc_ir::Rank;
use itertools::Itertools;

pub use self::api::{Api, Handle};
pub use self::pending::Pending;

const TAG: c_int = 0;

/// Eight times the longest that MPICH may give, which is the most of any library.
const VERSION_BYTES: usize = 1 << 16;

/// Has `handler` called with the process's exit status.
pub fn at_exit(handler: extern "C" fn(c_int, *mut c_void)) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: glibc only keeps the two pointers.
    unsafe { on_exit(handler, ptr::null_mut()) };
}

/// Whether the library says that it takes addresses in GPU memory. One that cannot be asked does
/// not.
pub fn cuda_aware() -> bool {
    loaded::symbol("MPIX_Query_cuda_support").is_ok_and(|address| {
        // SAFETY: Open MPI and MPICH both declare the function so.
        let query = unsafe { mem::transmute::<*const c_void, extern "C" fn() -> c_int>(address) };
        query() == 1
    })
}

/// The number that a call writes through its last argument.
fn answer(call: impl FnOnce(*mut c_int) -> c_int) -> c_int {
    let mut number = 0;
    call(&mut number);
    number
}

impl<H: Handle> Api<H> {
    /// The library's name and version. It need not be running.
    pub fn name(&self) -> String {
        let mut text = vec![0u8; VERSION_BYTES];
        // SAFETY: the buffer is long enough.
        answer(|length| unsafe {
            (self.call.get_library_version)(text.as_mut_ptr().cast(), length)
        });
        let first = text.split(|byte| b",\n\0".contains(byte)).next();
        let first = String::from_utf8_lossy(first.unwrap_or_default());
        first.split_whitespace().join(" ")
    }

    pub fn is_initialized(&self) -> bool {
        // SAFETY: it may be asked at any time.
        answer(|flag| unsafe { (self.call.initialized)(flag) }) != 0
    }

    pub fn is_finalized(&self) -> bool {
        // SAFETY: it may be asked at any time.
        answer(|flag| unsafe { (self.call.finalized)(flag) }) != 0
    }

    /// Starts MPI, and returns true, unless it has been started.
    pub fn start(&self) -> bool {
        if self.is_initialized() {
            return false;
        }
        let level = self.constants.thread_serialized;
        // SAFETY: MPI has not been started, and needs no command line.
        answer(|granted| unsafe {
            (self.call.init_thread)(ptr::null_mut(), ptr::null_mut(), level, granted)
        });
        true
    }

    pub fn finalize(&self) {
        if !self.is_finalized() {
            // SAFETY: MPI is running.
            unsafe { (self.call.finalize)() };
        }
    }

    pub fn abort(&self, status: c_int) {
        // SAFETY: MPI is running.
        unsafe { (self.call.abort)(self.constants.world, status) };
    }

    /// Whether any thread may call, one at a time.
    pub fn is_serialized(&self) -> bool {
        // SAFETY: MPI is running.
        let level = answer(|level| unsafe { (self.call.query_thread)(level) });
        level >= self.constants.thread_serialized
    }

    pub fn world_size(&self) -> usize {
        // SAFETY: MPI is running.
        answer(|size| unsafe { (self.call.comm_size)(self.constants.world, size) }) as usize
    }

    /// A duplicate of the world. Collective.
    pub fn world(&'static self) -> Comm<H> {
        // SAFETY: the world is a communicator.
        unsafe { self.duplicate(self.constants.world) }
    }

    /// Collective.
    ///
    /// # Safety
    /// `parent` is a live communicator of this library.
    pub unsafe fn duplicate(&'static self, parent: H) -> Comm<H> {
        // SAFETY: the caller's promise.
        self.communicator(|new| unsafe { (self.call.comm_dup)(parent, new) })
    }

    fn communicator(&'static self, make: impl FnOnce(*mut H) -> c_int) -> Comm<H> {
        let raw = self.handle(make);
        Comm { api: self, raw }
    }

    /// The handle that a call writes through its last argument.
    fn handle(&self, make: impl FnOnce(*mut H) -> c_int) -> H {
        let mut handle = self.constants.no_request;
        make(&mut handle);
        handle
    }
}

/// A communicator of irc's own. It may change threads, and outlive MPI.
pub struct Comm<H: Handle> {
    pub api: &'static Api<H>,
    raw: H,
}

// SAFETY: a handle is not tied to a thread; its owner keeps to MPI's threading level.
unsafe impl<H: Handle> Send for Comm<H> {}

/// The bytes for each member of a group, and where they start.
pub struct Spread {
    pub counts: Vec<c_int>,
    pub offsets: Vec<c_int>,
}

impl<H: Handle> Comm<H> {
    pub fn rank(&self) -> usize {
        // SAFETY: the communicator is live.
        answer(|rank| unsafe { (self.api.call.comm_rank)(self.raw, rank) }) as usize
    }

    pub fn size(&self) -> usize {
        // SAFETY: the communicator is live.
        answer(|size| unsafe { (self.api.call.comm_size)(self.raw, size) }) as usize
    }

    /// The members on this machine, in the same order. Collective.
    pub fn node(&self) -> Self {
        let Api { call, constants } = self.api;
        // SAFETY: the communicator is live.
        self.api.communicator(|new| unsafe {
            (call.comm_split_type)(self.raw, constants.split_shared, 0, constants.no_info, new)
        })
    }

    /// Collective among the `members` alone, of which this process is one.
    pub fn subset(&self, members: &[Rank]) -> Self {
        let api = self.api;
        let ranks = members.iter().map(|rank| rank.0 as c_int).collect_vec();
        let count = ranks.len() as c_int;
        // SAFETY: the communicator is live, and each group is freed after its last use.
        unsafe {
            let mut all = api.handle(|new| (api.call.comm_group)(self.raw, new));
            let mut some = api.handle(|new| (api.call.group_incl)(all, count, ranks.as_ptr(), new));
            let made =
                api.communicator(|new| (api.call.comm_create_group)(self.raw, some, TAG, new));
            (api.call.group_free)(&mut some);
            (api.call.group_free)(&mut all);
            made
        }
    }

    /// Every member's bytes, in order. Collective.
    pub fn all_gather(&self, mine: &[u8]) -> Vec<Vec<u8>> {
        const TOO_MUCH: &str = "an all-gather of host data is under 2 GiB";
        const INT: c_int = size_of::<c_int>() as c_int;
        let call = &self.api.call;
        let byte = self.api.constants.byte;

        let count = c_int::try_from(mine.len()).expect(TOO_MUCH);
        let mut counts: Vec<c_int> = vec![0; self.size()];
        let into = counts.as_mut_ptr().cast();
        // SAFETY: there is room for an `int` from each member.
        unsafe {
            (call.allgather)(
                (&raw const count).cast(),
                INT,
                byte,
                into,
                INT,
                byte,
                self.raw,
            )
        };

        let mut offsets = Vec::new();
        let mut total: c_int = 0;
        for &count in &counts {
            offsets.push(total);
            total = total.checked_add(count).expect(TOO_MUCH);
        }
        // The spare byte gives the buffer an address of its own, as MPICH demands.
        let mut all = vec![0u8; total as usize + 1];
        // SAFETY: each member's bytes lie within `all`.
        unsafe {
            (call.allgatherv)(
                mine.as_ptr().cast(),
                count,
                byte,
                all.as_mut_ptr().cast(),
                counts.as_ptr(),
                offsets.as_ptr(),
                byte,
                self.raw,
            )
        };
        let piece = |(offset, count)| all[offset as usize..][..count as usize].to_vec();
        offsets.into_iter().zip(counts).map(piece).collect()
    }

    /// Collective. All members give as many bytes, under 2 GiB.
    pub fn broadcast(&self, root: Rank, bytes: &mut [u8]) {
        let count = bytes.len() as c_int;
        let byte = self.api.constants.byte;
        let start = bytes.as_mut_ptr().cast();
        // SAFETY: the buffer is that long.
        unsafe { (self.api.call.bcast)(start, count, byte, root.0 as c_int, self.raw) };
    }

    /// Of under 2 GiB.
    pub fn send(&self, peer: Rank, bytes: &[u8]) {
        // SAFETY: the transfer is waited for before the bytes are given back.
        unsafe { Pending::new(self.api).send(self, peer, bytes.as_ptr(), 0..bytes.len()) };
    }

    /// Of under 2 GiB.
    pub fn receive(&self, peer: Rank, bytes: &mut [u8]) {
        // SAFETY: the transfer is waited for before the bytes are given back.
        unsafe { Pending::new(self.api).receive(self, peer, bytes.as_mut_ptr(), 0..bytes.len()) };
    }
}

impl<H: Handle> Drop for Comm<H> {
    fn drop(&mut self) {
        if !self.api.is_finalized() {
            // SAFETY: it is live, and is not used again.
            unsafe { (self.api.call.comm_free)(&mut self.raw) };
        }
    }
}
