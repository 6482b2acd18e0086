//! `jax.shard_map` and its collectives.
//!
//! The text speaks of device numbers where the primitives speak of mesh axes, so the axes are recovered from the
//! numbers. Blocks keep the sizes in the text, whatever mesh the program runs on. An axis of one device cannot be told
//! from its numbers, and changes nothing, so it is left out everywhere.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::combiner::Reducer;
use super::{Scope, Site};
use crate::op::{Collective, Transform};
use crate::{DType, Error, Mesh, MeshAxis, Op, Rank, Result, ScalarOp, Sharding, Value, bail, ensure};

pub fn computation(site: &Site) -> Result<Vec<Value>> {
    let (b, meshes, [region]) = (site.b, &site.lowering.meshes, site.regions()?);
    ensure!(site.scope.manual_axes.is_none(), "a manual computation inside another is not supported");
    ensure!(!meshes.is_permuted, "a manual computation on a mesh with device_ids is not supported");
    let mut text = site.attributes.require("manual_axes")?;
    text.skip_tag()?;
    if text.eat("<") {
        text.expect_word("manual_axes")?;
    }
    let listed = text.list("{}", |text| meshes.axis(text))?;
    let axes = meshes.mesh.axes().filter(|axis| listed.contains(axis) && meshes.mesh.size(*axis) > 1).collect_vec();
    let specs = |name| -> Result<Vec<Sharding>> {
        let annotations = meshes.annotations(site.attributes.require(name)?)?;
        ensure!(
            annotations.iter().all(|each| each.is_exact),
            "sub-axes and unreduced axes are not supported in {name}"
        );
        let manual = |dim: Vec<MeshAxis>| dim.into_iter().filter(|axis| axes.contains(axis)).collect();
        Ok(annotations.into_iter().map(|each| Sharding(each.sharding.0.into_iter().map(manual).collect())).collect())
    };
    let (in_specs, out_specs) = (specs("in_shardings")?, specs("out_shardings")?);
    let scope = Scope { manual_axes: Some(&axes), ..site.isolated_scope() };
    let body = b.body(&region.param_types(), |params| site.lowering.region(b, region, params, scope))?;
    let sizes = meshes.mesh.axes().map(|axis| meshes.mesh.size(axis)).collect();
    b.node(Op::Transform(Transform::ShardMap { sizes, in_specs, out_specs, body: body.graph.into() }), site.args)
}

impl<'a> Site<'a> {
    fn mesh(&self) -> &'a Mesh {
        &self.lowering.meshes.mesh
    }

    fn manual_axes(&self) -> Result<&'a [MeshAxis]> {
        self.scope.manual_axes.ok_or_else(|| Error::new("it is supported only inside sdy.manual_computation"))
    }

    fn collective(&self, axes: &[MeshAxis], kind: Collective, operands: &[Value]) -> Result<Value> {
        let manual = self.manual_axes()?;
        if let Some(&axis) = axes.iter().find(|axis| !manual.contains(axis)) {
            bail!("it spans the mesh axis {:?}, which is not manual", self.mesh().name(axis));
        }
        let axes = axes.iter().map(|&axis| (axis, self.mesh().size(axis))).collect();
        self.b.op(Op::Transform(Transform::Collective { axes, kind }), operands)
    }

    /// This device's number along `axes`, in the op's dtype. Along an axis that is not manual it is the first device.
    fn number_along(&self, axes: &[MeshAxis]) -> Result<Value> {
        let (b, manual) = (self.b, self.manual_axes()?);
        let mut number = b.index(0)?;
        for (k, &axis) in axes.iter().enumerate().filter(|(_, axis)| manual.contains(axis)) {
            let coordinate = self.collective(&[axis], Collective::AxisIndex, &[])?;
            number = b.add(number, b.mul(coordinate, b.index(self.mesh().blocks(&axes[k + 1..]))?)?)?;
        }
        let number = b.cast(number, self.declared()?.dtype)?;
        self.lowering.device_numbers.borrow_mut().insert(number, axes.to_vec());
        Ok(number)
    }

    /// JAX finds a coordinate as `partition_id / stride % size`. Seeing through that shows which axes it varies along.
    pub(super) fn device_number(&self) -> Result<Option<Value>> {
        let &[number, divisor] = self.args else { return Ok(None) };
        let Some(axes) = self.lowering.device_numbers.borrow().get(&number).cloned() else { return Ok(None) };
        let divisor = self.b.splat(divisor).map(|divisor| divisor.to_int());
        let cut = (0..=axes.len()).find(|&k| Some(self.mesh().blocks(&axes[k..]).into()) == divisor);
        match (self.op.name, cut) {
            ("stablehlo.divide", Some(cut)) => self.number_along(&axes[..cut]).map(Some),
            ("stablehlo.remainder", Some(cut)) => self.number_along(&axes[cut..]).map(Some),
            _ => Ok(None),
        }
    }

    /// The rows of a table of device numbers.
    fn device_table(&self, name: &str) -> Result<Vec<Vec<Rank>>> {
        self.manual_axes()?;
        let (shape, numbers) = self.attributes.require(name)?.table()?;
        let devices = self.mesh().devices() as i64;
        ensure!(shape.len() == 2, "{name} must be a matrix");
        ensure!(
            numbers.iter().all(|k| (0..devices).contains(k)),
            "{name} names a device outside the mesh ({})",
            self.mesh()
        );
        let rows = numbers.chunks(shape[1].max(1) as usize);
        Ok(rows.map(|row| row.iter().map(|&k| Rank(k as usize)).collect()).collect())
    }

    /// The mesh axes, major first, along which the members of each replica group lie.
    fn group_axes(&self) -> Result<Vec<MeshAxis>> {
        let (mesh, groups) = (self.mesh(), self.device_table("replica_groups")?);
        let Some(first) = groups.first() else { bail!("replica_groups is empty") };
        let mut axes = Vec::new();
        while let Some(&next) = first.get(mesh.blocks(&axes) as usize) {
            let differs = |&axis: &MeshAxis| mesh.coordinate(next, axis) != mesh.coordinate(first[0], axis);
            let Some(axis) = mesh.axes().find(|axis| differs(axis) && !axes.contains(axis)) else { break };
            axes.insert(0, axis);
        }
        let along_axes = |group: &Vec<Rank>| {
            (0..mesh.blocks(&axes)).map(|block| mesh.with_block(group[0], &axes, block)).eq(group.iter().copied())
        };
        let are_regular = groups.len() * first.len() == mesh.devices()
            && groups.iter().all(along_axes)
            && groups.iter().map(|group| group[0]).all_unique();
        ensure!(are_regular, "replica groups that are not whole mesh axes (axis_index_groups) are not supported");
        Ok(axes)
    }

    fn simple_reducer(&self) -> Result<(Reducer, ScalarOp)> {
        let reducer = Reducer::new(self, &self.regions::<1>()?[0])?;
        let Some(op) = reducer.as_simple() else {
            bail!("the body must be one add, multiply, minimum, maximum, and, or or xor")
        };
        Ok((reducer, op))
    }

    /// One collective for each operand. `kind` is given the operand's number of dimensions.
    fn on_each_operand(&self, kind: impl Fn(usize) -> Result<Collective>) -> Result<Vec<Value>> {
        let axes = self.group_axes()?;
        self.args.iter().map(|&x| self.collective(&axes, kind(self.b.ty(x).ndim())?, &[x])).collect()
    }
}

pub fn partition_id(site: &Site) -> Result<Value> {
    let ([], mesh) = (site.operands()?, site.mesh());
    ensure!(site.declared()?.dtype == DType::U32, "gives a ui32");
    site.number_along(&mesh.axes().filter(|&axis| mesh.size(axis) > 1).collect_vec())
}

pub fn all_reduce(site: &Site) -> Result<Vec<Value>> {
    let (reducer, op) = site.simple_reducer()?;
    let args: Vec<_> = site.args.iter().map(|&x| reducer.promote(site.b, &[x])).flatten_ok().try_collect()?;
    Site { args: &args, ..*site }.on_each_operand(|_| Ok(Collective::AllReduce(op)))
}

pub fn all_gather(site: &Site) -> Result<Vec<Value>> {
    site.on_each_operand(|ndim| Ok(Collective::AllGather { dim: site.attributes.dim("all_gather_dim", ndim)? }))
}

pub fn all_to_all(site: &Site) -> Result<Vec<Value>> {
    site.on_each_operand(|ndim| {
        let dim = |name| site.attributes.dim(name, ndim);
        Ok(Collective::AllToAll { split: dim("split_dimension")?, concat: dim("concat_dimension")? })
    })
}

/// Each device is sent its own piece of every operand, and folds those.
pub fn reduce_scatter(site: &Site) -> Result<Value> {
    let (b, (reducer, op)) = (site.b, site.simple_reducer()?);
    let x = reducer.promote(b, site.args)?[0];
    let split = site.attributes.dim("scatter_dimension", b.ty(x).ndim())? + 1;
    let stacked = b.reshape(x, &[&[1], &b.shape(x)[..]].concat())?;
    b.reduce(op, site.collective(&site.group_axes()?, Collective::AllToAll { split, concat: 0 }, &[stacked])?, &[0])
}

pub fn collective_permute(site: &Site) -> Result<Value> {
    let (mesh, [x]) = (site.mesh(), site.operands()?);
    let mut sources = FxHashMap::default();
    for pair in site.device_table("source_target_pairs")? {
        let [source, target] = pair[..] else { bail!("source_target_pairs must have 2 columns") };
        ensure!(sources.insert(target, source).is_none(), "device {} is the target of two pairs", target.0);
    }
    // An axis matters if data moves along it, or if what happens differs from one of its coordinates to the next.
    let matters = |&axis: &MeshAxis| {
        let next = |rank| mesh.with_block(rank, &[axis], (mesh.coordinate(rank, axis) + 1) % mesh.size(axis));
        sources.iter().any(|(&target, &source)| {
            mesh.coordinate(source, axis) != mesh.coordinate(target, axis)
                || sources.get(&next(target)) != Some(&next(source))
        })
    };
    let axes = mesh.axes().filter(matters).collect_vec();
    let source = |block| sources.get(&mesh.with_block(Rank(0), &axes, block)).map(|&source| mesh.block(source, &axes));
    site.collective(&axes, Collective::Permute((0..mesh.blocks(&axes)).map(source).collect()), &[x])
}
