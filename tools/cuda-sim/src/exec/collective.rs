//! Shuffles and reductions across a warp, once their lanes have met.

use super::warp::Warp;
use super::{Block, Fault, LaneResult, Mask};
use crate::error::Status;
use crate::kernel::{Collective, Shuffle, WARP};

impl Warp {
    /// `members` is the mask that each lane gave.
    pub(super) fn perform(
        &mut self,
        block: &mut Block,
        kind: &Collective,
        members: &[Mask; WARP],
        present: Mask,
    ) -> LaneResult {
        if let Some(lane) = present.lanes().find(|&lane| !members[lane].has(lane)) {
            return Err(Fault::new(
                lane,
                Status::IllegalInstruction,
                "the lane is not in its own mask",
            ));
        }
        let registers = &mut self.registers;
        let mut out = [0; WARP];
        match *kind {
            Collective::Sync => block.shared.pass_warp_barrier(self.index),
            Collective::Reduce {
                ref combine,
                result,
                value,
            } => {
                for lane in present.lanes() {
                    let values = members[lane]
                        .within(present)
                        .lanes()
                        .map(|member| registers[value][member]);
                    out[lane] = values.reduce(|a, b| combine(a, b, 0)).unwrap_or_default();
                }
                registers.set(result, &out, present);
            }
            Collective::Shuffle {
                mode,
                result,
                in_range,
                value,
                lane: selector,
                clamp,
            } => {
                let mut flags = [0; WARP];
                for lane in present.lanes() {
                    let source = source_lane(
                        mode,
                        lane,
                        registers[selector][lane],
                        registers[clamp][lane],
                    );
                    flags[lane] = source.is_some().into();
                    let source = source.unwrap_or(lane);
                    if !members[lane].within(present).has(source) {
                        let cause = format!("the shuffle reads lane {source}, which is absent");
                        return Err(Fault::new(lane, Status::LaunchFailed, cause));
                    }
                    out[lane] = registers[value][source];
                }
                registers.set(result, &out, present);
                registers.set(in_range, &flags, present);
            }
        }
        Ok(())
    }
}

/// `None` if the source lies outside the lane's segment.
fn source_lane(mode: Shuffle, lane: usize, selector: u64, clamp: u64) -> Option<usize> {
    let [selector, bound, segment] =
        [selector, clamp, clamp >> 8].map(|field| field as usize % WARP);
    let limit = (lane & segment) | (bound & !segment);
    let source = match mode {
        Shuffle::Up => return lane.checked_sub(selector).filter(|&source| source >= limit),
        Shuffle::Down => lane + selector,
        Shuffle::Butterfly => lane ^ selector,
        Shuffle::Index => (lane & segment) | (selector & !segment),
    };
    (source <= limit).then_some(source)
}
