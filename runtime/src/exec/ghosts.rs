//! Arrays whose ghost cells are part of their shape, for users who manage their own.
//!
//! Widening each block by the same margins widens the cuts of `numpy.array_split` alike, even or
//! not. So the dense buffers of a *ghosted* array are also those of the plain array with margins,
//! and an exchange can fill them.

use std::sync::Arc;

use irc_ir::Result;
use irc_ir::schedule::{ArrayDecl, Flow, Halo, Layout, Margins, Placement};
use itertools::izip;

use super::exchange::ExchangePlan;
use super::shipments::Meshes;
use crate::backend::Backend;
use crate::memory::is_sole;
use crate::{DeviceArray, Runtime};

impl Runtime {
    /// Copies `plain` and its halo into `ghosted`, which must be `plain` with each block widened by
    /// the halo. Collective.
    pub fn fill_ghosted(
        &self,
        plain: &DeviceArray,
        halo: &Halo,
        ghosted: &mut DeviceArray,
    ) -> Result<()> {
        let mesh = self.mesh();
        let backend = &mut *self.backend();
        let dense = self.dense(&ghosted.decl);
        let is_shared = !ghosted.shards.iter().all(is_sole);
        if is_shared || !ghosted.decl.is_stored_as(&dense) {
            *ghosted = self.copy(ghosted, &ghosted.decl, dense, backend)?;
        }
        let inner = self.within_margins(&self.dense(&ghosted.decl), &halo.widths);
        let flows = [None, Some(halo)].map(|halo| Flow {
            mesh,
            from: &plain.decl,
            to: &inner,
            halo,
            part: None,
        });
        let plan = ExchangePlan::new(Meshes::within(self), &flows, None, backend.shares_memory());
        let filled = plan.run(self, backend, &[(&plain.shards, &ghosted.shards); 2], None);
        backend.flush()?;
        filled
    }

    /// The array that `ghosted` is without the margins of each block.
    pub fn strip_ghosts(&self, ghosted: &DeviceArray, margins: &Margins) -> Result<DeviceArray> {
        let backend = &mut *self.backend();
        let dense = self.dense(&ghosted.decl);
        let inner = self.within_margins(&dense, margins);
        let is_dense = ghosted.decl.is_stored_as(&dense);
        let ghosted = if is_dense {
            ghosted.clone()
        } else {
            self.copy(ghosted, &ghosted.decl, dense, backend)?
        };
        self.copy(&ghosted, &inner, self.dense(&inner), backend)
    }

    fn dense(&self, decl: &ArrayDecl) -> ArrayDecl {
        ArrayDecl::new(self.mesh(), decl.ty.clone(), decl.placement.clone())
    }

    /// The buffers of a dense ghosted array, as those of the plain one.
    fn within_margins(&self, ghosted: &ArrayDecl, margins: &Margins) -> ArrayDecl {
        let mut partition = ghosted.partition().clone();
        for (cut, (low, high)) in izip!(&mut partition.0, &margins.0) {
            cut.extent -= (low + high) * self.mesh().blocks(&cut.axes);
        }
        ArrayDecl {
            ty: ghosted.ty.with_shape(&partition.shape()),
            placement: Placement::Owned(partition),
            layout: Layout {
                margins: margins.clone(),
                ..ghosted.layout.clone()
            },
        }
    }

    /// A new array with the contents of `array`, whose buffers are read as `from` says.
    fn copy(
        &self,
        array: &DeviceArray,
        from: &ArrayDecl,
        to: ArrayDecl,
        backend: &mut dyn Backend,
    ) -> Result<DeviceArray> {
        let plan = ExchangePlan::relayout(Meshes::within(self), from, &to, backend.shares_memory());
        let shards = plan.copy(self, backend, &array.shards, to.layout.bytes());
        backend.flush()?;
        Ok(self.array(Arc::new(to), shards?))
    }
}
