//! How much memory a schedule needs.

use super::{Action, ArrayId, Block, Buffering, Output, Schedule, Step};

impl Schedule {
    /// The most bytes of arrays that one device holds at once, if the caller gives up the inputs.
    /// Message buffers and idle pooled memory are not counted.
    pub fn peak_bytes(&self) -> u64 {
        self.bytes(self.constants.iter().map(|(array, _)| array))
            .saturating_add(self.peak_in(&self.main))
    }

    fn bytes<'a>(&self, arrays: impl IntoIterator<Item = &'a ArrayId>) -> u64 {
        arrays.into_iter().fold(0, |sum, &array| {
            sum.saturating_add(self.array(array).layout.bytes() as u64)
        })
    }

    fn peak_in(&self, block: &Block) -> u64 {
        let mut live = self.bytes(&block.params);
        let mut peak = live;
        for step in &block.steps {
            let made = self.bytes(&step.defines());
            let untouched = live.saturating_sub(self.bytes(&taken_over(self, step)));
            let working = self.peak_within(step);
            let working = working.unwrap_or_else(|| made.saturating_add(self.scratch(step)));
            peak = peak.max(untouched.saturating_add(working));
            live = live
                .saturating_add(made)
                .saturating_sub(self.bytes(&step.last_uses));
        }
        peak
    }

    /// The peak while the step's blocks run, if it has any.
    fn peak_within(&self, step: &Step) -> Option<u64> {
        let peaks = step.blocks().into_iter().map(|inner| self.peak_in(inner));
        if let Action::Repeat {
            rounds: Some(rounds),
            ..
        } = &step.action
            && let Some(tail) = &rounds.tail
        {
            // The live-outs of every step of a round wait for the tail.
            let waiting = self
                .bytes(&tail.live_outs)
                .saturating_mul(rounds.depth as u64);
            return Some(peaks.fold(waiting, u64::saturating_add));
        }
        peaks.max()
    }

    /// What the step works in besides its arrays.
    fn scratch(&self, step: &Step) -> u64 {
        let Action::Call(call) = &step.action else {
            return 0;
        };
        let largest_shard = |&array: &ArrayId| {
            let decl = self.array(array);
            decl.ty.with_shape(&decl.partition().largest(&self.mesh))
        };
        let shards: Vec<_> = call.inputs.iter().map(largest_shard).collect();
        call.op.routine.scratch_bytes(self.target, &shards) as u64
    }
}

/// The arrays whose buffers go on as the step's own.
fn taken_over(schedule: &Schedule, step: &Step) -> Vec<ArrayId> {
    let mut arrays = match &step.action {
        Action::Launch(launch) => {
            let source = |output: &Output| match output.buffer {
                Buffering::Reuse(array) | Buffering::Update(array) => Some(array),
                Buffering::Fresh | Buffering::Partial => None,
            };
            launch.outputs.iter().filter_map(source).collect()
        }
        Action::Call(call) => (0..call.outputs.len())
            .filter_map(|position| call.overwritable(schedule, position))
            .collect(),
        Action::Exchange(_) => Vec::new(),
        Action::Reshape { from, .. } => vec![*from],
        Action::Repeat { state, .. }
        | Action::While { state, .. }
        | Action::If { args: state, .. } => state.clone(),
    };
    arrays.retain(|array| step.last_uses.contains(array));
    arrays
}
