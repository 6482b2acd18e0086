//! Some ranks of a job, in any order, as a job of their own.
//!
//! A team speaks through its job's messages between pairs, so making one costs nothing, and
//! involves no other rank.

use std::sync::Arc;

use irc_ir::{Rank, Result};

use super::{Communicator, Route, decode, encode};

pub(crate) struct Team {
    job: Arc<dyn Communicator>,
    /// Their ranks in the job.
    members: Vec<Rank>,
    /// This process's rank in the team.
    rank: Rank,
    /// A collective needs its ranks in the job's order.
    keeps_order: bool,
}

impl Team {
    /// This process must be one of the `members`.
    pub fn new(job: Arc<dyn Communicator>, members: Vec<Rank>) -> Self {
        let position = members.iter().position(|&member| member == job.rank());
        Self {
            rank: Rank(position.expect("it is a member")),
            keeps_order: members.is_sorted(),
            job,
            members,
        }
    }

    fn in_job(&self, rank: Rank) -> Rank {
        self.members[rank.0]
    }

    /// For a peer that does not know how many bytes to expect.
    fn send_sized(&self, peer: Rank, bytes: &[u8]) {
        self.send(peer, &bytes.len().to_le_bytes());
        self.send(peer, bytes);
    }

    fn receive_sized(&self, peer: Rank) -> Vec<u8> {
        let mut length = [0; size_of::<usize>()];
        self.receive(peer, &mut length);
        let mut bytes = vec![0; usize::from_le_bytes(length)];
        self.receive(peer, &mut bytes);
        bytes
    }
}

impl Communicator for Team {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.members.len()
    }

    fn on_node(&self) -> (usize, usize) {
        self.job.on_node()
    }

    fn takes_device_memory(&self) -> bool {
        self.job.takes_device_memory()
    }

    fn serves_any_thread(&self) -> bool {
        self.job.serves_any_thread()
    }

    unsafe fn exchange(
        &self,
        route: &Route,
        outbox: *const u8,
        inbox: *mut u8,
        meanwhile: &mut dyn FnMut(&dyn Fn()) -> Result<()>,
    ) -> Result<()> {
        let mut route = route.renumbered(|rank| self.in_job(rank));
        route.group.take_if(|_| !self.keeps_order);
        // SAFETY: the parcels lie where they did, and the caller vouches for those.
        unsafe { self.job.exchange(&route, outbox, inbox, meanwhile) }
    }

    fn all_gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let root = Rank(0);
        let mut all = vec![bytes.to_vec()];
        if self.rank() == root {
            all.extend((1..self.size()).map(|peer| self.receive_sized(Rank(peer))));
        } else {
            self.send_sized(root, bytes);
        }
        decode(&self.broadcast(root, &encode(&all)))
    }

    /// Along a binomial tree: in each round, every rank that has the bytes passes them on.
    fn broadcast(&self, root: Rank, bytes: &[u8]) -> Vec<u8> {
        let at_distance = |distance: usize| Rank((root.0 + distance) % self.size());
        let mine = (self.rank().0 + self.size() - root.0) % self.size();
        let bytes = match mine.checked_ilog2() {
            None => bytes.to_vec(),
            Some(round) => self.receive_sized(at_distance(mine - (1 << round))),
        };
        let mut stride = (mine + 1).next_power_of_two();
        while mine + stride < self.size() {
            self.send_sized(at_distance(mine + stride), &bytes);
            stride *= 2;
        }
        bytes
    }

    fn send(&self, peer: Rank, bytes: &[u8]) {
        self.job.send(self.in_job(peer), bytes);
    }

    fn receive(&self, peer: Rank, bytes: &mut [u8]) {
        self.job.receive(self.in_job(peer), bytes);
    }
}
