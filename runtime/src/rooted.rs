//! Moves a whole array between its shards and the host memory of one process, in bounded pieces.
//!
//! All of these are collective. A process that fails still sends and receives, so that none is left
//! waiting.

use irc_ir::{IndexBox, Rank, Result};

use crate::DeviceArray;
use crate::comm::agree;
use crate::regions::{CHUNK_BYTES, byte_count, chunks, runs};

impl DeviceArray {
    /// Fills the array from the process of `root`, where `source` writes the row-major bytes of the
    /// box that it is given.
    pub fn scatter(
        &mut self,
        root: Rank,
        mut source: impl FnMut(&IndexBox, &mut [u8]),
    ) -> Result<()> {
        let mut local = |region: &IndexBox, bytes: &mut [u8]| {
            source(region, bytes);
            Ok(())
        };
        let runtime = self.runtime.clone();
        let Some(world) = runtime.world() else {
            return self.fill(local);
        };
        let dtype = self.ty().dtype;
        let mut bytes = Vec::new();
        if world.rank() == root {
            for peer in self.runtime.mesh().ranks().filter(|&peer| peer != root) {
                for chunk in chunks(&self.owned(peer), dtype) {
                    bytes.resize(byte_count(&chunk, dtype), 0);
                    local(&chunk, &mut bytes)?;
                    world.send(peer, &bytes);
                }
            }
            return self.fill(local);
        }
        let mut written = Ok(());
        for chunk in chunks(&self.local_region(), dtype) {
            bytes.resize(byte_count(&chunk, dtype), 0);
            world.receive(root, &mut bytes);
            written = written.and_then(|()| self.write_region(&chunk, &bytes));
        }
        written
    }

    /// Reads the whole array into the row-major bytes of the process of `root`. Those of the others
    /// are left alone.
    pub fn gather(&self, root: Rank, all: &mut [u8]) -> Result<()> {
        let whole = self.ty().bounds();
        let dtype = self.ty().dtype;
        let mesh = self.runtime.mesh();
        let Some(world) = self.runtime.world() else {
            return self.read_region(&whole, all);
        };
        let me = world.rank();
        let mut bytes = Vec::new();
        let mut read = Ok(());
        let owners = mesh
            .ranks()
            .filter(|&owner| self.partition().is_first_replica(mesh, owner));
        for owner in owners.filter(|&owner| me == owner || me == root) {
            for chunk in chunks(&self.owned(owner), dtype) {
                bytes.resize(byte_count(&chunk, dtype), 0);
                if me == owner {
                    read = read.and_then(|()| self.read_region(&chunk, &mut bytes));
                } else {
                    world.receive(owner, &mut bytes);
                }
                if me != root {
                    world.send(root, &bytes);
                    continue;
                }
                let mut rest = &bytes[..];
                for run in runs(&whole, &chunk, dtype) {
                    let row;
                    (row, rest) = rest.split_at(run.len());
                    all[run].copy_from_slice(row);
                }
            }
        }
        agree(Some(world), read)
    }

    /// Reads the whole array into the row-major bytes of every process. One that is not split needs
    /// no message.
    pub fn gather_everywhere(&self, all: &mut [u8]) -> Result<()> {
        let world = self.runtime.world().filter(|_| self.partition().is_split());
        let Some(world) = world else {
            return self.read_region(&self.ty().bounds(), all);
        };
        self.gather(Rank(0), all)?;
        all.chunks_mut(CHUNK_BYTES)
            .for_each(|piece| piece.copy_from_slice(&world.broadcast(Rank(0), piece)));
        Ok(())
    }
}
