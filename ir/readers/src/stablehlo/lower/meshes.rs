//! Merges the meshes of a program into irc's one.
//!
//! A mesh cuts its devices into runs of neighbours, ever shorter from one axis to the next. The
//! merged mesh has an axis for each length of run that any mesh has, so a declared axis is a list
//! of merged ones: `x=4` beside `a=2, b=2` is the list `a, b`. A program with one mesh keeps it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::{Itertools, izip};

use crate::stablehlo::text::{Attributes, Cursor, ModuleOp};
use irc_ir::{Error, MAX_NDIM, Mesh, MeshAxis, Result, ensure};

pub struct Meshes<'a> {
    /// The merged mesh, with the sizes in the text.
    pub mesh: Mesh,
    /// With their names, the largest first.
    declared: Vec<(&'a str, DeclaredMesh)>,
}

/// An `sdy.mesh`. One without axes stands for a single device, or for any.
pub struct DeclaredMesh {
    pub mesh: Mesh,
    /// The number of the device at each of its places, unless they are in order. Merging ignores
    /// it.
    pub devices: Option<Vec<usize>>,
    /// For each axis, the merged axes that make it up; `None` if it could not be merged.
    parts: Option<Vec<Vec<MeshAxis>>>,
}

impl<'a> Meshes<'a> {
    pub fn read(program: &ModuleOp<'a>) -> Result<Self> {
        let mut declared = Vec::new();
        for op in &program.meshes {
            let read = || -> Result<_> {
                let name = op.attributes.require("sym_name")?.symbol()?;
                Ok((name, DeclaredMesh::read(&op.attributes)?))
            };
            declared.push(read().map_err(|error| error.at(&op.start.loc()))?);
        }
        declared.sort_by_key(|(_, each)| (Reverse(each.mesh.devices()), !each.has_axes()));
        let mesh = merge(declared.iter_mut().map(|(_, each)| each).collect())?;
        Ok(Self { mesh, declared })
    }

    pub fn named(&self, name: &str) -> Result<&DeclaredMesh> {
        let found = self.declared.iter().find(|(own, _)| *own == name);
        let found = found.map(|(_, each)| each);
        found.ok_or_else(|| Error::new(format!("there is no mesh @{name}")))
    }

    /// A mesh that has all these axes.
    pub fn with_axes(&self, names: &[&str]) -> Result<&DeclaredMesh> {
        let has_all = |each: &&DeclaredMesh| names.iter().all(|name| each.axis(name).is_ok());
        let found = self.declared.iter().map(|(_, each)| each).find(has_all);
        found.ok_or_else(|| Error::new(format!("no mesh has the axes {names:?}")))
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
}

impl DeclaredMesh {
    /// `<["x"=2, "y"=2], device_ids=[…]>`.
    fn read(attributes: &Attributes) -> Result<Self> {
        let mut text = attributes.require("mesh")?;
        text.skip_tag()?;
        text.expect("<")?;
        let axis = |text: &mut Cursor| {
            let name = text.string()?.to_owned();
            text.expect("=")?;
            Ok((name, text.bounded()?))
        };
        let axes = if text.sees("[") {
            text.list("[]", axis)?
        } else {
            Vec::new()
        };
        ensure!(
            axes.len() <= MAX_NDIM,
            Unsupported: "the mesh is past the limit of {MAX_NDIM} axes"
        );
        let mesh = Mesh::new(axes)?;
        let mut devices = None;
        if mesh.devices() > 1 && text.eat(",") {
            text.expect_word("device_ids")?;
            text.expect("=")?;
            let ids: Vec<usize> = text.list("[]", Cursor::number)?;
            ensure!(
                ids.iter().copied().sorted().eq(0..mesh.devices()),
                "device_ids must hold each device of the mesh ({mesh}) once"
            );
            devices = (!ids.is_sorted()).then_some(ids);
        }
        Ok(Self {
            mesh,
            devices,
            parts: None,
        })
    }

    pub fn has_axes(&self) -> bool {
        self.mesh.axes().next().is_some()
    }

    pub fn is_merged(&self) -> bool {
        self.parts.is_some()
    }

    /// The merged axes that make up the axis `name`, major first. A mesh that could not be merged
    /// has none.
    pub fn axis(&self, name: &str) -> Result<&[MeshAxis]> {
        let Some(axis) = self.mesh.find(name) else {
            let message = format!("the mesh ({}) has no axis {name:?}", self.mesh);
            return Err(Error::new(message));
        };
        Ok(self.parts.as_ref().map_or(&[], |parts| &parts[axis.0]))
    }
}

/// The length of the runs before each axis of `mesh` cuts them, and 1 at the end.
fn run_lengths(mesh: &Mesh) -> Vec<i64> {
    let axes = mesh.axes().collect_vec();
    (0..=axes.len()).map(|k| mesh.blocks(&axes[k..])).collect()
}

/// Gives the merged mesh, with names from the first of `meshes`, and gives each of those its parts.
/// One whose runs straddle those of an earlier one, as with 3 × 2 and 2 × 3, is left out.
fn merge(mut meshes: Vec<&mut DeclaredMesh>) -> Result<Mesh> {
    let mut lengths = BTreeSet::new();
    meshes.retain(|each| {
        let mut finer = lengths.clone();
        finer.extend(run_lengths(&each.mesh));
        let nests = finer.iter().tuple_windows().all(|(a, b)| b % a == 0);
        if nests {
            lengths = finer;
        }
        nests
    });
    let Some(first) = meshes.first().map(|first| &first.mesh) else {
        return Ok(Mesh::default());
    };

    let mut axes = Vec::new();
    for (axis, (long, short)) in izip!(first.axes(), run_lengths(first).into_iter().tuple_windows())
    {
        let name = first.name(axis);
        let steps = lengths.range(short..=long).rev().tuple_windows();
        let sizes = steps.map(|(long, short)| long / short).collect_vec();
        if sizes.len() > 1 {
            axes.extend(izip!(0.., sizes).map(|(k, size)| (format!("{name}.{k}"), size)));
        } else {
            axes.push((name.to_owned(), first.size(axis)));
        }
    }
    let merged = Mesh::new(axes)?;
    for each in meshes {
        let parts = each
            .mesh
            .axes()
            .map(|axis| parts(&merged, &each.mesh, axis));
        each.parts = Some(parts.collect());
    }
    Ok(merged)
}

/// The axes of `merged` that make up an axis of `declared`.
fn parts(merged: &Mesh, declared: &Mesh, axis: MeshAxis) -> Vec<MeshAxis> {
    // An axis of one device cuts nothing, but the mesh may yet be resized.
    if declared.size(axis) == 1 {
        let namesake = merged.find(declared.name(axis));
        return Vec::from_iter(namesake.filter(|&axis| merged.size(axis) == 1));
    }
    let own = run_lengths(declared);
    let all = run_lengths(merged);
    let is_within =
        |part: &MeshAxis| own[axis.0] >= all[part.0] && all[part.0 + 1] >= own[axis.0 + 1];
    let splitting = merged.axes().filter(|&part| merged.size(part) > 1);
    splitting.filter(is_within).collect()
}
