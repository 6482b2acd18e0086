//! What closures on whole arrays take and give, and how often pure ones run.

use irc::ndarray::{Array1, Axis, array};
use irc::prelude::*;

use super::{Log, compilers, counting, is_under_mpi};
use crate::support::{builder, values};

/// Squares its argument, and logs it.
fn square(log: &Log) -> Callback<Array, Array> {
    let log = log.clone();
    Callback::pure(move |x: HostBlock| {
        log.push(x.to_vec()?);
        Ok(x.to_ndarray::<f64>()?.mapv(|x| x * x))
    })
}

#[test]
fn trees_of_whole_arrays_go_in_and_out() {
    let summarise = Callback::pure(|(u, flags): (HostBlock, Vec<HostBlock>)| {
        assert_eq!(u.ranges(), [0..5, 0..3]);
        let u = u.to_ndarray::<f32>()?;
        let is_set = flags[0].to_scalar::<bool>()?;
        Ok((u.t().to_owned(), u.sum_axis(Axis(0)), i32::from(is_set)))
    });
    for compiler in compilers() {
        let summarise = summarise.clone();
        let f = compiler.jit(move |(u, flag): (Array, Array)| {
            let transposed = ArrayType::new(DType::F32, [3, 5], ["y", "x"]);
            let row = u.slice(s![0, ..]);
            let (t, sums, flag) = summarise.call((u + 1, vec![flag]), (transposed, row, 0));
            (t + t.roll(1, 1), sums, flag)
        });
        let u = compiler.array_from_fn([5, 3], ["x", "y"], |[i, j]| (10 * i + j) as f32);
        let (t, sums, flag) = f.call((u.unwrap(), true)).unwrap();
        let first_row = &t.to_vec::<f32>().unwrap()[..5];
        assert_eq!(first_row, [42.0, 12.0, 32.0, 52.0, 72.0]);
        assert_eq!(sums.to_vec::<f32>().unwrap(), [105.0, 110.0, 115.0]);
        assert_eq!(flag.to_scalar::<i32>().unwrap(), 1);
    }
}

#[test]
fn a_closure_runs_once_for_the_job_and_every_device_gets_its_bits() {
    for compiler in compilers() {
        let log = Log::default();
        let seen = log.clone();
        let draw = Callback::effect(move |()| {
            let number = f64::from(std::process::id());
            seen.push([number]);
            Ok(array![number, -number])
        });
        let like = ArrayType::new(DType::F64, [2], []);
        let drawn = compiler.jit(move |()| draw.call((), &like)).call(());
        let drawn = drawn.unwrap();
        let on_root = drawn.gather::<f64>(0).unwrap();
        let numbers = on_root.iter().flat_map(|root| root.first()).copied();
        log.expect(&compiler, &numbers.collect::<Vec<_>>());

        let spread = shard_map(&[[].into()], &[["x*y"].into()], |x: Array| x);
        let copies = values(&compiler.jit(spread).call(drawn).unwrap());
        assert!(copies[0] > 0.0 && copies[1] == -copies[0]);
        assert_eq!(copies, copies[..2].repeat(compiler.device_count()));
    }
}

#[test]
fn functions_that_share_code_call_their_own_closures() {
    for compiler in compilers() {
        let adding = |term: f64| {
            let add = Callback::pure(move |x: HostBlock| Ok(x.to_ndarray::<f64>()? + term));
            compiler.jit(move |x: Array| add.call(x, x))
        };
        let functions = [adding(10.0), adding(20.0)];
        let x = counting(&compiler, 2);
        let results = [0, 1, 0].map(|k| values(&functions[k].call(&x).unwrap()));
        assert_eq!(results, [[11.0, 12.0], [21.0, 22.0], [11.0, 12.0]]);
        assert_eq!(compiler.cache_stats().memory_misses, 1);
    }
}

#[test]
fn code_from_the_disk_cache_calls_the_new_closure() {
    let folder = tempfile::tempdir().unwrap();
    for (term, hits) in [(10.0, 0), (20.0, 1)] {
        let compiler = builder()
            .cache_dir(folder.path())
            .auto_mesh(["x"])
            .build()
            .unwrap();
        let add = Callback::pure(move |x: HostBlock| Ok(x.to_ndarray::<f64>()? + term));
        let add = add.with_derivative(|_, _, dx| dx);
        let f = compiler.jit(value_and_grad(move |x: Array| add.call(x * x, x)));
        let (value, slope) = f.call(3.0).unwrap();
        assert_eq!([values(&value), values(&slope)], [[9.0 + term], [6.0]]);
        assert!(!compiler.is_root() || compiler.cache_stats().disk_hits == hits);
    }
}

#[test]
fn pure_calls_are_merged_and_dropped_but_not_made_while_compiling() {
    for compiler in compilers() {
        let log = Log::default();
        let square = square(&log);
        let f = compiler.jit(move |x: Array| {
            let _unused = square.call(x + 100, x);
            let three = Array::scalar(3.0);
            square.call(x, x) + square.call(x, x) + square.call(three, three)
        });
        f.compile(2.0).unwrap();
        log.expect(&compiler, &[]);
        assert_eq!(values(&f.call(2.0).unwrap()), [17.0]);
        log.expect(&compiler, &[2.0, 3.0]);
    }
}

#[test]
fn a_pure_call_is_not_hoisted_out_of_a_loop_that_may_not_run() {
    for compiler in compilers() {
        let log = Log::default();
        let square = square(&log);
        let f = compiler
            .jit(move |(x, count): (Array, Array)| repeat(count, x, |sum| sum + square.call(x, x)));
        assert_eq!(values(&f.call((3.0, 0)).unwrap()), [3.0]);
        log.expect(&compiler, &[]);
        assert_eq!(values(&f.call((3.0, 2)).unwrap()), [21.0]);
    }
}

#[test]
fn vmap_runs_a_pure_closure_in_the_lanes_that_reach_it() {
    let root = Callback::pure(|(x, scale): (HostBlock, HostBlock)| {
        let x = x.to_scalar::<f64>()?;
        assert!(x > 2.5, "lane {x} does not take this branch");
        Ok(x * scale.to_ndarray::<f64>()?.sum())
    });
    for compiler in compilers() {
        let root = root.clone();
        let f = compiler.jit(move |all: Array| {
            vmap(|x: Array| if_else(x.greater(2), || root.call((x, all), x), || -x))(all)
        });
        let result = f.call(counting(&compiler, 5)).unwrap();
        assert_eq!(values(&result), [-1.0, -2.0, 45.0, 60.0, 75.0]);
    }
}

#[test]
fn lanes_that_share_their_arguments_share_a_pure_call() {
    for compiler in compilers() {
        let log = Log::default();
        let square = square(&log);
        let f = compiler.jit(move |(all, k, limit): (Array, Array, Array)| {
            vmap(|x: Array| if_else(x.greater(limit), || square.call(k, k), || x))(all)
        });
        let x = counting(&compiler, 4);
        assert_eq!(
            values(&f.call((&x, 3.0, 2.0)).unwrap()),
            [1.0, 2.0, 9.0, 9.0]
        );
        log.expect(&compiler, &[3.0]);
        assert_eq!(
            values(&f.call((&x, 3.0, 9.0)).unwrap()),
            [1.0, 2.0, 3.0, 4.0]
        );
        log.expect(&compiler, &[]);
    }
}

#[test]
fn a_closure_may_read_arrays_and_call_functions() {
    for compiler in compilers() {
        // Under MPI only the root is in the closure, so it must keep to its own device.
        let inner = match is_under_mpi() {
            true => compiler.local(compiler.local_ranks().start).unwrap(),
            false => compiler.clone(),
        };
        let table = compiler.array(&[10.0, 20.0, 30.0], []).unwrap();
        let log = Log::default();
        let write = log.writer();
        let double = inner.jit(move |x: Array| {
            write(x.sum());
            x + x
        });
        let nested = Callback::pure(move |x: HostBlock| {
            let doubled = double.call(inner.array(&x.to_vec::<f64>()?, [])?)?;
            Ok(Array1::from(doubled.to_vec::<f64>()?) + Array1::from(table.to_vec::<f64>()?))
        });
        let f = compiler.jit(move |x: Array| repeat(2, x, |x| nested.call(x, x)));
        assert_eq!(
            values(&f.call(counting(&compiler, 3)).unwrap()),
            [34.0, 68.0, 102.0]
        );
        log.expect(&compiler, &[6.0, 72.0]);
    }
}
