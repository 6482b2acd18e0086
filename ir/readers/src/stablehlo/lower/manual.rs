//! `jax.shard_map`, and the numbers of its devices.
//!
//! Blocks keep the sizes in the text, whatever mesh the program runs on. An axis of one device
//! cannot be told from device numbers, and changes nothing, so it is left out everywhere.

use itertools::{Itertools, izip};

use super::{Scope, Site};
use irc_ir::op::{Collective, Transform, check_sharding};
use irc_ir::{DType, Error, Mesh, MeshAxis, Op, Result, Sharding, Value, bail, ensure};

pub fn computation(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let meshes = &site.lowering.meshes;
    let [region] = site.regions()?;
    ensure!(
        !meshes.is_permuted,
        Unsupported: "a manual computation on a mesh with device_ids is not supported"
    );
    let axes = own_axes(site)?;
    let specs = |name| -> Result<Vec<Sharding>> {
        let annotations = meshes.annotations(site.attributes.require(name)?)?;
        let are_exact = annotations.iter().all(|each| each.is_exact);
        ensure!(
            are_exact,
            Unsupported: "sub-axes and unreduced axes are not supported in {name}"
        );
        let manual =
            |dim: Vec<MeshAxis>| dim.into_iter().filter(|axis| axes.contains(axis)).collect();
        Ok(annotations
            .into_iter()
            .map(|each| Sharding(each.sharding.0.into_iter().map(manual).collect()))
            .collect())
    };
    let in_specs = specs("in_shardings")?;
    let out_specs = specs("out_shardings")?;
    let all_axes = [site.scope.manual_axes.unwrap_or_default(), &axes].concat();
    ensure!(
        all_axes.iter().all_unique(),
        "a mesh axis is already manual"
    );
    let scope = || Scope {
        manual_axes: Some(&all_axes),
        ..site.isolated_scope()
    };
    let sizes = meshes
        .mesh
        .axes()
        .map(|axis| meshes.mesh.size(axis))
        .collect_vec();
    if site.scope.manual_axes.is_none() {
        let body = b.body(&region.param_types(), |params| {
            site.lowering.region(b, region, params, scope())
        })?;
        let op = Transform::ShardMap {
            sizes,
            in_specs,
            out_specs,
            is_checked: false,
            body: body.graph.into(),
        };
        return b.node(Op::Transform(op), site.args);
    }

    // The primitive does not nest, but the outer one's body already runs on every device, which can
    // cut its own block.
    let inner = Site {
        scope: &scope(),
        ..*site
    };
    ensure!(
        in_specs.len() == site.args.len(),
        "has {} in_shardings for {} operands",
        in_specs.len(),
        site.args.len()
    );
    let blocks: Vec<_> = izip!(site.args, &in_specs)
        .map(|(&x, spec)| inner.own_block(x, spec, &sizes))
        .try_collect()?;
    let results = site.lowering.region(b, region, &blocks, scope())?;
    ensure!(
        out_specs.len() == results.len(),
        "has {} out_shardings for {} results",
        out_specs.len(),
        results.len()
    );
    site.set_loc();
    izip!(results, &out_specs)
        .map(|(block, spec)| inner.joined_blocks(block, spec))
        .collect()
}

/// The axes that a manual computation lists, in the mesh's order.
fn own_axes(site: &Site) -> Result<Vec<MeshAxis>> {
    let mut text = site.attributes.require("manual_axes")?;
    text.skip_tag()?;
    if text.eat("<") {
        text.expect_word("manual_axes")?;
    }
    let listed = text.list("{}", |text| site.lowering.meshes.axis(text))?;
    Ok(site
        .split_axes()
        .filter(|axis| listed.contains(axis))
        .collect())
}

pub fn partition_id(site: &Site) -> Result<Value> {
    let [] = site.operands()?;
    ensure!(site.declared()?.dtype == DType::U32, "gives a ui32");
    site.tracked_number(&site.split_axes().collect_vec())
}

impl<'a> Site<'a> {
    pub(super) fn mesh(&self) -> &'a Mesh {
        &self.lowering.meshes.mesh
    }

    /// The axes of more than one device.
    pub(super) fn split_axes(&self) -> impl Iterator<Item = MeshAxis> {
        self.mesh()
            .axes()
            .filter(|&axis| self.mesh().size(axis) > 1)
    }

    pub(super) fn manual_axes(&self) -> Result<&'a [MeshAxis]> {
        self.scope
            .manual_axes
            .ok_or_else(|| Error::unsupported("it is supported only inside sdy.manual_computation"))
    }

    pub(super) fn collective(
        &self,
        axes: &[MeshAxis],
        kind: Collective,
        operands: &[Value],
    ) -> Result<Value> {
        let manual = self.manual_axes()?;
        if let Some(&axis) = axes.iter().find(|axis| !manual.contains(axis)) {
            bail!(
                "it spans the mesh axis {:?}, which is not manual",
                self.mesh().name(axis)
            );
        }
        let axes = axes
            .iter()
            .map(|&axis| (axis, self.mesh().size(axis)))
            .collect();
        self.b.op(
            Op::Transform(Transform::Collective { axes, kind }),
            operands,
        )
    }

    fn own_block(&self, x: Value, spec: &Sharding, sizes: &[i64]) -> Result<Value> {
        let b = self.b;
        let block = Transform::block_type(sizes, spec, &self.b.ty(x))?.shape;
        let start = |(axes, &extent): (&Vec<_>, _)| match axes[..] {
            [] => b.index(0),
            _ => b.mul(self.number_along(axes)?, b.index(extent)?),
        };
        b.dynamic_slice(
            x,
            &izip!(&spec.0, &block)
                .map(start)
                .collect::<Result<Vec<_>>>()?,
            &block,
        )
    }

    fn joined_blocks(&self, block: Value, spec: &Sharding) -> Result<Value> {
        check_sharding(spec, &self.b.ty(block))?;
        let mut cuts = spec
            .0
            .iter()
            .enumerate()
            .filter(|(_, axes)| !axes.is_empty());
        cuts.try_fold(block, |x, (dim, axes)| {
            self.collective(axes, Collective::AllGather { dim }, &[x])
        })
    }

    /// This device's `i64` number along `axes`. Along an axis that is not manual it is the first
    /// device.
    pub(super) fn number_along(&self, axes: &[MeshAxis]) -> Result<Value> {
        let b = self.b;
        let manual = self.manual_axes()?;
        let mut number = b.index(0)?;
        for (k, &axis) in axes
            .iter()
            .enumerate()
            .filter(|(_, axis)| manual.contains(axis))
        {
            let coordinate = self.collective(&[axis], Collective::AxisIndex, &[])?;
            number = b.add(
                number,
                b.mul(coordinate, b.index(self.mesh().blocks(&axes[k + 1..]))?)?,
            )?;
        }
        Ok(number)
    }

    /// The same in the op's dtype, and known to [`device_number`](Self::device_number).
    fn tracked_number(&self, axes: &[MeshAxis]) -> Result<Value> {
        let number = self
            .b
            .cast(self.number_along(axes)?, self.declared()?.dtype)?;
        self.lowering
            .device_numbers
            .borrow_mut()
            .insert(number, axes.to_vec());
        Ok(number)
    }

    /// JAX finds a coordinate as `partition_id / stride % size`. Seeing through that shows which
    /// axes it varies along.
    pub(super) fn device_number(&self) -> Result<Option<Value>> {
        let &[number, divisor] = self.args else {
            return Ok(None);
        };
        let Some(axes) = self.lowering.device_numbers.borrow().get(&number).cloned() else {
            return Ok(None);
        };
        let divisor = self.b.splat(divisor).map(|divisor| divisor.to_int());
        let cut =
            (0..=axes.len()).find(|&k| Some(self.mesh().blocks(&axes[k..]).into()) == divisor);
        match (self.op.name, cut) {
            ("stablehlo.divide", Some(cut)) => self.tracked_number(&axes[..cut]).map(Some),
            ("stablehlo.remainder", Some(cut)) => self.tracked_number(&axes[cut..]).map(Some),
            _ => Ok(None),
        }
    }
}
