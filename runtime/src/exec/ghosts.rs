//! Arrays whose ghost cells are part of their shape, for users who manage their own.
//!
//! Widening each block by the same margins widens the cuts of `numpy.array_split` alike, even or
//! not. So the dense buffers of a *ghosted* array are also those of the plain array with margins,
//! and an exchange can fill them.

use std::sync::Arc;

use irc_ir::Result;
use irc_ir::schedule::{ArrayDecl, Flow, Halo, Layout, Margins, Placement};
use itertools::izip;

use super::Loaded;
use super::exchange::ExchangePlan;
use crate::DeviceArray;
use crate::backend::Backend;

impl Loaded {
    /// Copies `plain` and its halo into `ghosted`, which must be `plain` with each block widened by
    /// the halo. Any program serves, as only its copy kernels are used. Collective.
    pub fn fill_ghosted(
        &self,
        plain: &DeviceArray,
        halo: &Halo,
        ghosted: &mut DeviceArray,
    ) -> Result<()> {
        let mesh = self.runtime.mesh();
        let backend = &mut **self.runtime.backend();
        let dense = self.dense(&ghosted.decl);
        if !ghosted.decl.is_stored_as(&dense) || Arc::strong_count(&ghosted.shards) > 1 {
            *ghosted = self.copy(ghosted, &ghosted.decl, dense, backend)?;
        }
        let inner = self.within_margins(&self.dense(&ghosted.decl), &halo.widths);
        let flows = [None, Some(halo)].map(|halo| Flow {
            mesh,
            from: &plain.decl,
            to: &inner,
            halo,
        });
        let plan = ExchangePlan::new(&self.runtime, &flows, None, backend.shares_memory());
        let filled = plan.run(
            self,
            backend,
            &[(&plain.shards, &ghosted.shards); 2],
            &mut |_| Ok(()),
        );
        backend.flush()?;
        filled
    }

    /// The array that `ghosted` is without the margins of each block.
    pub fn strip_ghosts(&self, ghosted: &DeviceArray, margins: &Margins) -> Result<DeviceArray> {
        let backend = &mut **self.runtime.backend();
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
        ArrayDecl::new(self.runtime.mesh(), decl.ty.clone(), decl.placement.clone())
    }

    /// The buffers of a dense ghosted array, as those of the plain one.
    fn within_margins(&self, ghosted: &ArrayDecl, margins: &Margins) -> ArrayDecl {
        let mut partition = ghosted.partition().clone();
        for (cut, (low, high)) in izip!(&mut partition.0, &margins.0) {
            cut.extent -= (low + high) * self.runtime.mesh().blocks(&cut.axes);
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
        let flow = Flow {
            mesh: self.runtime.mesh(),
            from,
            to: &to,
            halo: None,
        };
        let plan = ExchangePlan::new(&self.runtime, &[flow], None, backend.shares_memory());
        let shards = plan.copy(self, backend, &array.shards, to.layout.bytes());
        backend.flush()?;
        Ok(DeviceArray {
            runtime: self.runtime.clone(),
            decl: Arc::new(to),
            shards: shards?,
        })
    }
}
