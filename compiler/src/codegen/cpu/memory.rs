//! Loads and stores: where the lanes of an access lie, and the cheapest way to move them.
//!
//! A lane that is masked off, or outside what the device holds, never touches memory. It loads
//! zero.

use irc_ir::schedule::analysis::guarded_dims;
use irc_ir::schedule::{Access, OperandId, Store};
use irc_ir::{Affine, DType};
use itertools::{Itertools, chain, izip};

use super::plan::is_far;
use super::point::{Point, Shared};
use super::strided::Strided;
use crate::codegen::mlir::{Cmp, Elem, Span, Ty, Val};

#[derive(Clone, Copy)]
enum Addresses<'b> {
    Scalar(Val<'b>),
    /// Lanes that are `stride` elements apart.
    Run {
        first: Val<'b>,
        stride: i64,
    },
    /// Neighbouring lanes of a wrapped index. Those that are not `before` the seam lie `period`
    /// elements further back.
    Seam {
        first: Val<'b>,
        before: Val<'b>,
        period: i64,
    },
    Scattered(Val<'b>),
}

/// The elements that an access touches at one point.
#[derive(Clone, Copy)]
struct Place<'b> {
    addresses: Addresses<'b>,
    /// As memory holds them.
    ty: Ty,
    /// For all lanes at once, or for each.
    condition: Option<Val<'b>>,
    /// A further one that all lanes share, which is a branch. Where it fails the address may be far
    /// outside the buffer, and a masked access to a page that is not mapped takes hundreds of cycles.
    test: Option<Val<'b>>,
}

impl<'b> Point<'_, 'b> {
    pub fn read(&mut self, access: &Access) -> Val<'b> {
        let stored = match (
            self.tiles.iter().find(|tile| tile.access == *access),
            self.lanes(),
        ) {
            (Some(tile), Some(lanes)) => {
                let ty = Elem::in_memory(self.dtype(access)).times(lanes.count);
                let position = (self.index(tile.dim) - tile.first) * lanes.count as i64;
                tile.vectors
                    .offset(ty.elem, position)
                    .load(ty, ty.elem.bytes())
            }
            _ => self
                .realigned(access)
                .or_else(|| self.read_bundled(access))
                .unwrap_or_else(|| self.locate(access, false).load()),
        };
        self.frame.arithmetic.decode(self.dtype(access), stored)
    }

    /// Where the first lane of an access lies. Shifts are left out.
    pub fn first_address(&mut self, access: &Access) -> Val<'b> {
        let layout = &self.frame.plan.kernel.operands[access.operand];
        let mut terms = Vec::new();
        let mut constant = 0;
        for (&index, &stride) in izip!(access.map.iter(), &layout.strides) {
            if index.period.is_some() {
                terms.push((index, stride));
            } else {
                terms.extend(
                    index
                        .dim
                        .map(|dim| (Affine::along(dim), index.scale * stride)),
                );
                constant += index.offset * stride;
            }
        }
        terms.sort();
        let base = self.address(access.operand, &terms);
        if constant == 0 {
            base
        } else {
            base.offset(Elem::in_memory(layout.dtype), self.b().i64(constant))
        }
    }

    pub fn write(&mut self, store: &Store) {
        if let Some(lanes) = self.riffled_lanes() {
            return self.write_riffled(store, lanes);
        }
        if self.scatters_by_lanes(store) {
            return self.scatter(store);
        }
        let arithmetic = self.frame.arithmetic;
        let dtype = self.dtype(&store.access);
        let mut value = self.value(store.value);
        let place = self.locate(&store.access, value.lanes() > 1);
        if let Some(combiner) = &store.combiner {
            value = arithmetic.combine(
                combiner,
                &[arithmetic.decode(dtype, place.load())],
                &[value],
            )[0];
        }
        let mut value = arithmetic.encode(dtype, value).splat(place.ty.lanes);
        if let Some(fresh) = self.fresh {
            value = self.blended(fresh, value, place.load());
        }
        let operand = store.access.operand;
        let is_streamed = self.frame.plan.tuning.streamed.contains(&operand);
        let is_plain = store.access.shifts.is_empty()
            && guarded_dims(&self.kernel, &store.access).next().is_none();
        match (place.addresses, place.condition) {
            (Addresses::Run { first, stride: 1 }, None) if is_streamed && place.test.is_none() => {
                self.stream(operand, first, value)
            }
            (Addresses::Run { first, stride: 1 }, Some(mask)) if is_plain => {
                self.store_in_box(first, mask, value)
            }
            _ => place.store(value),
        }
    }

    /// A streaming store must be aligned, and gains nothing in place, where the line has just been
    /// loaded.
    fn stream(&self, operand: OperandId, at: Val<'b>, value: Val<'b>) {
        let origin = |operand: OperandId| self.frame.origins[operand].address();
        let is_aligned = (at.address() & (value.ty.bytes().min(64) - 1)).cmp(Cmp::Eq, 0);
        let aliases = self
            .kernel
            .aliases
            .iter()
            .filter(|alias| alias.stored == operand);
        let pays = aliases.fold(is_aligned, |pays, alias| {
            pays & origin(alias.loaded).cmp(Cmp::Ne, origin(operand))
        });
        at.b.either(
            pays,
            || at.store_streaming(value),
            || at.store(value, value.elem().bytes()),
        );
    }

    fn dtype(&self, access: &Access) -> DType {
        self.kernel.operands[access.operand].dtype
    }

    fn locate(&mut self, access: &Access, needs_lanes: bool) -> Place<'b> {
        let mut conditions = Vec::new();
        let addresses = match self.addresses(access, &mut conditions) {
            Addresses::Scalar(address) if needs_lanes => {
                Addresses::Scattered(address.offset(Elem::I64, self.ramp(Elem::I64, 0)))
            }
            addresses => addresses,
        };
        let lanes = self
            .lanes()
            .filter(|_| !matches!(addresses, Addresses::Scalar(_)));
        let mut mask = lanes.and(self.mask);
        for dim in guarded_dims(&self.kernel, access).collect_vec() {
            let guard = access.guard[dim];
            match self.lanes_along(dim) {
                Some(_) if lanes.is_some() => mask = Some(self.within(dim, guard)),
                // One element serves all lanes, and is needed if any of them lies in the guard.
                Some(lanes) => {
                    let Span { lo, hi } = self.spans[dim].clamp(guard);
                    let first = self.index(dim);
                    conditions.push(
                        lo.max(first)
                            .cmp(Cmp::Lt, hi.min(first + lanes.count as i64)),
                    );
                }
                None => conditions.push(self.within(dim, guard)),
            }
        }
        let elem = Elem::in_memory(self.dtype(access));
        // With no instruction for it, a gather would take each address out of a vector again.
        let is_masked = chain(&conditions, &mask).any(|condition| condition.lanes() > 1);
        let addresses = match is_masked || self.frame.machine.masks_scattered(elem) {
            true => self.scattered_if_far(addresses, elem),
            false => addresses,
        };
        let branches = matches!(addresses, Addresses::Run { .. } | Addresses::Seam { .. });
        let (tests, conditions): (Vec<_>, Vec<_>) =
            chain(conditions, mask).partition(|condition| branches && condition.lanes() == 1);
        let place = Place {
            addresses,
            ty: elem.times(lanes.map_or(1, |lanes| lanes.count)),
            condition: conditions.into_iter().reduce(|a, b| a & b),
            test: tests.into_iter().reduce(|a, b| a & b),
        };
        match (addresses, place.condition) {
            // LLVM would branch round each lane. Those that are masked off go to a spare element.
            (Addresses::Scattered(each), Some(mask))
                if !self.frame.machine.masks_scattered(elem) =>
            {
                let spare = each.b.stack(elem.bytes());
                spare.store(each.b.zero(elem), elem.bytes());
                let spares = spare.offset(elem, self.ramp(Elem::I64, 0));
                Place {
                    addresses: Addresses::Scattered(mask.select(each, spares)),
                    condition: None,
                    ..place
                }
            }
            _ => place,
        }
    }

    fn scattered_if_far(&self, addresses: Addresses<'b>, elem: Elem) -> Addresses<'b> {
        match addresses {
            Addresses::Run { first, stride } if is_far(stride) => {
                Addresses::Scattered(first.offset(elem, self.ramp(Elem::I64, stride)))
            }
            addresses => addresses,
        }
    }

    /// Adds to `conditions` that shifted indices lie in what the device holds.
    fn addresses(&mut self, access: &Access, conditions: &mut Vec<Val<'b>>) -> Addresses<'b> {
        let layout = &self.frame.plan.kernel.operands[access.operand];
        let elem = Elem::in_memory(layout.dtype);
        let lanes = self.lanes();
        let moves = |index: Affine| lanes.is_some_and(|lanes| index.dim == Some(lanes.dim));
        let shifts_all_alike = access
            .shifts
            .iter()
            .all(|&(dim, shift)| !moves(access.map[dim]) && self.value(shift).lanes() == 1);
        let is_seam = |index: Affine, stride| {
            (index.scale, stride, shifts_all_alike) == (1, 1, true)
                && access.map.iter().filter(|&&other| moves(other)).count() == 1
                && lanes.is_some_and(|lanes| index.period >= Some(lanes.count as i64))
        };

        // From lane to lane the address takes a fixed step, to which irregular offsets may add.
        let mut regular = access.clone();
        let mut step = 0;
        let mut irregular = Vec::new();
        let mut seam = None;
        for (dim, &index, &stride) in izip!(0.., access.map.iter(), &layout.strides) {
            if let Some(shift) = access.shift(dim).map(|shift| self.value(shift)) {
                if self.held != Some(access.operand) {
                    let held = self.frame.held[&(access.operand, dim)];
                    conditions.push(held.contains(self.affine(index) + shift));
                }
                irregular.push(shift * stride);
            }
            match index.period {
                _ if !moves(index) => {}
                None => step += index.scale * stride,
                Some(period) if is_seam(index, stride) => seam = Some((index, period)),
                Some(_) => {
                    irregular.push(self.affine(index) * stride);
                    regular.map[dim] = Affine::fixed(0);
                }
            }
        }
        let (uniform, mut varying): (Vec<_>, Vec<_>) =
            irregular.into_iter().partition(|term| term.lanes() == 1);
        let first = uniform
            .into_iter()
            .fold(self.first_address(&regular), |at, by| at.offset(elem, by));

        if let Some((index, period)) = seam {
            let count = lanes.map_or(1, |lanes| lanes.count as i64);
            let room = (self.b().i64(period) - self.first(index))
                .min(count)
                .resize(self.frame.lane_index, true);
            return Addresses::Seam {
                first,
                before: self.ramp(room.elem(), 1).cmp(Cmp::Lt, room),
                period,
            };
        }
        if step != 0 && !varying.is_empty() {
            varying.push(self.ramp(Elem::I64, step));
        }
        match varying.into_iter().reduce(|a, b| a + b) {
            Some(offsets) => Addresses::Scattered(first.offset(elem, offsets)),
            None if step == 0 => Addresses::Scalar(first),
            None => Addresses::Run {
                first,
                stride: step,
            },
        }
    }

    /// Each partial sum is shared, so that those of outer loops can leave the inner ones.
    fn address(&mut self, operand: OperandId, terms: &[(Affine, i64)]) -> Val<'b> {
        let Some((&(index, stride), outer)) = terms.split_last() else {
            return self.frame.origins[operand];
        };
        self.share(Shared::Address(operand, terms.to_vec()), |point| {
            let base = point.address(operand, outer);
            let steps = point.first(index);
            let elem = Elem::in_memory(point.kernel.operands[operand].dtype);
            base.offset(elem, if stride == 1 { steps } else { steps * stride })
        })
    }
}

impl<'b> Place<'b> {
    fn load(self) -> Val<'b> {
        if let Some(test) = self.test {
            let load = || vec![Self { test: None, ..self }.load()];
            return test.b.if_else(test, load, || vec![test.b.zero(self.ty)])[0];
        }
        let Self {
            addresses,
            ty,
            condition,
            ..
        } = self;
        let align = ty.elem.bytes();
        match addresses {
            Addresses::Scalar(at) => match condition {
                Some(condition) => at.b.if_else(
                    condition,
                    || vec![at.load(ty, align)],
                    || vec![at.b.zero(ty)],
                )[0],
                None => at.load(ty, align),
            },
            Addresses::Run { first, stride } => self.strided(first, stride).load(),
            Addresses::Seam {
                first,
                before,
                period,
            } => {
                let [before, after] =
                    [before, !before].map(|side| condition.map_or(side, |mask| mask & side));
                let start = first.load_masked(before, first.b.zero(ty));
                first
                    .offset(ty.elem, first.b.i64(-period))
                    .load_masked(after, start)
            }
            Addresses::Scattered(each) => each.load_masked(self.mask(each), each.b.zero(ty)),
        }
    }

    fn store(self, value: Val<'b>) {
        if let Some(test) = self.test {
            let store = || Self { test: None, ..self }.store(value);
            return test.b.if_then(test, store);
        }
        let align = self.ty.elem.bytes();
        match self.addresses {
            Addresses::Scalar(at) => match self.condition {
                Some(condition) => at.b.if_then(condition, || at.store(value, align)),
                None => at.store(value, align),
            },
            Addresses::Run { first, stride } => self.strided(first, stride).store(value),
            Addresses::Seam { .. } => unreachable!("a store's map has no period"),
            Addresses::Scattered(each) => each.store_masked(self.mask(each), value),
        }
    }

    fn mask(self, beside: Val<'b>) -> Val<'b> {
        self.condition
            .unwrap_or_else(|| beside.b.int(Elem::BOOL.times(self.ty.lanes), 1))
            .splat(self.ty.lanes)
    }

    fn strided(self, first: Val<'b>, stride: i64) -> Strided<'b> {
        Strided {
            first,
            stride,
            ty: self.ty,
            mask: self.condition.map(|mask| mask.splat(self.ty.lanes)),
        }
    }
}
