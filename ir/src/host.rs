//! A whole array in host memory: a constant, or a value of the reference interpreter.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::{ArrayType, Scalar};

/// A dense, row-major, little-endian array. Equality is by bits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostArray {
    ty: ArrayType,
    bytes: Vec<u8>,
    /// Of the bytes. Each pass hashes a constant again, and it may be megabytes.
    #[serde(skip)]
    digest: OnceLock<u128>,
}

impl PartialEq for HostArray {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.bytes == other.bytes
    }
}

impl Eq for HostArray {}

impl Hash for HostArray {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.digest
            .get_or_init(|| xxh3_128(&self.bytes))
            .hash(state);
    }
}

impl HostArray {
    /// # Panics
    /// If there are not exactly `ty.bytes()` bytes.
    pub fn from_bytes(ty: ArrayType, bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len() as i64, ty.bytes(), "wrong length for {ty}");
        Self {
            ty,
            bytes,
            digest: OnceLock::new(),
        }
    }

    /// # Panics
    /// If the elements are not `ty.len()` of `ty.dtype`.
    pub fn from_elements(ty: ArrayType, elements: impl IntoIterator<Item = Scalar>) -> Self {
        let mut bytes = Vec::with_capacity(ty.bytes() as usize);
        for element in elements {
            assert_eq!(element.dtype(), ty.dtype);
            bytes.extend_from_slice(&element.to_le_bytes()[..ty.dtype.size()]);
        }
        Self::from_bytes(ty, bytes)
    }

    pub fn ty(&self) -> &ArrayType {
        &self.ty
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.ty.dtype.size();
        Scalar::from_le_bytes(self.ty.dtype, &self.bytes[position * size..][..size])
    }

    /// The element at an index.
    pub fn at(&self, index: &[i64]) -> Scalar {
        self.get(
            index
                .iter()
                .zip(&self.ty.shape)
                .fold(0, |position, (i, n)| position * n + i) as usize,
        )
    }

    pub fn elements(&self) -> impl Iterator<Item = Scalar> {
        (0..self.ty.len() as usize).map(|position| self.get(position))
    }

    /// The same bytes, as the [interleaved](ArrayType::interleaved) type.
    pub fn interleaved(&self) -> Self {
        Self::from_bytes(self.ty.interleaved(), self.bytes.clone())
    }

    /// The one value that all elements have, if there are any and they agree.
    pub fn splat(&self) -> Option<Scalar> {
        let first = self.elements().next()?;
        let size = self.ty.dtype.size();
        // Each element equals the next.
        (self.bytes[size..] == self.bytes[..self.bytes.len() - size]).then_some(first)
    }
}

impl From<Scalar> for HostArray {
    fn from(value: Scalar) -> Self {
        Self::from_elements(ArrayType::scalar(value.dtype()), [value])
    }
}
