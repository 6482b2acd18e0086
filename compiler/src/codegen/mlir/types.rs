//! The types of generated values, as plain data. Integers have no sign here: ops give it.

use irc_ir::DType;
use melior::Context;
use melior::dialect::llvm;
use melior::ir::Type;
use melior::ir::r#type::IntegerType;

/// The type of a scalar, or of one lane of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Elem {
    Int(u32),
    Float(u32),
    /// A pointer into an address space.
    Ptr(u32),
    /// What the `gpu` dialect counts threads in.
    Index,
}

impl Elem {
    pub const BOOL: Self = Self::Int(1);
    pub const I32: Self = Self::Int(32);
    pub const I64: Self = Self::Int(64);
    pub const F32: Self = Self::Float(32);
    pub const PTR: Self = Self::Ptr(0);

    /// How registers hold `dtype`: `bool` as one bit, and halves as `f32`.
    pub fn in_register(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::BOOL,
            _ if dtype.is_float() => Self::Float(dtype.accumulator().bits()),
            _ => Self::Int(dtype.bits()),
        }
    }

    /// How memory holds `dtype`: `bool` as a byte, and halves as their bits.
    pub fn in_memory(dtype: DType) -> Self {
        if dtype.is_float() && !dtype.is_half() {
            Self::Float(dtype.bits())
        } else {
            Self::Int(dtype.bits())
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Int(bits) | Self::Float(bits) => bits,
            Self::Ptr(_) | Self::Index => 64,
        }
    }

    pub fn bytes(self) -> i64 {
        self.bits().div_ceil(8).into()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_))
    }

    /// A vector of `lanes`, or a scalar for 1.
    pub fn times(self, lanes: usize) -> Ty {
        Ty { elem: self, lanes }
    }
}

/// A scalar if it has one lane, else a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ty {
    pub elem: Elem,
    pub lanes: usize,
}

impl From<Elem> for Ty {
    fn from(elem: Elem) -> Self {
        elem.times(1)
    }
}

impl Ty {
    pub fn bytes(self) -> i64 {
        self.elem.bytes() * self.lanes as i64
    }

    pub fn to_mlir(self, context: &Context) -> Type<'_> {
        let elem = match self.elem {
            Elem::Int(bits) => IntegerType::new(context, bits).into(),
            Elem::Float(16) => Type::float16(context),
            Elem::Float(32) => Type::float32(context),
            Elem::Float(_) => Type::float64(context),
            Elem::Index => Type::index(context),
            Elem::Ptr(space) => llvm::r#type::pointer(context, space),
        };
        if self.lanes == 1 {
            elem
        } else {
            Type::vector(&[self.lanes as u64], elem)
        }
    }
}
