//! Shows a shard's memory to code outside irc, in place.

use std::sync::Arc;

use irc_ir::{Rank, Result, Shape};

use crate::DeviceArray;

/// Where the elements that a device owns lie. Between them may be ghost cells and padding, which a
/// call may write even while the array is shared.
#[derive(Clone, Debug)]
pub struct ShardMemory {
    /// That of the first element.
    pub address: u64,
    pub shape: Shape,
    /// In elements. None is negative, and the last is 1.
    pub strides: Shape,
    /// None for the host's memory.
    pub stream: Option<GpuStream>,
}

/// The stream on which a GPU's work is ordered.
#[derive(Clone, Copy, Debug)]
pub struct GpuStream {
    pub ordinal: usize,
    /// A `CUstream` of that GPU's primary context.
    pub handle: usize,
}

impl DeviceArray {
    /// All earlier work is then done, or on a GPU is in the stream. The elements keep their places
    /// and values for as long as this array or a clone of it lives.
    pub fn expose(&self, rank: Rank) -> Result<ShardMemory> {
        let buffer = self.buffer(rank)?;
        let owned = self.owned(rank);
        let layout = &self.decl.layout;
        let offset = match owned.is_empty() {
            true => 0,
            false => layout.origin(&owned) + layout.offset(&owned.start()),
        };
        let backend = &mut *self.runtime.backend();
        backend.flush()?;
        Ok(ShardMemory {
            address: buffer.address().offset(offset).0,
            shape: owned.shape(),
            strides: layout.strides.clone(),
            stream: backend.gpu_stream(buffer.device())?,
        })
    }

    /// Copies `rank`'s shard if another array shares it, so that it may be written.
    pub fn unshare(&mut self, rank: Rank) -> Result<()> {
        let buffer = &mut self.shards[self.runtime.member(rank)?.shard];
        if Arc::get_mut(buffer).is_none() {
            *buffer = buffer.duplicate(&mut *self.runtime.backend())?;
        }
        Ok(())
    }
}
