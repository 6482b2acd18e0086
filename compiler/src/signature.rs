//! All that a trace may depend on in a function's arguments.

use irc_ir::{Error, Mesh, Partition, Result};
use irc_readers::program::{Input, Name};
use itertools::{Itertools, izip};

use crate::tree::{Flat, Leaf, Structure};
use crate::{ArrayType, DType};

#[derive(PartialEq)]
pub(crate) struct Signature {
    pub structure: Structure,
    leaves: Vec<(irc_ir::ArrayType, Partition)>,
}

impl Signature {
    pub fn new(
        mesh: &Mesh,
        structure: &Structure,
        names: &[String],
        types: &[ArrayType],
    ) -> Result<Self> {
        let leaf = |(name, ty): (&String, &ArrayType)| {
            ty.partition(mesh)
                .map(|partition| (ty.to_ir(), partition))
                .map_err(|error| error.context(name))
        };
        Ok(Self {
            structure: structure.clone(),
            leaves: izip!(names, types).map(leaf).try_collect()?,
        })
    }

    /// Whether these arguments have this signature. It is on the path of every call, and allocates
    /// nothing.
    pub fn matches(&self, args: &Flat) -> bool {
        let fits = |((ty, partition), leaf): (&(irc_ir::ArrayType, Partition), &Leaf)| match leaf {
            Leaf::Device(array) => {
                let array = array.lock();
                array.ty().dtype == ty.dtype && array.partition() == partition
            }
            Leaf::Scalar(value) => value.dtype() == ty.dtype && ty.ndim() == 0,
            Leaf::Traced(_) | Leaf::Type(_) | Leaf::Host(_) => false,
        };
        self.structure == args.structure && izip!(&self.leaves, &args.leaves).all(fits)
    }

    /// As the devices see them: mesh axes of one device are left out, so that a type and an array
    /// give the same graph.
    pub fn types(&self, mesh: &Mesh) -> Vec<ArrayType> {
        self.leaves
            .iter()
            .map(|(ty, partition)| ArrayType::from_ir(mesh, ty, &partition.sharding()))
            .collect()
    }
}

pub(crate) fn leaf_types(args: &Flat) -> Result<Vec<ArrayType>> {
    let ty = |leaf: &Leaf| match leaf {
        Leaf::Device(array) => Ok(array.ty()),
        Leaf::Scalar(value) => Ok(ArrayType::new(DType::from_ir(value.dtype()), [], [])),
        Leaf::Type(ty) => Ok(ArrayType::clone(ty)),
        Leaf::Host(_) => Err(Error::new("an array in host memory is not on the devices")
            .with_help("make a `DeviceArray` of it first")),
        Leaf::Traced(_) => Err(Error::new("an `Array` has no data outside its trace")
            .with_help("inside a traced function, apply another with `inline`")),
    };
    args.leaves.iter().map(ty).collect()
}

pub(crate) fn inputs(names: Vec<String>, types: &[ArrayType]) -> Vec<Input> {
    let input = |(name, ty): (_, &ArrayType)| Input {
        name: Name::new(name),
        ty: ty.to_ir(),
        sharding: Some(ty.sharding().to_spec()),
    };
    izip!(names, types).map(input).collect()
}
