//! How many levels of checkpoints a reversed loop gets. Each level past the first runs the loop
//! once more, so it gets the fewest that fit, and at that depth the smallest stacks.

use std::rc::Rc;

use irc_ir::{ArrayType, Graph, Mesh, Module, Op, Shape, Sharding};
use itertools::{Itertools, izip};

const DEFAULT_BYTES: u64 = 2 << 30;

/// A count that is found at run time is planned for as this many steps. Levels that a shorter loop
/// does not reach cost nothing, and a longer one runs more steps again.
const RUN_TIME_STEPS: i64 = 1 << 20;

/// The most states kept for such a count, which may well be small.
const RUN_TIME_STATES: u64 = 128;

/// The bytes that each device may spend on checkpoints.
#[derive(Clone)]
pub(in crate::transform) struct Budget {
    bytes: u64,
    /// The shapes that the program splits, each with its number of blocks. Shardings are not yet
    /// propagated.
    split: Rc<[(Shape, i64)]>,
}

/// The bytes a device of one slot of a stack.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    /// At the last level.
    pub step: u64,
    /// At the others.
    pub checkpoint: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Level {
    /// The steps in one segment.
    pub stride: i64,
    /// How many segments it stacks. With `None`, it reaches each by running from its own start.
    pub slots: Option<i64>,
}

impl Budget {
    pub fn new(module: &Module, bytes: Option<u64>) -> Self {
        let mut split = Vec::new();
        find_split(&module.graph, &module.mesh, &mut split);
        Self {
            bytes: bytes.unwrap_or(DEFAULT_BYTES),
            split: split.into_iter().unique().collect(),
        }
    }

    /// The budget of each of `count` users.
    pub fn shared(&self, count: i64) -> Self {
        Self {
            bytes: self.bytes / count.max(1) as u64,
            ..self.clone()
        }
    }

    /// The budget where each array is one device's block.
    pub fn for_blocks(&self) -> Self {
        Self {
            split: Rc::new([]),
            ..*self
        }
    }

    /// The bytes of `ty` on one device, guessing that it is split no more than any array of about
    /// its shape.
    pub(super) fn share_of(&self, ty: &ArrayType) -> u64 {
        let near = |shape: &Shape| {
            shape.len() == ty.ndim()
                && izip!(shape, &ty.shape).all(|(&m, &n)| m < 2 * n && n < 2 * m)
        };
        let blocks = self
            .split
            .iter()
            .filter(|(shape, _)| near(shape))
            .map(|&(_, blocks)| blocks)
            .min();
        (ty.bytes().max(1) as u64).div_ceil(blocks.unwrap_or(1) as u64)
    }

    /// The levels, outermost first, for a loop of at most `steps`; and a warning if even the
    /// smallest plan is too large.
    pub(super) fn plan(
        &self,
        steps: Option<i64>,
        footprint: Footprint,
    ) -> (Vec<Level>, Option<String>) {
        if footprint.step == 0 {
            return (
                vec![Level {
                    stride: 1,
                    slots: None,
                }],
                None,
            );
        }
        let limit = steps.map_or(
            self.bytes
                .min(footprint.checkpoint.saturating_mul(RUN_TIME_STATES)),
            |_| self.bytes,
        );
        let count = steps.unwrap_or(RUN_TIME_STEPS).max(1);
        let shallowest = if steps.is_some() { 1 } else { 2 };
        let plans = (shallowest..=count.ilog2() + 1)
            .flat_map(|depth| footprint.plans(count, depth))
            .collect_vec();
        let cost = |levels: &Vec<Level>| footprint.bytes(levels);
        let fewest = plans
            .iter()
            .filter(|levels| cost(levels) <= limit)
            .min_by_key(|levels| (levels.len(), cost(levels)));
        let mut levels = fewest
            .or(plans.iter().min_by_key(|levels| cost(levels)))
            .expect("one level is a plan")
            .clone();
        let needs = cost(&levels);
        let has = self.bytes;
        if steps.is_none() {
            // The first level's segments stretch with the count, and may outgrow the stacks below.
            levels.insert(
                1,
                Level {
                    slots: None,
                    ..levels[0]
                },
            );
        }
        let warning = format!(
            "reversing this loop takes {needs} bytes a device, but its checkpoint memory is {has}"
        );
        (levels, (needs > has).then_some(warning))
    }
}

impl Footprint {
    /// The candidates for the smallest plan with at most `depth` levels: those whose stacks are
    /// about equal in bytes.
    fn plans(self, steps: i64, depth: u32) -> impl Iterator<Item = Vec<Level>> {
        let ideal =
            (steps as f64 * self.step as f64 / self.checkpoint as f64).powf(1.0 / f64::from(depth));
        [ideal.floor(), ideal.ceil()].into_iter().map(move |width| {
            let mut levels = Vec::new();
            let mut len = steps as u64;
            while levels.is_empty() || len > 1 {
                let stride = if levels.len() as u32 + 1 == depth {
                    1
                } else {
                    len.div_ceil((width as u64).max(2))
                };
                levels.push(Level {
                    stride: stride as i64,
                    slots: Some(len.div_ceil(stride) as i64),
                });
                len = stride;
            }
            levels
        })
    }

    fn bytes(self, levels: &[Level]) -> u64 {
        let slot = |level: &Level| {
            if level.stride == 1 {
                self.step
            } else {
                self.checkpoint
            }
        };
        let stack = |level: &Level| slot(level).saturating_mul(level.slots.unwrap_or(0) as u64);
        levels.iter().map(stack).fold(0, u64::saturating_add)
    }
}

fn find_split(graph: &Graph, mesh: &Mesh, found: &mut Vec<(Shape, i64)>) {
    for (_, node) in graph.nodes() {
        let declared = match &node.op {
            Op::Shard(sharding) => Some(sharding),
            _ => node.shardings.first().and_then(Option::as_ref),
        };
        if let Some(Sharding(axes)) = declared {
            let shape = &node.types[0].shape[node.types[0].ndim() - axes.len()..];
            found.push((
                shape.into(),
                izip!(axes, shape)
                    .map(|(axes, &n)| mesh.blocks(axes).min(n).max(1))
                    .product(),
            ));
        }
        node.op
            .bodies()
            .into_iter()
            .for_each(|body| find_split(body, mesh, found));
    }
}
