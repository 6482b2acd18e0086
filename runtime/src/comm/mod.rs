//! Communication between the processes of a job.

use irc_ir::{Rank, Result};

/// A run of bytes in an outbox or inbox, and who gets or sends it.
#[derive(Clone, Copy, Debug)]
pub struct Parcel {
    pub peer: Rank,
    pub offset: usize,
    pub bytes: usize,
}

/// One process's part in an exchange. No parcel is empty or addressed to the process itself, and no two of a list
/// have the same peer.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub sends: Vec<Parcel>,
    pub receives: Vec<Parcel>,
    /// If set, all these ranks, in increasing order, make the exchange together as a collective, even those with
    /// nothing to say. All ranks of the job then have a group, and the groups do not overlap.
    pub group: Option<Vec<Rank>>,
    /// The most bytes in any rank's outbox or inbox. It is the same on all ranks of a group.
    pub largest_box: usize,
}

/// The processes of a job, one for each device of the mesh.
pub trait Communicator: Send + Sync {
    fn rank(&self) -> Rank;

    fn size(&self) -> usize;

    /// This process's position among those on its machine, and their number.
    fn on_node(&self) -> (usize, usize);

    /// Whether every rank's library accepts addresses in GPU memory.
    fn takes_device_memory(&self) -> bool;

    /// Makes one exchange, and calls `meanwhile` while the messages travel. The argument of `meanwhile` lets them advance.
    ///
    /// # Safety
    /// The route's parcels must lie within `outbox` and `inbox`, which nothing else may write, or in the inbox's case
    /// read, until this returns.
    unsafe fn exchange(
        &self,
        route: &Route,
        outbox: *const u8,
        inbox: *mut u8,
        meanwhile: &mut dyn FnMut(&dyn Fn()) -> Result<()>,
    ) -> Result<()>;

    /// Every rank's bytes, in rank order.
    fn all_gather(&self, bytes: &[u8]) -> Vec<Vec<u8>>;
}
