//! The limits on a program's size, and the check that inlining its calls stays within them.
//!
//! A few lines of calls can stand for any number of ops, so each function is measured once, before
//! anything is built.

use rustc_hash::FxHashMap;

use super::text::{ModuleOp, Operation, Region};
use crate::program::MAX_NESTING;
use irc_ir::{Error, Result, ensure};

/// Regions and calls inside one another.
const MAX_DEPTH: usize = 128;

/// Ops, with calls inlined.
const MAX_OPS: usize = 1 << 20;

/// The bytes by which inlining may lengthen the text. It bounds the copies of constants.
const MAX_GROWTH: usize = 1 << 28;

/// Values made for those ops: one convolution can make thousands.
pub const MAX_VALUES: usize = 1 << 22;

/// Scalar ops in the body of a reduction or scatter.
pub const MAX_TERMS: usize = 1 << 10;

/// The elements of a window that is unrolled. A larger one is gathered.
pub const MAX_TAPS: i64 = 256;

/// The devices in a replica group that is not whole mesh axes.
pub const MAX_IRREGULAR_GROUP: usize = 64;

pub fn too_nested() -> Error {
    Error::unsupported(format!("regions nest past the limit of {MAX_NESTING}"))
}

fn too_deep() -> Error {
    Error::unsupported(format!(
        "regions and calls nest past the limit of {MAX_DEPTH}"
    ))
}

/// Checks that `main` and all that it calls exist, do not recurse, and are within the limits once
/// inlined.
pub fn check(program: &ModuleOp) -> Result<()> {
    Measure {
        program,
        sizes: FxHashMap::default(),
    }
    .region(&program.main()?.body, 0)
    .map(drop)
}

#[derive(Clone, Copy, Default)]
struct Size {
    ops: usize,
    bytes: usize,
    depth: usize,
    /// The depth in regions alone, which remains once calls are inlined.
    nesting: usize,
}

struct Measure<'a> {
    program: &'a ModuleOp<'a>,
    /// `None` while a function is being measured.
    sizes: FxHashMap<&'a str, Option<Size>>,
}

impl<'a> Measure<'a> {
    fn region(&mut self, region: &'a Region<'a>, depth: usize) -> Result<Size> {
        let mut total = Size {
            bytes: region.params.len(),
            ..Size::default()
        };
        for op in &region.ops {
            self.add(&mut total, op, depth)
                .map_err(|error| error.at(&op.start.loc()))?;
        }
        Ok(total)
    }

    fn add(&mut self, total: &mut Size, op: &'a Operation<'a>, depth: usize) -> Result<()> {
        if depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        let mut nested = op
            .regions
            .iter()
            .map(|region| self.region(region, depth + 1))
            .collect::<Result<Vec<_>>>()?;
        if let Some(callee) = op.callee()? {
            nested.push(self.function(callee, depth + 1)?);
        }
        total.ops += 1 + nested.iter().map(|size| size.ops).sum::<usize>();
        total.bytes += op.own_bytes() + nested.iter().map(|size| size.bytes).sum::<usize>();
        total.depth = nested
            .iter()
            .map(|size| size.depth + 1)
            .fold(total.depth, usize::max);
        if depth + total.depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        // A `case` becomes a balanced tree of two-way branches.
        let levels = if op.regions.is_empty() {
            0
        } else {
            op.regions.len().next_power_of_two().ilog2().max(1)
        };
        total.nesting = nested
            .iter()
            .map(|size| size.nesting + levels as usize)
            .fold(total.nesting, usize::max);
        if total.nesting > MAX_NESTING {
            return Err(too_nested());
        }
        ensure!(
            total.ops <= MAX_OPS,
            Unsupported: "with its calls inlined, the program is past the limit of {MAX_OPS} ops"
        );
        ensure!(
            total.bytes <= self.program.bytes + MAX_GROWTH,
            Unsupported: "inlining its calls lengthens the program past the limit of {} MiB",
            MAX_GROWTH >> 20
        );
        Ok(())
    }

    fn function(&mut self, name: &'a str, depth: usize) -> Result<Size> {
        if let Some(&size) = self.sizes.get(name) {
            return size.ok_or_else(|| {
                Error::unsupported(format!(
                    "@{name} calls itself, and recursion is not supported"
                ))
            });
        }
        self.sizes.insert(name, None);
        let size = self.region(&self.program.function(name)?.body, depth)?;
        self.sizes.insert(name, Some(size));
        Ok(size)
    }
}
