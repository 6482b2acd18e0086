//! Non-blocking transfers. They take raw addresses, since Rust may not read a GPU's memory.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ops::Range;

use irc_ir::Rank;

use super::{Api, Comm, Handle, Spread, TAG, answer};

/// Transfers under way. Dropping it waits for them, so the memory given to a method must stay
/// valid, and otherwise untouched, until then.
pub struct Pending<H: Handle> {
    api: &'static Api<H>,
    requests: RefCell<Vec<H>>,
    /// MPI reads these until the collective is over.
    spreads: Vec<Spread>,
}

impl<H: Handle> Pending<H> {
    pub fn new(api: &'static Api<H>) -> Self {
        Self {
            api,
            requests: RefCell::default(),
            spreads: Vec::new(),
        }
    }

    fn post(&mut self, call: impl FnOnce(*mut H) -> c_int) {
        self.requests.get_mut().push(self.api.handle(call));
    }

    /// # Safety
    /// See [`Pending`].
    pub unsafe fn send(&mut self, over: &Comm<H>, peer: Rank, outbox: *const u8, at: Range<usize>) {
        let Api { call, constants } = self.api;
        let start = outbox.wrapping_add(at.start).cast();
        let count = at.len() as c_int;
        let peer = peer.0 as c_int;
        // SAFETY: the caller's promise.
        self.post(|request| unsafe {
            (call.isend)(start, count, constants.byte, peer, TAG, over.raw, request)
        });
    }

    /// # Safety
    /// See [`Pending`].
    pub unsafe fn receive(&mut self, over: &Comm<H>, peer: Rank, inbox: *mut u8, at: Range<usize>) {
        let Api { call, constants } = self.api;
        let start = inbox.wrapping_add(at.start).cast();
        let count = at.len() as c_int;
        let peer = peer.0 as c_int;
        // SAFETY: the caller's promise.
        self.post(|request| unsafe {
            (call.irecv)(start, count, constants.byte, peer, TAG, over.raw, request)
        });
    }

    /// # Safety
    /// See [`Pending`]. Each spread has an entry for every member of `group`.
    pub unsafe fn all_to_all(
        &mut self,
        group: &Comm<H>,
        outbox: (*const u8, Spread),
        inbox: (*mut u8, Spread),
    ) {
        let Api { call, constants } = self.api;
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
            (call.ialltoallv)(
                outbox.cast(),
                sends.counts.as_ptr(),
                sends.offsets.as_ptr(),
                constants.byte,
                inbox.cast(),
                receives.counts.as_ptr(),
                receives.offsets.as_ptr(),
                constants.byte,
                group.raw,
                request,
            )
        });
        self.spreads.extend([sends, receives]);
    }

    /// Most libraries move data only during their own calls.
    pub fn advance(&self) {
        let Api { call, constants } = self.api;
        let mut requests = self.requests.borrow_mut();
        let count = requests.len() as c_int;
        // SAFETY: each request is live or null.
        answer(|done| unsafe {
            (call.testall)(
                count,
                requests.as_mut_ptr(),
                done,
                constants.ignore_statuses,
            )
        });
    }
}

impl<H: Handle> Drop for Pending<H> {
    fn drop(&mut self) {
        let Api { call, constants } = self.api;
        let requests = self.requests.get_mut();
        let count = requests.len() as c_int;
        // SAFETY: each request is live or null.
        unsafe { (call.waitall)(count, requests.as_mut_ptr(), constants.ignore_statuses) };
    }
}
