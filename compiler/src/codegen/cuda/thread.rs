//! What a GPU thread can do beyond arithmetic: learn its place, and talk to its warp and block.

pub(super) use irc_ir::schedule::pipeline::WARP;

use crate::codegen::mlir::{Builder, Elem, Val};

/// The threads of a block, unless a kernel has a reason for more.
pub(super) const BLOCK: i64 = 256;
/// The bytes of the widest load or store.
pub(super) const WIDEST_ACCESS: i64 = 16;

pub(super) const GLOBAL: u32 = 1;
pub(super) const SHARED: u32 = 3;

/// One of `gpu.thread_id`, `gpu.block_id` and `gpu.grid_dim` along `x` or `y`, as `i32`.
pub(super) fn coordinate<'b>(b: &'b Builder<'b>, op: &str, axis: char) -> Val<'b> {
    let dimension = b.attr(&format!("#gpu<dim {axis}>"));
    b.value(op, &[], Elem::Index, &[("dimension", dimension)])
        .convert("arith.index_cast", Elem::I32)
}

/// The quotient and remainder of an `i32` by a word that [`irc_runtime::cuda::Divisor`] made.
pub(super) fn divide<'b>(number: Val<'b>, word: Val<'b>) -> (Val<'b>, Val<'b>) {
    let divisor = word.resize(Elem::I32, false);
    let shift = -(divisor - 1).map("math.ctlz", &[]) + 63;
    let product = number.resize(Elem::I64, false) * word.shr_unsigned(32);
    let quotient = product
        .shr_unsigned(shift.resize(Elem::I64, false))
        .resize(Elem::I32, false);
    (quotient, number - quotient * divisor)
}

pub(super) fn global_pointer(address: Val<'_>) -> Val<'_> {
    address.convert("llvm.inttoptr", Elem::Ptr(GLOBAL))
}

/// The address of a variable of the module, which is declared if need be.
pub(super) fn variable<'b>(b: &'b Builder<'b>, name: &str, space: u32, bytes: i64) -> Val<'b> {
    let attrs = [
        ("global_type", b.attr(&format!("!llvm.array<{bytes} x i8>"))),
        ("linkage", b.attr("#llvm.linkage<internal>")),
        ("addr_space", b.int_attr(Elem::I32, space.into())),
        ("alignment", b.int_attr(Elem::I64, WIDEST_ACCESS)),
    ];
    b.declare("llvm.mlir.global", name, &attrs);
    b.value(
        "llvm.mlir.addressof",
        &[],
        Elem::Ptr(space),
        &[("global_name", b.symbol_attr(name))],
    )
}

/// An array in a block's shared memory.
#[derive(Clone, Copy)]
pub(super) struct Shared<'b> {
    pub start: Val<'b>,
    pub elem: Elem,
}

impl<'b> Shared<'b> {
    /// `at` is a multiple of `lanes`.
    pub fn load(self, at: Val<'b>, lanes: usize) -> Val<'b> {
        let align = (self.elem.bytes() * lanes as i64).min(WIDEST_ACCESS);
        self.start
            .offset(self.elem, at)
            .load(self.elem.times(lanes), align)
    }

    pub fn store(self, at: Val<'b>, value: Val<'b>) {
        self.start
            .offset(self.elem, at)
            .store(value, self.elem.bytes());
    }
}

/// Every thread of the block must reach it.
pub(super) fn barrier<'b>(b: &'b Builder<'b>) {
    b.effect("gpu.barrier", &[], &[]);
}

/// The lane whose value a [`shuffle`] takes.
#[derive(Clone, Copy)]
pub(super) enum Lane<'b> {
    /// This lane's number with these bits flipped.
    Xor(i64),
    /// So many lanes lower, or this lane if there is none.
    Below(i64),
    /// Likewise higher.
    Above(i64),
    Numbered(Val<'b>),
}

/// Another lane's scalar. Every lane of the warp must reach it.
pub(super) fn shuffle<'b>(value: Val<'b>, source: Lane<'b>) -> Val<'b> {
    let b = value.b;
    let (mode, operand) = match source {
        Lane::Xor(bits) => ("xor", b.int(Elem::I32, bits)),
        Lane::Below(lanes) => ("up", b.int(Elem::I32, lanes)),
        Lane::Above(lanes) => ("down", b.int(Elem::I32, lanes)),
        Lane::Numbered(lane) => ("idx", lane),
    };
    let bits = value.to_bits();
    let half = |shift: i64| {
        let half = if shift == 0 {
            bits
        } else {
            bits.shr_unsigned(shift)
        }
        .resize(Elem::I32, false);
        let operands = [half, operand, b.int(Elem::I32, WARP)];
        let results = [Elem::I32.into(), Elem::BOOL.into()];
        let attrs = [("mode", b.attr(&format!("#gpu<shuffle_mode {mode}>")))];
        b.op("gpu.shuffle", &operands, &results, &attrs, vec![])[0].resize(bits.elem(), false)
    };
    if bits.elem() == Elem::I64 {
        half(0) | half(32) << 32
    } else {
        half(0)
    }
    .bitcast(value.elem())
}

/// A bit for each lane where `condition` holds. Every lane of the warp must reach it.
pub(super) fn ballot(condition: Val<'_>) -> Val<'_> {
    let b = condition.b;
    let attrs = [("kind", b.attr("#nvvm<vote_sync_kind ballot>"))];
    b.value(
        "nvvm.vote.sync",
        &[b.int(Elem::I32, -1), condition],
        Elem::I32,
        &attrs,
    )
}

/// The least power of two that is at least `count`.
pub(super) fn round_up(count: i64) -> i64 {
    (count.max(1) as u64).next_power_of_two() as i64
}

/// The greatest power of two that is at most `count`, or 1.
pub(super) fn round_down(count: i64) -> i64 {
    1 << count.max(1).ilog2()
}

/// The pieces of `size` that cover `count`.
pub(super) fn pieces(count: i64, size: i64) -> i64 {
    (count + size - 1) / size
}
