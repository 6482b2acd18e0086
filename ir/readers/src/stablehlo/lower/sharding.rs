//! Shardy's meshes and shardings.
//!
//! Outside manual computations a sharding is only advice, so what irc cannot express is
//! approximated: an open dimension keeps the axes that it lists, and sub-axes and priorities are
//! dropped.

use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::Site;
use crate::stablehlo::text::{Attributes, Cursor, ModuleOp};
use irc_ir::op::check_sharding;
use irc_ir::{ArrayType, Error, Mesh, MeshAxis, Result, Sharding, Value, bail, ensure};

/// The meshes of a program, of which only one may have axes.
pub struct Meshes<'a> {
    /// With the sizes in the text.
    pub mesh: Mesh,
    /// Whether it lists its devices in an order of its own.
    pub is_permuted: bool,
    /// For each name, whether it is `mesh`.
    names: FxHashMap<&'a str, bool>,
}

/// A sharding as the text gives it.
pub struct Annotation {
    pub sharding: Sharding,
    /// Whether it leaves every dimension to propagation.
    is_open: bool,
    /// Whether nothing that bears on a block's contents was dropped.
    pub is_exact: bool,
}

impl<'a> Meshes<'a> {
    pub fn read(program: &ModuleOp<'a>) -> Result<Self> {
        let mut meshes = Self {
            mesh: Mesh::default(),
            is_permuted: false,
            names: FxHashMap::default(),
        };
        for op in &program.meshes {
            meshes
                .add(&op.attributes)
                .map_err(|error| error.at(&op.start.loc()))?;
        }
        Ok(meshes)
    }

    /// `<["x"=2, "y"=2], device_ids=[…]>`.
    fn add(&mut self, attributes: &Attributes<'a>) -> Result<()> {
        let mut text = attributes.require("mesh")?;
        text.skip_tag()?;
        text.expect("<")?;
        let axis = |text: &mut Cursor<'a>| {
            let name = text.string()?;
            text.expect("=")?;
            Ok((name, text.bounded()?))
        };
        let axes = if text.sees("[") {
            text.list("[]", axis)?
        } else {
            Vec::new()
        };
        ensure!(
            axes.len() <= irc_ir::MAX_NDIM,
            Unsupported: "the mesh is past the limit of {} axes",
            irc_ir::MAX_NDIM
        );
        self.names
            .insert(attributes.require("sym_name")?.symbol()?, !axes.is_empty());
        if !axes.is_empty() {
            let mesh = Mesh::new(axes)?;
            let is_only = self.mesh == Mesh::default() || self.mesh == mesh;
            ensure!(
                is_only,
                Unsupported: "a second mesh is not supported: the program has {} and {mesh}",
                self.mesh
            );
            self.mesh = mesh;
            self.is_permuted |= text.eat(",");
        }
        Ok(())
    }

    pub fn resized(&self, resized: Option<&Mesh>) -> Result<Mesh> {
        let Some(resized) = resized else {
            return Ok(self.mesh.clone());
        };
        let keeps_axes = self
            .mesh
            .axes()
            .all(|axis| resized.find(self.mesh.name(axis)) == Some(axis));
        ensure!(
            keeps_axes,
            "the mesh {resized} does not have the axes of the program's, {}",
            self.mesh
        );
        Ok(resized.clone())
    }

    pub fn axis(&self, text: &mut Cursor) -> Result<MeshAxis> {
        let name = text.string()?;
        self.mesh
            .find(name)
            .ok_or_else(|| Error::new(format!("the mesh ({}) has no axis {name:?}", self.mesh)))
    }

    /// `<@mesh, [{"x"}, {"y", ?}p1], replicated={…}>`.
    fn annotation(&self, text: &mut Cursor) -> Result<Annotation> {
        text.skip_tag()?;
        text.expect("<")?;
        let name = text.symbol()?;
        let Some(&has_axes) = self.names.get(name) else {
            bail!("there is no mesh @{name}")
        };
        text.expect(",")?;
        let mut is_open = true;
        let mut is_exact = true;
        let dims = text.list("[]", |text| {
            let mut is_closed = true;
            let entries = text.list("{}", |text| {
                if text.eat("?") {
                    is_closed = false;
                    return Ok(None);
                }
                let axis = self.axis(text)?;
                let is_whole = text.item()?.is_done();
                is_exact &= is_whole;
                Ok(is_whole.then_some(axis))
            })?;
            text.item()?;
            let axes = entries.into_iter().flatten().collect_vec();
            is_open &= !is_closed && axes.is_empty();
            Ok(axes)
        })?;
        while text.eat(",") {
            is_exact &= text.item()?.peek_word() == "replicated";
        }
        text.expect(">")?;
        Ok(Annotation {
            sharding: Sharding(dims),
            is_open: is_open || !has_axes,
            is_exact,
        })
    }

    /// `[<…>, <…>]`, which the generic form wraps in `#sdy.sharding_per_value<…>`.
    pub fn annotations(&self, mut text: Cursor) -> Result<Vec<Annotation>> {
        text.skip_tag()?;
        text.eat("<");
        text.list("[]", |text| self.annotation(text))
    }

    /// The sharding of a parameter or a result of `main`.
    pub fn declared(&self, attributes: &Attributes, ty: &ArrayType) -> Result<Option<Sharding>> {
        if let Some(old) = attributes
            .get("mhlo.sharding")
            .filter(|old| old.rest().contains("devices="))
        {
            return Err(old.unsupported("mhlo.sharding is not supported").with_help(
                "export with Shardy: jax.config.update(\"jax_use_shardy_partitioner\", True)",
            ));
        }
        let Some(text) = attributes.get("sdy.sharding") else {
            return Ok(None);
        };
        let advice = self
            .annotation(&mut text.clone())
            .and_then(|annotation| annotation.advice(ty));
        advice.map_err(|error| error.at(&text.loc()))
    }
}

impl Annotation {
    fn advice(self, ty: &ArrayType) -> Result<Option<Sharding>> {
        if self.is_open {
            return Ok(None);
        }
        check_sharding(&self.sharding, ty)?;
        Ok(Some(self.sharding))
    }
}

impl Site<'_> {
    /// A block of a manual computation is already placed, and a constant is best left where it can
    /// be seen.
    fn constrain(&self, x: Value, annotation: Annotation) -> Result<Value> {
        match annotation.advice(&self.b.ty(x))? {
            Some(sharding)
                if self.scope.manual_axes.is_none()
                    && self.known(x).is_none()
                    && self.b.splat(x).is_none() =>
            {
                self.b.shard(x, sharding)
            }
            _ => Ok(x),
        }
    }

    /// Applies the `sdy.sharding` attribute that any op may have.
    pub(super) fn constrain_results(&self, results: Vec<Value>) -> Result<Vec<Value>> {
        let Some(text) = self.attributes.get("sdy.sharding") else {
            return Ok(results);
        };
        let annotations = self.lowering.meshes.annotations(text)?;
        if results.is_empty() {
            return Ok(results);
        }
        ensure!(
            annotations.len() == results.len(),
            "has {} shardings for {} results",
            annotations.len(),
            results.len()
        );
        izip!(results, annotations)
            .map(|(x, annotation)| self.constrain(x, annotation))
            .collect()
    }
}

pub fn constraint(site: &Site) -> Result<Value> {
    let annotation = site
        .lowering
        .meshes
        .annotation(&mut site.attributes.require("sharding")?)?;
    site.constrain(site.operands::<1>()?[0], annotation)
}
