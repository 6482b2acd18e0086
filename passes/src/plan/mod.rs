//! From a sharded graph to a schedule for one target.

mod buffers;
mod fuse;
mod halos;
mod layouts;
mod updates;

use irc_ir::schedule::{ArrayDecl, ArrayId, Schedule, Target};
use irc_ir::{Error, Module, Result, Stage, verify};

use crate::Options;

/// The passes that follow those of [`optimize`](crate::optimize), in order.
pub const PLAN_PASSES: [&str; 3] = ["fuse", "insert-halos", "schedule"];

/// Plans a module that [`optimize`](crate::optimize) has made.
pub fn plan(module: &Module, target: Target, options: &Options) -> Result<Schedule> {
    plan_until(module, target, options, "schedule")
}

/// Stops after the pass named `last`, one of [`PLAN_PASSES`].
pub fn plan_until(
    module: &Module,
    target: Target,
    options: &Options,
    last: &str,
) -> Result<Schedule> {
    verify(module, Stage::Sharded).map_err(|faults| {
        Error::new(format!(
            "fuse needs propagate-sharding first: {}",
            faults[0]
        ))
    })?;
    let mut schedule = fuse::fuse(module, target);
    if last != "fuse" {
        halos::insert_halos(&mut schedule, options.time_tile);
    }
    if last == "schedule" {
        buffers::assign_buffers(&mut schedule);
        layouts::assign_layouts(&mut schedule);
        layouts::finish_kernels(&mut schedule);
    }
    schedule
        .verify()
        .map_err(|error| error.context(format!("compiler bug in {last}")))?;
    Ok(schedule)
}

fn declare(schedule: &mut Schedule, decl: ArrayDecl) -> ArrayId {
    schedule.arrays.push(decl);
    ArrayId(schedule.arrays.len() as u32 - 1)
}

/// The position of `item` in `list`, to which it is added if need be.
fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            list.push(item);
            list.len() - 1
        })
}
