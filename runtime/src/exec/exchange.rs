//! Carries out an exchange: boxes are packed into one parcel for each peer, sent, and unpacked.

use std::collections::BTreeMap;

use irc_ir::schedule::{ArrayDecl, Flow, Layout, Piece, Target};
use irc_ir::{IndexBox, Mesh, MeshAxis, Rank, Result};
use itertools::{Itertools, izip};
use smallvec::{SmallVec, smallvec};

use super::Loaded;
use crate::Runtime;
use crate::array::Shards;
use crate::backend::{Address, Backend, BoxCopy, DeviceId, Strided};
use crate::comm::{Parcel, Route};
use crate::memory::Buffer;

/// Each box starts at a multiple of this many bytes of a parcel.
const BOX_ALIGNMENT: usize = 16;

pub(super) struct ExchangePlan {
    /// One for each device of the process.
    devices: Vec<DevicePlan>,
}

#[derive(Default)]
struct DevicePlan {
    /// Packing, and the copies that need no message.
    before: Vec<Move>,
    after: Vec<Move>,
    route: Route,
    outbox_bytes: usize,
    inbox_bytes: usize,
}

/// A copy whose addresses count from the starts of two buffers.
struct Move {
    from: Base,
    to: Base,
    copy: BoxCopy,
}

#[derive(Clone, Copy)]
enum Base {
    /// The array that a flow reads, on some device.
    Source(usize, DeviceId),
    /// The array that a flow writes.
    Target(usize),
    Outbox,
    Inbox,
}

/// Work to be done while messages travel.
pub(super) type Interior<'a> = &'a mut dyn FnMut(&mut dyn Backend) -> Result<()>;

impl ExchangePlan {
    pub fn new(
        runtime: &Runtime,
        flows: &[Flow],
        group: Option<&[MeshAxis]>,
        shares_memory: bool,
    ) -> Self {
        let mesh = runtime.mesh();
        let plan = |(device, rank): (DeviceId, Rank)| {
            let direct = |peer| {
                if peer == rank {
                    Some(device)
                } else {
                    runtime.device_of(peer).ok().filter(|_| shares_memory)
                }
            };
            let mut plan = DevicePlan::default();
            let mut sends = BTreeMap::<_, Vec<_>>::new();
            let mut receives = BTreeMap::<_, Vec<_>>::new();
            for (k, flow) in flows.iter().enumerate() {
                for piece in flow.pieces(rank) {
                    match direct(piece.owner) {
                        Some(owner) => {
                            let from = locate(mesh, flow.from, piece.owner, &piece.from);
                            let to = locate(mesh, flow.to, rank, &piece.to);
                            plan.before.push(Move::new(
                                (Base::Source(k, owner), from),
                                (Base::Target(k), to),
                                flow,
                                &piece,
                            ));
                        }
                        None => receives.entry(piece.owner).or_default().push((k, piece)),
                    }
                }
                for reader in flow
                    .readers(rank)
                    .into_iter()
                    .filter(|&reader| direct(reader).is_none())
                {
                    flow.pieces_from(rank, reader)
                        .into_iter()
                        .for_each(|piece| sends.entry(reader).or_default().push((k, piece)));
                }
            }
            (plan.route.sends, plan.outbox_bytes) = lay_out(sends, flows, |k, piece, packed| {
                let from = (
                    Base::Source(k, device),
                    locate(mesh, flows[k].from, rank, &piece.from),
                );
                let pack = Move::new(from, (Base::Outbox, packed), &flows[k], piece);
                plan.before.extend(
                    pack.padding()
                        .filter(|_| runtime.config().target == Target::Cuda),
                );
                plan.before.push(pack);
            });
            (plan.route.receives, plan.inbox_bytes) =
                lay_out(receives, flows, |k, piece, packed| {
                    let to = (Base::Target(k), locate(mesh, flows[k].to, rank, &piece.to));
                    plan.after
                        .push(Move::new((Base::Inbox, packed), to, &flows[k], piece));
                });
            if let Some(axes) = group {
                let members = (0..mesh.blocks(axes))
                    .map(|block| mesh.with_block(rank, axes, block))
                    .sorted()
                    .collect_vec();
                // A bound that every member can work out alone.
                let most_bytes = |flow: &Flow| {
                    flow.to.layout.bytes() + BOX_ALIGNMENT * members.len() * flow.most_images()
                };
                let fullest_inbox: usize = flows.iter().map(most_bytes).sum();
                plan.route.largest_box = fullest_inbox.saturating_mul(members.len());
                plan.route.group = Some(members);
            }
            plan
        };
        Self {
            devices: runtime.devices().map(plan).collect(),
        }
    }

    /// The bytes that this process's devices get.
    pub fn bytes(&self) -> u64 {
        let arrivals = self
            .devices
            .iter()
            .flat_map(|plan| plan.before.iter().chain(&plan.after))
            .filter(|moved| matches!(moved.to, Base::Target(_)));
        arrivals
            .map(|Move { copy, .. }| {
                copy.shape.iter().product::<i64>() as u64 * copy.element_size as u64
            })
            .sum()
    }

    /// Runs a plan of one flow into a new array of `bytes` a device.
    pub fn copy(
        &self,
        program: &Loaded,
        backend: &mut dyn Backend,
        from: &Shards,
        bytes: usize,
    ) -> Result<Shards> {
        let to = program.runtime.allocate_shards(bytes, backend)?;
        self.run(program, backend, &[(from, &to)], &mut |_| Ok(()))?;
        Ok(to)
    }

    /// `ends` are the array that each flow reads and the one that it writes. `interior` is called
    /// once.
    pub fn run(
        &self,
        program: &Loaded,
        backend: &mut dyn Backend,
        ends: &[(&Shards, &Shards)],
        interior: Interior,
    ) -> Result<()> {
        let mut buffers = SmallVec::<[Buffer; 2]>::new();
        let mut mailboxes = SmallVec::<[[Address; 2]; 1]>::new();
        for (position, plan) in self.devices.iter().enumerate() {
            let mut mailbox = |bytes| -> Result<Address> {
                if bytes > 0 {
                    buffers.push(program.runtime.allocate_on(
                        DeviceId(position),
                        bytes,
                        backend,
                    )?);
                }
                Ok(buffers
                    .last()
                    .filter(|_| bytes > 0)
                    .map(Buffer::address)
                    .unwrap_or_default())
            };
            mailboxes.push([mailbox(plan.outbox_bytes)?, mailbox(plan.inbox_bytes)?]);
        }
        let copy_all = |backend: &mut dyn Backend, moves: fn(&DevicePlan) -> &[Move]| {
            let busy = izip!(0.., &self.devices, &mailboxes)
                .filter(|(_, plan, _)| !moves(plan).is_empty());
            busy.into_iter()
                .try_for_each(|(position, plan, &[outbox, inbox])| {
                    let address = |base| match base {
                        Base::Source(flow, owner) => ends[flow].0[owner.0].address(),
                        Base::Target(flow) => ends[flow].1[position].address(),
                        Base::Outbox => outbox,
                        Base::Inbox => inbox,
                    };
                    let copies = moves(plan)
                        .iter()
                        .map(|moved| moved.at(address(moved.from), address(moved.to)))
                        .collect_vec();
                    backend.copy(DeviceId(position), &program.kernels, &copies)
                })
        };
        backend.barrier()?;
        copy_all(backend, |plan| &plan.before)?;
        backend.barrier()?;
        self.deliver(&program.runtime, backend, &mailboxes, interior)?;
        copy_all(backend, |plan| &plan.after)
    }

    fn deliver(
        &self,
        runtime: &Runtime,
        backend: &mut dyn Backend,
        mailboxes: &[[Address; 2]],
        interior: Interior,
    ) -> Result<()> {
        let Some(world) = &runtime.config().communicator else {
            for (position, plan) in self.devices.iter().enumerate() {
                for receive in &plan.route.receives {
                    let peer = receive.peer.0;
                    let sends = &self.devices[receive.peer.0].route.sends;
                    let send = sends
                        .iter()
                        .find(|send| send.peer.0 == position)
                        .expect("both ends plan the same parcels");
                    let from = (
                        DeviceId(peer),
                        mailboxes[peer][0].offset(send.offset as i64),
                    );
                    backend.copy_between(
                        from,
                        (
                            DeviceId(position),
                            mailboxes[position][1].offset(receive.offset as i64),
                        ),
                        send.bytes,
                    )?;
                }
            }
            return interior(backend);
        };
        let plan = &self.devices[0];
        let [outbox, inbox] = mailboxes[0];
        if plan.outbox_bytes + plan.inbox_bytes == 0 && plan.route.group.is_none() {
            return interior(backend);
        }
        backend.exchange(
            (outbox, plan.outbox_bytes),
            (inbox, plan.inbox_bytes),
            interior,
            &mut |outbox, inbox, meanwhile| {
                // SAFETY: the backend gives boxes of the sizes that the route was laid out for, and
                // only this exchange has them.
                unsafe { world.exchange(&plan.route, outbox, inbox, meanwhile) }
            },
        )
    }
}

impl Move {
    fn new(from: (Base, Strided), to: (Base, Strided), flow: &Flow, piece: &Piece) -> Self {
        let copy = BoxCopy {
            from: from.1,
            to: to.1,
            shape: piece.from.shape(),
            element_size: flow.from.ty.dtype.size(),
        };
        Self {
            from: from.0,
            to: to.0,
            copy,
        }
    }

    /// Fills the gap after a packed box with its first element. A GPU's outbox is downloaded whole,
    /// and memory checkers would report bytes that were never written.
    fn padding(&self) -> Option<Self> {
        let BoxCopy {
            ref from,
            ref to,
            ref shape,
            element_size,
        } = self.copy;
        let bytes = shape.iter().product::<i64>() as usize * element_size;
        let count = (bytes.next_multiple_of(BOX_ALIGNMENT) - bytes) / element_size;
        let from = Strided {
            start: from.start,
            strides: smallvec![0],
        };
        let to = Strided {
            start: to.start.offset(bytes as i64),
            strides: smallvec![1],
        };
        (count > 0).then(|| Self {
            copy: BoxCopy {
                from,
                to,
                shape: smallvec![count as i64],
                element_size,
            },
            ..*self
        })
    }

    fn at(&self, from: Address, to: Address) -> BoxCopy {
        let mut copy = self.copy.clone();
        copy.from.start = from.offset(copy.from.start.0 as i64);
        copy.to.start = to.offset(copy.to.start.0 as i64);
        copy
    }
}

/// Where `region` lies in `rank`'s buffer.
fn locate(mesh: &Mesh, array: &ArrayDecl, rank: Rank, region: &IndexBox) -> Strided {
    let held = array.placement.held(mesh, rank);
    assert!(
        array.layout.margins.around(&held).covers(region),
        "{region} is outside the buffer for {held}"
    );
    Strided {
        start: Address(0).offset(array.layout.origin(&held) + array.layout.offset(&region.start())),
        strides: array.layout.strides.clone(),
    }
}

/// Places each peer's pieces, given with their flows, one after another in a box. Returns its
/// parcels and its size.
fn lay_out(
    mail: BTreeMap<Rank, Vec<(usize, Piece)>>,
    flows: &[Flow],
    mut place: impl FnMut(usize, &Piece, Strided),
) -> (Vec<Parcel>, usize) {
    let mut end = 0usize;
    let parcels = mail.into_iter().map(|(peer, pieces)| {
        let offset = end.next_multiple_of(BOX_ALIGNMENT);
        for (flow, piece) in pieces {
            let start = end.next_multiple_of(BOX_ALIGNMENT);
            let packed = Layout::dense(flows[flow].from.ty.dtype, &piece.from.shape());
            end = start + packed.bytes();
            place(
                flow,
                &piece,
                Strided {
                    start: Address(start as u64),
                    strides: packed.strides,
                },
            );
        }
        Parcel {
            peer,
            offset,
            bytes: end - offset,
        }
    });
    (parcels.collect(), end.next_multiple_of(BOX_ALIGNMENT))
}
