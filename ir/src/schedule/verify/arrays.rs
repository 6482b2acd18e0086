//! The declarations of arrays, each by itself.

use itertools::izip;

use super::PlanStage;
use crate::schedule::{ArrayDecl, ArrayId, Placement, Schedule};
use crate::{Mesh, Partition, Result, ensure};

pub(super) fn check(schedule: &Schedule, stage: PlanStage) -> Result<()> {
    for (id, decl) in izip!((0..).map(ArrayId), &schedule.arrays) {
        check_placement(&schedule.mesh, decl).map_err(|error| error.context(id))?;
        if stage >= PlanStage::LaidOut {
            check_layout(&schedule.mesh, decl).map_err(|error| error.context(id))?;
        }
    }
    Ok(())
}

pub(super) fn check_partition(mesh: &Mesh, partition: &Partition) -> Result<()> {
    let mut axes = partition.0.iter().flat_map(|cut| &cut.axes);
    ensure!(
        axes.all(|axis| mesh.axes().any(|known| known == *axis)),
        "it is cut along an axis that the mesh lacks"
    );
    Ok(())
}

fn check_placement(mesh: &Mesh, decl: &ArrayDecl) -> Result<()> {
    let ndim = decl.ty.ndim();
    let (partition, fits) = match &decl.placement {
        Placement::Owned(partition) => (partition, partition.shape() == decl.ty.shape),
        Placement::Excerpt(partition, region) => (
            partition,
            partition.shape() == decl.ty.shape && region.len() == ndim,
        ),
        Placement::Fetched(window) => {
            let domain = window.domain.ndim();
            let reads_domain = window.map.iter().all(|index| index.dim < Some(domain));
            let has_dims = window.map.len() == ndim && window.spread.len() == ndim;
            (
                &window.domain,
                has_dims && reads_domain && window.guard.len() == domain,
            )
        }
    };
    ensure!(fits, "its placement is not that of a {}", decl.ty);
    check_partition(mesh, partition)
}

fn check_layout(mesh: &Mesh, decl: &ArrayDecl) -> Result<()> {
    let layout = &decl.layout;
    let ndim = decl.ty.ndim();
    ensure!(
        layout.dtype == decl.ty.dtype
            && layout.strides.len() == ndim
            && layout.margins.0.len() == ndim,
        "its layout is not that of a {}",
        decl.ty
    );
    // Each stride must step over all of the dimensions after it, and the buffer hold them all.
    let mut inner = 1;
    let shard = decl.placement.largest(mesh);
    for (extent, (low, high), &stride) in izip!(shard, &layout.margins.0, &layout.strides).rev() {
        ensure!(
            stride >= inner,
            "its strides {:?} make rows overlap",
            layout.strides
        );
        inner = stride.saturating_mul(extent + low + high);
    }
    ensure!(
        layout.len >= inner,
        "its buffer has {} elements, but needs {inner}",
        layout.len
    );
    Ok(())
}
