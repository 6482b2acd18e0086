//! Finds strided accesses that touch neighbouring elements, as those to the components of a field
//! do. They are [moved together](crate::codegen::cpu::bundle).

use irc_ir::Affine;
use irc_ir::schedule::analysis::stride;
use irc_ir::schedule::{Access, Kernel, Store};
use itertools::{Itertools, izip};

use super::lanes::{Lanes, WIDEST_SHUFFLED_STRIDE, is_far};

/// Shuffles are quick within this many bytes of a vector.
const SHUFFLE_BYTES: usize = 16;

/// Elements that lie next to each other, for each lane.
#[derive(Clone, Copy)]
pub(crate) struct Bundle {
    /// The [offset] of the first.
    pub start: i64,
    pub width: i64,
    /// The elements from one lane's bundle to the next's.
    pub stride: i64,
}

impl Bundle {
    /// The one that `access` would start, if its lanes lie apart.
    fn starting_at(kernel: &Kernel, access: &Access, lanes: Lanes) -> Option<Self> {
        let stride = stride(kernel, access, lanes.dim);
        let size = kernel.operands[access.operand].dtype.size();
        let width = match stride {
            _ if !access.shifts.is_empty() => return None,
            2..=WIDEST_SHUFFLED_STRIDE => stride,
            _ if !is_far(stride) => return None,
            _ => (SHUFFLE_BYTES / size.max(4)).min(lanes.count) as i64,
        };
        Some(Self {
            start: offset(kernel, access),
            width,
            stride,
        })
    }

    /// Whether the lanes' bundles together are one stretch of memory.
    pub fn is_dense(self) -> bool {
        self.width == self.stride
    }

    fn holds(self, offset: i64) -> bool {
        (self.start..self.start + self.width).contains(&offset)
    }
}

/// The elements by which an access lies beyond its [family].
pub(crate) fn offset(kernel: &Kernel, access: &Access) -> i64 {
    izip!(access.map.iter(), &kernel.operands[access.operand].strides)
        .map(|(&index, stride)| (index.offset - unmoved(index).offset) * stride)
        .sum()
}

/// What accesses that stay a fixed distance apart have in common.
pub(crate) fn family(access: &Access) -> Access {
    Access {
        map: access.map.iter().copied().map(unmoved).collect(),
        ..access.clone()
    }
}

fn unmoved(index: Affine) -> Affine {
    match index.period {
        Some(_) => index,
        None => index.shifted(-index.offset),
    }
}

fn are_related(a: &Access, b: &Access) -> bool {
    (a.operand, &a.guard, &a.shifts) == (b.operand, &b.guard, &b.shifts)
        && izip!(a.map.iter(), b.map.iter()).all(|(&a, &b)| unmoved(a) == unmoved(b))
}

/// The bundle that a load is read in, and how many loads share it. A bundle lies between elements
/// that are loaded, and so inside the buffer.
pub(crate) fn load_bundle(kernel: &Kernel, load: &Access, lanes: Lanes) -> Option<(Bundle, usize)> {
    let own = Bundle::starting_at(kernel, load, lanes)?;
    let related = kernel.loads().filter(|other| are_related(load, other));
    let offsets = related.map(|it| offset(kernel, it)).sorted().collect_vec();
    let lowest = *offsets.first()?;
    let last_start = offsets.last()? + 1 - own.width;
    if last_start < lowest {
        return None;
    }
    // Each bundle starts at the first load that those before it leave out.
    let mut bundle = Bundle {
        start: lowest,
        ..own
    };
    for &offset in offsets.iter().take_while(|&&it| it <= own.start) {
        if !bundle.holds(offset) {
            bundle.start = offset.min(last_start);
        }
    }
    let members = offsets.iter().filter(|&&it| bundle.holds(it)).count();
    Some((bundle, members))
}

/// The bundle that a store is made in, and the stores that fill it, in order. The last two bundles
/// of a run may overlap.
pub(crate) fn store_bundle<'k>(
    kernel: &Kernel,
    stores: &[&'k Store],
    store: &Store,
    lanes: Lanes,
) -> Option<(Bundle, Vec<&'k Store>)> {
    let own = Bundle::starting_at(kernel, &store.access, lanes)?;
    let at = |place: i64| {
        stores.iter().copied().find(|other| {
            other.combiner.is_none()
                && are_related(&store.access, &other.access)
                && offset(kernel, &other.access) == place
        })
    };
    let first = (0..).map(|back| own.start - back);
    let first = first.take_while(|&place| at(place).is_some()).last()?;
    let run = (first..).map_while(at).collect_vec();
    let width = own.width as usize;
    let position = (own.start - first) as usize;
    let skipped = (position - position % width).min(run.len().checked_sub(width)?);
    let bundle = Bundle {
        start: first + skipped as i64,
        ..own
    };
    Some((bundle, run[skipped..][..width].to_vec()))
}
