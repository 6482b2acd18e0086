//! Generated values. Each method or operator appends one op, with no fast-math or no-wrap flag.
//!
//! A scalar beside a vector is broadcast. An `i64` or `f64` beside a value takes that value's type.
//! Integer `/`, `%`, `>>`, `min` and `max` are signed, and as undefined at the edges as LLVM's are.

use std::ops;

use itertools::Itertools;
use melior::ir::Value;
use melior::ir::attribute::{DenseI64ArrayAttribute, TypeAttribute};

use super::{Builder, Elem, Ty};

#[derive(Clone, Copy)]
pub(crate) struct Val<'b> {
    pub(super) raw: Value<'b, 'b>,
    pub ty: Ty,
    pub b: &'b Builder<'b>,
}

/// A value, or a number that can stand beside one.
pub(crate) trait Operand<'b> {
    fn beside(self, other: Val<'b>) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn beside(self, _: Val<'b>) -> Val<'b> {
        self
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        other.b.int(other.ty, self)
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        other.b.float(other.ty, self)
    }
}

/// A comparison. With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cmp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl<'b> Val<'b> {
    pub fn lanes(self) -> usize {
        self.ty.lanes
    }

    pub fn elem(self) -> Elem {
        self.ty.elem
    }

    /// An elementwise op on this value and `others`, whose result has this one's element type.
    pub fn map(self, name: &str, others: &[Self]) -> Self {
        let operands = broadcast(&[&[self], others].concat());
        self.b.value(name, &operands, operands[0].ty, &[])
    }

    /// `self · factor + addend`, rounded once.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        self.map("math.fma", &[factor, addend])
    }

    /// An elementwise conversion, such as `arith.sitofp`.
    pub fn convert(self, name: &str, to: Elem) -> Self {
        if to == self.elem() {
            self
        } else {
            self.b.value(name, &[self], to.times(self.lanes()), &[])
        }
    }

    pub fn bitcast(self, to: Elem) -> Self {
        self.convert("arith.bitcast", to)
    }

    /// The same bits as an integer.
    pub fn to_bits(self) -> Self {
        self.bitcast(Elem::Int(self.elem().bits()))
    }

    /// An integer, truncated or extended.
    pub fn resize(self, to: Elem, signed: bool) -> Self {
        let extend = if signed { "arith.extsi" } else { "arith.extui" };
        self.convert(
            if to.bits() < self.elem().bits() {
                "arith.trunci"
            } else {
                extend
            },
            to,
        )
    }

    /// Compares floats, or integers as signed.
    pub fn cmp(self, cmp: Cmp, other: impl Operand<'b>) -> Self {
        match self.elem() {
            Elem::Float(_) => self.compare("arith.cmpf", [1, 13, 4, 5, 2, 3][cmp as usize], other),
            _ => self.compare("arith.cmpi", cmp as i64, other),
        }
    }

    pub fn cmp_unsigned(self, cmp: Cmp, other: impl Operand<'b>) -> Self {
        self.compare("arith.cmpi", [0, 1, 6, 7, 8, 9][cmp as usize], other)
    }

    /// `predicate` is a case of the op's predicate enum.
    fn compare(self, name: &str, predicate: i64, other: impl Operand<'b>) -> Self {
        let operands = broadcast(&[self, other.beside(self)]);
        let attrs = [("predicate", self.b.int_attr(Elem::I64, predicate))];
        self.b.value(
            name,
            &operands,
            Elem::BOOL.times(operands[0].lanes()),
            &attrs,
        )
    }

    /// `then` where this condition holds, else `otherwise`.
    pub fn select(self, then: Self, otherwise: impl Operand<'b>) -> Self {
        let operands = broadcast(&[self, then, otherwise.beside(then)]);
        // One condition may choose between whole vectors.
        let condition = if self.lanes() == 1 { self } else { operands[0] };
        self.b.value(
            "arith.select",
            &[condition, operands[1], operands[2]],
            operands[1].ty,
            &[],
        )
    }

    /// Whether this condition holds in any lane.
    pub fn any(self) -> Self {
        if self.lanes() == 1 {
            return self;
        }
        let bits = Elem::Int(self.lanes() as u32);
        self.b
            .value("llvm.bitcast", &[self], bits, &[])
            .cmp(Cmp::Ne, 0)
    }

    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.map("arith.minsi", &[other.beside(self)])
    }

    pub fn max(self, other: impl Operand<'b>) -> Self {
        self.map("arith.maxsi", &[other.beside(self)])
    }

    pub fn shr_unsigned(self, by: impl Operand<'b>) -> Self {
        self.map("arith.shrui", &[by.beside(self)])
    }

    /// This scalar in each of `lanes`, or this vector as it is.
    pub fn splat(self, lanes: usize) -> Self {
        if self.lanes() > 1 || lanes == 1 {
            return self;
        }
        self.b
            .value("vector.broadcast", &[self], self.elem().times(lanes), &[])
    }

    /// One lane of a vector, or a scalar as it is.
    pub fn lane(self, lane: usize) -> Self {
        if self.lanes() == 1 {
            return self;
        }
        let position = DenseI64ArrayAttribute::new(self.b.context(), &[lane as i64]);
        self.b.value(
            "vector.extract",
            &[self],
            self.elem(),
            &[("static_position", position.into())],
        )
    }

    /// A vector of these scalars, or the only one.
    pub fn from_lanes(lanes: &[Self]) -> Self {
        match lanes {
            [only] => *only,
            _ => lanes[0].b.value(
                "vector.from_elements",
                lanes,
                lanes[0].elem().times(lanes.len()),
                &[],
            ),
        }
    }

    /// Two or more lanes picked from this vector followed by `other`.
    pub fn shuffle(self, other: Self, lanes: impl IntoIterator<Item = usize>) -> Self {
        let mask = lanes.into_iter().map(|lane| lane as i64).collect_vec();
        let attrs = [(
            "mask",
            DenseI64ArrayAttribute::new(self.b.context(), &mask).into(),
        )];
        self.b.value(
            "vector.shuffle",
            &[self, other],
            self.elem().times(mask.len()),
            &attrs,
        )
    }

    /// `count` lanes from `first` on, or that scalar.
    pub fn slice(self, first: usize, count: usize) -> Self {
        match count {
            1 => self.lane(first),
            _ if count == self.lanes() => self,
            _ => self.shuffle(self, first..first + count),
        }
    }

    /// This pointer moved by `count` elements, or a vector of pointers for a vector of counts.
    /// Neither end need lie in a buffer.
    pub fn offset(self, elem: Elem, count: Self) -> Self {
        let attrs = [
            (
                "elem_type",
                TypeAttribute::new(self.b.mlir_type(elem)).into(),
            ),
            // The value that marks an index as an operand.
            ("rawConstantIndices", self.b.i32s_attr(&[i32::MIN])),
        ];
        self.b.value(
            "llvm.getelementptr",
            &[self, count],
            self.elem().times(count.lanes()),
            &attrs,
        )
    }

    /// Reads at this pointer, which is a multiple of `align` bytes.
    pub fn load(self, ty: impl Into<Ty>, align: i64) -> Self {
        self.b.value(
            "llvm.load",
            &[self],
            ty,
            &[("alignment", self.b.int_attr(Elem::I64, align))],
        )
    }

    /// Writes at this pointer, which is a multiple of `align` bytes.
    pub fn store(self, value: Self, align: i64) {
        self.b.effect(
            "llvm.store",
            &[value, self],
            &[("alignment", self.b.int_attr(Elem::I64, align))],
        );
    }

    /// Writes a vector around the caches, at this pointer, which is a multiple of its size or of a
    /// cache line.
    pub fn store_streaming(self, value: Self) {
        let align = self.b.int_attr(Elem::I64, value.ty.bytes().min(64));
        self.b.effect(
            "llvm.store",
            &[value, self],
            &[("alignment", align), ("nontemporal", self.b.attr("unit"))],
        );
    }

    /// Asks for the cache line at this pointer, which need not be valid.
    pub fn prefetch(self) {
        // For reading, into every level of the data cache.
        let attrs = [("rw", 0), ("hint", 3), ("cache", 1)]
            .map(|(name, value)| (name, self.b.int_attr(Elem::I32, value)));
        self.b.effect("llvm.intr.prefetch", &[self], &attrs);
    }

    /// The same integer, of which LLVM knows nothing. It passes through assembly with no instruction.
    pub fn hidden(self) -> Self {
        let attrs = [
            ("asm_string", self.b.string_attr("")),
            ("constraints", self.b.string_attr("=r,0")),
        ];
        self.b.value("llvm.inline_asm", &[self], self.ty, &attrs)
    }

    /// This pointer as an `i64`.
    pub fn address(self) -> Self {
        self.convert("llvm.ptrtoint", Elem::I64)
    }

    /// Reads the lanes of `mask` from this pointer on, or from each of these. The other lanes are
    /// `otherwise`'s.
    pub fn load_masked(self, mask: Self, otherwise: Self) -> Self {
        let name = if self.lanes() == 1 {
            "llvm.intr.masked.load"
        } else {
            "llvm.intr.masked.gather"
        };
        let align = self.b.int_attr(Elem::I32, otherwise.elem().bytes());
        let loaded = self.b.value(
            name,
            &[self, mask, otherwise],
            otherwise.ty,
            &[("alignment", align)],
        );
        // LLVM 22 folds such a load into a masked instruction, and may then take it out again
        // without its mask.
        loaded.fenced()
    }

    /// The same vector, which LLVM cannot merge with the instructions that use it.
    pub fn fenced(self) -> Self {
        if self.elem().is_float() {
            let attrs = [
                ("intrin", self.b.string_attr("llvm.arithmetic.fence")),
                ("operandSegmentSizes", self.b.i32s_attr(&[1, 0])),
                ("op_bundle_sizes", self.b.i32s_attr(&[])),
            ];
            return self
                .b
                .value("llvm.call_intrinsic", &[self], self.ty, &attrs);
        }
        // The fence takes only floats, so integers pass as whole registers of those.
        let bytes = (self.ty.bytes() as usize).next_multiple_of(16);
        let lanes = bytes / self.elem().bytes() as usize;
        let whole = self.shuffle(self, (0..lanes).map(|lane| lane % self.lanes()));
        let recast = |value, ty| self.b.value("llvm.bitcast", &[value], ty, &[]);
        let floats = recast(whole, Elem::F32.times(bytes / 4));
        recast(floats.fenced(), whole.ty).slice(0, self.lanes())
    }

    /// Writes the lanes of `mask` from this pointer on, or to each of these in order.
    pub fn store_masked(self, mask: Self, value: Self) {
        let name = if self.lanes() == 1 {
            "llvm.intr.masked.store"
        } else {
            "llvm.intr.masked.scatter"
        };
        self.b.effect(
            name,
            &[value, self, mask],
            &[(
                "alignment",
                self.b.int_attr(Elem::I32, value.elem().bytes()),
            )],
        );
    }
}

fn broadcast<'b>(values: &[Val<'b>]) -> Vec<Val<'b>> {
    let lanes = values.iter().map(|value| value.lanes()).max().unwrap_or(1);
    values.iter().map(|value| value.splat(lanes)).collect()
}

macro_rules! operator {
    ($trait:ident, $method:ident, $integer:literal $(, $float:literal)?) => {
        impl<'b, T: Operand<'b>> ops::$trait<T> for Val<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let name = $(if self.elem().is_float() { $float } else)? { $integer };
                self.map(name, &[other.beside(self)])
            }
        }
    };
}

operator!(Add, add, "arith.addi", "arith.addf");
operator!(Sub, sub, "arith.subi", "arith.subf");
operator!(Mul, mul, "arith.muli", "arith.mulf");
operator!(Div, div, "arith.divsi", "arith.divf");
operator!(Rem, rem, "arith.remsi");
operator!(BitAnd, bitand, "arith.andi");
operator!(BitOr, bitor, "arith.ori");
operator!(BitXor, bitxor, "arith.xori");
operator!(Shl, shl, "arith.shli");
operator!(Shr, shr, "arith.shrsi");

impl ops::Neg for Val<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.elem().is_float() {
            self.map("arith.negf", &[])
        } else {
            self.b.zero(self.ty) - self
        }
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
