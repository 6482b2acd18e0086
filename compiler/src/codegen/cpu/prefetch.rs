//! Asks for memory a little before it is needed.
//!
//! The processor does so by itself only within a page, and in few places at once.

use irc_ir::schedule::analysis::stride;
use irc_ir::schedule::{Access, CACHE_LINE, Kernel};
use itertools::Itertools;

use super::plan::{Lookahead, WIDEST_SHUFFLED_STRIDE, field};
use super::point::Point;
use crate::codegen::mlir::Elem;

impl Point<'_, '_> {
    pub fn prefetch(&mut self, lookahead: Lookahead) {
        let Some(lanes) = self.lanes() else {
            return;
        };
        let kernel = self.kernel.clone();
        let size = |access: &Access| kernel.operands[access.operand].dtype.size() as i64;
        let stride = |access: &Access, dim| stride(&kernel, access, dim);
        let distance = |access: &Access| match lookahead {
            Lookahead::Row(dim) => stride(access, dim) * size(access),
            Lookahead::Bytes(bytes) => bytes,
        };
        // A run-time index that picks among interleaved components leaves the lines the same.
        let has_known_lines = |access: &Access| {
            let strides = &kernel.operands[access.operand].strides;
            let mut shifted = access.shifts.iter().map(|&(dim, _)| strides[dim]);
            shifted.all(|step| step < stride(access, lanes.dim))
        };
        let is_fetched = |access: &&Access| {
            has_known_lines(access)
                && access.map.iter().all(|index| index.period.is_none())
                && (1..=WIDEST_SHUFFLED_STRIDE).contains(&stride(access, lanes.dim))
                && distance(access) != 0
                && kernel
                    .aliases
                    .iter()
                    .all(|alias| alias.stored != access.operand)
                && !self.frame.plan.tuning.streamed.contains(&access.operand)
        };
        for access in leading(&kernel, kernel.accesses().filter(is_fetched), self.planes) {
            let bytes = stride(access, lanes.dim) * size(access) * lanes.count as i64;
            for line in (0..bytes).step_by(CACHE_LINE) {
                self.first_address(access)
                    .offset(Elem::Int(8), self.b().i64(distance(access) + line))
                    .prefetch();
            }
        }
    }
}

/// The accesses that come first to each line: of each operand, the foremost in each of the foremost
/// `planes`.
fn leading<'a>(
    kernel: &Kernel,
    accesses: impl Iterator<Item = &'a Access>,
    planes: usize,
) -> Vec<&'a Access> {
    let layout = |access: &Access| &kernel.operands[access.operand];
    let offset = |access: &Access| {
        layout(access).offset(&access.map.iter().map(|index| index.offset).collect_vec())
    };
    let part = |access: &Access| field(kernel, access);
    let plane = |access: &&Access| {
        let (_, fixed) = part(access);
        access.map.get(fixed.len()).map(|index| index.offset)
    };
    let sorted = accesses
        .sorted_by_key(|access| (part(access), -offset(access)))
        .collect_vec();
    let foremost = |same: &[&'a Access]| {
        same.iter()
            .copied()
            .unique_by(plane)
            .take(planes)
            .collect_vec()
    };
    sorted
        .chunk_by(|a, b| part(a) == part(b))
        .flat_map(foremost)
        .collect()
}
