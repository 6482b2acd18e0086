//! Scatters whose points may meet in one element. Indices and values are computed as vectors, and
//! the lanes are then stored one after another, which keeps row-major order.
//!
//! A lane that is dropped updates a spare element on the stack. A branch in its place would be
//! mispredicted wherever a device or a thread holds only a part of the array.

use irc_ir::schedule::analysis::Dependence;
use irc_ir::schedule::{Access, Kernel, Store, Walk};
use itertools::Itertools;

use super::frame::Frame;
use super::nest::{Loop, Nest};
use super::point::Point;
use crate::codegen::mlir::{Elem, Span, Val};

impl<'b> Point<'_, 'b> {
    /// Whether a store is one of these, rather than one of neighbouring elements at once.
    pub fn scatters_by_lanes(&self, store: &Store) -> bool {
        let Walk::Ordered { dims, .. } = &self.kernel.walk else {
            return false;
        };
        let Some(lanes) = self.lanes() else {
            return true;
        };
        let access = &store.access;
        let shifts = access.shifts.iter().map(|&(_, shift)| shift);
        let is_indexed = Dependence::of(&self.kernel)
            .union(shifts)
            .contains(lanes.dim);
        is_indexed || (dims.contains(&lanes.dim) && !access.map.uses(lanes.dim))
    }

    pub fn scatter(&mut self, store: &Store) {
        let b = self.b();
        let arithmetic = self.frame.arithmetic;
        let operand = store.access.operand;
        let dtype = self.kernel.operands[operand].dtype;
        let elem = Elem::in_memory(dtype);
        let count = self.lanes().map_or(1, |lanes| lanes.count);
        let (offsets, is_held) = self.offsets(&store.access);

        let origin = self.frame.origins[operand];
        let addresses = origin.address() + offsets * elem.bytes();
        let first_spare = b.stack(count as i64 * elem.bytes()).address();
        let spares = match count {
            1 => first_spare,
            _ => first_spare + self.ramp(Elem::I64, elem.bytes()),
        };
        let addresses = is_held.map_or(addresses, |is_held| is_held.select(addresses, spares));
        let values = self.value(store.value);
        for lane in 0..count {
            let at = addresses.lane(lane).convert("llvm.inttoptr", Elem::PTR);
            let mut value = values.lane(lane);
            if let Some(combiner) = &store.combiner {
                let old = arithmetic.decode(dtype, at.load(elem, elem.bytes()));
                value = arithmetic.combine(combiner, &[old], &[value])[0];
            }
            at.store(arithmetic.encode(dtype, value), elem.bytes());
        }
    }

    /// How many elements from its operand's origin each lane of a store lies, and which lanes are
    /// in the box and in what the device holds.
    fn offsets(&mut self, access: &Access) -> (Val<'b>, Option<Val<'b>>) {
        let frame = self.frame;
        let strides = &frame.plan.kernel.operands[access.operand].strides;
        let mut offsets = self.b().i64(0);
        let mut conditions = self.lanes().and(self.mask).into_iter().collect_vec();
        for (dim, &stride) in strides.iter().enumerate() {
            let index = self.index_of(access, dim);
            if access.is_shifted(dim) {
                conditions.push(frame.held[&(access.operand, dim)].contains(index));
            }
            offsets = offsets + index * stride;
        }
        (offsets, conditions.into_iter().reduce(|a, b| a & b))
    }

    /// The index of an access along a dimension of its operand.
    fn index_of(&mut self, access: &Access, dim: usize) -> Val<'b> {
        let fixed = self.affine(access.map[dim]);
        access
            .shift(dim)
            .map_or(fixed, |shift| fixed + self.value(shift))
    }
}

/// If the kernel scatters whole rows of vectors, how many of its loops it takes to place one.
pub(super) fn placing_loops(point: &Point) -> Option<usize> {
    let plan = point.frame.plan;
    let (Walk::Ordered { .. }, [Store { access, .. }]) =
        (&plan.kernel.walk, &plan.kernel.stores[..])
    else {
        return None;
    };
    let shifts = access.shifts.iter();
    let windows = shifts.clone().filter_map(|&(dim, _)| access.map[dim].dim);
    let indexed = Dependence::of(&plan.kernel).union(shifts.map(|&(_, shift)| shift));
    let placing = indexed | windows.collect();
    let last = (0..plan.kernel.shape.len()).rfind(|&dim| placing.contains(dim))?;
    (last < plan.lanes?.dim).then_some(last + 1)
}

/// Skips the rows that the device does not hold, so that the others need no mask.
pub(super) fn walk_rows<'a, 'b>(
    point: Point<'a, 'b>,
    row: &Nest<'_, 'a, 'b>,
    (outer, inner): (&[Loop], &[Loop]),
) {
    let shifts = |kernel: &Kernel| {
        let shifts = kernel.stores[0].access.shifts.iter();
        shifts.map(|&(_, shift)| shift).collect_vec()
    };
    let nest = Nest {
        roots: &shifts,
        body: &|mut point, _| {
            let b = point.b();
            let access = point.kernel.stores[0].access.clone();
            point.hoist(shifts(&point.kernel));
            let dims = access.shifts.iter().map(|&(dim, _)| dim);
            let is_held = dims.fold(b.int(Elem::BOOL, 1), |so_far, dim| {
                let held = point.frame.held[&(access.operand, dim)];
                so_far & held.contains(point.index_of(&access, dim))
            });
            point.held = Some(access.operand);
            b.if_then(is_held, || drop(row.run(point, inner, &[])));
            vec![]
        },
    };
    nest.run(point, outer, &[]);
}

/// If the kernel is a scatter in parts, fills all that a call on `spans` may update with the
/// identity of its combiner.
pub(super) fn fill_copies<'b>(frame: &Frame<'_, 'b>, spans: &[Span<'b>]) {
    let kernel = &frame.plan.kernel;
    if !matches!(kernel.walk, Walk::Ordered { parts: 2.., .. }) {
        return;
    }
    let arithmetic = frame.arithmetic;
    for Store {
        access, combiner, ..
    } in &kernel.stores
    {
        let layout = &kernel.operands[access.operand];
        let combiner = combiner.as_ref().expect("parts can be combined");
        let identity = arithmetic.encode(layout.dtype, arithmetic.constant(combiner.identity[0]));
        let span = |dim: usize| match access.is_shifted(dim) {
            true => Some(frame.held[&(access.operand, dim)]),
            false => access.map[dim].dim.map(|along| spans[along]),
        };
        let loops = (0..access.map.len())
            .filter_map(|dim| Some((span(dim)?, layout.strides[dim])))
            .collect_vec();
        fill(frame.origins[access.operand], &loops, identity);
    }
}

/// Each of the `loops` is a range of indices and their stride.
fn fill<'b>(origin: Val<'b>, loops: &[(Span<'b>, i64)], value: Val<'b>) {
    let Some((&(span, stride), inner)) = loops.split_first() else {
        return origin.store(value, value.elem().bytes());
    };
    let b = origin.b;
    b.for_loop([span.lo, span.hi, b.i64(1)], &[], |index, _| {
        fill(origin.offset(value.elem(), index * stride), inner, value);
        vec![]
    });
}
