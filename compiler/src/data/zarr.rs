//! Arrays to and from Zarr.

use std::path::Path;

use irc_runtime::comm::agree;
use irc_storage::zarr;
use itertools::{Itertools, izip};

use crate::collective::announce;
use crate::long_run::Leaves;
use crate::types::extents;
use crate::{ArrayType, Compiler, DType, DeviceArray, Result, Sharding, Tree};

/// # Zarr
///
/// Both are collective. Each process reads or writes its own chunks.
impl Compiler {
    /// The array at `path`, such as `fields.zarr/u`, with the dtype and shape that it has. Of a
    /// series of [snapshots](crate::LongRun::snapshots) it takes the last.
    #[track_caller]
    pub fn load_zarr(
        &self,
        path: impl AsRef<Path>,
        sharding: impl Into<Sharding>,
    ) -> Result<DeviceArray> {
        // Paths may differ between machines.
        announce(self.world(), "loads a Zarr array")?;
        let mut reader = agree(self.world(), zarr::Reader::open(path.as_ref(), None))?;
        zarr::Reader::settle(self.session(), &mut [&mut reader]);
        reader.warn_of_lost_chunks(self.session());
        let found = reader.ty();
        let ty = ArrayType::new(DType::from_ir(found.dtype), extents(&found.shape), sharding);
        self.filled(ty, |array| reader.read_into(array, false))
    }

    /// Writes a group that xarray opens, whole or not at all. Each leaf is an array of it, named by
    /// its path in the tree, or `array` if it is alone.
    #[track_caller]
    pub fn save_zarr<T>(&self, path: impl AsRef<Path>, tree: &T) -> Result<()>
    where
        T: Tree<With<DeviceArray> = T>,
    {
        let Leaves { names, arrays, .. } = Leaves::of(self, "array", tree)?;
        announce(self.world(), format_args!("saves {names:?} as Zarr"))?;
        let named = izip!(names.iter().map(String::as_str), &arrays).collect_vec();
        Ok(zarr::save(self.session(), path.as_ref(), &named, false)?)
    }
}
