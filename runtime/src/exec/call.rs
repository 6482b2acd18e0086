//! Runs a routine's reference value on host copies of its operands.
//!
//! Of the devices that hold the same blocks, only the first runs it, and gives its results to the
//! others. So an effect happens once, and replicas have the same bits whatever a closure does.

use std::sync::Arc;

use irc_ir::routine::{Block, Closure};
use irc_ir::schedule::{Call, Schedule};
use irc_ir::{HostArray, IndexBox, Mesh, Rank, Result};
use itertools::{Itertools, chain, iproduct, izip};

use super::Loaded;
use crate::comm::{self, Communicator, agree};
use crate::{DeviceArray, Runtime};

/// The size of the blocks of a call's operands and results, over this process's devices.
pub(super) fn bytes(program: &Loaded, call: &Call) -> u64 {
    let schedule = program.schedule();
    let arrays = chain(&call.inputs, &call.outputs).map(|&array| schedule.array(array));
    let blocks = iproduct!(arrays, program.runtime.members()).map(|(decl, member)| {
        let owned = decl.partition().owned(&schedule.mesh, member.rank);
        decl.ty.with_shape(&owned.shape()).bytes() as u64
    });
    blocks.sum()
}

pub(super) struct HostCall<'a> {
    pub runtime: &'a Runtime,
    pub schedule: &'a Schedule,
    pub call: &'a Call,
    pub closures: &'a [Closure],
    pub operands: Vec<DeviceArray>,
}

impl HostCall<'_> {
    /// The backend must be free. Collective, and all ranks get the same failure.
    pub fn run(&self) -> Result<Vec<DeviceArray>> {
        match self.runtime.world() {
            None => self.in_one_process(),
            Some(world) => self.across(world),
        }
    }

    fn in_one_process(&self) -> Result<Vec<DeviceArray>> {
        let mut results = self.allocate()?;
        let ranks = self.mesh().ranks();
        for first in ranks.filter(|&rank| self.first_replica(rank) == rank) {
            let blocks = self.eval(first, &results)?;
            for rank in self.replicas(first) {
                for (result, block) in izip!(&mut results, &blocks) {
                    result.write(rank, &result.owned(rank), block.bytes())?;
                }
            }
        }
        Ok(results)
    }

    fn across(&self, world: &dyn Communicator) -> Result<Vec<DeviceArray>> {
        let me = world.rank();
        let own_part = self.allocate().and_then(|results| {
            let runs = self.first_replica(me) == me;
            let blocks = runs.then(|| comm::without_messages(|| self.eval(me, &results)));
            Ok((blocks.transpose()?, results))
        });
        let (blocks, mut results) = agree(Some(world), own_part)?;

        // A rank that cannot write still takes its messages.
        let mut written = Ok(());
        for (position, result) in results.iter_mut().enumerate() {
            let owned = result.owned(me);
            let mut bytes = match &blocks {
                Some(blocks) => blocks[position].bytes().to_vec(),
                None => vec![0; result.ty().with_shape(&owned.shape()).bytes() as usize],
            };
            if !self.is_token(position) {
                self.share(world, &mut bytes);
            }
            written = written.and_then(|()| result.write(me, &owned, &bytes));
        }
        written.map(|()| results)
    }

    /// Every token is false, so none need travel.
    fn is_token(&self, result: usize) -> bool {
        self.call.op.routine.has_effect() && result + 1 == self.call.outputs.len()
    }

    /// Gives the bytes of each first replica to the others.
    fn share(&self, world: &dyn Communicator, bytes: &mut Vec<u8>) {
        let me = world.rank();
        let first = self.first_replica(me);
        if !self.call.domain.is_split() {
            *bytes = world.broadcast(first, bytes);
        } else if me == first {
            for rank in self.replicas(first).skip(1) {
                world.send(rank, bytes);
            }
        } else {
            world.receive(first, bytes);
        }
    }

    /// The blocks of the `results` that belong to `rank`.
    fn eval(&self, rank: Rank, results: &[DeviceArray]) -> Result<Vec<HostArray>> {
        let block_type = |array: &DeviceArray| array.ty().with_shape(&array.owned(rank).shape());
        let download = |array: &DeviceArray| -> Result<Block> {
            let place = array.owned(rank);
            let ty = block_type(array);
            let mut bytes = vec![0; ty.bytes() as usize];
            array.read(rank, &place, &mut bytes)?;
            Ok(Block {
                data: HostArray::from_bytes(ty, bytes),
                whole: array.ty().shape.clone(),
                place,
            })
        };
        let operands = self.operands.iter().map(download).try_collect()?;
        let types = results.iter().map(block_type).collect_vec();
        let op = &self.call.op;
        let part = self.call.domain.owned(self.mesh(), rank);
        let lanes: IndexBox = part[..op.lanes.len()].iter().copied().collect();
        op.eval(&lanes, operands, &types, self.closures)
    }

    fn allocate(&self) -> Result<Vec<DeviceArray>> {
        let decls = self.call.outputs.iter().map(|&id| self.schedule.array(id));
        let allocated = decls.map(|decl| self.runtime.allocate(Arc::new(decl.clone())));
        allocated.collect()
    }

    fn mesh(&self) -> &Mesh {
        &self.schedule.mesh
    }

    /// The first of the devices that have the same blocks as `rank`.
    fn first_replica(&self, rank: Rank) -> Rank {
        let split = self.call.domain.sharding().axes().collect_vec();
        let block = self.mesh().block(rank, &split);
        self.mesh().with_block(Rank(0), &split, block)
    }

    /// All the devices that have the same blocks as `rank`, in order.
    fn replicas(&self, rank: Rank) -> impl Iterator<Item = Rank> {
        let mesh = self.mesh();
        let split = self.call.domain.sharding();
        let others = mesh.axes().filter(|axis| !split.axes().contains(axis));
        let others = others.collect_vec();
        (0..mesh.blocks(&others)).map(move |block| mesh.with_block(rank, &others, block))
    }
}
