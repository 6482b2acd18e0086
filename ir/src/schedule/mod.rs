//! What the runtime executes: launches, exchanges and control flow over arrays that are each
//! written once.
//!
//! Every device runs the same schedule, and works out its own boxes and messages from its rank.

mod flow;
mod kernel;
mod layout;
mod memory;
mod print;
mod verify;

use std::sync::Arc;

pub use flow::{Flow, Piece};
pub use kernel::{Access, Expr, ExprId, Fold, Kernel, Product, Store, Walk};
pub use layout::{ArrayDecl, Layout, Margins, Placement, Window};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{HostArray, IndexBox, Mesh, MeshAxis, Partition, SourceLoc};

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    /// The host's cores.
    Cpu,
    /// NVIDIA GPUs.
    Cuda,
}

/// A position in [`Schedule::arrays`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ArrayId(pub u32);

impl ArrayId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A position in [`Schedule::kernels`]. Its entry point in the compiled code is named as it
/// displays: `k0`, `k1`, …
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KernelId(pub usize);

impl std::fmt::Display for KernelId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "k{}", self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub target: Target,
    pub mesh: Mesh,
    pub arrays: Vec<ArrayDecl>,
    /// No two are equal, once the `schedule` pass has run.
    pub kernels: Vec<Kernel>,
    /// Arrays that every device holds whole, from load time on.
    pub constants: Vec<(ArrayId, Arc<HostArray>)>,
    pub main: Block,
}

/// A straight run of steps. It may also read the arrays of the blocks around it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Block {
    pub params: Vec<ArrayId>,
    pub steps: Vec<Step>,
    pub results: Vec<ArrayId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    /// Arrays of this block that nothing reads afterwards. The step may take over their buffers.
    pub last_uses: Vec<ArrayId>,
    pub loc: SourceLoc,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Launch(Launch),
    Exchange(Exchange),
    /// Each device's elements stay in row-major order; the partitions line up.
    Reshape {
        from: ArrayId,
        to: ArrayId,
    },
    Repeat {
        count: Count,
        state: Vec<ArrayId>,
        body: Block,
        results: Vec<ArrayId>,
        rounds: Option<Rounds>,
    },
    /// Both blocks take the state. Every device computes the same condition.
    While {
        state: Vec<ArrayId>,
        cond: Block,
        body: Block,
        results: Vec<ArrayId>,
    },
    If {
        condition: ArrayId,
        args: Vec<ArrayId>,
        then: Block,
        otherwise: Block,
        results: Vec<ArrayId>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Count {
    Fixed(i64),
    /// A scalar `i64`.
    Array(ArrayId),
}

/// A loop that exchanges once for `depth` steps. Its body's exchange runs only in the first step of
/// each round, and each launch also computes the ghost cells that the round's later steps will
/// read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rounds {
    pub depth: i64,
    pub tail: Option<Tail>,
}

/// Steps that the body does not depend on. They run for each step of a round, once the body has
/// been through it all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tail {
    /// The arrays of the body that it reads. They follow the body's own state among the body's
    /// results.
    pub handed: Vec<ArrayId>,
    /// Its state is the last of the loop's.
    pub block: Block,
}

/// A kernel, run by each device on its part of `domain`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: KernelId,
    pub domain: Partition,
    /// The part of the domain to compute: all of it, unless a few elements of an array are updated
    /// in place.
    pub region: IndexBox,
    /// An input that stays split although it is indexed at run time: each device reads what it
    /// owns, and zero elsewhere.
    pub served: Option<ArrayId>,
    /// Set if the device also computes ghost cells.
    pub overlap: Option<Overlap>,
    /// The kernel's loaded operands.
    pub inputs: Vec<ArrayId>,
    /// The kernel's stored operands.
    pub outputs: Vec<Output>,
}

/// How far beyond its own part of the domain a device computes, in place of an exchange.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlap {
    pub margins: Margins,
    /// Added to the margins for each step of the round that is still to come.
    pub growth: Margins,
    /// For each dimension, whether the margins wrap around the domain rather than stop at its ends.
    pub periodic: Vec<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Output {
    pub array: ArrayId,
    pub buffer: Buffering,
}

/// Where a launch's output gets its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Buffering {
    Fresh,
    /// Fresh, with dimension 0 counting the parts of a reduction: the kernel's index 0 is the
    /// device's first part.
    Partial,
    /// That of an input at its last use, unless someone else still holds it.
    Reuse(ArrayId),
    /// It starts as this array, of which it is a copy only if someone else still needs the
    /// original.
    Update(ArrayId),
}

/// The one way that data crosses devices. All that goes to one peer travels as one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub transfers: Vec<Transfer>,
    /// Set if nearly all devices that differ only along these axes talk to each other, as in an
    /// all-gather or an all-to-all, so that a collective serves better than separate messages.
    pub group: Option<Vec<MeshAxis>>,
}

/// Fills boxes on each device from those who own them; of several replicas, the one with the
/// reader's coordinates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Transfer {
    /// The ghost cells of an array.
    Halo { array: ArrayId, halo: Halo },
    /// All that the device holds of the new array `to`, which has the same values as `from`.
    Copy { from: ArrayId, to: ArrayId },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halo {
    pub widths: Margins,
    /// For each dimension, whether ghosts beyond the array's ends are its periodic images. If not,
    /// there are none.
    pub periodic: Vec<bool>,
    /// Whether ghosts that are outside the shard in several dimensions at once are needed.
    pub corners: bool,
}

impl Schedule {
    pub fn array(&self, id: ArrayId) -> &ArrayDecl {
        &self.arrays[id.index()]
    }

    pub fn kernel(&self, id: KernelId) -> &Kernel {
        &self.kernels[id.0]
    }
}

impl Block {
    /// All that it and the blocks within it read or return.
    pub fn all_reads(&self) -> FxHashSet<ArrayId> {
        self.steps
            .iter()
            .flat_map(Step::all_reads)
            .chain(self.results.iter().copied())
            .collect()
    }

    /// Its steps and those of nested blocks, each before those that it contains.
    pub fn all_steps(&self) -> Vec<&Step> {
        let nested = |step| {
            std::iter::once(step).chain(Step::blocks(step).into_iter().flat_map(Block::all_steps))
        };
        self.steps.iter().flat_map(nested).collect()
    }
}

impl Step {
    pub fn new(action: Action, loc: &SourceLoc) -> Self {
        Self {
            action,
            last_uses: Vec::new(),
            loc: loc.clone(),
        }
    }

    pub fn blocks(&self) -> Vec<&Block> {
        match &self.action {
            Action::Repeat {
                body,
                rounds: Some(Rounds {
                    tail: Some(tail), ..
                }),
                ..
            } => vec![body, &tail.block],
            Action::Repeat { body, .. } => vec![body],
            Action::While { cond, body, .. } => vec![cond, body],
            Action::If {
                then, otherwise, ..
            } => vec![then, otherwise],
            Action::Launch(_) | Action::Exchange(_) | Action::Reshape { .. } => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match &mut self.action {
            Action::Repeat {
                body,
                rounds: Some(Rounds {
                    tail: Some(tail), ..
                }),
                ..
            } => vec![body, &mut tail.block],
            Action::Repeat { body, .. } => vec![body],
            Action::While { cond, body, .. } => vec![cond, body],
            Action::If {
                then, otherwise, ..
            } => vec![then, otherwise],
            Action::Launch(_) | Action::Exchange(_) | Action::Reshape { .. } => Vec::new(),
        }
    }

    /// The arrays that it reads itself, not counting what its blocks read.
    pub fn reads(&self) -> Vec<ArrayId> {
        match &self.action {
            Action::Launch(launch) => {
                let updated = launch
                    .outputs
                    .iter()
                    .filter_map(|output| match output.buffer {
                        Buffering::Update(array) => Some(array),
                        _ => None,
                    });
                launch.inputs.iter().copied().chain(updated).collect()
            }
            Action::Exchange(exchange) => exchange
                .transfers
                .iter()
                .map(|transfer| transfer.ends().0)
                .collect(),
            Action::Reshape { from, .. } => vec![*from],
            Action::Repeat {
                count: Count::Array(count),
                state,
                ..
            } => [state, &[*count][..]].concat(),
            Action::Repeat { state, .. } | Action::While { state, .. } => state.clone(),
            Action::If {
                condition, args, ..
            } => [args, &[*condition][..]].concat(),
        }
    }

    /// Those, and all that its blocks read or return.
    pub fn all_reads(&self) -> FxHashSet<ArrayId> {
        self.blocks()
            .into_iter()
            .flat_map(Block::all_reads)
            .chain(self.reads())
            .collect()
    }

    /// The arrays that it brings into being.
    pub fn defines(&self) -> Vec<ArrayId> {
        match &self.action {
            Action::Launch(launch) => launch.outputs.iter().map(|output| output.array).collect(),
            Action::Exchange(exchange) => exchange
                .transfers
                .iter()
                .map(Transfer::ends)
                .filter(|(from, to)| from != to)
                .map(|(_, to)| to)
                .collect(),
            Action::Reshape { to, .. } => vec![*to],
            Action::Repeat { results, .. }
            | Action::While { results, .. }
            | Action::If { results, .. } => results.clone(),
        }
    }
}

impl Launch {
    pub fn operand(&self, position: usize) -> ArrayId {
        self.inputs
            .get(position)
            .copied()
            .unwrap_or_else(|| self.outputs[position - self.inputs.len()].array)
    }

    /// Whether each device makes this load only from what it owns.
    pub fn serves(&self, load: &Access) -> bool {
        self.served == Some(self.inputs[load.operand]) && !load.shifts.is_empty()
    }

    /// The array of each of the kernel's operands.
    pub fn operands(&self) -> impl Iterator<Item = ArrayId> + Clone {
        self.inputs
            .iter()
            .copied()
            .chain(self.outputs.iter().map(|output| output.array))
    }
}

impl Transfer {
    /// The array that is read, and the one that is written.
    pub fn ends(&self) -> (ArrayId, ArrayId) {
        match *self {
            Transfer::Halo { array, .. } => (array, array),
            Transfer::Copy { from, to } => (from, to),
        }
    }
}
