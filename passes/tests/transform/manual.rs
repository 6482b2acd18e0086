use irc_ir::op::{Collective, HaloExchange};
use irc_ir::{MeshAxis, ScalarOp, Sharding};

use crate::derivatives::{check_forward, check_reverse};
use crate::*;

const X: MeshAxis = MeshAxis(0);
const Y: MeshAxis = MeshAxis(1);

fn collective(b: &Builder, axes: &[MeshAxis], kind: Collective, args: &[Value]) -> Result<Value> {
    let axes = axes.iter().map(|&axis| (axis, MESH[axis.0])).collect();
    b.op(Op::Transform(Transform::Collective { axes, kind }), args)
}

/// Maps `body` over blocks that are split along their first dimension, as are its results along
/// `out`.
fn shard_map(body: &Graph, out: &[MeshAxis]) -> Graph {
    let spec = |ty: &ArrayType, axes: &[MeshAxis]| {
        Sharding(
            (0..ty.ndim())
                .map(|dim| if dim == 0 { axes.to_vec() } else { Vec::new() })
                .collect(),
        )
    };
    let wholes = body
        .param_types()
        .into_iter()
        .update(|ty| ty.shape[0] *= 6)
        .collect_vec();
    let in_specs = wholes.iter().map(|ty| spec(ty, &[X, Y])).collect();
    let out_specs = body.result_types().iter().map(|ty| spec(ty, out)).collect();
    transformed(body, &wholes, |body| Transform::ShardMap {
        sizes: MESH.to_vec(),
        in_specs,
        out_specs,
        is_checked: true,
        body,
    })
}

fn block(shape: &[i64], build: impl FnOnce(&Builder, Value) -> Result<Value>) -> Graph {
    function(&[floats(shape)], |b, x| Ok(vec![build(b, x[0])?]))
}

/// The result for the argument 0, 1, 2 and so on.
fn on_counting(graph: &Graph) -> Vec<i64> {
    let ty = &graph.param_types()[0];
    let counting = array(&ty.shape, &(0..ty.len()).map(|k| k as f64).collect_vec());
    run(graph, &[counting])[0]
        .iter()
        .map(|&x| x as i64)
        .collect()
}

/// A block's shape, a collective on it, the axes that split its result, and what [`on_counting`]
/// gives.
type Case = (
    &'static [i64],
    &'static [MeshAxis],
    Collective,
    &'static [MeshAxis],
    &'static [i64],
);

fn collectives() -> Vec<Case> {
    use Collective::*;
    let permute =
        |sources: &[i64]| Permute(sources.iter().map(|&k| (k >= 0).then_some(k)).collect());
    vec![
        (&[1], &[X], AllReduce(ScalarOp::Add), &[Y], &[6, 9]),
        (&[1], &[Y, X], AllReduce(ScalarOp::Max), &[], &[5]),
        (
            &[1],
            &[Y],
            AllReduce(ScalarOp::Min),
            &[Y, X],
            &[0, 2, 4, 0, 2, 4],
        ),
        (
            &[1],
            &[X],
            permute(&[2, 0, 1]),
            &[X, Y],
            &[4, 5, 0, 1, 2, 3],
        ),
        (
            &[1],
            &[X],
            permute(&[1, 2, -1]),
            &[X, Y],
            &[2, 3, 4, 5, 0, 0],
        ),
        (
            &[1],
            &[Y, X],
            permute(&[5, 5, -1, 1, 3, 4]),
            &[X, Y],
            &[5, 2, 5, 1, 0, 3],
        ),
        (
            &[1, 2],
            &[X],
            AllGather { dim: 1 },
            &[Y],
            &[0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11],
        ),
        (
            &[1],
            &[Y, X],
            AllGather { dim: 0 },
            &[],
            &[0, 2, 4, 1, 3, 5],
        ),
        (
            &[2],
            &[Y],
            AllToAll {
                split: 0,
                concat: 0,
            },
            &[X, Y],
            &[0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11],
        ),
        (
            &[1, 3],
            &[X],
            AllToAll {
                split: 1,
                concat: 0,
            },
            &[Y, X],
            &[0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 4, 10, 16, 5, 11, 17],
        ),
    ]
}

#[test]
fn collectives_move_blocks_as_defined() {
    for (shape, axes, kind, out, want) in collectives() {
        let body = block(shape, |b, x| collective(b, axes, kind.clone(), &[x]));
        assert_eq!(on_counting(&shard_map(&body, out)), want, "{kind:?}");
    }
    let index = block(&[1], |b, x| {
        b.add(
            x,
            b.cast(
                collective(b, &[Y, X], Collective::AxisIndex, &[])?,
                DType::F64,
            )?,
        )
    });
    assert_eq!(
        on_counting(&shard_map(&index, &[X, Y])),
        [0, 4, 3, 7, 6, 10]
    );
    let size = block(&[1], |b, _| {
        collective(
            b,
            &[X],
            Collective::AllReduce(ScalarOp::Add),
            &[b.full(&[1], Scalar::one(DType::F64))?],
        )
    });
    assert_eq!(on_counting(&shard_map(&size, &[])), [3]);
}

#[test]
fn derivatives_inside_and_outside_shard_map_agree() {
    for (shape, axes, kind, ..) in collectives() {
        let body = block(shape, |b, x| {
            collective(b, axes, kind.clone(), &[b.mul(x, x)?])
        });
        let name = format!("{kind:?}");
        let mapped = shard_map(&body, &[X, Y]);
        check_forward(&name, &mapped);
        check_reverse(&name, &mapped);
        for derivative in [jvp, vjp] {
            let outside = derivative(&mapped);
            let inside = shard_map(&derivative(&body), &[X, Y]);
            let args = samples(&outside.param_types(), 7);
            assert_close(&name, &run(&inside, &args), &run(&outside, &args), 1e-14);
        }
    }
}

#[test]
fn vmap_passes_collectives_through() {
    for (shape, axes, kind, out, want) in collectives() {
        let lanes = vmap(
            &block(shape, |b, x| collective(b, axes, kind.clone(), &[x])),
            2,
            &[Some(0)],
        );
        let body = block(shape, |b, x| {
            b.sum(
                b.inline(&lanes, &[b.broadcast(x, &lanes.param_types()[0].shape)?])?[0],
                &[0],
            )
        });
        assert_eq!(
            on_counting(&shard_map(&body, out)),
            want.iter().map(|x| 2 * x).collect_vec(),
            "{kind:?}"
        );
    }
}

#[test]
fn a_result_may_vary_only_along_the_axes_of_its_spec() {
    let message = error(&shard_map(&block(&[1], |_, x| Ok(x)), &[X]));
    assert!(
        message.contains("result 0 may differ along mesh axis \"y\""),
        "{message}"
    );
}

#[test]
fn a_collective_needs_its_own_devices_to_agree_on_control_flow() {
    let summed_over = |axis| {
        block(&[1], |b, x| {
            let count = collective(b, &[X], Collective::AxisIndex, &[])?;
            let psum = |_, x: &[Value]| {
                Ok(vec![collective(
                    b,
                    &[axis],
                    Collective::AllReduce(ScalarOp::Add),
                    x,
                )?])
            };
            Ok(b.repeat(count, &[x], psum)?[0])
        })
    };
    assert_eq!(
        on_counting(&shard_map(&summed_over(Y), &[X, Y])),
        [0, 1, 5, 5, 18, 18]
    );
    assert!(error(&shard_map(&summed_over(X), &[X, Y])).contains("control flow that may differ"));
}

/// An exchange on an array whose dimensions have (cells, blocks, extent, periodic).
fn exchange<const N: usize>(dims: [(i64, i64, i64, bool); N]) -> Graph {
    let (shape, blocks, extents, periodic): (Vec<_>, Vec<_>, _, _) = dims.into_iter().multiunzip();
    let axes = |&count| {
        MESH.iter()
            .positions(|&size| size == count)
            .map(MeshAxis)
            .collect()
    };
    let exchange = HaloExchange {
        sharding: Sharding(blocks.iter().map(axes).collect()),
        blocks,
        extents,
        periodic,
    };
    block(&shape, |b, x| {
        b.op(Op::Transform(Transform::HaloExchange(exchange)), &[x])
    })
}

#[test]
fn halo_exchange_fills_ghosts_and_corners_and_has_a_true_adjoint() {
    let cases: [(Graph, &[i64]); 6] = [
        (exchange([(9, 3, 1, true)]), &[7, 1, 4, 1, 4, 7, 4, 7, 1]),
        (
            exchange([(12, 3, 1, false)]),
            &[0, 1, 2, 5, 2, 5, 6, 9, 6, 9, 10, 11],
        ),
        (exchange([(7, 1, 2, true)]), &[3, 4, 2, 3, 4, 2, 3]),
        (exchange([(3, 1, 1, false)]), &[0, 1, 2]),
        (
            exchange([(2, 2, 0, true), (3, 1, 1, true)]),
            &[1, 1, 1, 4, 4, 4],
        ),
        (
            exchange([(3, 1, 1, true), (6, 2, 1, false)]),
            &[
                6, 7, 10, 7, 10, 11, 6, 7, 10, 7, 10, 11, 6, 7, 10, 7, 10, 11,
            ],
        ),
    ];
    for (graph, want) in cases {
        assert_eq!(on_counting(&graph), want);
        check_reverse("halo_exchange", &graph);
    }
}
