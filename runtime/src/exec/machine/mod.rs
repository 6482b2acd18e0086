//! Walks the steps of one call, and decides which buffer each array gets.

mod backlog;
mod control;
mod strand;

use std::sync::Arc;
use std::time::Instant;

use irc_ir::Result;
use irc_ir::routine::Closure;
use irc_ir::schedule::{Action, ArrayId, Block, Buffering, Call, Exchange, Launch, Step, Transfer};
use itertools::izip;
use smallvec::SmallVec;

use self::backlog::Backlog;
use super::call::{self, HostCall};
use super::exchange::ExchangePlan;
use super::launch::{Iteration, LaunchPlan, Portion};
use super::plan::{BlockPlan, StepPlan};
use super::slots::Slots;
use super::{Loaded, Observer, native};
use crate::array::Shards;
use crate::backend::{Backend, Work};
use crate::devices::Lease;
use crate::memory::is_sole;

pub(super) type Values = SmallVec<[Shards; 4]>;

pub(super) struct Machine<'a, 'o> {
    program: &'a Loaded,
    closures: &'a [Closure],
    backend: Lease<'a>,
    slots: Slots,
    observer: Option<&'o mut dyn Observer>,
    is_timing: bool,
    /// How many loops the current step is in.
    nesting: usize,
    backlog: Backlog,
}

impl<'a, 'o> Machine<'a, 'o> {
    pub fn new(
        program: &'a Loaded,
        closures: &'a [Closure],
        backend: Lease<'a>,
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
            closures,
            backend,
            slots,
            observer,
            is_timing,
            nesting: 0,
            backlog: Backlog::default(),
        }
    }

    pub fn main(mut self, args: Values) -> Result<Values> {
        let main = &self.program.schedule().main;
        let results = self.block(main, &self.program.main, args, Iteration::default(), true);
        self.backend.flush()?;
        results
    }

    /// `exchanges` is false in the later steps of a *round*: the steps of a loop that share one
    /// exchange, and compute their own ghost cells.
    fn block(
        &mut self,
        block: &Block,
        plan: &BlockPlan,
        args: Values,
        iteration: Iteration,
        exchanges: bool,
    ) -> Result<Values> {
        izip!(&block.params, args).for_each(|(&param, shards)| self.slots.set(param, shards));
        self.release(&plan.unread)?;
        let mut steps = izip!(&block.steps, &plan.steps).peekable();
        while let Some((step, plan)) = steps.next() {
            if let Some(strand) = step.strand {
                self.strand(strand, step, iteration)?;
                self.release(&step.last_uses)?;
                while let Some((step, _)) = steps.next_if(|(next, _)| next.strand == Some(strand)) {
                    self.release(&step.last_uses)?;
                }
                continue;
            }
            match (&step.action, plan) {
                (Action::Launch(launch), StepPlan::Launch(plan)) => {
                    let start = self.start_timing()?;
                    self.provide_outputs(launch, &step.last_uses)?;
                    plan.run(
                        self.program,
                        &mut *self.backend,
                        &self.slots,
                        iteration,
                        Portion::All,
                    )?;
                    let kernel = self.program.schedule().kernel(launch.kernel);
                    self.stop_timing(start, step, || plan.bytes(kernel, iteration))?;
                }
                (Action::Launch(launch), StepPlan::Relay(plan)) => {
                    let start = self.start_timing()?;
                    self.provide_outputs(launch, &step.last_uses)?;
                    plan.run(self.program, &mut *self.backend, &self.slots, iteration)?;
                    let kernel = self.program.schedule().kernel(launch.kernel);
                    let bytes = plan.launches().map(|it| it.bytes(kernel, iteration));
                    self.stop_timing(start, step, || bytes.sum())?;
                }
                (Action::Exchange(_), _) if !exchanges => {}
                (Action::Exchange(exchange), StepPlan::Exchange(plan)) => {
                    let schedule = self.program.schedule();
                    if self
                        .backlog
                        .count_exchange(schedule, exchange, iteration.remaining > 0)
                    {
                        self.backend.flush()?;
                    }
                    let start = self.start_timing()?;
                    let next = steps.next_if(|(next, plan)| {
                        start.is_none() && next.strand.is_none() && plan.has_interior()
                    });
                    self.exchange(exchange, plan, next, iteration)?;
                    self.stop_timing(start, step, || plan.bytes())?;
                }
                (Action::Call(call), StepPlan::Call) => {
                    let start = self.start_timing()?;
                    self.call(call, &step.last_uses)
                        .map_err(|error| error.at(&step.loc))?;
                    let program = self.program;
                    self.stop_timing(start, step, || call::bytes(program, call))?;
                }
                (Action::Reshape { from, to }, StepPlan::Reshape(copies)) => {
                    let mut shards = self.slots[*from].clone();
                    for (copy, bytes) in copies {
                        shards =
                            copy.copy(&self.program.runtime, &mut *self.backend, &shards, *bytes)?;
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
            .allocate_shards(self.bytes(array), &mut *self.backend)
    }

    fn release(&mut self, arrays: &[ArrayId]) -> Result<()> {
        for &array in arrays {
            for buffer in self.slots.take(array).into_iter().flatten() {
                if let Some(dead) = Arc::into_inner(buffer) {
                    self.backend.retire(dead)?;
                }
            }
        }
        Ok(())
    }

    fn provide_outputs(&mut self, launch: &Launch, last_uses: &[ArrayId]) -> Result<()> {
        for output in &launch.outputs {
            let shards = match output.buffer {
                Buffering::Reuse(input) if last_uses.contains(&input) => {
                    self.reuse(input, output.array)?
                }
                Buffering::Update(base) => self.updatable(base, last_uses.contains(&base))?,
                Buffering::Fresh | Buffering::Partial | Buffering::Reuse(_) => {
                    self.allocate(output.array)?
                }
            };
            self.slots.set(output.array, shards);
        }
        Ok(())
    }

    /// Buffers for `output`: those of `input` that nobody else needs, and new ones for the rest.
    fn reuse(&mut self, input: ArrayId, output: ArrayId) -> Result<Shards> {
        let bytes = self.bytes(output);
        let mut shards = Shards::new();
        for buffer in &self.slots[input] {
            let is_free = is_sole(buffer) && self.backend.favours_overwriting(buffer);
            shards.push(match is_free {
                true => buffer.clone(),
                false => buffer.another(bytes, &mut *self.backend)?,
            });
        }
        Ok(shards)
    }

    /// Buffers with the contents of `base`, ghost cells included, that a launch may change.
    fn updatable(&mut self, base: ArrayId, is_last_use: bool) -> Result<Shards> {
        let bytes = self.bytes(base);
        let mut shards = Shards::new();
        for buffer in &self.slots[base] {
            if is_last_use && is_sole(buffer) {
                shards.push(buffer.clone());
                continue;
            }
            let copy = buffer.another(bytes, &mut *self.backend)?;
            if bytes > 0 {
                let [from, to] = [buffer, &copy].map(|it| (it.device(), it.address()));
                self.backend.copy_between(from, to, bytes)?;
            }
            shards.push(copy);
        }
        Ok(shards)
    }

    /// Also runs the launch that follows, if one is given to overlap with the exchange.
    fn exchange(
        &mut self,
        exchange: &Exchange,
        plan: &ExchangePlan,
        next: Option<(&Step, &StepPlan)>,
        iteration: Iteration,
    ) -> Result<()> {
        for transfer in &exchange.transfers {
            if let Transfer::Copy { to, .. } = *transfer {
                let shards = self.allocate(to)?;
                self.slots.set(to, shards);
            }
        }
        let mut overlapped: Option<&LaunchPlan> = None;
        if let Some((step, StepPlan::Launch(plan))) = next
            && let Action::Launch(launch) = &step.action
        {
            self.provide_outputs(launch, &step.last_uses)?;
            overlapped = Some(plan);
        }
        let program = self.program;
        let slots = &self.slots;
        let launch = |backend: &mut dyn Backend, portion| {
            overlapped.map_or(Ok(()), |plan| {
                plan.run(program, backend, slots, iteration, portion)
            })
        };
        let ends: SmallVec<[_; 4]> = exchange
            .transfers
            .iter()
            .map(Transfer::ends)
            .map(|(from, to)| (&slots[from], &slots[to]))
            .collect();
        let interior: Work = &mut |backend| launch(backend, Portion::Interior);
        let interior = overlapped.is_some().then_some(interior);
        plan.run(&program.runtime, &mut *self.backend, &ends, interior)?;
        launch(&mut *self.backend, Portion::Boundary)?;
        drop(ends);
        next.map_or(Ok(()), |(step, _)| self.release(&step.last_uses))
    }

    fn call(&mut self, call: &Call, last_uses: &[ArrayId]) -> Result<()> {
        if !self.backend.implements(&call.op.routine) {
            return self.call_on_host(call);
        }
        for (position, &output) in call.outputs.iter().enumerate() {
            let shards = match call.overwritable(self.program.schedule(), position) {
                Some(input) if last_uses.contains(&input) => self.reuse(input, output)?,
                _ => self.allocate(output)?,
            };
            self.slots.set(output, shards);
        }
        native::run(self.program, &mut *self.backend, &self.slots, call)
    }

    fn call_on_host(&mut self, call: &Call) -> Result<()> {
        let runtime = &self.program.runtime;
        let schedule = self.program.schedule();
        let operand = |&array: &ArrayId| {
            let decl = Arc::new(schedule.array(array).clone());
            runtime.array(decl, self.slots[array].clone())
        };
        let on_host = HostCall {
            runtime,
            schedule,
            call,
            closures: self.closures,
            operands: call.inputs.iter().map(operand).collect(),
        };
        let results = self.backend.suspend(|| on_host.run())??;
        for (&array, result) in izip!(&call.outputs, results) {
            self.slots.set(array, result.shards);
        }
        Ok(())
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
            self.backend
                .suspend(|| observer.timed(step, bytes(), start, elapsed))?;
        }
        Ok(())
    }
}
