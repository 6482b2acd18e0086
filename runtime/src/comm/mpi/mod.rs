//! The communicator over MPI.
//!
//! It works on a duplicate of the communicator that it is given, so its messages never meet the
//! caller's. A lock admits one call at a time, and messages between two ranks are matched by their
//! order, so one tag serves all.

mod ffi;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use irc_ir::{Error, Rank, Result, ensure};
use itertools::Itertools;
use mpi::datatype::PartitionMut;
use mpi::environment::{Threading, is_finalized, is_initialized};
use mpi::traits::{Communicator as _, CommunicatorCollectives, Destination, Group, Root, Source};

use self::ffi::{Handle, Pending, Spread};
use super::roll_call::answer_until_all_end;
use super::{Communicator, Parcel, Route, gather, launcher};

/// MPI counts are `int`, and some transports fail well short of that. `IRC_MPI_MESSAGE_BYTES`
/// lowers the limit.
const MESSAGE_BYTES: usize = 1 << 30;

static WORLD: OnceLock<Result<Arc<dyn Communicator>>> = OnceLock::new();

/// All the processes of the job. The first call is collective, and starts MPI unless the program
/// has.
///
/// MPI that was started here is finalised when the process exits with status 0. Any other status
/// aborts the job, as the other ranks may be waiting for this one.
pub fn world() -> Result<Arc<dyn Communicator>> {
    let start = || {
        ensure!(
            !is_finalized(),
            Device: "MPI has been finalised, and cannot be started again"
        );
        ffi::start();
        let world = mpi::topology::SimpleCommunicator::world();
        if world.size() == 1 && launcher::least_size() > Some(1) {
            return Err(Error::device(
                "the launcher started several processes, but MPI sees only this one",
            )
            .with_help(format!(
                "use the launcher of {}",
                library().unwrap_or_default()
            )));
        }
        adopt(&world)
    };
    WORLD.get_or_init(start).clone()
}

/// Tells any rank that goes on to make a collective call that this process is exiting.
fn take_leave() {
    // Any thread may be the one that exits.
    if let Some(Ok(world)) = WORLD.get()
        && world.serves_any_thread()
    {
        answer_until_all_end(&**world);
    }
}

/// The processes of the caller's communicator. Collective. MPI stays the caller's to finalise.
pub fn adopt(parent: &impl mpi::topology::Communicator) -> Result<Arc<dyn Communicator>> {
    ensure!(is_initialized() && !is_finalized(), Device: "MPI is not running");
    let all = parent.duplicate();
    let node = all.split_shared(all.rank());
    let mut adopted = Mpi {
        rank: Rank(all.rank() as usize),
        size: all.size() as usize,
        on_node: (node.rank() as usize, node.size() as usize),
        takes_device_memory: ffi::cuda_aware() && !library().is_some_and(|it| overstates(&it)),
        message_bytes: MESSAGE_BYTES,
        only_thread: (mpi::environment::threading_support() < Threading::Serialized)
            .then(|| thread::current().id()),
        handles: Mutex::new(Handles {
            all: Handle::new(all),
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

/// Ends MPI, if [`world`] started it, so that the process may exit with any status. Collective.
pub fn finalize() {
    ffi::finalize();
}

/// The name and version of the MPI library. It need not be running.
pub fn library() -> Option<String> {
    let text = mpi::environment::library_version().ok()?;
    Some(
        text.split([',', '\n', '\0'])
            .next()?
            .split_whitespace()
            .join(" "),
    )
}

/// Before version 5, Open MPI says that it takes GPU memory if it was built to, even where its
/// transport would crash.
fn overstates(library: &str) -> bool {
    let version = library.strip_prefix("Open MPI v");
    let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    major.is_some_and(|major| major < 5)
}

struct Mpi {
    rank: Rank,
    size: usize,
    on_node: (usize, usize),
    takes_device_memory: bool,
    /// The same on all ranks, so that both ends cut a message alike.
    message_bytes: usize,
    only_thread: Option<ThreadId>,
    handles: Mutex<Handles>,
}

struct Handles {
    all: Handle,
    groups: HashMap<Vec<Rank>, Handle>,
}

impl Handles {
    /// Made at first use, by the members alone.
    fn group(&mut self, members: &[Rank]) -> &Handle {
        if !self.groups.contains_key(members) {
            let subset = self
                .all
                .group()
                .include(&members.iter().map(|rank| rank.0 as i32).collect_vec());
            let group = self
                .all
                .split_by_subgroup(&subset)
                .expect("a rank is a member of its own group");
            self.groups.insert(members.to_vec(), Handle::new(group));
        }
        &self.groups[members]
    }
}

impl Mpi {
    fn handles(&self) -> MutexGuard<'_, Handles> {
        super::closures::leave_closure();
        assert!(
            self.only_thread
                .is_none_or(|only| only == thread::current().id()),
            "MPI was started without MPI_THREAD_SERIALIZED, so only one thread may use irc"
        );
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The messages that carry a parcel.
    fn messages(&self, parcel: &Parcel) -> impl Iterator<Item = Range<usize>> + use<> {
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

impl Communicator for Mpi {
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
        let mut pending = Pending::default();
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
        let handles = self.handles();
        let mut lengths = vec![0u64; self.size];
        handles
            .all
            .all_gather_into(&(bytes.len() as u64), &mut lengths[..]);
        let total = i32::try_from(lengths.iter().sum::<u64>())
            .expect("an all-gather of host data is under 2 GiB");
        let counts = lengths.iter().map(|&length| length as i32).collect_vec();
        let offsets = counts
            .iter()
            .scan(0, |end, count| Some(std::mem::replace(end, *end + count)))
            .collect_vec();
        let mut all = vec![0u8; total as usize];
        handles.all.all_gather_varcount_into(
            bytes,
            &mut PartitionMut::new(&mut all[..], &counts[..], &offsets[..]),
        );
        offsets
            .iter()
            .zip(counts)
            .map(|(&offset, count)| all[offset as usize..][..count as usize].to_vec())
            .collect()
    }

    fn broadcast(&self, root: Rank, bytes: &[u8]) -> Vec<u8> {
        let handles = self.handles();
        let source = handles.all.process_at_rank(root.0 as i32);
        let mut length = bytes.len() as u64;
        source.broadcast_into(&mut length);
        let mut shared = if self.rank == root {
            bytes.to_vec()
        } else {
            vec![0; length as usize]
        };
        shared
            .chunks_mut(self.message_bytes)
            .for_each(|piece| source.broadcast_into(piece));
        shared
    }

    fn send(&self, peer: Rank, bytes: &[u8]) {
        let handles = self.handles();
        bytes
            .chunks(self.message_bytes)
            .for_each(|piece| handles.all.process_at_rank(peer.0 as i32).send(piece));
    }

    fn receive(&self, peer: Rank, bytes: &mut [u8]) {
        let handles = self.handles();
        for piece in bytes.chunks_mut(self.message_bytes) {
            handles
                .all
                .process_at_rank(peer.0 as i32)
                .receive_into(piece);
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
