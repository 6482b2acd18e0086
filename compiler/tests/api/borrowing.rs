//! Shards in place, and the caller's own buffers.

use irc::ndarray::{Ix1, Ix2, IxDyn};
use irc::prelude::*;

use crate::support::{two_by_two, values};

/// An array that has been through a stencil, so that its rows have gaps between them.
fn padded(compiler: &Compiler) -> (DeviceArray, Jit<Array, Array>) {
    let step = compiler.jit(|u: Array| u.roll(1, 0) + u.roll(1, 1));
    let u = compiler.array_from_fn([9, 11], ["x", "y"], |[i, j]| (11 * i + j) as f64);
    let u = step.call(u.unwrap()).unwrap();
    step.call(&u).unwrap();
    (u, step)
}

#[test]
fn a_view_is_the_shard_and_outlasts_a_call_that_moves_the_array() {
    let compiler = two_by_two();
    let (u, _) = padded(&compiler);
    let rank = compiler.local_ranks().last().unwrap();
    let copy = u.shard::<f64>(rank).unwrap();
    if compiler.target() == Target::Cuda {
        let shard = u.gpu_shard(rank).unwrap();
        assert_eq!(shard.shape(), copy.shape());
        assert!(shard.strides()[0] > shard.shape()[1] && shard.strides()[1] == 1);
        assert!(shard.address().is_multiple_of(8) && !shard.stream().is_null());
        assert!(
            u.view::<f64, Ix2>(rank)
                .unwrap_err()
                .message()
                .contains("GPU")
        );
        return;
    }
    let view = u.view::<f64, IxDyn>(rank).unwrap();
    assert!(!view.is_standard_layout() && u.gpu_shard(rank).is_err());
    let wider = compiler.jit(|u: Array| u.roll(3, 0) * u.roll(-2, 1));
    for _ in 0..3 {
        wider.call(wider.call(&u).unwrap()).unwrap();
    }
    assert_eq!(view, copy);
}

#[test]
fn a_change_reaches_the_next_call_and_no_clone() {
    let compiler = two_by_two();
    let (mut u, step) = padded(&compiler);
    let clone = u.clone();
    let before = values(&u);
    for rank in compiler.local_ranks() {
        if compiler.target() == Target::Cpu {
            u.view_mut::<f64, Ix2>(rank).unwrap().mapv_inplace(|x| -x);
            continue;
        }
        let shared = clone.gpu_shard(rank).unwrap().address();
        assert_ne!(u.gpu_shard_mut(rank).unwrap().address(), shared);
        let negated = -u.shard::<f64>(rank).unwrap();
        u.write_shard(rank, negated.as_slice().unwrap()).unwrap();
    }
    assert_eq!(values(&clone), before);
    let [ours, theirs] = [u, clone].map(|array| values(&step.call(array).unwrap()));
    assert!(ours.iter().zip(theirs).all(|(a, b)| *a == -b));
}

#[test]
fn an_array_with_one_owner_is_written_where_it_is() {
    let compiler = two_by_two();
    let (mut u, _) = padded(&compiler);
    let rank = compiler.local_ranks().start;
    if compiler.target() == Target::Cuda {
        let read = u.gpu_shard(rank).unwrap().address();
        assert_eq!(u.gpu_shard_mut(rank).unwrap().address(), read);
    } else {
        let read = u.view::<f64, Ix2>(rank).unwrap().as_ptr();
        assert_eq!(u.view_mut::<f64, Ix2>(rank).unwrap().as_ptr(), read);
    }
}

#[test]
fn slices_are_filled_and_read() {
    let compiler = two_by_two();
    let (mut u, _) = padded(&compiler);
    let mut all = vec![0.0; 99];
    u.read_into(&mut all).unwrap();
    assert_eq!(all, values(&u));

    let rank = compiler.local_ranks().start;
    let count = u.shard::<f64>(rank).unwrap().len();
    let given: Vec<_> = (0..count).map(|k| k as f64).collect();
    u.write_shard(rank, &given).unwrap();
    u.read_shard(rank, &mut all[..count]).unwrap();
    assert_eq!(all[..count], given);

    for (outcome, cause) in [
        (u.read_shard(rank, &mut all), "but the slice has 99"),
        (
            u.write_shard(rank, &vec![0_i64; count]),
            "holds f64, not i64",
        ),
        (u.write_shard(4, &given), "no rank 4"),
    ] {
        assert!(outcome.unwrap_err().message().contains(cause), "{cause}");
    }
}

#[test]
fn a_view_of_the_wrong_type_is_refused_and_an_empty_one_is_not() {
    let compiler = Compiler::builder()
        .target(Target::Cpu)
        .mesh([("x", 4)])
        .build()
        .unwrap();
    let u = compiler
        .array_from_fn([2, 3], ["x"], |[i, _]| i == 1)
        .unwrap();
    for rank in compiler.local_ranks() {
        let view = u.view::<bool, Ix2>(rank).unwrap();
        assert_eq!(
            view.iter().filter(|&&it| it).count(),
            if rank == 1 { 3 } else { 0 }
        );
        assert!(u.view::<u8, Ix2>(rank).is_err() && u.view::<bool, Ix1>(rank).is_err());
    }
}

#[test]
fn a_clone_with_one_shard_changed_has_ghost_cells_of_its_own() -> irc::Result<()> {
    let compiler = two_by_two();
    let pair = compiler.jit(|(a, b): (Array, Array)| a.roll(1, 0) * 10.0 + b.roll(1, 0));
    let a = compiler.array_from_fn([128, 2], ["x", "y"], |_| 1.0)?;
    // This gives `a` its margins.
    pair.call((&a, &a))?;
    let mut b = a.clone();
    for rank in compiler.local_ranks().filter(|&rank| rank >= 2) {
        b.write_shard(rank, &[3.0; 64])?;
    }
    assert_eq!(values(&pair.call((&a, &b))?)[..2], [13.0; 2]);
    Ok(())
}
