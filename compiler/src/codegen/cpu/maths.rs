//! Calls to the C library's maths functions.
//!
//! The widths of one function in glibc's libmvec differ in the last bit. So that an element's value
//! does not depend on where a box is cut, every call is made at the machine's full width, also for
//! a scalar.

use std::hash::Hash;

use irc_ir::ScalarOp::{self, *};
use irc_runtime::maths;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::codegen::mlir::{Elem, Val};

const VECTOR_OPS: [ScalarOp; 12] = [
    Cbrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Tanh, Erf, Pow, Atan2,
];

/// The vector routines that this system has, for one width.
pub(super) struct Library(FxHashMap<(ScalarOp, Elem), String>);

impl Library {
    /// `abi` is the letter for the instruction set in the vector function ABI.
    pub fn find(abi: char, vector_bytes: usize) -> Self {
        let name = |(op, elem): (ScalarOp, Elem)| {
            let lanes = vector_bytes / elem.bytes() as usize;
            let params = "v".repeat(op.arity());
            (
                (op, elem),
                format!("_ZGV{abi}N{lanes}{params}_{}", scalar_name(op, elem)),
            )
        };
        let names = VECTOR_OPS
            .into_iter()
            .cartesian_product([Elem::F32, Elem::Float(64)])
            .map(name);
        let exists = |(_, name): &(_, String)| maths::address(name).is_some();
        Self(names.filter(exists).collect())
    }

    /// What compiled code depends on: which routines there are, and the release with which LLVM
    /// folds calls on constants.
    pub fn identity(self) -> impl Hash {
        let routines = self.0.into_values().sorted().collect_vec();
        (routines, maths::release())
    }
}

fn scalar_name(op: ScalarOp, elem: Elem) -> String {
    let stem = if op == Rem {
        "fmod".to_owned()
    } else {
        op.to_string()
    };
    if elem == Elem::F32 { stem + "f" } else { stem }
}

impl Library {
    /// `vector_bytes` is the width that the library was found for.
    pub fn call<'b>(&self, op: ScalarOp, args: &[Val<'b>], vector_bytes: usize) -> Val<'b> {
        let b = args[0].b;
        let elem = args[0].elem();
        let lanes = args[0].lanes();
        let Some(name) = self.0.get(&(op, elem)) else {
            let name = scalar_name(op, elem);
            let call = |lane| {
                b.call(
                    &name,
                    &args.iter().map(|arg| arg.lane(lane)).collect_vec(),
                    elem.into(),
                )
            };
            return Val::from_lanes(&(0..lanes).map(call).collect_vec());
        };
        let width = vector_bytes / elem.bytes() as usize;
        // Spare lanes repeat real ones, as a zero might take the routine's slow path.
        let piece = |arg: &Val<'b>, first: usize| match lanes {
            1 => arg.splat(width),
            _ if lanes == width => *arg,
            _ => arg.shuffle(*arg, (first..first + width).map(|lane| lane % lanes)),
        };
        let call = |first| {
            b.call(
                name,
                &args.iter().map(|arg| piece(arg, first)).collect_vec(),
                elem.times(width),
            )
        };
        let joined = (0..lanes)
            .step_by(width)
            .map(call)
            .tree_reduce(|a, b| a.shuffle(b, 0..2 * a.lanes()));
        joined.expect("there is a lane").slice(0, lanes)
    }
}
