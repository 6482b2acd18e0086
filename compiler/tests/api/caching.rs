//! When a call traces, when it compiles, and when it does neither.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use irc::Traced;
use irc::prelude::*;

use crate::support::{builder, one_device, two_by_two, values};

/// Also returns how often `f` has been traced.
fn counted<A: Traced, R: Traced>(
    compiler: &Compiler,
    f: impl Fn(A) -> R + Send + Sync + 'static,
) -> (Jit<A, R>, impl Fn() -> usize) {
    let traces = Arc::new(AtomicUsize::new(0));
    let seen = traces.clone();
    let jit = compiler.jit(move |args| {
        traces.fetch_add(1, Relaxed);
        f(args)
    });
    (jit, move || seen.load(Relaxed))
}

fn hits_and_misses(compiler: &Compiler) -> (u64, u64) {
    (
        compiler.cache_stats().memory_hits,
        compiler.cache_stats().memory_misses,
    )
}

#[test]
fn each_signature_is_traced_once() {
    let compiler = two_by_two();
    let (f, traces) = counted(&compiler, |(u, k): (Array, Array)| {
        (u.cast(k.dtype()) * k).sum()
    });
    let array = |n: usize, sharding: &[&str]| compiler.array(&vec![1.0; n], sharding).unwrap();
    for round in [1.0, 2.0] {
        assert_eq!(
            values(&f.call((array(4, &[]), round)).unwrap()),
            [4.0 * round]
        );
        assert_eq!(
            values(&f.call((array(5, &[]), round)).unwrap()),
            [5.0 * round]
        );
        assert_eq!(
            values(&f.call((array(5, &["x"]), round)).unwrap()),
            [5.0 * round]
        );
        assert_eq!(
            f.call((array(4, &[]), round as i32))
                .unwrap()
                .to_scalar::<i32>()
                .unwrap(),
            4 * round as i32
        );
        assert_eq!(traces(), 4);
    }
    assert_eq!(hits_and_misses(&compiler), (4, 4));
}

#[test]
fn static_values_and_keys_are_in_the_signature_but_not_in_the_graph() {
    let compiler = one_device();
    let (f, traces) = counted(
        &compiler,
        |(map, Static(times)): (BTreeMap<char, Array>, Static<u32>)| {
            map.into_iter()
                .map(|(key, x)| (key, x * times))
                .collect::<BTreeMap<_, _>>()
        },
    );
    for (key, times) in [('a', 2), ('a', 3), ('b', 2), ('a', 2)] {
        let result = f
            .call((BTreeMap::from([(key, 1.5)]), Static(times)))
            .unwrap();
        assert_eq!(values(&result[&key]), [1.5 * f64::from(times)]);
    }
    assert_eq!((traces(), hits_and_misses(&compiler)), (3, (2, 2)));
}

#[test]
fn djit_compiles_only_new_graphs() {
    let compiler = one_device();
    let calls = AtomicUsize::new(0);
    let f = compiler.djit(move |x: Array| x * [0.0, -0.0][calls.fetch_add(1, Relaxed) % 2]);
    let signs = [(); 4].map(|()| values(&f.call(1.0).unwrap())[0].signum());
    assert_eq!(
        (signs, hits_and_misses(&compiler)),
        ([1.0, -1.0, 1.0, -1.0], (2, 2))
    );
}

#[test]
fn compiling_from_types_serves_later_calls() {
    let compiler = builder().mesh([("x", 2), ("spare", 1)]).build().unwrap();
    let (f, traces) = counted(&compiler, |(u, k): (Array, Array)| (k * u, u.sum()));
    let (scaled, total) = f
        .compile((ArrayType::new(DType::F64, [4], ["x*spare"]), 0.0))
        .unwrap();
    assert_eq!(
        (scaled, total),
        (
            ArrayType::new(DType::F64, [4], ["x"]),
            ArrayType::new(DType::F64, [], [])
        )
    );
    let (scaled, _) = f
        .call((compiler.array(&[1.0; 4], ["x*spare"]).unwrap(), 3.0))
        .unwrap();
    assert_eq!(
        (values(&scaled), traces(), hits_and_misses(&compiler)),
        (vec![3.0; 4], 1, (1, 1))
    );
}

#[test]
fn the_memory_cache_is_bounded_and_the_disk_is_behind_it() {
    let folder = tempfile::tempdir().unwrap();
    let compiler = builder()
        .memory_cache(1)
        .cache_dir(folder.path())
        .build()
        .unwrap();
    let (f, traces) = counted(&compiler, |(x, Static(k)): (Array, Static<i32>)| x + k);
    for k in [1, 2, 2, 1] {
        assert_eq!(values(&f.call((0.0, Static(k))).unwrap()), [f64::from(k)]);
    }
    let stats = compiler.cache_stats();
    assert_eq!(
        (
            traces(),
            hits_and_misses(&compiler),
            stats.disk_hits,
            stats.disk_misses
        ),
        (3, (1, 3), 1, 2)
    );
}

#[test]
fn threads_share_one_trace_and_one_compilation() {
    let compiler = one_device();
    let (f, traces) = counted(&compiler, |x: Array| x * x);
    std::thread::scope(|scope| {
        for x in (0..8).map(f64::from) {
            let shared = &f;
            let owned = f.clone();
            scope.spawn(move || {
                (0..50).for_each(|_| assert_eq!(values(&shared.call(x).unwrap()), [x * x]))
            });
            scope.spawn(move || assert_eq!(values(&owned.call(x).unwrap()), [x * x]));
        }
    });
    assert_eq!((traces(), hits_and_misses(&compiler)), (1, (407, 1)));
}

#[test]
fn a_function_may_call_another_while_it_is_traced() {
    let compiler = one_device();
    let square = compiler.jit(|x: Array| x * x);
    let f = compiler.jit(move |x: Array| square.inline(x) + values(&square.call(3.0).unwrap())[0]);
    assert_eq!(values(&f.call(2.0).unwrap()), [13.0]);
}
