//! Arrays and grids on four devices. `processes` runs these again under MPI and on simulated GPUs.

use irc::ndarray::{Array2, ArrayD, Dimension, Slice, arr0, array};
use irc::prelude::*;

use crate::support::{ROLE, builder, two_by_two, values};

fn table() -> Array2<i32> {
    Array2::from_shape_fn((5, 3), |(i, j)| (10 * i + j) as i32)
}

#[test]
fn every_way_in_meets_every_way_out() {
    let compiler = two_by_two();
    let table = table();
    let whole = table.clone().into_dyn();
    let has_last = compiler.local_ranks().contains(&3);
    let part = |ranges: &[std::ops::Range<usize>]| {
        whole
            .slice_each_axis(|axis| Slice::from(ranges[axis.axis.index()].clone()))
            .to_owned()
    };
    // The ranks that a test started share its folder.
    let folder = tempfile::tempdir().unwrap();
    let file = if std::env::var_os(ROLE).is_some() {
        "table.npy".into()
    } else {
        folder.path().join("table.npy")
    };
    compiler
        .array(&table, ["y", "x"])
        .unwrap()
        .save(&file)
        .unwrap();
    for sharding in [&["x", "y"][..], &["_", "y*x"], &["y"], &[]].map(Sharding::from) {
        let arrays = [
            compiler.array(table.t().to_owned().t(), &sharding),
            compiler.array_from_slice([5, 3], &sharding, table.as_slice().unwrap()),
            compiler.array_from_fn([5, 3], &sharding, |index| table[index]),
            compiler.array_from_shards([5, 3], &sharding, |_, ranges| part(ranges)),
            compiler.scatter(3, has_last.then_some(&table), &sharding),
            compiler.load_npy(&file, &sharding),
        ];
        for array in arrays.map(Result::unwrap) {
            assert_eq!(array.ty(), ArrayType::new(DType::I32, [5, 3], &sharding));
            assert_eq!(array.to_ndarray::<i32>().unwrap(), whole);
            assert_eq!(
                array.gather::<i32>(3).unwrap().as_ref(),
                has_last.then_some(&whole)
            );
            for rank in compiler.local_ranks() {
                assert_eq!(
                    array.shard::<i32>(rank).unwrap(),
                    part(&array.shard_ranges(rank).unwrap())
                );
            }
        }
    }
}

#[test]
fn scalars_empty_arrays_and_flags_travel() {
    let compiler = two_by_two();
    assert_eq!(
        compiler
            .scatter(0, Some(&arr0(7u8)), [])
            .unwrap()
            .gather(0)
            .unwrap()
            .map_or(7u8, |a| a[[]]),
        7
    );
    assert_eq!(
        compiler
            .array_from_fn([0, 3], ["x", "y"], |_| 1.0)
            .unwrap()
            .to_ndarray::<f64>()
            .unwrap()
            .shape(),
        [0, 3]
    );
    assert_eq!(
        compiler
            .array(&[true, false, true], ["x"])
            .unwrap()
            .to_vec::<bool>()
            .unwrap(),
        [true, false, true]
    );
    assert_eq!(compiler.describe_devices().unwrap().len(), 4);
}

#[test]
fn an_automatic_mesh_has_the_devices_at_hand() {
    // Only with a role are there ranks or GPUs.
    let side = if std::env::var_os(ROLE).is_some() {
        2
    } else {
        1
    };
    assert_eq!(
        builder().auto_mesh(["x", "y"]).build().unwrap().mesh(),
        [("x", side), ("y", side)]
    );
}

#[test]
fn one_rank_s_failure_is_everyone_s() {
    let compiler = two_by_two();
    let error = compiler
        .array_from_shards([4], ["x*y"], |rank, _| {
            ArrayD::<f32>::zeros(vec![1 + rank / 3])
        })
        .unwrap_err();
    assert!(
        error
            .message()
            .ends_with("the shard of rank 3 has the shape [1], not [2]"),
        "{error}"
    );
    let error = compiler.scatter(1, None::<&[f32]>, ["x"]).unwrap_err();
    assert_eq!(
        error.message(),
        "rank 1 is the root, but has no data to scatter"
    );
}

#[test]
fn only_an_array_that_is_given_up_is_overwritten() {
    let compiler = two_by_two();
    let step =
        compiler.jit(|(u, k): (Array, Array)| (u.roll(1, 0) + k).with_slice(s![0], u.slice(s![0])));
    let start = compiler.array(&[1.0, 2.0, 3.0, 4.0, 5.0], ["x*y"]).unwrap();
    let once = step.call((&start, 10.0)).unwrap();
    let twice = step.call((once.clone(), 100.0)).unwrap();
    let thrice = step.call((twice, 1000.0)).unwrap();
    assert_eq!(values(&start), [1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(values(&once), [1.0, 11.0, 12.0, 13.0, 14.0]);
    assert_eq!(
        (values(&thrice), thrice.sharding()),
        (vec![1.0, 1001.0, 1101.0, 1111.0, 1112.0], start.sharding())
    );
}

#[test]
fn ghosts_of_any_width_are_filled_with_corners() {
    let compiler = two_by_two();
    let value = |i: isize, j: isize| (10 * i + j) as i32;
    let cases = [
        (["x", "y"], 1, [true, true]),
        (["y", "x"], 4, [true, false]),
        (["x*y", "_"], 7, [false, true]),
    ];
    for (sharding, width, periodic) in cases.into_iter().chain([(["x", "_"], 0, [false; 2])]) {
        let grid = Grid::new(&compiler, [5, 3], sharding, width, periodic).unwrap();
        let global = grid
            .global_from_fn(|[i, j]| value(i as isize, j as isize))
            .unwrap();
        let before = grid.local_from_fn(|[i, j]| 1000 + value(i, j)).unwrap();
        let mut local = before.clone();
        grid.global_to_local(&global, &mut local).unwrap();
        for rank in compiler.local_ranks() {
            let block = grid.block(rank).unwrap();
            let shard = local.shard::<i32>(rank).unwrap();
            let [rows, columns] = block.ghosted_ranges();
            let untouched = before.shard::<i32>(rank).unwrap();
            assert_eq!(shard.shape(), block.ghosted_shape());
            for (index, &found) in shard.indexed_iter() {
                let i = rows.start + index[0] as isize;
                let j = columns.start + index[1] as isize;
                let exists =
                    (periodic[0] || (0..5).contains(&i)) && (periodic[1] || (0..3).contains(&j));
                assert_eq!(untouched[index.slice()], 1000 + value(i, j));
                assert_eq!(
                    found,
                    if exists {
                        value(i.rem_euclid(5), j.rem_euclid(3))
                    } else {
                        1000 + value(i, j)
                    }
                );
            }
        }
        assert_eq!(
            grid.local_to_global(&local)
                .unwrap()
                .to_ndarray::<i32>()
                .unwrap(),
            table().into_dyn()
        );
    }
}

#[test]
fn a_grid_works_with_compiled_functions_and_several_values_a_point() {
    let compiler = two_by_two();
    let grid = Grid::new(&compiler, [4], ["x"], 1, [true]).unwrap();
    let spread = compiler.jit(|u: Array| u.roll(1, 0) + u.roll(-1, 1));
    let global = spread
        .call(
            compiler
                .array_from_fn([4, 2], ["x"], |[i, c]| (i * c) as f64)
                .unwrap(),
        )
        .unwrap();
    assert_eq!(values(&global), [0.0, 3.0, 1.0, 0.0, 2.0, 1.0, 3.0, 2.0]);
    let mut local = spread
        .call(compiler.array_from_fn([8, 2], ["x"], |_| 0.0).unwrap())
        .unwrap();
    grid.global_to_local(&global, &mut local).unwrap();
    let blocks = [Sharding::from(["x"])];
    let shifted = compiler
        .jit(shard_map(&blocks, &blocks, |block: Array| block.roll(1, 0)))
        .call(local)
        .unwrap();
    let expected = array![[3.0, 2.0], [0.0, 3.0], [1.0, 0.0], [2.0, 1.0]];
    assert_eq!(
        grid.local_to_global(&shifted)
            .unwrap()
            .to_ndarray::<f64>()
            .unwrap(),
        expected.into_dyn()
    );
}

#[test]
fn a_block_knows_its_place() {
    let compiler = builder().mesh([("x", 2), ("y", 2)]).build().unwrap();
    let grid = Grid::new(&compiler, [5, 3], ["y", "x"], 2, [true, false]).unwrap();
    assert_eq!(
        (grid.process_shape(), grid.ghosted_shape()),
        ([2, 2], [13, 11])
    );
    let block = grid.block(1).unwrap();
    assert_eq!(
        (block.coordinates(), block.ranges(), block.shape()),
        ([1, 0], [3..5, 0..2], [2, 2])
    );
    let around = [[1, 0], [-1, 1], [0, -1], [0, 2]].map(|offset| block.neighbour(offset));
    assert_eq!(around, [Some(0), Some(2), None, None]);
    assert!(block.has_neighbour([0, 1]));
}
