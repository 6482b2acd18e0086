//! MPI ranks that make different collective calls. Each test starts itself again on four ranks.

use std::env;

use irc::prelude::*;
use irc::{ErrorKind, Result};

use crate::support::{Launch, ROLE, builder, two_by_two, values};

/// A collective call, and what an error says of it.
type Case<'a> = (&'a str, &'a dyn Fn() -> Result<()>);

/// Whether this process is one of the ranks. If not, it has just run them.
fn is_rank_of(test: &str, variables: &[(&str, &str)]) -> bool {
    let is_rank = env::var_os(ROLE).is_some();
    if !is_rank {
        Launch::ranks(4).tests_with(test, variables);
    }
    is_rank
}

#[track_caller]
fn assert_mismatch(outcome: Result<()>, phrases: [&str; 2]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_eq!(error.location().unwrap().0, file!());
    for phrase in phrases {
        assert!(error.message().contains(phrase), "{phrase}: {error}");
    }
}

/// Sets the last rank against the others, with every pair of calls.
fn assert_all_pairs_mismatch(compiler: &Compiler, cases: &[Case]) {
    let last = compiler.device_count() - 1;
    let is_last = compiler.local_ranks().contains(&last);
    for (position, (usual, usual_call)) in cases.iter().enumerate() {
        for (odd, odd_call) in &cases[..position] {
            let outcome = if is_last { odd_call() } else { usual_call() };
            let phrases = [&format!("rank 0 {usual}"), &format!("rank {last} {odd}")];
            assert_mismatch(outcome, phrases.map(String::as_str));
        }
    }
}

#[test]
fn different_slow_calls_are_always_named() {
    if !is_rank_of("different_slow_calls", &[]) {
        return;
    }
    let all = two_by_two();
    let u = all.array(&[1.0, 2.0, 3.0, 4.0], ["x"]).unwrap();
    let shards = || all.local_ranks().map(|rank| u.local_shard(rank).unwrap());
    let negate = all.jit(|u: Array| -u);
    negate.compile(&u).unwrap();
    let program = negate.trace(&u).unwrap();
    let cases: &[Case] = &[
        ("builds a compiler", &|| builder().build().map(drop)),
        ("chooses a mesh", &|| {
            builder().best_mesh(&program, 2).map(drop)
        }),
        ("saves an executable", &|| {
            builder().save_executable(&program, "a.ircx")
        }),
        ("describes", &|| all.describe_devices().map(drop)),
        ("compiles program", &|| {
            all.jit(Array::sum).call(&u).map(drop)
        }),
        ("compiles program", &|| {
            all.jit(Array::sqrt).compile(&u).map(drop)
        }),
        ("calls program", &|| negate.call(&u).map(drop)),
        ("makes f64[2] []", &|| all.array(&[1.0; 2], []).map(drop)),
        ("makes i32[2] []", &|| {
            all.array_from_fn([2], [], |_| 1).map(drop)
        }),
        ("gives a slice", &|| {
            all.array_from_slice([1], [], &[1]).map(drop)
        }),
        ("scatters from rank 0", &|| {
            all.scatter(0, Some(&[1]), []).map(drop)
        }),
        ("scatters from rank 3", &|| {
            all.scatter(3, Some(&[1]), []).map(drop)
        }),
        ("loads", &|| all.load_npy("u.npy", []).map(drop)),
        ("assembles", &|| {
            all.array_from_local_shards([4], ["x"], shards()).map(drop)
        }),
        ("reads f64[4]", &|| u.to_vec::<f64>().map(drop)),
        ("gathers f64[4]", &|| u.gather::<f64>(0).map(drop)),
        ("saves f64[4]", &|| u.save("u.npy")),
        ("transfers", &|| all.transfer(&u, ["x"]).map(drop)),
        ("transfers", &|| all.transfer(&u, ["y"]).map(drop)),
        ("transfers", &|| {
            all.with_mesh([("p", 2)])?.transfer(&u, ["p"]).map(drop)
        }),
    ];
    assert_all_pairs_mismatch(&all, cases);

    let axis = if all.is_root() { "x" } else { "y" };
    let built = builder().mesh([(axis, 4)]).build();
    assert_mismatch(built.map(drop), ["(x=4)", "rank 1 opens the mesh (y=4)"]);

    // The ranks are still in step, and may make one call from different lines.
    let negated = match all.is_root() {
        true => negate.call(&u),
        false => negate.call(u.clone()),
    };
    assert_eq!(values(&negated.unwrap()), [-1.0, -2.0, -3.0, -4.0]);
}

fn assert_time_loops_are_checked(compiler: &Compiler) {
    let grid = Grid::new(compiler, [8], ["x"], 1, [true]).unwrap();
    let u = grid.global_from_fn(|[i]| i as f64).unwrap();
    let local = grid.local_from_fn(|_| 0.0).unwrap();
    let roll =
        compiler.jit(|(u, Static(by)): (Array, Static<bool>)| u.roll(if by { 1 } else { -1 }, 0));
    let cases: &[Case] = &[
        ("calls program", &|| roll.call((&u, Static(true))).map(drop)),
        ("calls program", &|| {
            roll.call((&u, Static(false))).map(drop)
        }),
        ("fills the ghosts", &|| {
            grid.global_to_local(&u, &mut local.clone())
        }),
        ("reads", &|| u.to_vec::<f64>().map(drop)),
    ];
    for (_, call) in cases {
        call().unwrap();
    }
    assert_all_pairs_mismatch(compiler, cases);
}

#[test]
fn one_rank_may_ask_for_cached_calls_to_be_checked() {
    if is_rank_of("one_rank_may_ask", &[]) {
        let asks = two_by_two().local_ranks().contains(&2);
        let all = builder()
            .mesh([("x", 4)])
            .check_ranks(asks)
            .build()
            .unwrap();
        assert_time_loops_are_checked(&all);
    }
}

#[test]
fn the_environment_may_ask_and_teams_check_too() {
    if is_rank_of("the_environment_may_ask", &[("IRC_CHECK_RANKS", "1")]) {
        assert_time_loops_are_checked(&two_by_two().with_mesh([("x", 2)]).unwrap());
    }
}

#[test]
fn a_rank_that_has_ended_is_named() {
    if !is_rank_of("a_rank_that_has_ended", &[]) {
        return;
    }
    let all = two_by_two();
    let [split, whole] = [["x"], ["_"]].map(|sharding| all.array(&[1.0; 2], sharding).unwrap());
    if all.is_root() {
        assert_eq!(values(&whole), [1.0; 2]);
        let read = split.to_vec::<f64>().map(drop);
        assert_mismatch(read, ["rank 0 reads", "rank 1 has ended"]);
        assert_mismatch(split.save("u.npy"), ["rank 0 saves", "rank 1 has ended"]);
    }
}

#[test]
fn a_long_run_that_fails_on_some_ranks_ends_on_all() {
    if !is_rank_of("a_long_run_that_fails", &[]) {
        return;
    }
    let all = two_by_two();
    let start = all.array(&[1.0; 2], ["x"]).unwrap();
    let job = all.long_run("job", 2).check_finite(true);
    let outcome = job.run(start, |u, _| match all.is_root() {
        true => Ok(u),
        false => u.local_shard(0).map(|_| u),
    });
    if all.is_root() {
        let phrases = ["rank 0 ends a call of a long run", "rank 1 has ended"];
        let error = outcome.unwrap_err();
        assert!(
            phrases.iter().all(|it| error.message().contains(it)),
            "{error}"
        );
    } else {
        assert!(outcome.is_err());
    }
}
