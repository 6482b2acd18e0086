//! An effect happens exactly once each time that the function reaches it, and in order.

use irc::ErrorKind;
use irc::prelude::*;

use super::{Log, compilers, compilers_with, counting};
use crate::support::values;

/// Checks what `f` logs, given the numbers from 1 to 3. It is called twice.
#[track_caller]
fn logs(wanted: &[f64], f: fn(&dyn Fn(Array), Array)) {
    for compiler in compilers() {
        let log = Log::default();
        let write = log.writer();
        let function = compiler.jit(move |x: Array| f(&write, x));
        for _ in 0..2 {
            function.call(counting(&compiler, 3)).unwrap();
            log.expect(&compiler, wanted);
        }
    }
}

#[test]
fn effects_are_not_dropped_merged_folded_or_reordered() {
    logs(&[6.0, 7.0, 7.0, 1.0, 2.0, 3.0], |write, x| {
        write(x.sum());
        write(Array::scalar(7.0));
        write(Array::scalar(7.0));
        write(x);
    });
}

#[test]
fn effects_are_not_hoisted_and_survive_unrolling() {
    logs(&[6.0, 6.0, 6.0, 3.0, 1.0], |write, x| {
        repeat(3, (), |()| write(x.sum()));
        repeat(0, (), |()| write(x));
        repeat(1, (), |()| write(x.reduce_max()));
        if_else(Array::scalar(false), || write(x), || write(x.reduce_min()));
    });
}

#[test]
fn effects_in_nested_loops_and_branches() {
    logs(&[0.0, -1.0, 0.0, 2.0, 0.0, 1.0, 9.0], |write, x| {
        repeat_indexed(x.reduce_max().cast(DType::I64), (), |i, ()| {
            if_else(i.equal(1), || write(-i), || write(i));
            repeat_indexed(i, (), |j, ()| write(j));
        });
        write(Array::scalar(9.0));
    });
}

#[test]
fn a_condition_has_its_effect_once_more_than_the_body() {
    logs(&[6.0, -6.0, 12.0, -12.0, 24.0, 24.0], |write, x| {
        let is_small = |x: Array| {
            write(x.sum());
            x.sum().less(20)
        };
        let end = while_loop(x, is_small, |x| {
            write(-x.sum());
            x + x
        });
        write(end.sum());
    });
}

#[test]
fn vmap_has_each_effect_once_a_lane_in_order() {
    logs(&[1.0, 2.0, 3.0, 5.0, 5.0, 5.0], |write, x| {
        vmap(|x: Array| {
            write(x);
            write(Array::scalar(5.0));
        })(x)
    });
    let pairs = [11.0, 12.0, 13.0, 21.0, 22.0, 23.0, 31.0, 32.0, 33.0];
    logs(&pairs, |write, x| {
        vmap(|tens: Array| vmap(|ones: Array| write(10 * tens + ones))(x))(x)
    });
    logs(&[6.0, 3.0], |write, x| {
        write(x.sum());
        vmap(write)(x.slice(s![0..0]));
        write(x.reduce_max());
    });
}

#[test]
fn an_idle_lane_has_no_effect() {
    logs(&[1.0, 3.0, -2.0], |write, x| {
        vmap(|x: Array| if_else(x.not_equal(2), || write(x), || write(-x)))(x)
    });
    logs(&[1.0, 2.0, 3.0, 2.0, 3.0, 3.0], |write, x| {
        vmap(|x: Array| repeat(x.cast(DType::I64), (), |()| write(x)))(x)
    });
    logs(&[1.0, 2.0, 3.0, 2.0, 3.0, 3.0], |write, x| {
        let is_small = |x: Array| {
            write(x);
            x.less(3)
        };
        let _ = vmap(|x: Array| while_loop(x, is_small, |x| x + 1))(x);
    });
    logs(&[21.0, 23.0, 31.0, 33.0], |write, x| {
        let inner = |tens: Array| {
            vmap(|ones: Array| if_else(ones.not_equal(2), || write(10 * tens + ones), || ()))(x)
        };
        vmap(|tens: Array| if_else(tens.greater(1), || inner(tens), || ()))(x)
    });
}

#[test]
fn derivatives_have_each_effect_once() {
    logs(&[6.0, 14.0, 6.0, 14.0, 6.0, 14.0], |write, x| {
        let f = |x: Array| {
            write(x.sum());
            let square = || {
                write((x * x).sum());
                (x * x).sum()
            };
            if_else(x.sum().greater(0), square, || x.sum())
        };
        let _ = jvp(f, x, x);
        let _ = grad(f)(x);
        let _ = grad(|x: Array| grad(f)(x).sum())(x);
    });
}

fn squaring(write: &dyn Fn(Array), count: impl Into<irc::Operand>, x: Array) -> Array {
    let end = repeat_indexed(count, x, |step, x| {
        write(step);
        (0.3 * x * x).sin() + 0.9 * x
    });
    end.sum()
}

#[test]
fn checkpoints_do_not_repeat_effects() {
    let steps: Vec<_> = (0..30).map(f64::from).collect();
    for memory in [1 << 20, 200] {
        for compiler in compilers_with(|builder| builder.checkpoint_memory(memory)) {
            let log = Log::default();
            let write = log.writer();
            let f = compiler.jit(move |(x, count): (Array, Array)| {
                let fixed = grad(|x| squaring(&write, 30, x))(x);
                let counted = grad(|x| squaring(&write, count, x))(x);
                [fixed, counted, grad(|x| squaring(&|_| (), 30, x))(x)]
            });
            let [fixed, counted, quiet] = f.call((counting(&compiler, 3), 30)).unwrap();
            assert_eq!(values(&fixed), values(&quiet));
            assert_eq!(values(&counted), values(&quiet));
            log.expect(&compiler, &steps.repeat(2));
        }
    }
}

#[test]
fn reverse_mode_refuses_to_repeat_an_effect_for_its_result() {
    for compiler in compilers() {
        let log = Log::default();
        let seen = log.clone();
        let read = Callback::effect(move |()| {
            seen.push([2.0]);
            Ok(2.0)
        });
        let gradient = |f: fn(&dyn Fn() -> Array, Array) -> Array| {
            let read = read.clone();
            let f = grad(move |x| f(&|| read.call((), 0.0), x));
            compiler.jit(f).call(3.0)
        };
        let straight = gradient(|read, x| read() * x * x);
        assert_eq!(values(&straight.unwrap()), [12.0]);
        log.expect(&compiler, &[2.0]);
        let added = gradient(|read, x| repeat(2, x, |x| x * x + read()));
        assert_eq!(values(&added.unwrap()), [132.0]);
        log.expect(&compiler, &[2.0, 2.0]);

        let in_loop = gradient(|read, x| repeat(2, x, |x| x * read()));
        let in_branch = gradient(|read, x| if_else(x.greater(0), || x * read(), || x));
        for error in [in_loop.unwrap_err(), in_branch.unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.message().contains("would have to repeat this effect"));
        }
        log.expect(&compiler, &[]);
    }
}

#[test]
fn an_inlined_function_keeps_its_place_among_the_effects() {
    for compiler in compilers() {
        let log = Log::default();
        let [inside, outside] = [log.writer(), log.writer()];
        let inner = compiler.jit(move |x: Array| inside(2 * x));
        inner.call(1.0).unwrap();
        let outer = compiler.jit(move |x: Array| {
            outside(x);
            inner.inline(x);
            outside(-x);
        });
        outer.call(5.0).unwrap();
        log.expect(&compiler, &[2.0, 5.0, 10.0, -5.0]);
    }
}

/// Steps whose values are exact, and depend on the step's number.
fn stencil(step: Array, u: Array) -> Array {
    (u.roll(1, 0) + u.roll(-1, 1) + step) % 101
}

#[test]
fn logs_in_a_loop_with_deep_halos_see_the_right_steps() {
    type Rule = (fn(Array) -> Array, fn(i64) -> bool);
    let rules: [Rule; 4] = [
        (|step| (step % 5).equal(0), |step| step % 5 == 0),
        (|step| ((step + 3) % 4).equal(2), |step| (step + 3) % 4 == 2),
        (|step| (step % 6).not_equal(5), |step| step % 6 != 5),
        (|step| step.greater(-1), |_| true),
    ];
    for compiler in compilers_with(|builder| builder.time_tile(3)) {
        let u = compiler.array_from_fn([30, 20], ["x", "y"], |[i, j]| (i * j) as i64);
        let u = u.unwrap();
        let one_step = compiler.jit(|(step, u): (Array, Array)| {
            let u = stencil(step, u);
            (u, u.sum().cast(DType::F64))
        });
        let mut states = vec![u.clone()];
        let mut sums = Vec::new();
        for step in 0..16 {
            let (next, sum) = one_step.call((step as i64, &states[step])).unwrap();
            states.push(next);
            sums.extend(values(&sum));
        }

        for (is_due, was_due) in rules {
            let log = Log::default();
            let write = log.writer();
            let f = compiler.jit(move |(u, count): (Array, Array)| {
                repeat_indexed(count, u, |step, u| {
                    let u = stencil(step, u);
                    let sum = u.sum();
                    if_else(is_due(step), || write(sum), || ());
                    u
                })
            });
            for count in [-2, 0, 1, 4, 6, 15, 16] {
                let end = f.call((&u, count)).unwrap().to_vec::<i64>().unwrap();
                assert_eq!(end, states[count.max(0) as usize].to_vec::<i64>().unwrap());
                let due = (0..count).filter(|&step| was_due(step));
                let wanted: Vec<_> = due.map(|step| sums[step as usize]).collect();
                log.expect(&compiler, &wanted);
            }
        }
    }
}

#[test]
fn branches_with_different_periods_each_keep_their_steps() {
    // Each pair is a period and a remainder. The last set has no common rhythm.
    let sets: [&[(i64, i64)]; 4] = [
        &[(12, 7), (4, 3)],
        &[(4, 1), (6, 5), (2, 1)],
        &[(6, 4), (6, 1)],
        &[(4, 0), (4, 1), (8, 4)],
    ];
    let compiler = compilers().pop().unwrap();
    for rules in sets {
        let log = Log::default();
        let write = log.writer();
        let f = compiler.jit(move |count: Array| {
            repeat_indexed(count, (), |step, ()| {
                for &(period, remainder) in rules {
                    let is_due = (step % period).equal(remainder);
                    if_else(is_due, || write(100 * step + period), || ());
                }
            })
        });
        for count in [0, 1, 2, 8, 25] {
            f.call(count).unwrap();
            let entries = |step: i64| {
                let due = rules.iter().filter(move |rule| step % rule.0 == rule.1);
                due.map(move |&(period, _)| (100 * step + period) as f64)
            };
            let wanted: Vec<_> = (0..count).flat_map(entries).collect();
            log.expect(&compiler, &wanted);
        }
    }
}

#[test]
fn the_result_of_an_effect_feeds_the_steps_after_it() {
    for compiler in compilers_with(|builder| builder.time_tile(4)) {
        let log = Log::default();
        let seen = log.clone();
        let control = Callback::effect(move |probe: HostBlock| {
            seen.push(probe.to_vec()?);
            Ok(probe.to_scalar::<f64>()? % 7.0)
        });
        let advance = |control: &dyn Fn(Array) -> Array, u: Array| {
            repeat_indexed(11, u, |step, u| {
                let u = stencil(step.cast(DType::F64), u);
                let steer = || u.with_slice(s![0, 0], control(u.slice(s![29, 19])));
                if_else((step % 4).equal(1), steer, || u)
            })
        };
        let called = compiler.djit(move |u: Array| advance(&|x| control.call(x, x), u));
        let compiled = compiler.jit(move |u: Array| advance(&|x| x % 7, u));
        let u = compiler.array_from_fn([30, 20], ["x", "y"], |[i, j]| (i * j) as f64);
        let u = u.unwrap();
        assert_eq!(
            values(&called.call(&u).unwrap()),
            values(&compiled.call(&u).unwrap())
        );
        assert_eq!(log.take().len(), if compiler.is_root() { 3 } else { 0 });
    }
}
