//! What the choices of lanes and of refinements are made from.

use irc_ir::schedule::Kernel;

use super::merge::Merge;

/// A kernel with fewer points than this gets one body that does everything, as more would not repay
/// compiling them.
pub(super) const FEWEST_TUNED_POINTS: i64 = 256;

/// A kernel's loops before they are vectorised. The fields are those of the plan.
#[derive(Clone, Copy)]
pub(super) struct Loops<'a> {
    pub original: &'a Kernel,
    pub kernel: &'a Kernel,
    pub merges: &'a [Merge],
    pub extents: &'a [i64],
    pub is_tuned: bool,
}
