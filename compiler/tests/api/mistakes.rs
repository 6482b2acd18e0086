//! A mistake is an error that names its cause and the user's line.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use irc::prelude::*;
use irc::{ErrorKind, Result, Transport};

use crate::support::{builder, mistake, one_device, two_by_two};

/// Of the mistakes here, all but a limit that is passed are the user's own.
fn kind_of(message: &str) -> ErrorKind {
    match message {
        "limit" => ErrorKind::Unsupported,
        _ => ErrorKind::Invalid,
    }
}

/// Checks an error's message, and that it points at the line on which its [`mistake`] is written.
#[track_caller]
fn blames(error: irc::Error, message: &str) {
    assert!(error.message().contains(message), "{error}");
    assert_eq!(error.kind(), kind_of(message), "{error}");
    let here = std::panic::Location::caller();
    let (line, _) = (1..)
        .zip(include_str!("mistakes.rs").lines())
        .find(|&(line, text)| line >= here.line() && text.contains("mistake("))
        .unwrap();
    assert_eq!(
        error.location().map(|(file, line, _)| (file, line)),
        Some((here.file(), line)),
        "{error}"
    );
}

#[track_caller]
fn refuses<T>(result: Result<T>, message: &str) {
    let error = result.err().expect("it is refused");
    assert!(error.to_string().contains(message), "{error}");
    assert_eq!(error.kind(), kind_of(message), "{error}");
}

#[test]
fn an_op_is_blamed() {
    blames(mistake(|u| u + u.transpose([1, 0])), "add: ");
    blames(
        mistake(|u| 2.0 * u.cast(DType::I8) * 0.5),
        "0.5 does not fit i8",
    );
    blames(mistake(|u| u.roll(1, 2)), "roll: axis 2 is out of range");
    blames(mistake(|u| u.shard(["z"])), "unknown mesh axis \"z\"");
    blames(mistake(|u| u.psum(["x"])), "only inside shard_map");
    blames(mistake(|_| Array::zeros(DType::F32, [usize::MAX])), "limit");
    blames(
        mistake(|_| Array::full(DType::U8, [2], 256)),
        "256 does not fit u8",
    );
    blames(mistake(|u| u + axis_size("z")), "unknown mesh axis");
}

#[test]
fn a_slice_is_never_clamped() {
    blames(
        mistake(|u| u.slice(s![..])),
        "f64[4, 6] needs 2 ranges or indices, not 1",
    );
    blames(
        mistake(|u| u.slice(s![.., 2..7])),
        "slice: axis 1 of f64[4, 6]: 2..7 is out of range",
    );
    blames(mistake(|u| u.slice(s![3..-2, ..])), "ends before it starts");
    blames(
        mistake(|u| u.slice(s![4, ..])),
        "the index 4 is out of range",
    );
    blames(
        mistake(|u| u.slice(s![..;0, ..])),
        "the step must be at least 1",
    );
    blames(mistake(|u| u.with_slice(s![1.., ..], u)), "[3, 6]");
}

#[test]
fn a_body_is_blamed() {
    let flag = || Array::scalar(true);
    blames(
        mistake(|u| repeat(2, u, |u| u.sum())),
        "repeat: state 0 enters the body as f64[4, 6]",
    );
    blames(
        mistake(|u| repeat(2, [Some(u), None], |[a, b]| [b, a])),
        "the body's result and the state differ",
    );
    blames(
        mistake(|u| while_loop(u, |u| u, |u| u)),
        "while: the condition must be a scalar bool",
    );
    blames(
        mistake(move |u| if_else(flag(), || (u, Static(1)), || (u, Static(2)))),
        "if: one branch's result",
    );
    blames(
        mistake(|u| vmap_axes([Some(2)], |u: Array| vec![u])(u)[0]),
        "vmap: axis 2",
    );
    blames(
        mistake(|u| grad(|u: Array| u)(u)),
        "must give a float scalar, not f64[4, 6]",
    );
    blames(
        mistake(|u| grad(|_: Array| u.sum())(u.argmax(0))),
        "an integer or bool has no derivative",
    );
    blames(
        mistake(|u| jvp(|u| u, Some(u), None)),
        "the primals and the tangents differ",
    );
    blames(
        mistake(|u| vjp(|u| vec![u], u, vec![])),
        "the body's result and the cotangents differ",
    );
    blames(
        mistake(|u| shard_map(&[["_", "x*y"].into()], &[], |_: Array| ())(u)),
        "does not divide",
    );
}

#[test]
fn the_first_mistake_is_reported_whatever_follows() {
    let line = line!() + 2;
    let error = mistake(|u| {
        let wrong = repeat(2, u, |u| u.reshape([5]));
        let extent = vmap(|row: Array| row.roll(1, 9))(wrong).shape()[0];
        unreachable!("a poisoned array has no extent {extent}") as Array
    });
    assert!(error.message().starts_with("reshape: "), "{error}");
    assert_eq!(error.location().unwrap().1, line);
    blames(mistake(|u| (u.roll(1, 9), u).1), "roll: ");
}

#[test]
fn an_array_stays_in_its_body_and_its_trace() {
    let leak = |u: Array| {
        let leaked = Cell::new(u);
        let _ = repeat(2, u, |inner| leaked.replace(inner + u));
        leaked.get()
    };
    blames(
        mistake(move |u| leak(u) + 1.0),
        "add: an array is used outside the body that made it",
    );
    assert!(
        mistake(leak)
            .message()
            .starts_with("the result: an array is used outside")
    );

    let kept = Arc::new(Mutex::new(None));
    let keeper = kept.clone();
    one_device()
        .jit(move |u: Array| *keeper.lock().unwrap() = Some(u))
        .trace(1.0)
        .unwrap();
    let stale = kept.lock().unwrap().unwrap();
    let homeless = Array::scalar(1.0);
    blames(mistake(move |u| u + stale), "made in another trace");
    blames(mistake(move |u| u + homeless), "made outside any trace");
}

#[test]
fn a_panic_in_the_function_passes_through_and_spoils_nothing() {
    let f = one_device().jit(|list: Vec<Array>| -list[1]);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| f.call(vec![1.0]))).is_err());
    assert_eq!(
        f.call(vec![1.0, 2.0]).unwrap().to_scalar::<f64>().unwrap(),
        -2.0
    );
}

#[test]
fn a_call_needs_data_on_its_own_devices() {
    let compiler = two_by_two();
    let other = two_by_two();
    let negate = compiler.jit(|u: Array| -u);
    refuses(
        negate.call(other.array(&[1.0], []).unwrap()),
        "other devices",
    );
    refuses(
        negate.call(ArrayType::new(DType::F64, [1], [])),
        "has no data",
    );
    refuses(negate.call(Array::scalar(1.0)), "`inline`");
    refuses(
        negate.compile(ArrayType::new(DType::F64, [4], ["x", "y"])),
        "input: a sharding of 2 dimensions",
    );
}

#[test]
fn options_are_checked() {
    refuses(builder().mesh([("x", 0)]).build(), "at least 1 device");
    refuses(builder().mesh([("x", 2), ("x", 2)]).build(), "named twice");
    refuses(
        builder().auto_mesh(["x*y"]).build(),
        "cannot name a mesh axis",
    );
    refuses(builder().threads(0).build(), "threads");
    refuses(builder().time_tile(0).build(), "time tile");
    refuses(
        builder().transport(Transport::MpiDevice).build(),
        "needs GPUs",
    );
}

#[test]
fn data_is_checked() {
    let compiler = two_by_two();
    let u = compiler.array(&[1.0, 2.0], ["x"]).unwrap();
    refuses(compiler.array(&[1.0], ["w"]), "unknown mesh axis \"w\"");
    refuses(
        compiler.array_from_slice([2, 2], [], &[0; 5]),
        "5 elements do not make the shape [2, 2]",
    );
    refuses(
        compiler.array_from_fn([1 << 40, 1 << 40], [], |_| 0),
        "limit",
    );
    refuses(
        compiler.load_npy("no such file.npy", []),
        "no such file.npy",
    );
    refuses(u.to_vec::<f32>(), "holds f64, not f32");
    refuses(u.to_scalar::<f64>(), "not a scalar");
    refuses(u.shard::<f64>(4), "no rank 4");
    refuses(
        Grid::new(&compiler, [3], ["x*y"], 1, [true]),
        "too few for 4 blocks",
    );
    refuses(
        Grid::new(&compiler, [4], ["x"], usize::MAX, [true]),
        "limit",
    );
    let grid = Grid::new(&compiler, [2], ["x"], 1, [true]).unwrap();
    refuses(
        grid.local_to_global(&u),
        "a local array of this grid is [6] [\"x\"], but this one is f64[2] [\"x\"]",
    );
    refuses(
        grid.global_to_local(&u, &mut grid.local_from_fn(|_| 0).unwrap()),
        "cannot hold the points",
    );
}
