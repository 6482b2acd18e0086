//! Temporal blocking: the stages of a loop's step, and several steps, become one kernel that passes
//! over memory once.
//!
//! Each cell is computed by the same expressions as before, so the bits do not change. A CPU gets
//! the same gain at run time, by tiling the launches as they are.
//!
//! Across devices, one exchange before each launch brings all that its steps reach. It takes the
//! place of those that the body had.

mod chain;
mod cost;
mod prices;

use irc_ir::SourceLoc;
use irc_ir::schedule::pipeline::Blocking;
use irc_ir::schedule::{
    Action, ArrayId, Block, Buffering, Count, Exchange, Halo, Launch, Output, Rounds, Schedule,
    Step, Transfer, Walk,
};
use itertools::izip;

use self::chain::{Chain, Outcome, Steps};
use self::prices::Prices;
use crate::Options;

/// The most steps that one launch takes. Registers run out before that for all but the lightest.
pub const DEEPEST_BLOCKING: u32 = 8;
/// Unless it is asked for, blocking takes at most this much more memory.
const MOST_EXTRA_BYTES: f64 = (1 << 30) as f64;

/// A depth that the user has asked for is kept to as far as registers allow.
pub(super) fn block_steps(schedule: &mut Schedule, options: &Options) {
    let forced = options.time_tile;
    if !schedule.target.info().has_pipelines || forced == Some(1) {
        return;
    }
    let mut main = std::mem::take(&mut schedule.main);
    let mut blocker = Blocker {
        schedule,
        forced,
        prices: Prices::of(options.gpu),
    };
    blocker.block(&mut main);
    schedule.main = main;
}

/// One way to block a loop.
struct Candidate {
    steps: Steps,
    chain: Chain,
    /// The ghost cells that it reads of the loop's state, and of arrays that the loop leaves alone.
    state_halos: Vec<(ArrayId, Halo)>,
    fixed_halos: Vec<(ArrayId, Halo)>,
    /// The estimated time of one launch and its exchange.
    time: f64,
}

impl Candidate {
    /// Whether its halos are no wider than a shard. A wider one takes messages from more devices.
    fn reaches_only_neighbours(&self) -> bool {
        self.state_halos.iter().all(|(_, halo)| {
            let mut sides = izip!(&halo.widths.0, &self.chain.kernel.shard);
            sides.all(|(&(low, high), &shard)| low.max(high) <= shard)
        })
    }
}

struct Blocker<'a> {
    schedule: &'a mut Schedule,
    forced: Option<u32>,
    prices: Prices,
}

impl Blocker<'_> {
    fn block(&mut self, block: &mut Block) {
        for mut step in std::mem::take(&mut block.steps) {
            step.blocks_mut()
                .into_iter()
                .for_each(|inner| self.block(inner));
            let steps = self.step(step, &mut block.steps);
            block.steps.extend(steps);
        }
    }

    /// A loop becomes one over the steps that the depth leaves over, and then one over the rest.
    /// `earlier` are the steps before it in its block.
    fn step(&mut self, step: Step, earlier: &mut Vec<Step>) -> Vec<Step> {
        let Action::Repeat {
            count,
            state,
            body,
            results,
            rounds: rounds @ (None | Some(Rounds { tail: None, .. })),
        } = &step.action
        else {
            return vec![step];
        };
        let round = rounds.as_ref().map(|rounds| rounds.depth);
        let Some(best) = self.best_chain(body, *count, round, &step.loc) else {
            return vec![step];
        };
        let steps = best.steps;
        fill_ghosts(earlier, best.fixed_halos, &step.loc);
        let repeat = |count, rounds, state: &[ArrayId], body, results: &[ArrayId]| {
            let action = Action::Repeat {
                count,
                state: state.into(),
                body,
                results: results.into(),
                rounds,
            };
            Step::new(action, &step.loc)
        };

        let mut loops = Vec::new();
        let mut state = state.clone();
        if steps.first > 0 {
            let midway = self.declare_like(results);
            loops.push(repeat(
                Count::Fixed(steps.first),
                rounds.clone(),
                &state,
                body.clone(),
                &midway,
            ));
            state = midway;
        }
        let launches = match *count {
            Count::Fixed(count) => Count::Fixed(count / steps.depth),
            Count::Array(_) => *count,
        };
        let blocked = self.body_of(best.chain, best.state_halos, &body.params, &step.loc);
        loops.push(repeat(launches, None, &state, blocked, results));
        loops
    }

    /// The chain that takes a step in the least time, if that is less than the body's own. `round`
    /// is the depth of its deep halos, if it has any.
    fn best_chain(
        &self,
        body: &Block,
        count: Count,
        round: Option<i64>,
        loc: &SourceLoc,
    ) -> Option<Candidate> {
        // A count that is known only at run time leaves the stages of one step to be chained.
        let count = match count {
            Count::Fixed(count) => count,
            Count::Array(_) => 1,
        };
        let deepest = i64::from(self.forced.unwrap_or(u32::MAX).min(DEEPEST_BLOCKING));
        let candidate = |depth| {
            let steps = Steps {
                depth,
                first: count % depth,
            };
            self.candidate(body, steps, loc)
        };
        // One step of one launch is already one pass.
        let launches = body.steps.iter().filter_map(Step::as_launch).count();
        let shallowest = if launches > 1 { 1 } else { 2 };
        let candidates = (shallowest..=deepest.min(count)).map_while(candidate);
        if self.forced.is_some() {
            // The user has also asked for so many steps to an exchange.
            let takes_round = |it: &Candidate| round.is_none_or(|round| it.steps.depth == round);
            return candidates.last().filter(takes_round);
        }

        let plain = cost::of_body(&self.prices, self.schedule, body, round.unwrap_or(1));
        let total = |Candidate { steps, time, .. }: &Candidate| {
            steps.first as f64 * plain + (count / steps.depth) as f64 * time
        };
        let fits = |it: &Candidate| {
            cost::extra_memory(self.schedule, body, &it.chain) <= MOST_EXTRA_BYTES
                && it.reaches_only_neighbours()
        };
        let best = candidates
            .filter(fits)
            .min_by(|a, b| total(a).total_cmp(&total(b)))?;
        (total(&best) < cost::WORTHWHILE * count as f64 * plain).then_some(best)
    }

    fn candidate(&self, body: &Block, steps: Steps, loc: &SourceLoc) -> Option<Candidate> {
        let mut chain = Chain::new(self.schedule, body, steps, loc)?;
        let (tiling, time) = cost::best_tiling(&self.prices, self.schedule, &chain)?;
        chain.kernel.walk = Walk::Pipeline(Blocking {
            steps: steps.depth,
            periodic: chain.periodic,
            tiling,
        });
        let halos = chain.halos(self.schedule)?.into_iter();
        let (state_halos, fixed_halos): (Vec<_>, _) =
            halos.partition(|(array, _)| body.params.contains(array));
        let exchange = if state_halos.is_empty() {
            0.0
        } else {
            self.prices.exchange
        };
        Some(Candidate {
            steps,
            chain,
            state_halos,
            fixed_halos,
            time: time + exchange,
        })
    }

    /// A body of one launch, after an exchange of these `halos`. It has arrays of its own, as the
    /// old body may stay.
    fn body_of(
        &mut self,
        chain: Chain,
        halos: Vec<(ArrayId, Halo)>,
        old_params: &[ArrayId],
        loc: &SourceLoc,
    ) -> Block {
        let params = self.declare_like(old_params);
        let outputs = self.declare_like(&chain.outputs);
        let renamed = |array: ArrayId| {
            let position = old_params.iter().position(|&param| param == array);
            position.map_or(array, |position| params[position])
        };
        let result = |outcome: &Outcome| match *outcome {
            Outcome::Unchanged(array) => renamed(array),
            Outcome::Stored(position) => outputs[position],
        };
        let results = chain.results.iter().map(result).collect();
        let fresh = |&array| Output {
            array,
            buffer: Buffering::Fresh,
        };
        let launch = Launch::new(
            self.schedule.add_kernel(chain.kernel),
            chain.domain,
            chain.inputs.into_iter().map(renamed).collect(),
            outputs.iter().map(fresh).collect(),
        );
        let mut steps = Vec::new();
        let halos = halos
            .into_iter()
            .map(|(array, halo)| (renamed(array), halo));
        fill_ghosts(&mut steps, halos, loc);
        steps.push(Step::new(Action::Launch(launch), loc));
        Block {
            params,
            steps,
            results,
        }
    }

    fn declare_like(&mut self, arrays: &[ArrayId]) -> Vec<ArrayId> {
        let declare = |&array: &ArrayId| {
            let decl = self.schedule.array(array).clone();
            self.schedule.add_array(decl.ty, decl.placement)
        };
        arrays.iter().map(declare).collect()
    }
}

/// Has these ghost cells filled by the end of `steps`: by an exchange that fills some of the
/// array's already, or else by a new one.
fn fill_ghosts(
    steps: &mut Vec<Step>,
    halos: impl IntoIterator<Item = (ArrayId, Halo)>,
    loc: &SourceLoc,
) {
    let mut transfers = Vec::new();
    for (array, halo) in halos {
        let mut earlier = steps.iter_mut().flat_map(|step| match &mut step.action {
            Action::Exchange(exchange) => &mut exchange.transfers[..],
            _ => &mut [],
        });
        match earlier.find(|transfer| transfer.ends() == (array, array)) {
            Some(Transfer::Halo { halo: narrower, .. }) => narrower.include(&halo),
            _ => transfers.push(Transfer::Halo { array, halo }),
        }
    }
    if !transfers.is_empty() {
        let exchange = Exchange {
            transfers,
            group: None,
        };
        steps.push(Step::new(Action::Exchange(exchange), loc));
    }
}
