//! Walks the steps of one call, and decides which buffer each array gets.

use std::sync::Arc;
use std::time::Instant;

use irc_ir::Result;
use irc_ir::schedule::{
    Action, ArrayId, Block, Buffering, Count, Exchange, Launch, Rounds, Step, Transfer,
};
use itertools::izip;
use smallvec::SmallVec;

use super::exchange::ExchangePlan;
use super::launch::{LaunchPlan, Share, Time};
use super::plan::{BlockPlan, StepPlan};
use super::slots::Slots;
use super::{Loaded, Observer};
use crate::array::Shards;
use crate::backend::{Backend, DeviceId};

/// An array is small beside one that is this many times its size.
const SMALL: usize = 8;

pub(super) type Values = SmallVec<[Shards; 4]>;

pub(super) struct Machine<'a, 'o> {
    program: &'a Loaded,
    backend: &'a mut dyn Backend,
    slots: Slots,
    /// Small dead arrays, kept from the pool while the backend holds launches back. Every tile
    /// reads a coefficient, so a launch that wrote over one would have to wait for them all.
    parked: Vec<Shards>,
    parked_bytes: usize,
    observer: Option<&'o mut dyn Observer>,
    is_timing: bool,
    /// How many loops the current step is in.
    nesting: usize,
}

impl<'a, 'o> Machine<'a, 'o> {
    pub fn new(
        program: &'a Loaded,
        backend: &'a mut dyn Backend,
        observer: Option<&'o mut dyn Observer>,
    ) -> Self {
        let mut slots = Slots::new(program.schedule().arrays.len());
        program
            .constants
            .iter()
            .for_each(|(array, shards)| slots.set(*array, shards.clone()));
        let is_timing = observer
            .as_ref()
            .is_some_and(|observer| observer.is_timing());
        Self {
            program,
            backend,
            slots,
            parked: Vec::new(),
            parked_bytes: 0,
            observer,
            is_timing,
            nesting: 0,
        }
    }

    pub fn main(mut self, args: Values) -> Result<Values> {
        self.block(
            &self.program.schedule().main,
            &self.program.main,
            args,
            Time::default(),
            true,
        )
    }

    /// `exchanges` is false in the later steps of a round, whose ghost cells have been computed.
    fn block(
        &mut self,
        block: &Block,
        plan: &BlockPlan,
        args: Values,
        time: Time,
        exchanges: bool,
    ) -> Result<Values> {
        izip!(&block.params, args).for_each(|(&param, shards)| self.slots.set(param, shards));
        self.release(&plan.unread)?;
        let mut steps = izip!(&block.steps, &plan.steps).peekable();
        while let Some((step, plan)) = steps.next() {
            match (&step.action, plan) {
                (Action::Launch(launch), StepPlan::Launch(plan)) => {
                    let start = self.start_timing()?;
                    self.provide_outputs(launch, &step.last_uses)?;
                    plan.run(self.program, self.backend, &self.slots, time, Share::All)?;
                    let kernel = self.program.schedule().kernel(launch.kernel);
                    self.stop_timing(start, step, || plan.bytes(kernel, time))?;
                }
                (Action::Exchange(_), _) if !exchanges => {}
                (Action::Exchange(exchange), StepPlan::Exchange(plan)) => {
                    let start = self.start_timing()?;
                    let hides = |(_, next): &(_, &StepPlan)| matches!(next, StepPlan::Launch(next) if next.has_interior());
                    self.exchange(
                        exchange,
                        plan,
                        steps.next_if(|next| start.is_none() && hides(next)),
                        time,
                    )?;
                    self.stop_timing(start, step, || plan.bytes())?;
                }
                (Action::Reshape { from, to }, StepPlan::Reshape(copies)) => {
                    let mut shards = self.slots[*from].clone();
                    for (copy, bytes) in copies {
                        shards = copy.copy(self.program, self.backend, &shards, *bytes)?;
                    }
                    self.slots.set(*to, shards);
                }
                (action, StepPlan::Control { blocks, given_up }) => {
                    self.control(action, blocks, given_up)?
                }
                _ => unreachable!("a plan has the form of its block"),
            }
            self.release(&step.last_uses)?;
        }
        let results = self.values(&block.results);
        plan.own_results
            .iter()
            .for_each(|&result| drop(self.slots.take(result)));
        Ok(results)
    }

    fn values(&self, arrays: &[ArrayId]) -> Values {
        arrays
            .iter()
            .map(|&array| self.slots[array].clone())
            .collect()
    }

    fn bytes(&self, array: ArrayId) -> usize {
        self.program.schedule().array(array).layout.bytes()
    }

    fn allocate(&mut self, array: ArrayId) -> Result<Shards> {
        self.program
            .runtime
            .allocate_shards(self.bytes(array), self.backend)
    }

    fn release(&mut self, arrays: &[ArrayId]) -> Result<()> {
        // What is parked may take a quarter of the memory of one large array.
        if 4 * self.parked_bytes > self.backend.held_back() {
            self.backend.flush()?;
        }
        let held_back = self.backend.held_back();
        if held_back == 0 {
            self.parked.clear();
            self.parked_bytes = 0;
        }
        for &array in arrays {
            let shards = self
                .slots
                .take(array)
                .filter(|shards| held_back > 0 && Arc::strong_count(shards) == 1);
            if let Some(shards) = shards.filter(|_| SMALL * self.bytes(array) <= held_back) {
                self.parked.push(shards);
                self.parked_bytes += self.bytes(array);
            }
        }
        Ok(())
    }

    fn provide_outputs(&mut self, launch: &Launch, last_uses: &[ArrayId]) -> Result<()> {
        for output in &launch.outputs {
            let is_spare =
                |array| last_uses.contains(&array) && Arc::strong_count(&self.slots[array]) == 1;
            let shards = match output.buffer {
                Buffering::Reuse(input)
                    if is_spare(input) && SMALL * self.bytes(input) > self.backend.held_back() =>
                {
                    self.slots[input].clone()
                }
                Buffering::Update(base) if is_spare(base) => self.slots[base].clone(),
                Buffering::Update(base) => self.duplicate(base)?,
                Buffering::Fresh | Buffering::Partial | Buffering::Reuse(_) => {
                    self.allocate(output.array)?
                }
            };
            self.slots.set(output.array, shards);
        }
        Ok(())
    }

    /// A copy that has the ghost cells too.
    fn duplicate(&mut self, array: ArrayId) -> Result<Shards> {
        let copy = self.allocate(array)?;
        let bytes = self.bytes(array);
        for (position, (from, to)) in izip!(self.slots[array].iter(), copy.iter())
            .enumerate()
            .filter(|_| bytes > 0)
        {
            self.backend.copy_between(
                (DeviceId(position), from.address()),
                (DeviceId(position), to.address()),
                bytes,
            )?;
        }
        Ok(copy)
    }

    /// Also runs the launch that follows, if one is given to hide the exchange behind.
    fn exchange(
        &mut self,
        exchange: &Exchange,
        plan: &ExchangePlan,
        next: Option<(&Step, &StepPlan)>,
        time: Time,
    ) -> Result<()> {
        for transfer in &exchange.transfers {
            if let Transfer::Copy { to, .. } = *transfer {
                let shards = self.allocate(to)?;
                self.slots.set(to, shards);
            }
        }
        let mut cover: Option<&LaunchPlan> = None;
        if let Some((
            Step {
                action: Action::Launch(launch),
                last_uses,
                ..
            },
            StepPlan::Launch(plan),
        )) = next
        {
            self.provide_outputs(launch, last_uses)?;
            cover = Some(plan);
        }
        let program = self.program;
        let slots = &self.slots;
        let launch = |backend: &mut dyn Backend, share| {
            cover.map_or(Ok(()), |plan| {
                plan.run(program, backend, slots, time, share)
            })
        };
        let ends: SmallVec<[_; 4]> = exchange
            .transfers
            .iter()
            .map(Transfer::ends)
            .map(|(from, to)| (&slots[from], &slots[to]))
            .collect();
        plan.run(program, self.backend, &ends, &mut |backend| {
            launch(backend, Share::Interior)
        })?;
        launch(self.backend, Share::Boundary)?;
        drop(ends);
        next.map_or(Ok(()), |(step, _)| self.release(&step.last_uses))
    }

    fn control(
        &mut self,
        action: &Action,
        plans: &[BlockPlan],
        given_up: &[ArrayId],
    ) -> Result<()> {
        let enter = |machine: &mut Self, arrays| {
            let values = machine.values(arrays);
            given_up
                .iter()
                .for_each(|&array| drop(machine.slots.take(array)));
            values
        };
        let (results, values) = match action {
            Action::Repeat {
                count,
                state,
                body,
                results,
                rounds,
            } => {
                let count = match *count {
                    Count::Fixed(count) => count,
                    Count::Array(count) => {
                        i64::from_ne_bytes(self.read(&self.slots[count].clone())?)
                    }
                };
                let state = enter(self, state);
                (
                    results,
                    self.repeat(body, plans, count, rounds.as_ref(), state)?,
                )
            }
            Action::While {
                state,
                cond,
                body,
                results,
            } => {
                let state = enter(self, state);
                (results, self.repeat_while([cond, body], plans, state)?)
            }
            Action::If {
                condition,
                args,
                then,
                otherwise,
                results,
            } => {
                let holds = self.read(&self.slots[*condition].clone())? != [0];
                let (branch, plan) = if holds {
                    (then, &plans[0])
                } else {
                    (otherwise, &plans[1])
                };
                let args = enter(self, args);
                (
                    results,
                    self.block(branch, plan, args, Time::default(), true)?,
                )
            }
            Action::Launch(_) | Action::Exchange(_) | Action::Reshape { .. } => {
                unreachable!("it has no blocks")
            }
        };
        izip!(results, values).for_each(|(&result, shards)| self.slots.set(result, shards));
        Ok(())
    }

    fn repeat(
        &mut self,
        body: &Block,
        plans: &[BlockPlan],
        count: i64,
        rounds: Option<&Rounds>,
        mut state: Values,
    ) -> Result<Values> {
        let (depth, tail) = rounds.map_or((1, None), |rounds| (rounds.depth, rounds.tail.as_ref()));
        let time_tile = self.program.runtime.config().time_tile.map(i64::from);
        let mut tail_state: Values = state.drain(body.params.len()..).collect();
        let mut handed = Vec::new();
        self.nesting += 1;
        for first in (0..count).step_by(depth as usize) {
            let end = first.saturating_add(depth).min(count);
            for step in first..end {
                let time = Time {
                    step,
                    remaining: (end - step - 1) as usize,
                };
                state = self.block(body, &plans[0], state, time, step == first)?;
                handed.extend(state.drain(body.params.len()..));
                if time_tile.is_some_and(|steps| (step + 1) % steps.max(1) == 0) {
                    self.backend.flush()?;
                }
                self.report(step as u64 + 1, Some(count as u64));
            }
            if let Some(tail) = tail {
                let mut handed = handed.drain(..);
                for step in first..end {
                    izip!(&tail.handed, &mut handed)
                        .for_each(|(&array, shards)| self.slots.set(array, shards));
                    tail_state = self.block(
                        &tail.block,
                        &plans[1],
                        tail_state,
                        Time { step, remaining: 0 },
                        true,
                    )?;
                    self.release(&tail.handed)?;
                }
            }
            self.backend.end_iteration()?;
        }
        self.nesting -= 1;
        state.extend(tail_state);
        Ok(state)
    }

    fn repeat_while(
        &mut self,
        [cond, body]: [&Block; 2],
        plans: &[BlockPlan],
        mut state: Values,
    ) -> Result<Values> {
        self.nesting += 1;
        for done in 1.. {
            let condition = self.block(cond, &plans[0], state.clone(), Time::default(), true)?;
            if self.read(&condition[0])? == [0] {
                break;
            }
            drop(condition);
            state = self.block(body, &plans[1], state, Time::default(), true)?;
            self.report(done, None);
        }
        self.nesting -= 1;
        Ok(state)
    }

    /// A scalar, which every device has.
    fn read<const BYTES: usize>(&mut self, scalar: &Shards) -> Result<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.backend
            .download(DeviceId(0), scalar[0].address(), &mut bytes)?;
        Ok(bytes)
    }

    fn report(&mut self, done: u64, total: Option<u64>) {
        if let Some(observer) = self.observer.as_mut().filter(|_| self.nesting == 1) {
            observer.advanced(done, total);
        }
    }

    fn start_timing(&mut self) -> Result<Option<Instant>> {
        self.is_timing
            .then(|| self.backend.synchronize().map(|()| Instant::now()))
            .transpose()
    }

    fn stop_timing(
        &mut self,
        start: Option<Instant>,
        step: &Step,
        bytes: impl FnOnce() -> u64,
    ) -> Result<()> {
        if let (Some(start), Some(observer)) = (start, &mut self.observer) {
            self.backend.synchronize()?;
            let elapsed = start.elapsed();
            observer.timed(step, bytes(), start, elapsed);
        }
        Ok(())
    }
}
