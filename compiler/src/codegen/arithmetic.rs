//! The arithmetic of a kernel, on scalars or vectors, for every target.
//!
//! Each op gives what [`ScalarOp::eval`] gives, but for the last bits of library functions and the
//! payloads of NaNs. No input is undefined behaviour, so lanes that are masked off may hold
//! anything but poison.

use std::convert::Infallible;
use std::ops::Index;

use irc_ir::ScalarOp::{self, *};
use irc_ir::schedule::{Expr, ExprId, Kernel};
use irc_ir::{Combiner, DType, Scalar};
use itertools::{Itertools, izip};

use super::halves::{Half, odd_f32, odd_f64};
use super::mlir::{Builder, Cmp, Elem, Val};
use super::power;

/// What the arithmetic needs from a target.
pub(crate) trait Maths {
    /// A [library call](ScalarOp::is_library_call) or `Rem`, on `f32` or `f64` arguments of one
    /// type.
    fn call<'b>(&self, op: ScalarOp, args: &[Val<'b>]) -> Val<'b>;

    /// Whether it has instructions that convert between `f16` and `f32`.
    fn converts_f16(&self) -> bool;
}

/// The expressions of a kernel that have been emitted so far. A nested block works on a clone.
#[derive(Clone)]
pub(crate) struct Values<'b>(Vec<Option<Val<'b>>>);

impl<'b> Values<'b> {
    pub fn new(kernel: &Kernel) -> Self {
        Self(vec![None; kernel.exprs.len()])
    }

    pub fn get(&self, id: ExprId) -> Option<Val<'b>> {
        self.0[id.index()]
    }

    pub fn set(&mut self, id: ExprId, value: Val<'b>) {
        self.0[id.index()] = Some(value);
    }
}

impl<'b> Index<ExprId> for Values<'b> {
    type Output = Val<'b>;

    fn index(&self, id: ExprId) -> &Val<'b> {
        self.0[id.index()]
            .as_ref()
            .expect("an expression is emitted before its readers")
    }
}

/// Emits scalar ops on values as [registers hold them](Elem::in_register).
#[derive(Clone, Copy)]
pub(crate) struct Arithmetic<'a, 'b> {
    pub b: &'b Builder<'b>,
    pub maths: &'a dyn Maths,
}

impl<'b> Arithmetic<'_, 'b> {
    /// Emits those of `ids` that `values` lacks, in that order. `leaf` supplies all but constants
    /// and scalar ops.
    pub fn evaluate(
        self,
        kernel: &Kernel,
        ids: impl IntoIterator<Item = ExprId>,
        values: &mut Values<'b>,
        mut leaf: impl FnMut(ExprId, &Values<'b>) -> Val<'b>,
    ) {
        for id in ids {
            if values.get(id).is_some() {
                continue;
            }
            let value = self.b.at(kernel.source.of(id), || match kernel.expr(id) {
                Expr::Constant(value) => self.constant(*value),
                Expr::Apply(op, args) => {
                    let dtype = kernel.dtype(args[args.len() - 1]);
                    let args = args.iter().map(|&arg| values[arg]).collect_vec();
                    self.apply(*op, dtype, &args)
                }
                _ => leaf(id, values),
            });
            values.set(id, value);
        }
    }

    pub fn constant(self, value: Scalar) -> Val<'b> {
        let elem = Elem::in_register(value.dtype());
        if elem.is_float() {
            self.b.float(elem, value.to_f64())
        } else {
            self.b.int(elem, value.bits() as i64)
        }
    }

    pub fn identity(self, combiner: &Combiner) -> Vec<Val<'b>> {
        combiner
            .identity
            .iter()
            .map(|&value| self.constant(value))
            .collect()
    }

    pub fn combine(self, combiner: &Combiner, left: &[Val<'b>], right: &[Val<'b>]) -> Vec<Val<'b>> {
        let typed =
            |values: &[Val<'b>]| izip!(values.iter().copied(), combiner.dtypes()).collect_vec();
        self.run(combiner, &typed(left), &typed(right))
    }

    /// The results of one step of a kernel's recurrence.
    pub fn step(self, kernel: &Kernel, state: &[Val<'b>], items: &[Val<'b>]) -> Vec<Val<'b>> {
        let fold = &kernel.folds[0];
        let typed = |values: &[Val<'b>], ids: &[ExprId]| {
            let dtypes = ids.iter().map(|&id| kernel.dtype(id));
            izip!(values.iter().copied(), dtypes).collect_vec()
        };
        let state = typed(state, &fold.initial);
        self.run(&fold.combiner, &state, &typed(items, &fold.inputs))
    }

    fn run(
        self,
        combiner: &Combiner,
        left: &[(Val<'b>, DType)],
        right: &[(Val<'b>, DType)],
    ) -> Vec<Val<'b>> {
        let constant = |value| Ok::<_, Infallible>((self.constant(value), value.dtype()));
        let Ok(results) = combiner.run(left, right, constant, |op, args| {
            let (values, dtypes): (Vec<_>, Vec<_>) = args.iter().copied().unzip();
            let result = op
                .result_dtype(&dtypes)
                .expect("the verifier checks combiners");
            Ok((self.apply(op, dtypes[dtypes.len() - 1], &values), result))
        });
        results.into_iter().map(|(value, _)| value).collect()
    }

    /// From how [memory holds](Elem::in_memory) `dtype` to how registers do.
    pub fn decode(self, dtype: DType, stored: Val<'b>) -> Val<'b> {
        match self.half(dtype) {
            Some(half) => half.widen(stored),
            None if dtype == DType::Bool => stored.cmp(Cmp::Ne, 0),
            None => stored,
        }
    }

    /// From how registers hold `dtype` to how [memory does](Elem::in_memory).
    pub fn encode(self, dtype: DType, value: Val<'b>) -> Val<'b> {
        match self.half(dtype) {
            Some(half) => half.narrow(value),
            None if dtype == DType::Bool => value.resize(Elem::in_memory(dtype), false),
            None => value,
        }
    }

    /// `dtype` is that of the last argument. Scalars and vectors may be mixed.
    pub fn apply(self, op: ScalarOp, dtype: DType, args: &[Val<'b>]) -> Val<'b> {
        let (x, y) = (args[0], args[args.len() - 1]);
        let compare = |cmp| {
            if dtype.is_float() || dtype.is_signed() {
                x.cmp(cmp, y)
            } else {
                x.cmp_unsigned(cmp, y)
            }
        };
        match op {
            Select => x.select(args[1], y),
            Barrier => x,
            Eq => compare(Cmp::Eq),
            Ne => compare(Cmp::Ne),
            Lt => compare(Cmp::Lt),
            Le => compare(Cmp::Le),
            Gt => compare(Cmp::Gt),
            Ge => compare(Cmp::Ge),
            Cast(to) => self.cast(dtype, to, x),
            Bitcast(to) => self.decode(to, self.encode(dtype, x).bitcast(Elem::in_memory(to))),
            _ if dtype.is_float() => self.float(op, dtype, args),
            _ => integer(op, dtype.is_signed(), x, y),
        }
    }

    fn float(self, op: ScalarOp, dtype: DType, args: &[Val<'b>]) -> Val<'b> {
        let (x, y) = (args[0], args[args.len() - 1]);
        let rounded = |value| self.round(dtype, value);
        match op {
            Neg => -x,
            Abs => x.map("math.absf", &[]),
            Sign => {
                let nonzero = x.map("math.absf", &[]).cmp(Cmp::Gt, 0.0);
                // The product keeps a zero or a NaN, and flushes what the comparison did.
                nonzero.select(self.b.float(x.ty, 1.0).map("math.copysign", &[x]), x * 0.0)
            }
            Floor => x.map("math.floor", &[]),
            Ceil => x.map("math.ceil", &[]),
            Round => x.map("math.roundeven", &[]),
            IsFinite => x.map("math.absf", &[]).cmp(Cmp::Lt, f64::INFINITY),
            Min | Max => extreme(op, x, y),
            Fma => x.fma(args[1], args[2]),
            Add => rounded(x + y),
            Sub => rounded(x - y),
            Mul => rounded(x * y),
            Div => rounded(x / y),
            Sqrt => rounded(x.map("math.sqrt", &[])),
            Rsqrt => rounded(self.b.float(x.ty, 1.0) / x.map("math.sqrt", &[])),
            _ => {
                let args = args
                    .iter()
                    .map(|arg| arg.splat(x.lanes().max(y.lanes())))
                    .collect_vec();
                let call = || self.maths.call(op, &args);
                rounded(match op {
                    Pow => power::of_floats(args[0], y, call),
                    _ => call(),
                })
            }
        }
    }

    fn cast(self, from: DType, to: DType, x: Val<'b>) -> Val<'b> {
        let elem = Elem::in_register(to);
        let to_float = |name| self.round(to, x.convert(name, elem));
        match (from.is_float(), to.is_float()) {
            _ if from == to => x,
            _ if to == DType::Bool => x.cmp(Cmp::Ne, self.b.zero(x.ty)),
            _ if to.is_half() && from == DType::F64 => self.round(to, odd_f32(x)),
            // An integer that `f32` cannot hold is past the range of `f16`.
            (false, true) if to == DType::BF16 && from.size() >= 4 => {
                self.round(to, odd_f32(odd_f64(x, from.is_signed())))
            }
            (true, true) => to_float(if to == DType::F64 {
                "arith.extf"
            } else {
                "arith.truncf"
            }),
            (false, true) => to_float(if from.is_signed() {
                "arith.sitofp"
            } else {
                "arith.uitofp"
            }),
            (true, false) => saturate(x, to),
            (false, false) => x.resize(elem, from.is_signed()),
        }
    }

    fn half(self, dtype: DType) -> Option<Half> {
        Half::of(dtype, self.maths.converts_f16())
    }

    fn round(self, dtype: DType, value: Val<'b>) -> Val<'b> {
        self.half(dtype).map_or(value, |half| half.round(value))
    }
}

/// `Min` or `Max`. The two orders of a plain comparison disagree only on a NaN or on zeros of both
/// signs, and then give one argument each, so merging their bits settles it. That is three
/// instructions on x86, where LLVM's takes six.
fn extreme<'b>(op: ScalarOp, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let cmp = if op == Min { Cmp::Lt } else { Cmp::Gt };
    let [first, second] = [(x, y), (y, x)].map(|(x, y)| x.cmp(cmp, y).select(x, y).to_bits());
    let sign = 1i64 << (x.elem().bits() - 1);
    let bits = if op == Min {
        first | second
    } else {
        (first | second) ^ ((first ^ second) & sign)
    };
    bits.bitcast(x.elem())
}

/// Truncates a float to an integer. The plain conversion is poison out of range, and is not
/// selected there.
fn saturate(x: Val<'_>, to: DType) -> Val<'_> {
    let (least, greatest) = to.integer_range();
    let plain = x.convert(
        if to.is_signed() {
            "arith.fptosi"
        } else {
            "arith.fptoui"
        },
        Elem::in_register(to),
    );
    let constant = |value: i128| x.b.int(plain.ty, value as i64);
    let low = x
        .cmp(Cmp::Gt, least as f64)
        .select(plain, x.cmp(Cmp::Eq, x).select(constant(least), 0));
    x.cmp(Cmp::Ge, (greatest + 1) as f64)
        .select(constant(greatest), low)
}

fn integer<'b>(op: ScalarOp, signed: bool, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let width = i64::from(x.elem().bits());
    let by_sign = |if_signed, if_unsigned| if signed { if_signed } else { if_unsigned };
    match op {
        Neg => -x,
        Abs if signed => x.max(-x),
        Abs => x,
        Sign if signed => x.max(-1).min(1),
        Sign => x.cmp(Cmp::Ne, 0).resize(x.elem(), false),
        Not => !x,
        Popcount => x.map("math.ctpop", &[]),
        Clz => x.map("math.ctlz", &[]),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div | Rem => divide(op, signed, x, y),
        Pow => power(signed, x, y),
        Min => x.map(by_sign("arith.minsi", "arith.minui"), &[y]),
        Max => x.map(by_sign("arith.maxsi", "arith.maxui"), &[y]),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => shift_out(x, y, |x, by| x << by),
        Shr if signed => x >> y.map("arith.minui", &[x.b.int(y.ty, width - 1)]),
        Shr => shift_out(x, y, Val::shr_unsigned),
        _ => unreachable!("{op} does not take integers"),
    }
}

/// A shift that brings in zeros, and gives zero from the width on.
fn shift_out<'b>(x: Val<'b>, by: Val<'b>, shift: fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    let width = i64::from(x.elem().bits());
    if width < 64 {
        return by.cmp_unsigned(Cmp::Lt, width).select(shift(x, by), 0);
    }
    // LLVM 22 makes that one PTX shift, which sees only the low 32 bits of the count. Two shifts by
    // at most half the width need no select.
    let by = by.map("arith.minui", &[x.b.int(by.ty, width)]);
    let half = by.shr_unsigned(1);
    shift(shift(x, half), by - half)
}

/// `Div` or `Rem`. Where the instruction would trap, it divides by 1, which is also right for the
/// least value over −1.
fn divide<'b>(op: ScalarOp, signed: bool, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let by_zero = y.cmp(Cmp::Eq, 0);
    let least = 1i64 << (x.elem().bits() - 1);
    let traps = if signed {
        by_zero | (y.cmp(Cmp::Eq, -1) & x.cmp(Cmp::Eq, least))
    } else {
        by_zero
    };
    let divisor = traps.select(x.b.int(y.ty, 1), y);
    if op == Div {
        by_zero.select(
            x.b.int(x.ty, -1),
            if signed {
                x / divisor
            } else {
                x.map("arith.divui", &[divisor])
            },
        )
    } else {
        by_zero.select(
            x,
            if signed {
                x % divisor
            } else {
                x.map("arith.remui", &[divisor])
            },
        )
    }
}

/// Squares and multiplies. For a base of ±1 only the exponent's lowest bit counts, so a negative
/// one needs no care.
fn power<'b>(signed: bool, base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let b = base.b;
    let lanes = base.lanes().max(exponent.lanes());
    let bits = [0, base.elem().bits().into(), 1].map(|bound| b.i64(bound));
    let initial = [b.int(base.elem().times(lanes), 1), base, exponent];
    let result = b.for_loop(bits, &initial, |_, carried| {
        let [result, square, rest] = [carried[0], carried[1], carried[2]];
        vec![
            (rest & 1).cmp(Cmp::Ne, 0).select(result * square, result),
            square * square,
            rest.shr_unsigned(1),
        ]
    })[0];
    if !signed {
        return result;
    }
    (exponent.cmp(Cmp::Ge, 0) | base.cmp(Cmp::Eq, 1) | base.cmp(Cmp::Eq, -1)).select(result, 0)
}
