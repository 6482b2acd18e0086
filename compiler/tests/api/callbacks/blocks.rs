//! Closures on each device's block.

use irc::ndarray::{ArrayD, Axis};
use irc::prelude::*;

use super::{Log, compilers, counting};
use crate::support::values;

fn grid(compiler: &Compiler, shape: [usize; 2], sharding: [&str; 2]) -> DeviceArray {
    let u = compiler.array_from_fn(shape, sharding, |[i, j]| (10 * i + j) as f64);
    u.unwrap()
}

/// The ends of some ranges, as a log holds them.
fn ends(ranges: &[std::ops::Range<usize>]) -> Vec<f64> {
    let ends = ranges.iter().flat_map(|range| [range.start, range.end]);
    ends.map(|end| end as f64).collect()
}

#[test]
fn a_closure_sees_each_shard_and_where_it_lies() {
    for compiler in compilers() {
        // The second shape leaves some devices nothing.
        for shape in [[7, 5], [2, 1]] {
            let log = Log::default();
            let seen = log.clone();
            let rows = Callback::effect(move |(u, scale): (HostBlock, HostBlock)| {
                assert_eq!(u.global_shape(), shape);
                seen.push(ends(&u.ranges()));
                let first_row = u.ranges()[0].start;
                let rows = ArrayD::from_shape_fn(u.shape(), |at| (first_row + at[0]) as f64);
                Ok(u.to_ndarray::<f64>()? - scale.to_scalar::<f64>()? * rows)
            });
            let rows = rows.per_block([0, 1]);
            let f = compiler.jit(move |(u, scale): (Array, Array)| rows.call((u, scale), u));
            let u = grid(&compiler, shape, ["x", "y"]);
            let columns = f.call((&u, 10.0)).unwrap();

            let row: Vec<_> = (0..shape[1]).map(|j| j as f64).collect();
            assert_eq!(values(&columns), row.repeat(shape[0]));
            assert_eq!(columns.sharding(), u.sharding());
            let shard = |rank| ends(&u.shard_ranges(rank).unwrap());
            let shards: Vec<_> = compiler.local_ranks().flat_map(shard).collect();
            assert_eq!(log.take(), shards);
        }
    }
}

#[test]
fn other_axes_are_whole_and_a_block_runs_once_for_its_replicas() {
    for compiler in compilers() {
        let log = Log::default();
        let seen = log.clone();
        let sums = Callback::pure(move |u: HostBlock| {
            seen.push(ends(&u.ranges()));
            Ok(u.to_ndarray::<f64>()?.sum_axis(Axis(1)))
        });
        let sums = sums.per_block([0]);
        let f = compiler.jit(move |u: Array| sums.call(u, u.slice(s![.., 0])));
        let result = f.call(grid(&compiler, [5, 3], ["x", "y"])).unwrap();

        let wanted = [3.0, 33.0, 63.0, 93.0, 123.0];
        let mut runs = Vec::new();
        for rank in compiler.local_ranks() {
            let rows = result.shard_ranges(rank).unwrap().remove(0);
            let shard = result.shard::<f64>(rank).unwrap();
            assert_eq!(shard.as_slice().unwrap(), &wanted[rows.clone()]);
            if rank % compiler.mesh()[1].1 == 0 {
                runs.extend(ends(&[rows, 0..3]));
            }
        }
        assert_eq!(log.take(), runs);
    }
}

#[test]
fn arguments_that_are_split_differently_get_matching_blocks() {
    let add = Callback::pure(|(a, b): (HostBlock, HostBlock)| {
        assert_eq!(a.ranges(), b.ranges());
        Ok(a.to_ndarray::<f64>()? + b.to_ndarray::<f64>()?)
    });
    for compiler in compilers() {
        let add = add.clone().per_block([0, 1]);
        let f = compiler.jit(move |(a, b): (Array, Array)| add.call((a, b), a));
        let a = grid(&compiler, [5, 4], ["x", "_"]);
        let b = grid(&compiler, [5, 4], ["y", "x"]);
        let twice: Vec<_> = values(&a).iter().map(|x| 2.0 * x).collect();
        assert_eq!(values(&f.call((a, b)).unwrap()), twice);
    }
}

#[test]
fn a_stencil_gets_its_halos_around_a_closure() {
    let negate = Callback::pure(|u: HostBlock| Ok(-u.to_ndarray::<f64>()?)).per_block([0, 1]);
    let smooth = |u: Array| u.roll(1, 0) + u.roll(-1, 1) - u;
    for compiler in compilers() {
        let negate = negate.clone();
        let f = compiler.jit(move |u: Array| {
            let called = repeat(5, u, |u| smooth(negate.call(smooth(u), u)));
            (called, repeat(5, u, |u| smooth(-smooth(u))))
        });
        let (called, compiled) = f.call(grid(&compiler, [13, 9], ["x", "y"])).unwrap();
        assert_eq!(values(&called), values(&compiled));
    }
}

#[test]
fn split_lanes_of_a_pure_closure_run_where_they_lie() {
    for compiler in compilers() {
        let log = Log::default();
        let seen = log.clone();
        let halve = Callback::pure(move |x: HostBlock| {
            seen.push(x.to_vec()?);
            Ok(x.to_scalar::<f64>()? / 2.0)
        });
        let f = compiler.jit(vmap(move |x: Array| halve.call(x, x)));
        let x = compiler
            .array_from_fn([7], ["x*y"], |[i]| i as f64)
            .unwrap();
        assert_eq!(
            values(&f.call(&x).unwrap()),
            [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0]
        );
        let shard = |rank| x.shard::<f64>(rank).unwrap();
        let local: Vec<_> = compiler.local_ranks().flat_map(shard).collect();
        assert_eq!(log.take(), local);
    }
}

#[test]
fn inside_shard_map_each_device_runs_the_closure() {
    for compiler in compilers() {
        let log = Log::default();
        let write = log.writer();
        let reverse = Callback::pure(|x: HostBlock| {
            Ok(x.to_ndarray::<f64>()?.slice_move(irc::ndarray::s![..;-1]))
        });
        let blocks = [["x*y"].into()];
        let f = compiler.jit(shard_map(&blocks, &blocks, move |x: Array| {
            let rank = axis_index("x") * axis_size("y") as i64 + axis_index("y");
            write(Array::scalar(-1.0));
            if_else((rank % 2).equal(0), || write(rank), || ());
            reverse.call(x, x)
        }));
        let count = 2 * compiler.device_count();
        let swapped: Vec<_> = (0..count).map(|i| ((i ^ 1) + 1) as f64).collect();
        assert_eq!(
            values(&f.call(counting(&compiler, count)).unwrap()),
            swapped
        );

        let greetings = compiler.local_ranks().map(|_| -1.0);
        let even = compiler.local_ranks().filter(|rank| rank % 2 == 0);
        let wanted: Vec<_> = greetings.chain(even.map(|rank| rank as f64)).collect();
        assert_eq!(log.take(), wanted);
    }
}

#[test]
fn vmap_inside_and_outside_shard_map() {
    for compiler in compilers() {
        let log = Log::default();
        let write = log.writer();
        let f = compiler.jit(move |u: Array| {
            let blocks = [["x*y"].into()];
            vmap(shard_map(&blocks, &[], vmap(&write)))(u)
        });
        let columns = 2 * compiler.device_count();
        f.call(grid(&compiler, [2, columns], ["_", "x"])).unwrap();
        let block = |rank: usize| [0, 1, 10, 11].map(|cell| (2 * rank + cell) as f64);
        let wanted: Vec<_> = compiler.local_ranks().flat_map(block).collect();
        assert_eq!(log.take(), wanted);
    }
}
