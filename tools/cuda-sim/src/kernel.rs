//! A decoded kernel: calls are inlined, and every operand, literal or special, is a register.

use crate::alu::{Function, Scalar};
use crate::ptx::{Space, Type};

pub const WARP: usize = 32;

/// One register of every thread in a warp.
pub type Lanes = [u64; WARP];

#[derive(Clone, Copy)]
pub struct Register(pub u32);

/// An index into [`Kernel::labels`].
#[derive(Clone, Copy)]
pub struct Label(pub u32);

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Ends with [`Control::Exit`].
    pub code: Vec<Instruction>,
    pub labels: Vec<usize>,
    pub registers: usize,
    pub presets: Vec<(Register, Preset)>,
    pub parameters: Layout,
    /// The indices of the parameters that are marked as pointers.
    pub pointers: Vec<usize>,
    pub shared: Layout,
    pub local: Layout,
    /// The size of the smallest access that may reach shared memory, if any may.
    pub shared_granule: Option<usize>,
    pub has_barrier: bool,
    pub max_block: Option<[u32; 3]>,
    pub required_block: Option<[u32; 3]>,
}

impl Kernel {
    /// The index in the code of a label.
    pub fn place(&self, label: Label) -> usize {
        self.labels[label.0 as usize]
    }
}

/// What a read-only register holds. The numbers of the specials are axes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    /// Up to eight bytes of the arguments, from this offset.
    Argument(usize),
    ThreadIndex(usize),
    BlockIndex(usize),
    BlockSize(usize),
    GridSize(usize),
    Lane,
    Warp,
}

pub struct Instruction {
    pub line: u32,
    pub guard: Option<Register>,
    pub op: Op,
}

pub enum Op {
    Compute {
        function: Function,
        result: Register,
        operands: [Register; 4],
    },
    Load {
        access: Access,
        results: Vec<Register>,
    },
    Store {
        access: Access,
        values: Vec<Register>,
    },
    /// `update` maps the old value and the operands to the new value.
    Atomic {
        access: Access,
        update: Scalar,
        result: Register,
        operands: [Register; 2],
    },
    ActiveMask(Register),
    Control(Control),
}

pub enum Control {
    /// Waits for the lanes that `members` names.
    Collective {
        members: Register,
        kind: Collective,
    },
    Branch(Label),
    Switch {
        index: Register,
        targets: Vec<Label>,
    },
    Barrier,
    Trap,
    Exit,
}

pub struct Access {
    pub space: Space,
    pub base: Register,
    /// Keeps the bits that the base register has.
    pub base_mask: u64,
    pub offset: u64,
    pub ty: Type,
    /// Of the whole vector, in bytes.
    pub size: usize,
    /// Set for the parameters of calls, which compilers leave unwritten where a value is undefined.
    pub may_be_undefined: bool,
}

pub enum Collective {
    Sync,
    Shuffle {
        mode: Shuffle,
        result: Register,
        in_range: Register,
        value: Register,
        lane: Register,
        clamp: Register,
    },
    /// Gives each lane `combine` folded over its members' values.
    Reduce {
        combine: Scalar,
        result: Register,
        value: Register,
    },
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// The variables of one state space. Their storage is packed, but their addresses are far apart, so
/// that an access past the end of one does not land in the next.
#[derive(Default)]
pub struct Layout {
    pub slots: Vec<Slot>,
    pub size: usize,
}

pub struct Slot {
    pub name: String,
    pub address: u64,
    /// Where it starts in the storage.
    pub offset: usize,
    /// Zero for dynamic shared memory, which follows all the rest.
    pub size: usize,
}

impl Layout {
    const SPACING_BITS: u32 = 20;

    /// Returns the variable's address, which is aligned no better than was asked.
    pub fn add(&mut self, name: &str, size: usize, align: usize) -> u64 {
        let address = ((self.slots.len() as u64 + 1) << Self::SPACING_BITS) + align as u64;
        let offset = self.size.next_multiple_of(align);
        self.slots.push(Slot {
            name: name.to_owned(),
            address,
            offset,
            size,
        });
        self.size = offset + size;
        address
    }

    /// The variable that an address is in or near.
    #[inline]
    pub fn near(&self, address: u64) -> Option<&Slot> {
        self.slots
            .get(((address >> Self::SPACING_BITS) as usize).wrapping_sub(1))
    }
}
