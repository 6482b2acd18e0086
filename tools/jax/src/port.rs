//! A parameter or a result of a program, cut as JAX has been told that it is.
//!
//! JAX's shards must be equal, and irc's need not be. So the program's own cut may differ from its
//! port's, and the array is then moved between the two. Otherwise nothing is copied.

use std::sync::Arc;

use irc_ir::schedule::{ArrayDecl, Placement};
use irc_ir::{ArrayType, Partition, Rank, Result, Sharding, ensure};
use irc_runtime::{DeviceArray, Runtime};
use itertools::Itertools;
use smallvec::SmallVec;

use crate::buffer::ONLY;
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
}

/// What the text of a program says of a port.
pub struct Declaration<'a> {
    pub ty: &'a ArrayType,
    /// Absent where the compiler may choose.
    pub sharding: Option<Sharding>,
    /// The partition that each rank of the sharding's mesh is, unless they are in order.
    pub order: Option<&'a [usize]>,
}

impl Port {
    /// `program` is the mesh that runs the program, on `devices`, and `own` is the array that the
    /// program takes or gives.
    pub fn new(
        program: &Runtime,
        devices: &[usize],
        declared: Declaration,
        own: &Arc<ArrayDecl>,
    ) -> Result<Self> {
        let mesh = program.mesh();
        let ty = declared.ty;
        let divides = |extent: i64, axes: &[_]| extent % mesh.blocks(axes) == 0;
        let sharding = declared.sharding.unwrap_or_else(|| {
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
        let shard_type = ty.with_shape(&Partition::new(mesh, &ty.shape, &sharding).largest(mesh));

        let in_order = (0..mesh.devices()).collect_vec();
        let order = declared.order.unwrap_or(&in_order);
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

        let tiles = sharding.0.iter().map(|axes| mesh.blocks(axes) as usize);
        let splitting = sharding.axes().collect_vec();
        let by_tile = mesh
            .ranks()
            .sorted_by_key(|&rank| mesh.block(rank, &splitting));
        let partitions = by_tile.map(|rank| order[rank.0]).collect_vec();
        let encoded = proto::op_sharding(&tiles.collect_vec(), &partitions);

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
        })
    }

    /// Whether the program may write ghost cells into the buffers that it is lent.
    pub fn has_margins(&self) -> bool {
        !self.decl.layout.margins.is_none()
    }

    /// The argument for `program`, which wants it cut as `own`. Where a part has to be copied for
    /// its layout, `copied` gets its position and the copy. Collective.
    pub fn join(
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
        self.ranks
            .iter()
            .map(|&rank| array.local_shard(rank))
            .collect()
    }
}
