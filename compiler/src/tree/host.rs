//! The leaves that a callback's closure takes and gives.

use std::fmt;
use std::ops::Range;

use irc_ir::HostArray;
use irc_ir::routine::Block;
use ndarray::{ArrayBase, ArrayD, Data, Dimension};

use super::{Flat, Leaf, Parts, Tree};
use crate::error::ensure;
use crate::types::{extents, shape_to_ir};
use crate::{DType, Element, Result};

/// A copy in host memory of an array, or of one block of it: what the closure of a
/// [`Callback`](crate::Callback) gets for each leaf of its argument.
#[derive(Clone)]
pub struct HostBlock(pub(crate) Block);

impl HostBlock {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_ir(self.0.data.ty().dtype)
    }

    /// The extents of the block.
    pub fn shape(&self) -> Vec<usize> {
        extents(&self.0.data.ty().shape)
    }

    /// The extents of the whole array.
    pub fn global_shape(&self) -> Vec<usize> {
        extents(&self.0.whole)
    }

    /// For each dimension, the indices of the whole array that the block holds.
    pub fn ranges(&self) -> Vec<Range<usize>> {
        let place = self.0.place.iter();
        place.map(|it| it.lo as usize..it.hi as usize).collect()
    }

    /// The elements, with the block's shape.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        let array = ArrayD::from_shape_vec(self.shape(), self.to_vec()?);
        Ok(array.expect("there is an element for each index"))
    }

    /// The elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let dtype = self.dtype();
        ensure!(
            dtype == T::DTYPE,
            "the array holds {dtype}, not {}",
            T::DTYPE
        );
        let elements = self.0.data.bytes().chunks_exact(size_of::<T>());
        let element = |bytes| T::from_raw(bytemuck::pod_read_unaligned(bytes));
        Ok(elements.map(element).collect())
    }

    /// The element of an array that has no dimensions.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        let ty = self.0.data.ty();
        ensure!(ty.ndim() == 0, "{ty} is not a scalar");
        Ok(self.to_vec()?[0])
    }
}

impl fmt::Debug for HostBlock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "HostBlock({} {:?})", self.dtype(), self.ranges())
    }
}

impl Tree for HostBlock {
    type With<L> = L;

    fn flatten_into(&self, flat: &mut Flat) {
        flat.leaf(Leaf::Host(Box::new(self.0.data.clone())));
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> L {
        parts.leaf()
    }
}

impl<S: Data<Elem: Element>, D: Dimension> Tree for ArrayBase<S, D> {
    type With<L> = L;

    fn flatten_into(&self, flat: &mut Flat) {
        let dtype = <S::Elem as Element>::DTYPE.to_ir();
        let ty = irc_ir::ArrayType::new(dtype, &shape_to_ir(self.shape()));
        let row_major = self.as_standard_layout();
        let elements = row_major.as_slice().expect("it has the standard layout");
        let array = HostArray::from_bytes(ty, bytemuck::cast_slice(elements).to_vec());
        flat.leaf(Leaf::Host(Box::new(array)));
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> L {
        parts.leaf()
    }
}
