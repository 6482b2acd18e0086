//! Small functions that together use every rule of every primitive.

use irc_ir::op::{Gather, Scatter, Subscript};
use irc_ir::routine::{Direction, Fft, FftKind, Routine};
use irc_ir::{Affine, Builder, DType, Graph, IndexBox, Op, Result, ScalarOp, Value};
use itertools::Itertools;

use crate::{floats, function};

type Entry = (String, Graph);

fn entry(
    name: &str,
    shapes: &[&[i64]],
    build: impl FnOnce(&Builder, &[Value]) -> Result<Value>,
) -> Entry {
    let params = shapes.iter().map(|shape| floats(shape)).collect_vec();
    (
        name.to_owned(),
        function(&params, |b, args| Ok(vec![build(b, args)?])),
    )
}

/// An index between 0 and 1.1 × `scale`.
fn index(b: &Builder, x: Value, scale: f64) -> Result<Value> {
    b.cast(b.mul(x, b.number(x, scale)?)?, DType::I64)
}

fn sin(b: &Builder, x: Value) -> Result<Value> {
    b.map(ScalarOp::Sin, &[x])
}

/// All of which reverse mode can differentiate.
pub fn reversible() -> Vec<Entry> {
    [
        elementwise(),
        views(),
        folds(),
        indexed(),
        sorts(),
        control(),
        ffts(),
    ]
    .concat()
}

pub fn all() -> Vec<Entry> {
    let halve = entry("while", &[&[2], &[]], |b, x| {
        let large = |state: &[Value]| b.gt(b.sum(state[0], &[0])?, b.number(x[0], 0.2)?);
        let shrink = |state: &[Value]| {
            Ok(vec![
                b.mul(state[0], b.number(x[0], 0.7)?)?,
                b.add(state[1], x[1])?,
            ])
        };
        let state = b.while_loop(&[x[0], b.number(x[0], 0.0)?], large, shrink)?;
        b.mul(state[0], state[1])
    });
    [reversible(), vec![halve]].concat()
}

fn elementwise() -> Vec<Entry> {
    use ScalarOp::*;
    let ops = [
        Neg, Abs, Sign, Sqrt, Rsqrt, Cbrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Tanh, Erf, Floor,
        Ceil, Round,
    ];
    let ops = ops
        .into_iter()
        .chain([Add, Sub, Mul, Div, Rem, Pow, Min, Max, Atan2, Fma]);
    let plain = ops.map(|op| {
        entry(&op.to_string(), &vec![&[2][..]; op.arity()], |b, x| {
            b.map(op, x)
        })
    });
    let powers = [0.0, 1.0, 2.0, 2.5].map(|y| {
        entry("power", &[&[2]], |b, x| {
            b.map(Pow, &[x[0], b.number(x[0], y)?])
        })
    });
    let select = entry("select", &[&[4], &[4]], |b, x| {
        b.select(b.lt(x[0], x[1])?, sin(b, x[0])?, x[1])
    });
    let scaled = entry("scaled", &[&[3]], |b, x| {
        let triple = b.mul(
            b.neg(b.mul(x[0], b.number(x[0], 0.5)?)?)?,
            b.number(x[0], 3.0)?,
        )?;
        b.sub(b.roll(triple, 1, 0)?, b.sub(triple, x[0])?)
    });
    plain.chain(powers).chain([select, scaled]).collect()
}

fn ffts() -> Vec<Entry> {
    use FftKind::*;
    let cases = [
        (Forward, [0, 1]),
        (Inverse, [1, 0]),
        (RealForward, [0, 1]),
        (RealForward, [1, 0]),
        (RealInverse { length: 2 }, [1, 0]),
        (RealInverse { length: 4 }, [0, 1]),
        (RealInverse { length: 5 }, [0, 1]),
    ];
    let transform = |(kind, dims): (FftKind, [usize; 2])| {
        let shapes = vec![&[2, 3][..]; kind.planes().0];
        entry(&format!("{kind:?}"), &shapes, |b, x| {
            let dims = dims.to_vec();
            b.concat(&b.call(Routine::Fft(Fft { kind, dims }), x)?, 0)
        })
    };
    cases.map(transform).into()
}

fn views() -> Vec<Entry> {
    let new = Affine::new;
    let fixed = Affine::fixed;
    let maps: [(&str, &[i64], [Affine; 2]); 13] = [
        ("transpose", &[4, 3], [new(1, 1, 0), new(0, 1, 0)]),
        ("broadcast", &[2, 4, 1, 2], [fixed(1), new(1, 1, 0)]),
        ("strided", &[2, 2], [new(0, 2, 0), new(1, -3, 3)]),
        ("diagonal", &[2], [new(0, 1, 1), new(0, -2, 3)]),
        ("element", &[], [fixed(2), fixed(1)]),
        ("empty", &[0, 4], [new(0, 1, 0), new(1, 1, 0)]),
        (
            "roll",
            &[3, 4],
            [new(0, 1, 1).wrapped(3), new(1, -1, 1).wrapped(4)],
        ),
        (
            "across the seam",
            &[2, 2],
            [new(0, 1, 2).wrapped(3), new(1, 2, 3).wrapped(4)],
        ),
        (
            "wrap pad",
            &[5, 7],
            [new(0, 1, -1).wrapped(3), new(1, 1, -2).wrapped(4)],
        ),
        (
            "many turns",
            &[11, 1],
            [new(0, 1, -1).wrapped(3), new(1, 5, 2)],
        ),
        (
            "strided turns",
            &[4, 5],
            [new(0, 3, 1).wrapped(3), new(1, -3, 0).wrapped(4)],
        ),
        (
            "wrapped diagonal",
            &[7],
            [new(0, 1, 0).wrapped(3), new(0, 1, 1).wrapped(4)],
        ),
        (
            "within one turn",
            &[1, 2],
            [new(0, 1, -1).wrapped(3), new(1, 1, -1).wrapped(4)],
        ),
    ];
    let view = |(name, shape, map): (_, _, [_; 2])| {
        entry(name, &[&[3, 4]], |b, x| {
            b.view(x[0], shape, map.into_iter().collect())
        })
    };
    let others = [
        entry("reshape", &[&[3, 4]], |b, x| b.reshape(x[0], &[2, 6])),
        entry("concat", &[&[2, 1], &[2, 3]], |b, x| {
            b.concat(&[x[0], x[1], x[0]], 1)
        }),
        entry("pad", &[&[2], &[]], |b, x| b.pad(x[0], &[(1, 2)], x[1])),
        entry("updates", &[&[5], &[2]], |b, x| {
            b.update(b.update(x[0], x[1], &[1])?, x[1], &[2])
        }),
        entry("stencil", &[&[7]], |b, x| {
            let padded = b.pad(x[0], &[(2, 2)], b.number(x[0], 0.0)?)?;
            let window = |start, len| b.slice(padded, &IndexBox::at(&[start], &[len]));
            let sum = b.sub(
                b.mul(b.add(window(0, 7)?, window(4, 7)?)?, b.number(x[0], 0.3)?)?,
                window(1, 7)?,
            )?;
            b.update(
                sum,
                b.add(b.add(window(2, 2)?, window(3, 2)?)?, window(8, 2)?)?,
                &[3],
            )
        }),
    ];
    maps.map(view).into_iter().chain(others).collect()
}

fn folds() -> Vec<Entry> {
    use ScalarOp::{Add, Max, Min, Mul};
    let of = |op| {
        [
            entry(&format!("reduce {op}"), &[&[3, 2, 2]], |b, x| {
                b.reduce(op, x[0], &[0, 2])
            }),
            entry(&format!("scan {op}"), &[&[2, 5]], |b, x| {
                b.scan(op, x[0], 1, op == Mul)
            }),
        ]
    };
    let others = [
        entry("empty product", &[&[0, 2]], |b, x| {
            b.reduce(Mul, x[0], &[0])
        }),
        entry("argmax", &[&[5], &[]], |b, x| {
            b.mul(x[1], b.cast(b.arg_extreme(Max, x[0], 0)?, DType::F64)?)
        }),
        entry("matmul", &[&[2, 3], &[3, 2]], matmul),
    ];
    [Add, Mul, Min, Max]
        .into_iter()
        .flat_map(of)
        .chain(others)
        .collect()
}

pub fn matmul(b: &Builder, x: &[Value]) -> Result<Value> {
    let space = [b.shape(x[0])[0], b.shape(x[0])[1], b.shape(x[1])[1]];
    b.sum(
        b.mul(
            b.broadcast_in_dims(x[0], &space, &[0, 1])?,
            b.broadcast_in_dims(x[1], &space, &[1, 2])?,
        )?,
        &[1],
    )
}

fn indexed() -> Vec<Entry> {
    vec![
        entry("take", &[&[2, 3], &[5]], |b, x| {
            b.take(x[0], index(b, x[1], 3.0)?, 1)
        }),
        entry("scatter_add", &[&[3], &[6]], |b, x| {
            b.scatter_add(x[0], index(b, x[1], 4.0)?, x[1], 0)
        }),
        entry("dynamic_slice", &[&[6], &[]], |b, x| {
            b.dynamic_slice(x[0], &[index(b, x[1], 5.0)?], &[2])
        }),
        entry("dynamic_update_slice", &[&[5], &[2], &[]], |b, x| {
            b.dynamic_update_slice(x[0], x[1], &[index(b, x[2], 4.0)?])
        }),
        entry("overlapping windows", &[&[4], &[5]], |b, x| {
            let gather = Gather {
                shape: b.shape(x[1]),
                subscripts: vec![Subscript::Window(0)],
            };
            b.op(Op::Gather(gather), &[x[0], index(b, x[1], -3.0)?])
        }),
        entry("repeated writes", &[&[3], &[7]], |b, x| {
            let scatter = Scatter {
                subscripts: vec![Subscript::Indexed],
                combiner: None,
                unique: false,
            };
            b.op(Op::Scatter(scatter), &[x[0], x[1], index(b, x[1], 4.0)?])
        }),
    ]
}

fn sorts() -> Vec<Entry> {
    vec![
        entry("sort", &[&[3, 4], &[3, 4]], |b, x| {
            let sorted = b.sort(&[(x[0], Direction::Descending)], x, 0, 3)?;
            b.mul(sorted[0], sorted[1])
        }),
        entry("top_k", &[&[2, 5]], |b, x| {
            sin(b, b.top_k(x[0], x[0], 1, 2, DType::I64)?[0])
        }),
    ]
}

fn control() -> Vec<Entry> {
    let branch = |b: &Builder, x: Value, y: Value| {
        let results = b.branch(
            b.lt(y, b.number(y, 0.6)?)?,
            &[],
            |_| Ok(vec![sin(b, x)?, y]),
            |_| Ok(vec![b.mul(x, y)?, b.number(y, 2.0)?]),
        )?;
        b.mul(results[0], results[1])
    };
    vec![
        entry("if", &[&[2], &[]], |b, x| branch(b, x[0], x[1])),
        entry("repeat", &[&[2], &[2]], |b, x| {
            // The state starts without a derivative or a batch, and gains them one member a step.
            let ones = b.broadcast(b.number(x[0], 1.0)?, &[2])?;
            let state = b.repeat(b.index(4)?, &[ones, ones, x[1]], |step, s| {
                let step = b.cast(step, DType::F64)?;
                Ok(vec![
                    s[1],
                    sin(b, b.add(b.mul(s[0], x[0])?, step)?)?,
                    b.mul(s[2], s[0])?,
                ])
            })?;
            b.add(state[0], state[2])
        }),
        entry("count at run time", &[&[2], &[]], |b, x| {
            let count = b.sub(index(b, x[1], 6.0)?, b.index(2)?)?;
            Ok(b.repeat(count, &x[..1], |_, s| Ok(vec![sin(b, b.mul(s[0], x[1])?)?]))?[0])
        }),
        entry("nested", &[&[2], &[3]], |b, x| {
            let outer = b.repeat(b.index(2)?, &x[..1], |_, s| {
                b.repeat(b.index(3)?, s, |step, t| {
                    let y = b.reshape(b.dynamic_slice(x[1], &[step], &[1])?, &[])?;
                    Ok(vec![b.mul(branch(b, t[0], y)?, s[0])?])
                })
            })?;
            Ok(outer[0])
        }),
    ]
}
