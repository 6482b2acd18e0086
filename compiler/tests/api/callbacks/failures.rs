//! Closures that fail, and callbacks that are misused. Every rank gets the error, and goes on.

use irc::ndarray::{Array1, array};
use irc::prelude::*;
use irc::{CallbackResult, ErrorKind};

use super::{Log, compilers, counting, is_under_mpi};
use crate::support::values;

#[track_caller]
fn assert_error(error: &irc::Error, kind: ErrorKind, wanted: &str) {
    assert!(error.message().contains(wanted), "{error}");
    assert_eq!(error.kind(), kind, "{error}");
    assert_eq!(error.location().unwrap().0, file!(), "{error}");
}

fn identity() -> Callback<Array, Array> {
    Callback::pure(|x: HostBlock| Ok(x))
}

#[test]
fn a_failure_is_reported_where_the_closure_was_made() {
    type Closure = fn(HostBlock) -> CallbackResult<Array1<f64>>;
    let cases: [(Closure, &str); 5] = [
        (|_| Err("no disk".into()), "callback: no disk"),
        (|x| panic!("at {:?}", x.shape()), "closure panicked: at [3]"),
        (|_| Ok(array![1.0]), "gave (f64[1]), not (f64[3])"),
        (|x| Ok(array![x.to_scalar()?]), "f64[3] is not a scalar"),
        (
            |x| Ok(array![f64::from(x.to_vec::<f32>()?[0])]),
            "holds f64, not f32",
        ),
    ];
    for compiler in compilers() {
        let x = counting(&compiler, 3);
        // The failing functions share the code of this one, which has other places.
        let sound = identity();
        let sound = compiler.jit(move |x: Array| sound.call(x, x));
        for (closure, message) in cases {
            assert_eq!(values(&sound.call(&x).unwrap()), [1.0, 2.0, 3.0]);
            let (failing, line) = (Callback::pure(closure), line!());
            let f = compiler.jit(move |x: Array| failing.call(x, x));
            let error = f.call(&x).unwrap_err();
            assert_error(&error, ErrorKind::Invalid, message);
            assert_eq!(error.location().unwrap().1, line);
        }
    }
}

#[test]
fn a_failure_on_one_block_stops_every_rank_at_that_step() {
    for compiler in compilers() {
        let log = Log::default();
        let write = log.writer();
        let check = Callback::effect(|x: HostBlock| match x.to_vec::<f64>()?.contains(&9.0) {
            true => Err("too large".into()),
            false => Ok(()),
        });
        let check = check.per_block([0]);
        let f = compiler.jit(move |x: Array| {
            repeat(5, x, |x| {
                check.call(x, ());
                write(x.reduce_max());
                x + 1
            })
        });
        let error = f.call(counting(&compiler, 7)).unwrap_err();
        assert_error(&error, ErrorKind::Invalid, "too large");
        log.expect(&compiler, &[7.0, 8.0]);
        assert_eq!(values(&f.call(counting(&compiler, 2)).unwrap()), [6.0, 7.0]);
    }
}

#[test]
fn a_result_must_be_on_the_host_and_have_the_declared_structure() {
    for compiler in compilers() {
        let x = counting(&compiler, 3);
        let twice = Callback::pure(|x: HostBlock| Ok(vec![x.clone(), x]));
        let f = compiler.jit(move |x: Array| twice.call(x, vec![x]));
        assert_error(&f.call(&x).unwrap_err(), ErrorKind::Invalid, "in a length");

        let stored = x.clone();
        let on_devices = Callback::pure(move |()| Ok(stored.clone()));
        let f = compiler.jit(move |x: Array| on_devices.call((), x));
        assert_error(&f.call(&x).unwrap_err(), ErrorKind::Invalid, "`ndarray`");
    }
}

#[test]
fn a_collective_call_in_a_closure_works_in_one_process_and_is_refused_under_mpi() {
    for compiler in compilers() {
        let x = counting(&compiler, 3);
        let sum = compiler.jit(Array::sum);
        sum.compile(&x).unwrap();
        let [read, summed] = [x.clone(), x];
        let callbacks = [
            Callback::pure(move |()| Ok(read.to_ndarray::<f64>()?.sum())),
            Callback::pure(move |()| Ok(sum.call(&summed)?.to_scalar::<f64>()?)),
        ];
        for callback in callbacks {
            let outcome = compiler.jit(move |()| callback.call((), 0.0)).call(());
            if is_under_mpi() {
                assert_error(&outcome.unwrap_err(), ErrorKind::Unsupported, "collective");
            } else {
                assert_eq!(values(&outcome.unwrap()), [6.0]);
            }
        }
    }
}

#[test]
fn mistakes_are_found_before_anything_runs() {
    type Function = fn(Array) -> Array;
    fn copy(x: HostBlock) -> CallbackResult<HostBlock> {
        Ok(x)
    }
    let invalid: [(Function, &str); 8] = [
        (
            |x| grad(|x| identity().call(x, x).sum())(x),
            "has no derivative",
        ),
        (
            |x| identity().per_block([1]).call(x, x),
            "axis 1 is out of range",
        ),
        (|x| identity().per_block([0, 0]).call(x, x), "named twice"),
        (
            |x| identity().per_block([0]).call(x.sum(), x),
            "not a scalar",
        ),
        (
            |x| identity().per_block([0]).call(x, x.slice(s![1..])),
            "f64[3] and f64[2] differ along axis 0",
        ),
        (
            |x| identity().with_derivative(|_, _, dx| dx.sum()).call(x, x),
            "the derivative gives (f64[]), not (f64[3])",
        ),
        (
            |x| {
                identity()
                    .with_derivative(move |_, _, dx| x * dx)
                    .call(x, x)
            },
            "reads an array from outside",
        ),
        (
            |x| {
                let apply = |((), x): ((), HostBlock)| copy(x);
                Callback::linear(apply, apply).call(((), x.cast(DType::I32)), x)
            },
            "a linear map is of floats, not i32[3]",
        ),
    ];
    let compiler = &compilers()[0];
    let x = counting(compiler, 3);
    for (f, message) in invalid {
        let error = compiler.jit(f).compile(&x).unwrap_err();
        assert_error(&error, ErrorKind::Invalid, message);
    }

    let write = Log::default().writer();
    let noisy = identity().with_derivative(move |_, _, dx| {
        write(dx);
        dx
    });
    let error = compiler.jit(move |x: Array| noisy.call(x, x)).compile(&x);
    assert_error(&error.unwrap_err(), ErrorKind::Unsupported, "has an effect");

    let f = compiler.jit(|x: Array| identity().call(x, x));
    assert_error(&f.trace(&x).unwrap_err(), ErrorKind::Unsupported, "closure");
    let error = f.call(array![1.0]).unwrap_err();
    assert!(error.message().contains("not on the devices"), "{error}");
}
