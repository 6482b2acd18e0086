//! Arrays that hold data, and the ways back from the devices to the host.

mod create;

use std::fmt;
use std::ops::Range;
use std::path::Path;

use irc_ir::{IndexBox, Rank};
use irc_runtime::{Runtime, npy};
use ndarray::ArrayD;

use crate::error::ensure;
use crate::types::extents;
use crate::{ArrayType, DType, Element, Result, Sharding};

/// An immutable array whose shards stay on the devices of a mesh between calls.
///
/// A [`Compiler`](crate::Compiler) makes one, and so does a [call](crate::Jit::call). Clones share the memory. Under
/// MPI each process holds its own shard.
///
/// ```
/// use irc::prelude::*;
///
/// let compiler = Compiler::builder().mesh([("x", 2)]).build()?;
/// let u = compiler.array_from_fn([3, 2], ["x"], |[i, j]| (10 * i + j) as f32)?;
///
/// assert_eq!(u.shard_ranges(1)?, [2..3, 0..2]);
/// assert_eq!(u.shard::<f32>(1)?, ndarray::array![[20.0, 21.0]].into_dyn());
/// assert_eq!(u.to_vec::<f32>()?, [0.0, 1.0, 10.0, 11.0, 20.0, 21.0]);
/// # Ok::<(), irc::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceArray(pub(crate) irc_runtime::DeviceArray);

impl DeviceArray {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_ir(self.0.ty().dtype)
    }

    /// The extents of the whole array, outermost first.
    pub fn shape(&self) -> Vec<usize> {
        extents(&self.0.ty().shape)
    }

    /// How it is split. Mesh axes of one device split nothing, and are left out.
    pub fn sharding(&self) -> Sharding {
        Sharding::from_ir(self.0.runtime().mesh(), &self.0.partition().sharding())
    }

    /// Its dtype, shape and sharding.
    pub fn ty(&self) -> ArrayType {
        ArrayType::new(self.dtype(), self.shape(), self.sharding())
    }

    /// For each dimension, the indices that a device owns. Any process may ask about any device.
    pub fn shard_ranges(&self, rank: usize) -> Result<Vec<Range<usize>>> {
        Ok(ranges(&self.0.owned(check_rank(self.0.runtime(), rank)?)))
    }

    /// A copy of the shard of one of this process's [devices](crate::Compiler::local_ranks).
    pub fn shard<T: Element>(&self, rank: usize) -> Result<ArrayD<T>> {
        let rank = check_rank(self.0.runtime(), rank)?;
        let owned = self.0.owned(rank);
        self.to_host(&owned.shape(), |bytes| self.0.read(rank, &owned, bytes))
    }

    /// The whole array, in every process. Collective.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        self.to_host(&self.0.ty().shape, |bytes| self.0.gather_everywhere(bytes))
    }

    /// All elements in row-major order, in every process. Collective.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.to_ndarray()?.into_raw_vec_and_offset().0)
    }

    /// The element of an array that has no dimensions.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        ensure!(self.0.ty().ndim() == 0, "{} is not a scalar", self.0.ty());
        Ok(self.to_vec()?[0])
    }

    /// The whole array in the process that drives the device `root`, and `None` in the others. Collective.
    pub fn gather<T: Element>(&self, root: usize) -> Result<Option<ArrayD<T>>> {
        let root = check_rank(self.0.runtime(), root)?;
        let is_root = self.0.runtime().ranks().contains(&root);
        let shape = if is_root { &self.0.ty().shape[..] } else { &[0] };
        Ok(is_root.then_some(self.to_host(shape, |bytes| self.0.gather(root, bytes))?))
    }

    /// Writes a `.npy` file, whole or not at all. Each process writes its own part. Collective.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(npy::save(&[(path.as_ref(), &self.0)])?)
    }

    fn to_host<T: Element>(
        &self,
        shape: &[i64],
        read: impl FnOnce(&mut [u8]) -> irc_ir::Result<()>,
    ) -> Result<ArrayD<T>> {
        ensure!(self.dtype() == T::DTYPE, "the array holds {}, not {}", self.dtype(), T::DTYPE);
        let shape = extents(shape);
        let mut raw = vec![<T::Raw as bytemuck::Zeroable>::zeroed(); shape.iter().product()];
        read(bytemuck::cast_slice_mut(&mut raw))?;
        Ok(ArrayD::from_shape_vec(shape, raw.into_iter().map(T::from_raw).collect()).expect("one for each index"))
    }
}

impl fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DeviceArray({:?})", self.ty())
    }
}

pub(crate) fn check_rank(runtime: &Runtime, rank: usize) -> Result<Rank> {
    let devices = runtime.mesh().devices();
    ensure!(rank < devices, "there is no rank {rank} in a mesh of {devices}");
    Ok(Rank(rank))
}

pub(crate) fn ranges(region: &IndexBox) -> Vec<Range<usize>> {
    region.iter().map(|range| range.lo as usize..range.hi as usize).collect()
}
