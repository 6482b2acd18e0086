//! PTX's scalar types and state spaces.
//!
//! Every value travels in a `u64`. The bits above its type's width mean nothing, so each reader
//! drops them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Predicate,
    /// Untyped bits too.
    Unsigned,
    Signed,
    Float,
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    /// Of one element, if packed.
    pub bits: u32,
    /// Two elements side by side, as in `f16x2`.
    pub packed: bool,
}

impl Type {
    pub const PRED: Self = Self::new(Kind::Predicate, 1);
    pub const U32: Self = Self::new(Kind::Unsigned, 32);
    pub const U64: Self = Self::new(Kind::Unsigned, 64);
    pub const F32: Self = Self::new(Kind::Float, 32);
    pub const F64: Self = Self::new(Kind::Float, 64);

    pub const fn new(kind: Kind, bits: u32) -> Self {
        Self {
            kind,
            bits,
            packed: false,
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (kind, bits) = match name {
            "pred" => return Some(Self::PRED),
            "f16x2" | "bf16x2" => {
                return Some(Self {
                    packed: true,
                    ..Self::parse(name.strip_suffix("x2")?)?
                });
            }
            "bf16" => (Kind::BrainFloat, "16"),
            _ => match name.split_at_checked(1)? {
                ("b" | "u", bits) => (Kind::Unsigned, bits),
                ("s", bits) => (Kind::Signed, bits),
                ("f", bits) if bits != "8" => (Kind::Float, bits),
                _ => return None,
            },
        };
        bits.parse()
            .ok()
            .filter(|bits| matches!(bits, 8 | 16 | 32 | 64))
            .map(|bits| Self::new(kind, bits))
    }

    pub fn bytes(self) -> usize {
        (self.bits as usize / 8) << u32::from(self.packed)
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - (self.bits << u32::from(self.packed)))
    }

    /// Extends a value to 64 bits, by its sign if it has one.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let sign = u64::from(self.is_signed()) << (self.bits - 1);
        ((value & self.mask()) ^ sign).wrapping_sub(sign)
    }

    /// The number that an integer's bits stand for.
    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        if self.is_signed() {
            (self.extend(value) as i64).into()
        } else {
            self.extend(value).into()
        }
    }

    /// The integer of this type that is nearest to `value`.
    #[inline]
    pub fn saturate(self, value: i128) -> u64 {
        let high = i128::from(self.mask() >> u32::from(self.is_signed()));
        value.clamp(if self.is_signed() { -high - 1 } else { 0 }, high) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    Param,
}

impl Space {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "global" => Self::Global,
            "const" => Self::Const,
            "shared" | "shared::cta" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }

    /// Where the space starts among generic addresses. No host pointer has these top bits.
    pub fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global | Self::Const => 0,
            Self::Shared | Self::Local | Self::Param => (0x70 + self as u64) << 56,
        }
    }

    /// The space that a generic address falls in.
    pub fn containing(address: u64) -> Self {
        let windows = [Self::Shared, Self::Local, Self::Param];
        windows
            .into_iter()
            .find(|space| space.window() >> 56 == address >> 56)
            .unwrap_or(Self::Global)
    }
}
