//! Communication between the processes of a job.
//!
//! A *collective* function must be called by every rank, in the same order. Where one returns a
//! `Result`, all ranks get the same failure, so that they can stop together.

mod closures;
mod launcher;
mod mpi;
mod roll_call;
mod team;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use irc_ir::{Error, Rank, Result, bail};
pub use launcher::launched;
pub(crate) use launcher::local_rank;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::closures::{check_may_communicate, without_messages};
#[cfg(feature = "mpi")]
pub use self::mpi::adopt;
pub use self::mpi::{finalize, library, prefer_linked, world};
pub use self::roll_call::roll_call;
pub(crate) use self::team::Team;

/// A run of bytes in an outbox or inbox, and who gets or sends it.
#[derive(Clone, Copy, Debug)]
pub struct Parcel {
    pub peer: Rank,
    pub offset: usize,
    pub bytes: usize,
}

/// One process's part in an exchange. No parcel is empty or addressed to the process itself, and no
/// two of a list have the same peer.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub sends: Vec<Parcel>,
    pub receives: Vec<Parcel>,
    /// If set, all these ranks, in increasing order, make the exchange together as a collective,
    /// even those with nothing to say. All ranks of the mesh then have a group, and the groups do
    /// not overlap.
    pub group: Option<Vec<Rank>>,
    /// The most bytes in any rank's outbox or inbox. It is the same on all ranks of a group.
    pub largest_box: usize,
}

impl Route {
    /// The same parcels, each sent by itself.
    pub(crate) fn ungrouped(&self) -> Self {
        Self {
            group: None,
            ..self.clone()
        }
    }

    /// The same route, where ranks have other numbers in the same order.
    pub(crate) fn renumbered(&self, number: impl Fn(Rank) -> Rank) -> Self {
        let readdress = |parcel: &Parcel| Parcel {
            peer: number(parcel.peer),
            ..*parcel
        };
        let members = |group: &Vec<Rank>| group.iter().copied().map(&number).collect();
        Self {
            sends: self.sends.iter().map(readdress).collect(),
            receives: self.receives.iter().map(readdress).collect(),
            group: self.group.as_ref().map(members),
            largest_box: self.largest_box,
        }
    }
}

/// The processes of a job, one for each device of the mesh.
pub trait Communicator: Send + Sync {
    fn rank(&self) -> Rank;

    fn size(&self) -> usize;

    /// This process's position among those on its machine, and their number.
    fn on_node(&self) -> (usize, usize);

    /// Whether every rank's library accepts addresses in GPU memory.
    fn takes_device_memory(&self) -> bool;

    /// Whether threads other than the one that started MPI may use it.
    fn serves_any_thread(&self) -> bool;

    /// Makes one exchange, and calls `meanwhile` while the messages travel. The argument of
    /// `meanwhile` lets them advance.
    ///
    /// # Safety
    /// The route's parcels must lie within `outbox` and `inbox`, which nothing else may write, or
    /// in the inbox's case read, until this returns.
    unsafe fn exchange(
        &self,
        route: &Route,
        outbox: *const u8,
        inbox: *mut u8,
        meanwhile: &mut dyn FnMut(&dyn Fn()) -> Result<()>,
    ) -> Result<()>;

    /// Every rank's bytes, in rank order. Collective, and meant for a few bytes.
    fn all_gather(&self, bytes: &[u8]) -> Vec<Vec<u8>>;

    /// The bytes that `root` gave; those of the others are ignored. Collective.
    fn broadcast(&self, root: Rank, bytes: &[u8]) -> Vec<u8>;

    /// May wait until `peer` calls [`receive`](Self::receive) for as many bytes.
    fn send(&self, peer: Rank, bytes: &[u8]);

    fn receive(&self, peer: Rank, bytes: &mut [u8]);
}

/// Every process's value, in rank order. Collective.
pub fn gather<T: Serialize + DeserializeOwned>(
    world: Option<&dyn Communicator>,
    mine: T,
) -> Vec<T> {
    let Some(world) = world else {
        return vec![mine];
    };
    world
        .all_gather(&encode(&mine))
        .iter()
        .map(|bytes| decode(bytes))
        .collect()
}

/// Runs `make` on `root` alone, and gives its result to all. Collective.
pub fn share<T: Serialize + DeserializeOwned>(
    world: Option<&dyn Communicator>,
    root: Rank,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    match world {
        None => make(),
        Some(world) if world.rank() == root => {
            let made = make();
            world.broadcast(root, &encode(&made));
            made
        }
        Some(world) => decode(&world.broadcast(root, &[])),
    }
}

/// Succeeds only if every process did. Otherwise all get the lowest rank's failure, with that
/// rank's number unless all failed alike. Collective.
pub fn agree<T>(world: Option<&dyn Communicator>, result: Result<T>) -> Result<T> {
    let Some(communicator) = world else {
        return result;
    };
    let failed = gather(world, result.is_err());
    let Some(first) = failed.iter().position(|&failed| failed).map(Rank) else {
        return result;
    };
    let mine = result.err();
    let encoded = mine.as_ref().map(encode).unwrap_or_default();
    let error: Error = decode(&communicator.broadcast(first, &encoded));
    let alike = !gather(world, mine.as_ref() == Some(&error)).contains(&false);
    Err(if alike {
        error
    } else {
        error.context(format_args!("rank {}", first.0))
    })
}

/// Ranks that differ in `value` would go on to make different collective calls, and hang.
/// Collective.
pub fn insist_on_same(
    world: Option<&dyn Communicator>,
    what: &str,
    value: impl Hash,
) -> Result<()> {
    match world.and_then(|world| first_dissenter(world, value)) {
        Some(Rank(rank)) => bail!("ranks 0 and {rank} were given different {what}"),
        None => Ok(()),
    }
}

/// The lowest rank whose `value` is not that of rank 0. Collective.
fn first_dissenter(world: &dyn Communicator, value: impl Hash) -> Option<Rank> {
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(value);
    let digests = gather(Some(world), digest);
    digests
        .iter()
        .position(|&digest| digest != digests[0])
        .map(Rank)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data can be serialised")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes)
        .expect("all ranks run one build of irc, and make the same collective calls")
}
