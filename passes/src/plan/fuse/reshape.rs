//! Cuts on the two sides of a reshape that line up, so that each device only relabels what it
//! holds.
//!
//! Dimensions that merge or split form a *group*, of which only the major dimension may be cut. A
//! reshape first merges each group into one dimension and then splits it; in between, elements move
//! if the two sides' cuts differ.

use irc_ir::{Cut, Mesh, Partition};
use itertools::Itertools;

use crate::regroup::groups;

/// The partitions that the elements pass through.
pub(super) struct Route {
    pub source: Partition,
    pub merged_as_source: Partition,
    pub merged_as_result: Partition,
    pub result: Partition,
}

pub(super) fn route(mesh: &Mesh, from: &Partition, shape: &[i64]) -> Route {
    let extents = from.shape();
    let source = Partition::whole(&extents);
    let result = Partition::whole(shape);
    let mut route = Route {
        source,
        merged_as_source: Partition::default(),
        merged_as_result: Partition::default(),
        result,
    };
    for [before, after] in groups(&extents, shape) {
        let axes = before
            .iter()
            .flat_map(|&dim| from.0[dim].axes.clone())
            .collect_vec();
        let cut_major = |side: &mut Partition, dims: Vec<usize>| {
            let extent: i64 = dims.iter().map(|&dim| side.0[dim].extent).product();
            let major = &mut side.0[dims[0]];
            major.axes = axes.clone();
            let is_even = major.extent % mesh.blocks(&axes) == 0;
            Cut {
                extent,
                axes: axes.clone(),
                unit: if is_even { 1 } else { extent / major.extent },
            }
        };
        route
            .merged_as_source
            .0
            .push(cut_major(&mut route.source, before));
        route
            .merged_as_result
            .0
            .push(cut_major(&mut route.result, after));
    }
    route
}
