//! A job whose ranks are threads. It takes the executor down the paths that MPI does: packed
//! messages, collectives, and interiors computed before their halos arrive.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};

use irc_ir::{Rank, Result};
use irc_runtime::comm::{Communicator, Route};
use itertools::Itertools;

pub struct Member {
    rank: Rank,
    /// One of each for every rank.
    outgoing: Vec<Sender<Vec<u8>>>,
    incoming: Vec<Mutex<Receiver<Vec<u8>>>>,
}

pub fn job(size: usize) -> Vec<Member> {
    let member = |rank| Member {
        rank: Rank(rank),
        outgoing: Vec::new(),
        incoming: Vec::new(),
    };
    let mut members = (0..size).map(member).collect_vec();
    for (from, to) in (0..size).cartesian_product(0..size) {
        let (sender, receiver) = channel();
        members[from].outgoing.push(sender);
        members[to].incoming.push(receiver.into());
    }
    members
}

impl Member {
    fn next_from(&self, peer: Rank) -> Vec<u8> {
        let incoming = self.incoming[peer.0].lock().expect("one thread receives");
        incoming.recv().expect("the peer sends what is expected")
    }

    /// Checks that all members of a collective are in it, and describe it alike.
    fn check_agreement(&self, members: &[Rank], largest_box: usize) {
        let description = format!("{members:?} {largest_box}").into_bytes();
        for &peer in members {
            self.send(peer, &description);
        }
        for &peer in members {
            assert!(self.next_from(peer) == description, "a group disagrees");
        }
    }
}

impl Communicator for Member {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.outgoing.len()
    }

    fn on_node(&self) -> (usize, usize) {
        (self.rank.0, self.size())
    }

    fn takes_device_memory(&self) -> bool {
        false
    }

    fn serves_any_thread(&self) -> bool {
        true
    }

    unsafe fn exchange(
        &self,
        route: &Route,
        outbox: *const u8,
        inbox: *mut u8,
        meanwhile: &mut dyn FnMut(&dyn Fn()) -> Result<()>,
    ) -> Result<()> {
        if let Some(members) = &route.group {
            let mut parcels = route.sends.iter().chain(&route.receives);
            let fits = parcels.all(|parcel| {
                members.contains(&parcel.peer) && parcel.offset + parcel.bytes <= route.largest_box
            });
            assert!(fits, "a parcel does not fit its collective");
            self.check_agreement(members, route.largest_box);
        }
        for parcel in &route.sends {
            // SAFETY: the caller vouches that the parcel is in the outbox, and that nothing writes
            // it.
            self.send(parcel.peer, unsafe {
                std::slice::from_raw_parts(outbox.add(parcel.offset), parcel.bytes)
            });
        }
        meanwhile(&|| ())?;
        for parcel in &route.receives {
            // SAFETY: the caller vouches that the parcel is in the inbox, and that nothing else
            // uses it.
            self.receive(parcel.peer, unsafe {
                std::slice::from_raw_parts_mut(inbox.add(parcel.offset), parcel.bytes)
            });
        }
        Ok(())
    }

    fn all_gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        (0..self.size())
            .map(|root| self.broadcast(Rank(root), bytes))
            .collect()
    }

    fn broadcast(&self, root: Rank, bytes: &[u8]) -> Vec<u8> {
        if root == self.rank {
            (0..self.size()).for_each(|peer| self.send(Rank(peer), bytes));
        }
        self.next_from(root)
    }

    fn send(&self, peer: Rank, bytes: &[u8]) {
        self.outgoing[peer.0]
            .send(bytes.to_vec())
            .expect("the peer expects what is sent");
    }

    fn receive(&self, peer: Rank, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.next_from(peer));
    }
}
