//! How much memory a schedule needs.

use super::{Action, ArrayId, Block, Buffering, Rounds, Schedule, Step};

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
            let peaks = step.blocks().into_iter().map(|inner| self.peak_in(inner));
            let inner = match &step.action {
                Action::Repeat {
                    rounds:
                        Some(Rounds {
                            depth,
                            tail: Some(tail),
                        }),
                    ..
                } => Some(peaks.fold(
                    self.bytes(&tail.handed).saturating_mul(*depth as u64),
                    u64::saturating_add,
                )),
                _ => peaks.max(),
            };
            peak = peak.max(
                live.saturating_sub(self.bytes(&taken_over(step)))
                    .saturating_add(inner.unwrap_or(made)),
            );
            live = live
                .saturating_add(made)
                .saturating_sub(self.bytes(&step.last_uses));
        }
        peak
    }
}

/// The arrays whose buffers go on as the step's own.
fn taken_over(step: &Step) -> Vec<ArrayId> {
    let mut arrays = match &step.action {
        Action::Launch(launch) => {
            let source = |buffer| {
                if let Buffering::Reuse(array) | Buffering::Update(array) = buffer {
                    Some(array)
                } else {
                    None
                }
            };
            launch
                .outputs
                .iter()
                .filter_map(|output| source(output.buffer))
                .collect()
        }
        Action::Exchange(_) => Vec::new(),
        Action::Reshape { from, .. } => vec![*from],
        Action::Repeat { state, .. }
        | Action::While { state, .. }
        | Action::If { args: state, .. } => state.clone(),
    };
    arrays.retain(|array| step.last_uses.contains(array));
    arrays
}
