//! Ops that name mesh axes.

use irc_ir::unknown;
use irc_readers::program::{AllReduction, Name, Operation};

use super::operand::{int, ints};
use super::transform::mapped;
use super::{Array, Integer, apply, ask};
use crate::{Sharding, Traced};

/// `f` applied to each device's block. There is one sharding for each leaf of the argument, and one
/// for each leaf of the result; split dimensions must divide evenly.
///
/// Inside, [`axis_index`] and the collectives, such as [`Array::psum`], are valid. What `f`
/// captures, it sees whole.
#[track_caller]
pub fn shard_map<A: Traced, R: Traced, F: Fn(A) -> R>(
    inputs: &[Sharding],
    outputs: &[Sharding],
    f: F,
) -> impl Fn(A) -> R + use<A, R, F> {
    let [in_specs, out_specs] =
        [inputs, outputs].map(|shardings| shardings.iter().map(Sharding::to_spec).collect());
    mapped(
        Operation::ShardMap {
            in_specs,
            out_specs,
        },
        f,
    )
}

/// Inside [`shard_map`], this device's coordinate along a mesh axis, as an `i64` scalar.
#[track_caller]
pub fn axis_index(mesh_axis: &str) -> Array {
    apply(
        Operation::AxisIndex {
            mesh_axis: Name::new(mesh_axis),
        },
        &[],
    )
}

/// The number of devices along a mesh axis.
///
/// # Panics
/// Outside a traced function.
#[track_caller]
pub fn axis_size(mesh_axis: &str) -> usize {
    ask(|trace| {
        let mesh = trace.tracer.mesh();
        let missing = || {
            unknown(
                "mesh axis",
                mesh_axis,
                mesh.axes().map(|axis| mesh.name(axis)),
            )
        };
        Ok(mesh.size(mesh.find(mesh_axis).ok_or_else(missing)?) as usize)
    })
}

macro_rules! all_reductions {
    ($($name:ident = $kind:ident, $doc:literal;)+) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name<'a>(self, mesh_axes: impl IntoIterator<Item = &'a str>) -> Array {
            let mesh_axes = mesh_axes.into_iter().map(Name::new).collect();
            apply(Operation::AllReduce { kind: AllReduction::$kind, mesh_axes }, &[self.into()])
        }
    )+};
}

/// # Distribution
impl Array {
    /// The same values, with this sharding. irc works out those of the arrays around it.
    #[track_caller]
    pub fn shard(self, sharding: impl Into<Sharding>) -> Array {
        apply(
            Operation::Shard {
                sharding: sharding.into().to_spec(),
            },
            &[self.into()],
        )
    }

    /// For an array whose blocks already have `widths[d]` ghost cells at both ends of each leading
    /// dimension `d`: with those overwritten by the neighbours' outermost interior cells, corners
    /// included.
    ///
    /// A periodic dimension wraps; at a wall the ghosts keep their values. Stencils written with
    /// [`roll`](Self::roll) or [`slice`](Self::slice) get their halos without this.
    #[track_caller]
    pub fn halo_exchange(
        self,
        sharding: impl Into<Sharding>,
        widths: impl IntoIterator<Item = usize>,
        periodic: impl IntoIterator<Item = bool>,
    ) -> Array {
        let sharding = sharding.into().to_spec();
        let extents = ints(widths);
        let periodic = periodic.into_iter().collect();
        apply(
            Operation::HaloExchange {
                sharding,
                extents,
                periodic,
            },
            &[self.into()],
        )
    }

    all_reductions! {
        psum = Sum, "Inside [`shard_map`], the sum of the blocks along these mesh axes.";
        pmin = Min,
            "Inside [`shard_map`], the elementwise least of the blocks along these mesh axes.";
        pmax = Max,
            "Inside [`shard_map`], the elementwise greatest of the blocks along these mesh axes.";
    }

    /// Inside [`shard_map`], the block of the device `shift` places before this one, around the
    /// ring of a mesh axis.
    #[track_caller]
    pub fn ppermute(self, mesh_axis: &str, shift: impl Integer) -> Array {
        apply(
            Operation::Ppermute {
                mesh_axis: Name::new(mesh_axis),
                shift: int(shift),
            },
            &[self.into()],
        )
    }

    /// Inside [`shard_map`], the blocks along a mesh axis, joined along `axis`.
    #[track_caller]
    pub fn all_gather(self, mesh_axis: &str, axis: impl Integer) -> Array {
        apply(
            Operation::AllGather {
                mesh_axis: Name::new(mesh_axis),
                axis: int(axis),
            },
            &[self.into()],
        )
    }

    /// Inside [`shard_map`], piece `j` along `split_axis` goes to device `j` of a mesh axis, which
    /// joins what it gets along `concat_axis`.
    #[track_caller]
    pub fn all_to_all(
        self,
        mesh_axis: &str,
        split_axis: impl Integer,
        concat_axis: impl Integer,
    ) -> Array {
        let mesh_axis = Name::new(mesh_axis);
        let split_axis = int(split_axis);
        let concat_axis = int(concat_axis);
        apply(
            Operation::AllToAll {
                mesh_axis,
                split_axis,
                concat_axis,
            },
            &[self.into()],
        )
    }
}
