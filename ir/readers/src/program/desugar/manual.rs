//! Ops that name mesh axes.

use std::slice;

use itertools::Itertools;

use super::Desugarer;
use crate::program::{AllReduction, Name, Spec};
use irc_ir::op::{Collective, HaloExchange, Transform};
use irc_ir::unknown;
use irc_ir::{ArrayType, Error, Mesh, MeshAxis, Op, Result, ScalarOp, Sharding, Value, ensure};

fn resolve_axis(mesh: &Mesh, name: &Name) -> Result<MeshAxis> {
    let known = mesh.axes().map(|axis| mesh.name(axis));
    mesh.find(&name.text)
        .ok_or_else(|| unknown("mesh axis", &name.text, known).at(&name.loc))
}

/// The sharding that `spec` gives an array of type `ty`.
pub fn resolve_sharding(mesh: &Mesh, Spec(entries): &Spec, ty: &ArrayType) -> Result<Sharding> {
    ensure!(
        entries.len() <= ty.ndim(),
        "a sharding of {} dimensions does not fit {ty}",
        entries.len()
    );
    let mut sharding = Sharding::replicated(ty.ndim());
    for (dim, entry) in entries.iter().enumerate() {
        for name in &entry.0 {
            let axis = resolve_axis(mesh, name)?;
            if sharding.axes().contains(&axis) {
                return Err(Error::new(format!(
                    "mesh axis {:?} appears twice in a sharding",
                    name.text
                ))
                .at(&name.loc));
            }
            sharding.0[dim].push(axis);
        }
    }
    Ok(sharding)
}

impl Desugarer {
    pub(super) fn halo_exchange(
        &self,
        x: Value,
        spec: &Spec,
        extents: &[i64],
        periodic: &[bool],
    ) -> Result<Value> {
        let ty = self.b.ty(x);
        ensure!(
            extents.len() == periodic.len(),
            "has {} extents but {} periodic flags",
            extents.len(),
            periodic.len()
        );
        ensure!(
            extents.len() <= ty.ndim(),
            "{} extents are too many for {ty}",
            extents.len()
        );
        let sharding = resolve_sharding(&self.mesh, spec, &ty)?;
        let exchange = HaloExchange {
            blocks: sharding
                .0
                .iter()
                .map(|axes| self.mesh.blocks(axes))
                .collect(),
            extents: extents
                .iter()
                .copied()
                .pad_using(ty.ndim(), |_| 0)
                .collect(),
            periodic: periodic
                .iter()
                .copied()
                .pad_using(ty.ndim(), |_| false)
                .collect(),
            sharding,
        };
        self.b
            .op(Op::Transform(Transform::HaloExchange(exchange)), &[x])
    }

    pub(super) fn axis_index(&self, axis: &Name) -> Result<Value> {
        self.collective(Collective::AxisIndex, slice::from_ref(axis), &[])
    }

    pub(super) fn all_reduce(&self, kind: AllReduction, x: Value, axes: &[Name]) -> Result<Value> {
        let op = match kind {
            AllReduction::Sum => ScalarOp::Add,
            AllReduction::Min => ScalarOp::Min,
            AllReduction::Max => ScalarOp::Max,
        };
        self.collective(Collective::AllReduce(op), axes, &[x])
    }

    pub(super) fn ppermute(&self, x: Value, axis: &Name, shift: i64) -> Result<Value> {
        let size = self.mesh.size(resolve_axis(&self.mesh, axis)?);
        let sources = (0..size)
            .map(|device| Some((device - shift % size).rem_euclid(size)))
            .collect();
        self.collective(Collective::Permute(sources), slice::from_ref(axis), &[x])
    }

    pub(super) fn all_gather(&self, x: Value, axis: &Name, dim: usize) -> Result<Value> {
        self.collective(Collective::AllGather { dim }, slice::from_ref(axis), &[x])
    }

    pub(super) fn all_to_all(
        &self,
        x: Value,
        axis: &Name,
        split: usize,
        concat: usize,
    ) -> Result<Value> {
        self.collective(
            Collective::AllToAll { split, concat },
            slice::from_ref(axis),
            &[x],
        )
    }

    fn collective(&self, kind: Collective, names: &[Name], args: &[Value]) -> Result<Value> {
        ensure!(self.in_shard_map.get(), "is valid only inside shard_map");
        let sized = |name| resolve_axis(&self.mesh, name).map(|axis| (axis, self.mesh.size(axis)));
        self.b.op(
            Op::Transform(Transform::Collective {
                axes: names.iter().map(sized).try_collect()?,
                kind,
            }),
            args,
        )
    }
}
