//! Several meshes on four devices. `processes` runs these again under MPI and on simulated GPUs.

use irc::ndarray::{Array2, Slice};
use irc::prelude::*;
use itertools::iproduct;

use crate::support::{builder, two_by_two, values};

fn is_under_mpi(compiler: &Compiler) -> bool {
    compiler.local_ranks().len() < compiler.device_count()
}

fn table() -> Array2<f64> {
    Array2::from_shape_fn((7, 5), |(i, j)| (10 * i + j) as f64)
}

/// Meshes of each size, with shardings that are uneven, replicated or both.
fn placements(all: &Compiler) -> Vec<(Compiler, Sharding)> {
    let line = all.with_mesh([("z", 4)]).unwrap();
    let pair = all.with_mesh([("p", 2)]).unwrap();
    let last = all.local(all.local_ranks().end - 1).unwrap();
    let placements: [(_, &[&str]); 9] = [
        (all, &["x", "y"]),
        (all, &["x*y"]),
        (all, &["_", "y"]),
        (&line, &["z"]),
        (&line, &["_", "z"]),
        (&line, &[]),
        (&pair, &["p"]),
        (&pair, &["_", "p"]),
        (&last, &[]),
    ];
    Vec::from(placements.map(|(compiler, dims)| (compiler.clone(), dims.into())))
}

#[track_caller]
fn assert_shards_hold(compiler: &Compiler, array: &DeviceArray, whole: &Array2<f64>) {
    for rank in compiler.local_ranks() {
        let ranges = array.shard_ranges(rank).unwrap();
        let part = whole.slice_each_axis(|axis| Slice::from(ranges[axis.axis.index()].clone()));
        assert_eq!(array.shard::<f64>(rank).unwrap(), part.into_dyn());
    }
}

#[test]
fn an_array_passes_between_any_two_shardings() {
    let placements = placements(&two_by_two());
    let tables = [table(), Array2::ones((1, 2)), Array2::ones((0, 3))];
    for (whole, (source, from), (target, to)) in iproduct!(&tables, &placements, &placements) {
        let array = source.array(whole, from).unwrap();
        let moved = target.transfer(&array, to).unwrap();
        assert_eq!(moved.sharding(), *to);
        assert_shards_hold(target, &moved, whole);
        assert_eq!(moved.to_ndarray::<f64>().unwrap(), whole.view().into_dyn());
    }
}

#[test]
fn results_pass_from_the_programs_of_one_mesh_to_those_of_the_next() {
    let all = two_by_two();
    let mut u = all.array(&table(), []).unwrap();
    let mut expected = table();
    for (compiler, sharding) in placements(&all) {
        let kept = u.clone();
        let before = values(&kept);
        let shift = compiler.jit(|u: Array| u.roll(1, 0) + u.roll(-1, 1));
        u = shift
            .call(compiler.transfer(&u, sharding).unwrap())
            .unwrap();
        expected = Array2::from_shape_fn((7, 5), |(i, j)| {
            expected[[(i + 6) % 7, j]] + expected[[i, (j + 1) % 5]]
        });
        assert_shards_hold(&compiler, &u, &expected);
        assert_eq!(values(&kept), before);
        let total = compiler.jit(Array::sum).call(&u).unwrap();
        assert_eq!(values(&total), [expected.sum()]);
        let everywhere = all.transfer(&total, []).unwrap();
        assert_eq!(values(&everywhere), [expected.sum()]);
    }
}

#[test]
fn each_rank_works_alone_on_its_shard() {
    let all = two_by_two();
    // A stencil leaves its result with ghost cells and padded rows.
    let smooth = all.jit(|u: Array| repeat(2, u, |u| u.roll(1, 1) + u.roll(-1, 0)));
    let u = smooth
        .call(all.array(&table(), ["x", "y"]).unwrap())
        .unwrap();
    let before = u.to_ndarray::<f64>().unwrap();

    let work = |rank| {
        let local = all.local(rank).unwrap();
        let mut shard = u.local_shard(rank).unwrap();
        assert_eq!(
            shard.to_ndarray::<f64>().unwrap(),
            u.shard::<f64>(rank).unwrap()
        );
        // Ranks compile different programs, and call them a different number of times.
        let raise = local.jit(move |block: Array| block + 100.0 * rank as f64);
        for _ in 0..rank {
            shard = raise.call(shard).unwrap();
        }
        shard
    };
    let shards = all.local_ranks().map(work);
    let raised = all
        .array_from_local_shards([7, 5], ["x", "y"], shards)
        .unwrap();

    let expected = Array2::from_shape_fn((7, 5), |(i, j)| {
        let rank = 2 * (i / 4) + j / 3;
        before[[i, j]] + (100 * rank * rank) as f64
    });
    assert_eq!(raised.to_ndarray::<f64>().unwrap(), expected.into_dyn());
    assert_eq!(u.to_ndarray::<f64>().unwrap(), before);
}

#[test]
fn a_shard_outlives_its_array_and_is_not_overwritten_with_it() {
    let all = two_by_two();
    let u = all.array(&[1.0, 2.0, 3.0, 4.0], ["x*y"]).unwrap();
    let rank = all.local_ranks().start;
    let shard = u.local_shard(rank).unwrap();
    let zeroed = all
        .jit(|u: Array| u.with_slice(s![..3], 0.0) * 2.0)
        .call(u)
        .unwrap();
    assert_eq!(values(&zeroed), [0.0, 0.0, 0.0, 8.0]);
    drop(zeroed);
    assert_eq!(values(&shard), [rank as f64 + 1.0]);
}

/// The ghost cells of `weights` are filled once, before the loop.
#[test]
fn a_closure_s_stencil_on_a_shard_spares_the_ghost_cells_of_its_array() {
    let all = two_by_two();
    let rank = all.local_ranks().start;
    let neighbours = |u: Array| u.roll(1, 0) + u.roll(-1, 0);
    let alone = all.with_mesh([("x", 1)]).unwrap();
    let stencil = alone.jit(neighbours);
    let weights = all.array_from_fn([8], ["x*y"], |[i]| i as f64).unwrap();

    let shared = weights.clone();
    let disturb = Callback::pure(move |x: HostBlock| {
        if rank == 0 {
            let shard = alone.transfer(&shared.local_shard(0)?, ["x"])?;
            assert_eq!(values(&stencil.call(shard)?), [2.0, 0.0]);
        }
        Ok(x.to_ndarray::<f64>()?)
    });
    let accumulate = all.jit(move |w: Array| {
        repeat(2, w, |u| {
            let u = disturb.call(u, u);
            u * neighbours(w)
        })
    });
    let expected = (0..8).map(|i| f64::from(i) * f64::from((i + 1) % 8 + (i + 7) % 8).powi(2));
    assert_eq!(
        values(&accumulate.call(&weights).unwrap()),
        Vec::from_iter(expected)
    );
}

#[test]
fn teams_of_ranks_work_apart() {
    let all = two_by_two();
    let pair = all.with_mesh([("p", 2)]).unwrap();
    let team = all.local_ranks().start / 2;
    let u = pair
        .array_from_fn([6, 4], ["p"], |[i, _]| (i + team) as f64)
        .unwrap();
    let rotate = pair.jit(move |u: Array| repeat(1 + team, u, |u| u.roll(1, 0)).shard(["_", "p"]));
    let expected = Array2::from_shape_fn((6, 4), |(i, _)| ((i + 5 - team) % 6 + team) as f64);
    let rotated = rotate.call(u).unwrap();
    assert_shards_hold(&pair, &rotated, &expected);
    let has_last = pair.local_ranks().contains(&1);
    let scattered = pair
        .scatter(1, has_last.then_some(&expected), ["p"])
        .unwrap();
    assert_eq!(values(&scattered), values(&rotated));
}

#[test]
fn an_array_of_another_mesh_is_refused_with_advice() {
    let all = two_by_two();
    let line = all.with_mesh([("z", 4)]).unwrap();
    let negate = line.jit(|u: Array| -u);
    let foreign = [["x"], ["_"]].map(|sharding| all.array(&[1.0; 4], sharding).unwrap());
    // A second round finds code for arrays that are cut alike.
    for sharding in [["z"], ["_"]] {
        for array in &foreign {
            let error = negate.call(array).unwrap_err();
            assert!(error.help().unwrap().contains("transfer"), "{error}");
        }
        let twin = all.with_mesh([("z", 4)]).unwrap();
        let result = negate.call(twin.array(&[1.0; 4], sharding).unwrap());
        assert_eq!(values(&result.unwrap()), [-1.0; 4]);
    }
    let stranger = builder().mesh([("z", 4)]).build().unwrap();
    let error = stranger.transfer(&foreign[0], ["z"]).unwrap_err();
    assert!(error.message().contains("other devices"), "{error}");
}

#[test]
fn a_mesh_must_fit_its_devices_and_shards_their_places() {
    let all = two_by_two();
    let refusal = |error: irc::Error| error.message().to_owned();
    assert!(refusal(all.with_mesh([("x", 5)]).unwrap_err()).contains("more than the 4 open"));
    assert!(refusal(all.local(4).unwrap_err()).contains("no rank 4"));
    assert_eq!(all.with_mesh([("x", 3)]).is_err(), is_under_mpi(&all));

    let u = all.array(&[1.0; 8], ["x*y"]).unwrap();
    let shards = || all.local_ranks().map(|rank| u.local_shard(rank).unwrap());
    let too_short = all.array_from_local_shards([12], ["x*y"], shards());
    assert!(refusal(too_short.unwrap_err()).contains("is f64[3], not f64[2]"));
    let too_few = all.array_from_local_shards([8], ["x*y"], shards().skip(1));
    assert!(refusal(too_few.unwrap_err()).contains("of the shards, but gives"));
    let not_local = all.array_from_local_shards([8], [], all.local_ranks().map(|_| u.clone()));
    assert!(refusal(not_local.unwrap_err()).contains("not on that rank's device alone"));
}
