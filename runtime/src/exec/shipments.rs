//! Which box of which buffer goes where, when elements flow within a mesh or between two.

use irc_ir::schedule::{ArrayDecl, Flow, Layout, Piece, Placement};
use irc_ir::{IndexBox, Partition, Rank};

use crate::Runtime;
use crate::backend::{Address, BoxCopy, Strided};
use crate::devices::GlobalId;

/// A copy from the source's buffer on one device to the target's on the same or another. Its
/// addresses count from the starts of those buffers.
pub(super) struct Shipment {
    pub sender: Rank,
    pub receiver: GlobalId,
    pub copy: BoxCopy,
}

/// The mesh that flows read on, which is their `mesh`, and the one that they write on. Both are on
/// one set of devices.
///
/// Under MPI a device is supplied by its own team of the source, so no message leaves such a team.
#[derive(Clone, Copy)]
pub(super) struct Meshes<'a> {
    pub source: &'a Runtime,
    pub target: &'a Runtime,
}

impl<'a> Meshes<'a> {
    pub fn within(runtime: &'a Runtime) -> Self {
        Self {
            source: runtime,
            target: runtime,
        }
    }

    /// All that `receiver` gets, from itself too.
    pub fn arrivals(&self, flow: &Flow, receiver: GlobalId) -> Vec<Shipment> {
        self.shipments(flow, receiver, |flow, reader| flow.pieces(reader))
    }

    /// Those of the [`arrivals`](Self::arrivals) that `sender` supplies, in the same order.
    pub fn departures(&self, flow: &Flow, sender: Rank, receiver: GlobalId) -> Vec<Shipment> {
        self.shipments(flow, receiver, |flow, reader| {
            flow.pieces_from(sender, reader)
        })
    }

    /// Devices among which are all that `sender` supplies.
    pub fn receivers(&self, flow: &Flow, sender: Rank) -> Vec<GlobalId> {
        let Self { source, target } = self;
        if source.is(target) {
            let readers = flow.readers(sender).into_iter();
            readers.map(|rank| source.global_id(rank)).collect()
        } else if source.devices().job().is_some() {
            source.global_ids()
        } else {
            target.global_ids()
        }
    }

    fn shipments(
        &self,
        flow: &Flow,
        receiver: GlobalId,
        find_pieces: impl FnOnce(&Flow, Rank) -> Vec<Piece>,
    ) -> Vec<Shipment> {
        let Self { source, target } = self;
        let Some(rank) = target.rank_of(receiver) else {
            return Vec::new();
        };
        let held = flow.to.placement.held(target.mesh(), rank);
        let pieces = if source.is(target) {
            find_pieces(flow, rank)
        } else {
            // A flow knows one mesh, so a device of the source's asks for the receiver's box. It
            // gets its own replica where it has one, so it is the receiver itself if possible.
            let proxy = Rank(receiver.0 % source.mesh().devices());
            let wanted = ArrayDecl {
                placement: Placement::Excerpt(Partition::whole(&flow.to.ty.shape), held.clone()),
                ..flow.to.clone()
            };
            let flow = Flow {
                to: &wanted,
                ..*flow
            };
            find_pieces(&flow, source.rank_of(receiver).unwrap_or(proxy))
        };
        let ship = |piece: Piece| {
            let supply = flow.from.placement.held(source.mesh(), piece.owner);
            let copy = BoxCopy {
                from: locate(&flow.from.layout, &supply, &piece.from),
                to: locate(&flow.to.layout, &held, &piece.to),
                shape: piece.from.shape(),
                element_size: flow.from.ty.dtype.size(),
            };
            Shipment {
                sender: piece.owner,
                receiver,
                copy,
            }
        };
        pieces.into_iter().map(ship).collect()
    }
}

/// Where `region` lies in a buffer that holds `held`.
pub(super) fn locate(layout: &Layout, held: &IndexBox, region: &IndexBox) -> Strided {
    assert!(
        layout.margins.around(held).covers(region),
        "{region} is outside the buffer for {held}"
    );
    Strided {
        start: Address(0).offset(layout.origin(held) + layout.offset(&region.start())),
        strides: layout.strides.clone(),
    }
}
