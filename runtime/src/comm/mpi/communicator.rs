//! The communicator over MPI.
//!
//! It works on a duplicate of the communicator that it is given, so its messages never meet the
//! caller's. A lock admits one call at a time, and messages between two ranks are matched by their
//! order, so one tag serves all.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use irc_ir::{Rank, Result, ensure};

use super::ffi::{self, Comm, Handle, Pending, Spread};
use crate::comm::{Communicator, Parcel, Route, closures, gather};

/// MPI counts are `int`, and some transports fail well short of that. `IRC_MPI_MESSAGE_BYTES`
/// lowers the limit.
const MESSAGE_BYTES: usize = 1 << 30;

/// Collective.
pub(super) fn over<H: Handle>(all: Comm<H>) -> Result<Arc<dyn Communicator>> {
    let node = all.node();
    let mut adopted = Mpi {
        rank: Rank(all.rank()),
        size: all.size(),
        on_node: (node.rank(), node.size()),
        takes_device_memory: ffi::cuda_aware() && !overstates(&all.api.name()),
        message_bytes: MESSAGE_BYTES,
        only_thread: (!all.api.is_serialized()).then(|| thread::current().id()),
        handles: Mutex::new(Handles {
            all,
            groups: HashMap::new(),
        }),
    };
    let limit = std::env::var("IRC_MPI_MESSAGE_BYTES")
        .ok()
        .and_then(|text| text.parse::<usize>().ok());
    let build = crate::ircx::runtime_build();
    let mine = (build.clone(), adopted.takes_device_memory, limit);
    for (theirs, takes_device_memory, limit) in gather(Some(&adopted), mine) {
        ensure!(theirs == build, Device: "the ranks run different builds of irc");
        adopted.takes_device_memory &= takes_device_memory;
        adopted.message_bytes = adopted
            .message_bytes
            .min(limit.unwrap_or(MESSAGE_BYTES).max(1));
    }
    Ok(Arc::new(adopted))
}

/// Before version 5, Open MPI says that it takes GPU memory if it was built to, even where its
/// transport would crash.
fn overstates(library: &str) -> bool {
    let version = library.strip_prefix("Open MPI v");
    let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    major.is_some_and(|major| major < 5)
}

struct Mpi<H: Handle> {
    rank: Rank,
    size: usize,
    on_node: (usize, usize),
    takes_device_memory: bool,
    /// The same on all ranks, so that both ends cut a message alike.
    message_bytes: usize,
    only_thread: Option<ThreadId>,
    handles: Mutex<Handles<H>>,
}

struct Handles<H: Handle> {
    all: Comm<H>,
    groups: HashMap<Vec<Rank>, Comm<H>>,
}

impl<H: Handle> Handles<H> {
    /// Made at first use, by the members alone.
    fn group(&mut self, members: &[Rank]) -> &Comm<H> {
        if !self.groups.contains_key(members) {
            let group = self.all.subset(members);
            self.groups.insert(members.to_vec(), group);
        }
        &self.groups[members]
    }
}

impl<H: Handle> Mpi<H> {
    fn handles(&self) -> MutexGuard<'_, Handles<H>> {
        closures::leave_closure();
        assert!(
            self.only_thread
                .is_none_or(|only| only == thread::current().id()),
            "MPI was started without MPI_THREAD_SERIALIZED, so only one thread may use irc"
        );
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The messages that carry a parcel.
    fn messages(&self, parcel: &Parcel) -> impl Iterator<Item = Range<usize>> + use<H> {
        let end = parcel.offset + parcel.bytes;
        let limit = self.message_bytes;
        (parcel.offset..end)
            .step_by(limit)
            .map(move |start| start..end.min(start + limit))
    }
}

/// For each member of a group, its parcel's size and offset.
fn spread(members: &[Rank], parcels: &[Parcel]) -> Spread {
    let mut spread = Spread {
        counts: vec![0; members.len()],
        offsets: vec![0; members.len()],
    };
    for parcel in parcels {
        let member = members
            .binary_search(&parcel.peer)
            .expect("a collective's parcels stay within its group");
        spread.counts[member] = parcel.bytes as i32;
        spread.offsets[member] = parcel.offset as i32;
    }
    spread
}

impl<H: Handle> Communicator for Mpi<H> {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn on_node(&self) -> (usize, usize) {
        self.on_node
    }

    fn takes_device_memory(&self) -> bool {
        self.takes_device_memory
    }

    fn serves_any_thread(&self) -> bool {
        self.only_thread.is_none()
    }

    unsafe fn exchange(
        &self,
        route: &Route,
        outbox: *const u8,
        inbox: *mut u8,
        meanwhile: &mut dyn FnMut(&dyn Fn()) -> Result<()>,
    ) -> Result<()> {
        let mut handles = self.handles();
        let mut pending = Pending::new(handles.all.api);
        if let Some(members) = route
            .group
            .as_deref()
            .filter(|_| route.largest_box <= self.message_bytes)
        {
            let sends = spread(members, &route.sends);
            let receives = spread(members, &route.receives);
            // SAFETY: the caller vouches for the parcels until this returns, and `pending` is
            // finished by then.
            unsafe {
                pending.all_to_all(handles.group(members), (outbox, sends), (inbox, receives))
            };
        } else {
            // Receives come first, so that no message needs a buffer of MPI's own.
            for parcel in &route.receives {
                // SAFETY: as above.
                self.messages(parcel).for_each(|at| unsafe {
                    pending.receive(&handles.all, parcel.peer, inbox, at)
                });
            }
            for parcel in &route.sends {
                // SAFETY: as above.
                self.messages(parcel)
                    .for_each(|at| unsafe { pending.send(&handles.all, parcel.peer, outbox, at) });
            }
        }
        meanwhile(&|| pending.advance())
    }

    fn all_gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        self.handles().all.all_gather(bytes)
    }

    fn broadcast(&self, root: Rank, bytes: &[u8]) -> Vec<u8> {
        let handles = self.handles();
        let mut length = bytes.len().to_ne_bytes();
        handles.all.broadcast(root, &mut length);
        let mut shared = if self.rank == root {
            bytes.to_vec()
        } else {
            vec![0; usize::from_ne_bytes(length)]
        };
        for piece in shared.chunks_mut(self.message_bytes) {
            handles.all.broadcast(root, piece);
        }
        shared
    }

    fn send(&self, peer: Rank, bytes: &[u8]) {
        let handles = self.handles();
        for piece in bytes.chunks(self.message_bytes) {
            handles.all.send(peer, piece);
        }
    }

    fn receive(&self, peer: Rank, bytes: &mut [u8]) {
        let handles = self.handles();
        for piece in bytes.chunks_mut(self.message_bytes) {
            handles.all.receive(peer, piece);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_open_mpi_before_5_is_doubted() {
        let libraries = ["Open MPI v4.1.4", "Open MPI v5.0.3", "MPICH Version: 4.0.2"];
        assert_eq!(libraries.map(super::overstates), [true, false, false]);
    }
}
