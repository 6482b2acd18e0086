//! Makes every load local. What a kernel reads near its device's shard is served by ghost cells;
//! anything else is first fetched into a copy. Each array is exchanged once, as early as any other
//! is, and outside the loops that do not change it.

mod deep;
mod needs;
mod reach;
mod tail;

use irc_ir::schedule::{
    Action, ArrayDecl, ArrayId, Block, Count, Exchange, Expr, Halo, Launch, Placement, Rounds,
    Schedule, Step, Transfer, Window,
};
use irc_ir::{IndexMap, MeshAxis, Shape};
use itertools::{Itertools, izip};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{declare, intern};

pub(super) fn insert_halos(schedule: &mut Schedule, time_tile: Option<u32>) {
    let mut main = std::mem::take(&mut schedule.main);
    let constants = schedule
        .constants
        .iter()
        .map(|&(array, _)| array)
        .collect_vec();
    let left = Inserter {
        schedule,
        time_tile,
    }
    .block(&mut main, &constants, Vec::new());
    debug_assert!(left.is_empty(), "every array is defined in some block");
    schedule.main = main;
}

struct Inserter<'a> {
    schedule: &'a mut Schedule,
    time_tile: Option<u32>,
}

impl Inserter<'_> {
    /// Returns the transfers from arrays of enclosing blocks, which are to be made before this one
    /// is entered. `deep` is what a loop with deep halos needs at its start, in place of its
    /// kernels' own halos.
    fn block(
        &mut self,
        block: &mut Block,
        given: &[ArrayId],
        deep: Vec<(ArrayId, Halo)>,
    ) -> Vec<Transfer> {
        let mut needs = block
            .steps
            .iter_mut()
            .map(|step| self.step(step))
            .collect_vec();
        if !deep.is_empty() {
            needs.iter_mut().for_each(Vec::clear);
            needs[0] = deep
                .into_iter()
                .map(|(array, halo)| Transfer::Halo { array, halo })
                .collect();
        }
        let mut ready: FxHashSet<_> = block.params.iter().chain(given).copied().collect();
        let local: FxHashSet<_> = block
            .steps
            .iter()
            .flat_map(Step::defines)
            .chain(ready.iter().copied())
            .collect();
        let outer = needs
            .iter_mut()
            .flat_map(|own| own.extract_if(.., |transfer| !local.contains(&transfer.ends().0)))
            .collect();

        let mut pending = FxHashMap::<ArrayId, Halo>::default();
        for transfer in needs.iter().flatten() {
            if let Transfer::Halo { array, halo } = transfer {
                pending
                    .entry(*array)
                    .and_modify(|all| reach::merge(all, halo))
                    .or_insert_with(|| halo.clone());
            }
        }
        for (step, own) in izip!(std::mem::take(&mut block.steps), needs) {
            let (halos, mut transfers): (Vec<_>, Vec<_>) = own
                .into_iter()
                .partition(|transfer| matches!(transfer, Transfer::Halo { .. }));
            if halos
                .iter()
                .any(|halo| pending.contains_key(&halo.ends().0))
            {
                let due = ready.drain().sorted().filter_map(|array| {
                    Some(Transfer::Halo {
                        array,
                        halo: pending.remove(&array)?,
                    })
                });
                transfers.extend(due);
            }
            if !transfers.is_empty() {
                block.steps.push(Step::new(
                    Action::Exchange(Exchange {
                        group: self.group(&transfers),
                        transfers,
                    }),
                    &step.loc,
                ));
            }
            ready.extend(step.defines());
            block.steps.push(step);
        }
        outer
    }

    /// Returns the transfers that must come before the step.
    fn step(&mut self, step: &mut Step) -> Vec<Transfer> {
        match &mut step.action {
            Action::Launch(launch) => self.localise(launch),
            Action::Exchange(exchange) => {
                exchange.group = self.group(&exchange.transfers);
                Vec::new()
            }
            Action::Repeat {
                count,
                state,
                body,
                results,
                rounds,
            } => {
                let count = if let Count::Fixed(count) = *count {
                    Some(count)
                } else {
                    None
                };
                let mut tail = None;
                let mut plan = deep::plan(self.schedule, body, count, self.time_tile);
                if plan.is_none()
                    && let Some(split) = tail::split(self.schedule, body)
                    && let Some(deep) =
                        deep::plan(self.schedule, &split.body, count, self.time_tile)
                {
                    for arrays in [state, results] {
                        *arrays = split.order.iter().map(|&k| arrays[k]).collect();
                    }
                    (*body, tail, plan) = (split.body, Some(split.tail), Some(deep));
                }
                let Some(deep) = plan else {
                    return self.block(body, &[], Vec::new());
                };
                for (step, overlap) in izip!(&mut body.steps, deep.overlaps) {
                    if let Action::Launch(launch) = &mut step.action {
                        launch.overlap = overlap;
                    }
                }
                let mut outer = self.block(body, &[], deep.halos);
                outer.extend(
                    tail.iter_mut()
                        .flat_map(|tail| self.block(&mut tail.block, &tail.handed, Vec::new())),
                );
                *rounds = Some(Rounds {
                    depth: deep.depth,
                    tail,
                });
                outer
            }
            Action::Reshape { .. } | Action::While { .. } | Action::If { .. } => step
                .blocks_mut()
                .into_iter()
                .flat_map(|block| self.block(block, &[], Vec::new()))
                .collect(),
        }
    }

    /// Points each load at a buffer that will hold what it reads, and returns the transfers that
    /// fill them.
    fn localise(&mut self, launch: &mut Launch) -> Vec<Transfer> {
        let mut kernel = self.schedule.kernel(launch.kernel).clone();
        let mut transfers = Vec::new();
        let mut windows: Vec<(ArrayId, Window)> = Vec::new();
        // An array, or a position in `windows`.
        let mut sources: Vec<Result<ArrayId, usize>> = Vec::new();
        for (expr, _) in &mut kernel.exprs {
            let Expr::Load(access) = expr else { continue };
            let array = launch.inputs[access.operand];
            let partition = self.schedule.array(array).partition();
            // An excerpt has no room for ghost cells.
            let has_room = |halo: &Halo| {
                halo.widths.is_none()
                    || matches!(self.schedule.array(array).placement, Placement::Owned(_))
            };
            let source = if launch.serves(access) || access.guard.is_empty() {
                Ok(array)
            } else if let Some(halo) =
                reach::halo_for(&self.schedule.mesh, &launch.domain, access, partition)
                    .filter(has_room)
            {
                izip!(access.map.iter_mut(), &partition.0)
                    .filter(|(_, cut)| cut.is_split())
                    .for_each(|(index, _)| index.period = None);
                transfers
                    .extend((!halo.widths.is_none()).then_some(Transfer::Halo { array, halo }));
                Ok(array)
            } else {
                let window = reach::window_for(&launch.domain, access, &partition.shape());
                access.map.iter_mut().for_each(|index| index.period = None);
                let shared = windows
                    .iter_mut()
                    .position(|(from, known)| *from == array && reach::absorb(known, &window));
                Err(shared.unwrap_or_else(|| intern(&mut windows, (array, window))))
            };
            access.operand = intern(&mut sources, source);
        }
        kernel.stores.iter_mut().for_each(|store| {
            store.access.operand = store.access.operand - launch.inputs.len() + sources.len()
        });
        self.schedule.kernels[launch.kernel.0] = kernel;

        let copies = windows.into_iter().map(|(from, window)| {
            let decl = ArrayDecl::new(
                &self.schedule.mesh,
                self.schedule.array(from).ty.clone(),
                Placement::Fetched(window),
            );
            let to = declare(self.schedule, decl);
            transfers.push(Transfer::Copy { from, to });
            to
        });
        let copies = copies.collect_vec();
        launch.inputs = sources
            .into_iter()
            .map(|source| source.unwrap_or_else(|window| copies[window]))
            .collect();
        transfers
    }

    /// The axes of the collective that serves all these transfers, if one does.
    fn group(&self, transfers: &[Transfer]) -> Option<Vec<MeshAxis>> {
        let axes = |transfer: &Transfer| {
            let Transfer::Copy { from, to } = *transfer else {
                return None;
            };
            let window = match &self.schedule.array(to).placement {
                Placement::Fetched(window) => window.clone(),
                Placement::Owned(cuts) | Placement::Excerpt(cuts, _) => {
                    let map = IndexMap::identity(cuts.ndim());
                    let spread = Shape::from_elem(0, cuts.ndim());
                    Window {
                        domain: cuts.clone(),
                        guard: cuts.bounds(),
                        map,
                        spread,
                    }
                }
            };
            reach::dense_axes(
                &self.schedule.mesh,
                &window,
                self.schedule.array(from).partition(),
            )
        };
        transfers.iter().map(axes).all_equal_value().ok().flatten()
    }
}
