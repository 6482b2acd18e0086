//! Hands a call to a backend that has its own implementation of the routine.
//!
//! Every device runs it on its own shards, replicas too, so nothing is sent.

use irc_ir::Result;
use irc_ir::schedule::{ArrayId, Call};
use itertools::izip;

use super::Loaded;
use super::slots::Slots;
use crate::backend::{Backend, NativeCall, Shard};
use crate::runtime::Member;

/// The outputs have their buffers already.
pub(super) fn run(
    program: &Loaded,
    backend: &mut dyn Backend,
    slots: &Slots,
    call: &Call,
) -> Result<()> {
    for member in program.runtime.members() {
        let part = call.domain.owned(&program.schedule().mesh, member.rank);
        if part.is_empty() {
            continue;
        }
        let lanes = &part.shape()[..call.op.lanes.len()];
        let shards = |arrays: &[ArrayId]| {
            let shard = |&array| over_lanes(shard(program, slots, array, member), lanes);
            arrays.iter().map(shard).collect()
        };
        let native = NativeCall {
            routine: &call.op.routine,
            kernels: &program.kernels,
            lanes: lanes.len(),
            args: shards(&call.inputs),
            results: shards(&call.outputs),
        };
        let pool = program.runtime.devices().pool(member.device);
        backend.call(member.device, &native, pool)?;
    }
    Ok(())
}

fn shard(program: &Loaded, slots: &Slots, array: ArrayId, member: Member) -> Shard {
    let schedule = program.schedule();
    let decl = schedule.array(array);
    let owned = decl.partition().owned(&schedule.mesh, member.rank);
    let first = decl.layout.origin(&owned) + decl.layout.offset(&owned.start());
    Shard {
        dtype: decl.ty.dtype,
        start: slots[array][member.shard].address().offset(first),
        shape: owned.shape(),
        strides: decl.layout.strides.clone(),
    }
}

/// Repeats an operand that the lanes along an axis share.
fn over_lanes(mut shard: Shard, lanes: &[i64]) -> Shard {
    for (extent, stride, &count) in izip!(&mut shard.shape, &mut shard.strides, lanes) {
        if *extent != count {
            *extent = count;
            *stride = 0;
        }
    }
    shard
}
