//! A parameter or a result of a program, cut as JAX has been told that it is.
//!
//! JAX's shards must be equal, and irc's need not be. So the program's own cut may differ from its
//! port's, and the array is then moved between the two. Otherwise nothing is copied.

use std::sync::Arc;

use irc_ir::schedule::{ArrayDecl, Placement};
use irc_ir::{ArrayType, Partition, Rank, Result, ensure};
use irc_readers::stablehlo;
use irc_runtime::{DeviceArray, Runtime};
use itertools::Itertools;
use smallvec::SmallVec;

use crate::buffer::{ONLY, copy_as};
use crate::proto;

/// An array's shards in this process, each as an array of its own device, in the order of the
/// program's ranks.
pub type Parts = SmallVec<[DeviceArray; 4]>;

pub struct Port {
    pub shard_type: ArrayType,
    /// An encoded `OpSharding`.
    pub sharding: Vec<u8>,
    /// The program's mesh, perhaps on another order of its devices.
    runtime: Runtime,
    /// For each of the program's ranks in this process, the rank of its device in `runtime`.
    ranks: Vec<Rank>,
    decl: Arc<ArrayDecl>,
    /// Whether the program's own array is cut and placed so.
    is_direct: bool,
    /// If it is unreduced, a device's block of the program's stack of terms.
    stack_block: Option<ArrayType>,
}

impl Port {
    /// `program` is the mesh that runs the program, on `devices`, and `own` is the array that the
    /// program takes or gives.
    pub fn new(
        program: &Runtime,
        devices: &[usize],
        ty: &ArrayType,
        declared: &stablehlo::Port,
        own: &Arc<ArrayDecl>,
    ) -> Result<Self> {
        let mesh = program.mesh();
        let divides = |extent: i64, axes: &[_]| extent % mesh.blocks(axes) == 0;
        let sharding = declared.sharding.clone().unwrap_or_else(|| {
            let mut chosen = own.partition().sharding();
            for (axes, &extent) in chosen.0.iter_mut().zip(&ty.shape) {
                while !divides(extent, axes) {
                    axes.pop();
                }
            }
            chosen
        });
        let mut dims = sharding.0.iter().zip(&ty.shape);
        ensure!(
            dims.all(|(axes, &extent)| divides(extent, axes)),
            "{ty} cannot be split {} into equal shards on the mesh ({mesh})",
            sharding.display(mesh)
        );
        let block = Partition::new(mesh, &ty.shape, &sharding).largest(mesh);
        // JAX does not see the dimension that numbers the terms of a stack.
        let first_dim = usize::from(declared.is_stack);
        let shard_type = ty.with_shape(&block[first_dim..]);

        let in_order = (0..mesh.devices()).collect_vec();
        let order = declared.devices.as_deref().unwrap_or(&in_order);
        ensure!(
            order.iter().sorted().eq(&in_order),
            "{order:?} is no order of the {} devices",
            mesh.devices()
        );
        let runtime = match order == in_order {
            true => program.clone(),
            false => {
                let reordered = order.iter().map(|&partition| devices[partition]);
                program.with_devices(mesh.clone(), &reordered.collect_vec())?
            }
        };
        let rank_of = |rank: &Rank| order.iter().position(|&partition| partition == rank.0);
        let ranks = program
            .ranks()
            .iter()
            .filter_map(rank_of)
            .map(Rank)
            .collect();

        let (terms, dims) = sharding.0.split_at(first_dim);
        let tiles = dims.iter().map(|axes| mesh.blocks(axes) as usize);
        let splitting = [dims.concat(), terms.concat()].concat();
        let term_count = mesh.blocks(&terms.concat()) as usize;
        let by_tile = mesh
            .ranks()
            .sorted_by_key(|&rank| mesh.block(rank, &splitting));
        let partitions = by_tile.map(|rank| order[rank.0]).collect_vec();
        let encoded = proto::op_sharding(&tiles.collect_vec(), term_count, &partitions);

        let partition = Partition::new(mesh, &ty.shape, &sharding);
        let is_direct = order == in_order && partition == *own.partition();
        let decl = match is_direct {
            true => own.clone(),
            false => Arc::new(ArrayDecl::new(
                mesh,
                ty.clone(),
                Placement::Owned(partition),
            )),
        };
        Ok(Self {
            shard_type,
            sharding: encoded,
            runtime,
            ranks,
            decl,
            is_direct,
            stack_block: declared.is_stack.then(|| ty.with_shape(&block)),
        })
    }

    /// The argument for `program`, which wants it cut as `own`. Where a part has to be copied for
    /// its layout, `copied` gets its position and the copy. Collective.
    pub fn join(
        &self,
        parts: &[DeviceArray],
        program: &Runtime,
        own: &ArrayDecl,
        copied: impl FnMut(usize, DeviceArray),
    ) -> Result<DeviceArray> {
        if let Some(block) = &self.stack_block {
            let blocks: Parts = parts
                .iter()
                .map(|term| copy_as(term, block))
                .try_collect()?;
            return self.join_blocks(&blocks, program, own, |_, _| ());
        }
        self.join_blocks(parts, program, own, copied)
    }

    fn join_blocks(
        &self,
        parts: &[DeviceArray],
        program: &Runtime,
        own: &ArrayDecl,
        mut copied: impl FnMut(usize, DeviceArray),
    ) -> Result<DeviceArray> {
        if !self.is_direct {
            let by_rank = self
                .ranks
                .iter()
                .zip(parts)
                .sorted_by_key(|(rank, _)| **rank);
            let parts = by_rank.map(|(_, part)| part.clone()).collect_vec();
            let array = self.runtime.assemble(self.decl.clone(), &parts)?;
            return program.transfer(&array, own.partition().clone());
        }
        let array = self.runtime.assemble(self.decl.clone(), parts)?;
        for (position, (&rank, part)) in self.ranks.iter().zip(parts).enumerate() {
            if array.address(rank)? != part.address(ONLY)? {
                copied(position, array.local_shard(rank)?);
            }
        }
        Ok(array)
    }

    /// The parts of a result. Collective.
    pub fn split(&self, mut array: DeviceArray) -> Result<Parts> {
        if !self.is_direct {
            array = self
                .runtime
                .transfer(&array, self.decl.partition().clone())?;
        }
        let part = |&rank| match self.stack_block {
            Some(_) => copy_as(&array.local_shard(rank)?, &self.shard_type),
            None => array.local_shard(rank),
        };
        self.ranks.iter().map(part).collect()
    }
}
