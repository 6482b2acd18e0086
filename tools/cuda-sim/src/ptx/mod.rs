//! The syntax of PTX. Names are unresolved and opcodes are plain text: `decode` gives them meaning.

mod lex;
mod parse;
mod types;

pub use parse::parse;
pub use types::{Kind, Space, Type};

#[derive(Default)]
pub struct Module<'a> {
    /// (major, minor)
    pub version: (u32, u32),
    /// 80 for `sm_80`.
    pub target: u32,
    pub variables: Vec<Variable<'a>>,
    /// Those that have a body.
    pub functions: Vec<Function<'a>>,
}

pub struct Variable<'a> {
    pub name: &'a str,
    pub space: Space,
    pub align: usize,
    /// In bytes; zero for dynamic shared memory.
    pub size: usize,
    /// Whether a parameter is marked `.ptr`.
    pub is_pointer: bool,
    /// The leading bytes; the rest are zero.
    pub initial: Vec<u8>,
}

#[derive(Default)]
pub struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_block: Option<[u32; 3]>,
    pub required_block: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
}

pub enum Statement<'a> {
    /// With a count, `name` is the prefix of that many numbered registers.
    Register {
        name: &'a str,
        ty: Type,
        count: Option<u64>,
    },
    Variable(Variable<'a>),
    Label(&'a str),
    BranchTargets {
        name: &'a str,
        labels: Vec<&'a str>,
    },
    Instruction(Instruction<'a>),
    Block(Vec<Statement<'a>>),
}

pub struct Instruction<'a> {
    pub line: u32,
    pub guard: Option<Operand<'a>>,
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Debug)]
pub enum Operand<'a> {
    Name(&'a str),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Pair(&'a str, &'a str),
    Literal(Literal),
    /// `[base+offset]`
    Address(Box<Operand<'a>>, u64),
    /// `{a, b}` or `(a, b)`
    List(Vec<Operand<'a>>),
}

#[derive(Clone, Copy, Debug)]
pub enum Literal {
    Int(u64),
    F32(f32),
    F64(f64),
}

impl Literal {
    /// The bits that the literal stands for where a `ty` is wanted.
    pub fn bits(self, ty: Type) -> u64 {
        match self {
            Self::Int(bits) => bits,
            Self::F32(value) if ty == Type::F64 => f64::from(value).to_bits(),
            Self::F32(value) => value.to_bits().into(),
            Self::F64(value) if ty == Type::F32 => (value as f32).to_bits().into(),
            Self::F64(value) => value.to_bits(),
        }
    }
}
