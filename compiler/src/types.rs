//! Array types and shardings as users write them: with `usize` extents, and mesh axes by name.

use std::fmt;

use irc_ir::{Mesh, Partition, Shape};
use irc_readers::program::{Name, OneOrMore, Spec, resolve_sharding};
use itertools::Itertools;

use crate::DType;

/// For each dimension of an array, the mesh axes that split it. The array is replicated over the
/// other axes.
///
/// Wherever one is wanted, write one string a dimension:
///
/// | Sharding | On the mesh x=2, y=3 |
/// | --- | --- |
/// | `["x", "y"]` | Rows are split in 2 and columns in 3. |
/// | `["_", "x"]` | Columns are split in 2. Each part is replicated on 3 devices. |
/// | `["x*y"]` | Rows are split in 6, with x the major axis. Missing trailing entries are `"_"`. |
/// | `[]` | Every device has the whole array. |
///
/// Extents need not divide evenly: a dimension is cut as `numpy.array_split` cuts it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sharding(Vec<Vec<String>>);

impl Sharding {
    fn new(mut dims: Vec<Vec<String>>) -> Self {
        while dims.pop_if(|axes| axes.is_empty()).is_some() {}
        Self(dims)
    }

    pub(crate) fn from_ir(mesh: &Mesh, sharding: &irc_ir::Sharding) -> Self {
        Self::new(
            sharding
                .0
                .iter()
                .map(|axes| axes.iter().map(|&axis| mesh.name(axis).into()).collect())
                .collect(),
        )
    }

    pub(crate) fn to_spec(&self) -> Spec {
        Spec(
            self.0
                .iter()
                .map(|axes| OneOrMore(axes.iter().map(Name::new).collect()))
                .collect(),
        )
    }
}

impl From<&[&str]> for Sharding {
    fn from(dims: &[&str]) -> Self {
        let axes = |dim: &&str| {
            dim.split('*')
                .filter(|&axis| axis != "_")
                .map(str::to_owned)
                .collect()
        };
        Self::new(dims.iter().map(axes).collect())
    }
}

impl<const N: usize> From<[&str; N]> for Sharding {
    fn from(dims: [&str; N]) -> Self {
        dims.as_slice().into()
    }
}

impl From<&Sharding> for Sharding {
    fn from(sharding: &Sharding) -> Self {
        sharding.clone()
    }
}

impl fmt::Debug for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let entry = |axes: &Vec<String>| {
            if axes.is_empty() {
                "_".to_owned()
            } else {
                axes.join("*")
            }
        };
        f.debug_list().entries(self.0.iter().map(entry)).finish()
    }
}

/// An array without its data: a dtype, a shape and a sharding.
///
/// It stands for an argument in [`Jit::compile`](crate::Jit::compile) and
/// [`Jit::trace`](crate::Jit::trace).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ArrayType {
    dtype: DType,
    shape: Vec<usize>,
    sharding: Sharding,
}

impl ArrayType {
    /// The sharding is checked when the type meets a mesh.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>, sharding: impl Into<Sharding>) -> Self {
        Self {
            dtype,
            shape: shape.as_ref().to_vec(),
            sharding: sharding.into(),
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents of the whole array, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How it is split over the mesh.
    pub fn sharding(&self) -> &Sharding {
        &self.sharding
    }

    pub(crate) fn from_ir(
        mesh: &Mesh,
        ty: &irc_ir::ArrayType,
        sharding: &irc_ir::Sharding,
    ) -> Self {
        Self::new(
            DType::from_ir(ty.dtype),
            extents(&ty.shape),
            Sharding::from_ir(mesh, sharding),
        )
    }

    pub(crate) fn to_ir(&self) -> irc_ir::ArrayType {
        irc_ir::ArrayType::new(self.dtype.to_ir(), &shape_to_ir(&self.shape))
    }

    pub(crate) fn partition(&self, mesh: &Mesh) -> irc_ir::Result<Partition> {
        let ty = self.to_ir();
        ty.check()?;
        Ok(Partition::new(
            mesh,
            &ty.shape,
            &resolve_sharding(mesh, &self.sharding.to_spec(), &ty)?,
        ))
    }
}

impl fmt::Debug for ArrayType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}[{}] {:?}",
            self.dtype,
            self.shape.iter().format(", "),
            self.sharding
        )
    }
}

/// An extent too large for `i64` stays too large, for the IR to refuse.
pub(crate) fn shape_to_ir(shape: &[usize]) -> Shape {
    shape
        .iter()
        .map(|&n| n.try_into().unwrap_or(i64::MAX))
        .collect()
}

pub(crate) fn extents(shape: &[i64]) -> Vec<usize> {
    shape.iter().map(|&n| n as usize).collect()
}

pub(crate) fn mesh_from_axes(
    axes: impl IntoIterator<Item = (impl Into<String>, usize)>,
) -> irc_ir::Result<Mesh> {
    let (names, sizes): (Vec<String>, Vec<_>) = axes
        .into_iter()
        .map(|(name, size)| (name.into(), size))
        .unzip();
    if let Some(name) = names.iter().find(|name| *name == "_" || name.contains('*')) {
        irc_ir::bail!("{name:?} cannot name a mesh axis: shardings use \"_\" and \"*\"");
    }
    Mesh::new(names.into_iter().zip(shape_to_ir(&sizes)))
}

pub(crate) fn mesh_axes(mesh: &Mesh) -> Vec<(&str, usize)> {
    mesh.axes()
        .map(|axis| (mesh.name(axis), mesh.size(axis) as usize))
        .collect()
}
