use irc_ir::{Affine, IndexBox, ScalarOp};

use crate::*;

fn dot(a: &[Vec<f64>], b: &[HostArray]) -> f64 {
    a.concat()
        .iter()
        .zip_eq(b.iter().flat_map(numbers))
        .map(|(a, b)| a * b)
        .sum()
}

/// Forward mode against central differences.
pub fn check_forward(name: &str, body: &Graph) {
    const STEP: f64 = 1e-6;
    let x = samples(&body.param_types(), 2);
    let t = samples(&body.param_types(), 3);
    let plain = lower(body);
    let at = |step: f64| {
        let moved = |(x, t): (&HostArray, &HostArray)| {
            array(
                &x.ty().shape,
                &izip!(numbers(x), numbers(t))
                    .map(|(x, t)| x + step * t)
                    .collect_vec(),
            )
        };
        interpret(&plain, &izip!(&x, &t).map(moved).collect_vec())
            .iter()
            .flat_map(numbers)
            .collect_vec()
    };
    let slope = izip!(at(STEP), at(-STEP))
        .map(|(above, below)| (above - below) / (2.0 * STEP))
        .collect();
    assert_close(
        name,
        &run(&jvp(body), &[&x[..], &t].concat()),
        &[at(0.0), slope],
        1e-6,
    );
}

/// Reverse mode against forward mode: ⟨J t, c⟩ = ⟨t, Jᵀ c⟩.
pub fn check_reverse(name: &str, body: &Graph) {
    let x = samples(&body.param_types(), 2);
    let t = samples(&body.param_types(), 3);
    let c = samples(&body.result_types(), 4);
    let pushed = run(&jvp(body), &[&x[..], &t].concat());
    let pulled = run(&vjp(body), &[&x[..], &c].concat());
    assert_eq!(pushed[..c.len()], pulled[..c.len()], "{name}");
    assert_close(
        name,
        &[vec![dot(&pulled[c.len()..], &t)]],
        &[vec![dot(&pushed[c.len()..], &c)]],
        1e-12,
    );
}

#[test]
fn tangents_match_finite_differences() {
    catalogue::all()
        .iter()
        .for_each(|(name, body)| check_forward(name, body));
}

#[test]
fn cotangents_pass_the_dot_product_test() {
    catalogue::reversible()
        .iter()
        .for_each(|(name, body)| check_reverse(name, body));
}

#[test]
fn derivatives_compose_with_each_other_and_with_vmap() {
    for (name, body) in catalogue::reversible() {
        for inner in [
            jvp(&body),
            vjp(&body),
            vmap(&body, 3, &vec![Some(0); body.params().len()]),
        ] {
            check_forward(&name, &inner);
            check_reverse(&name, &inner);
        }
    }
}

/// The gradient of the sum of `f`'s elements.
fn gradient(x: &[f64], f: impl FnOnce(&Builder, Value) -> Result<Value>) -> Vec<f64> {
    let x = array(&[x.len() as i64], x);
    let body = function(&[x.ty().clone()], |b, x| {
        let y = f(b, x[0])?;
        Ok(vec![b.sum(y, &(0..b.ty(y).ndim()).collect_vec())?])
    });
    run(&vjp(&body), &[x, array(&[], &[1.0])]).remove(1)
}

#[test]
fn ties_and_edges_take_the_usual_values() {
    use ScalarOp::*;
    assert_eq!(
        gradient(&[-1.0, 0.0, 2.0], |b, x| b.map(Abs, &[x])),
        [-1.0, 1.0, 1.0]
    );
    assert_eq!(
        gradient(&[-1.0, 0.0, 2.0], |b, x| b.max(x, b.number(x, 0.0)?)),
        [0.0, 0.5, 1.0]
    );
    assert_eq!(
        gradient(&[3.0, 1.0, 3.0], |b, x| b.reduce(Max, x, &[0])),
        [0.5, 0.0, 0.5]
    );
    assert_eq!(
        gradient(&[2.0, 0.0, 3.0], |b, x| b.reduce(Mul, x, &[0])),
        [0.0, 6.0, 0.0]
    );
    assert_eq!(
        gradient(&[0.0, 5.0, 0.0], |b, x| b.reduce(Mul, x, &[0])),
        [0.0, 0.0, 0.0]
    );
    assert_eq!(
        gradient(&[0.0, -2.0], |b, x| b.map(Pow, &[x, b.number(x, 3.0)?])),
        [0.0, 12.0]
    );
    assert_eq!(
        gradient(&[2.0], |b, x| b.map(Pow, &[b.number(x, 0.0)?, x])),
        [0.0]
    );
    assert_eq!(
        gradient(&[1.5], |b, x| b
            .cast(b.cast(b.mul(x, x)?, DType::F32)?, DType::F64)),
        [3.0]
    );
}

#[test]
fn stop_gradient_holds_at_every_order() {
    let body = function(&[floats(&[])], |b, x| {
        Ok(vec![b.mul(
            b.mul(x[0], x[0])?,
            b.op(Op::Transform(Transform::StopGradient), x)?,
        )?])
    });
    let args = [3.0, 1.0, 1.0, 0.0].map(|x| array(&[], &[x]));
    assert_eq!(
        run(&jvp(&vjp(&body)), &args),
        [[27.0], [18.0], [18.0], [6.0]]
    );
}

#[test]
fn reverse_mode_rejects_only_a_while_that_it_must_go_through() {
    let halved = |b: &Builder, x: Value| {
        let one = b.number(x, 1.0)?;
        Ok(b.while_loop(
            &[x],
            |x| b.gt(x[0], one),
            |x| Ok(vec![b.mul(x[0], b.number(one, 0.5)?)?]),
        )?[0])
    };
    let through = function(&[floats(&[])], |b, x| Ok(vec![halved(b, x[0])?]));
    assert!(error(&vjp(&through)).contains("cannot differentiate through a while loop"));
    let beside = |b: &Builder, x| {
        b.mul(
            x,
            b.op(
                Op::Transform(Transform::StopGradient),
                &[halved(b, b.sum(x, &[0])?)?],
            )?,
        )
    };
    assert_eq!(gradient(&[3.0], beside), [0.75]);
}

#[test]
fn the_adjoint_of_a_periodic_stencil_scatters_nothing() {
    let body = function(&[floats(&[8])], |b, x| {
        let padded = b.view(
            x[0],
            &[10],
            [Affine::new(0, 1, -1).wrapped(8)].into_iter().collect(),
        )?;
        Ok(vec![b.add(
            b.slice(padded, &IndexBox::at(&[2], &[8]))?,
            b.roll(x[0], 2, 0)?,
        )?])
    });
    let adjoint = lower(&vjp(&body));
    let plain = |op: &&Op| {
        matches!(
            op,
            Op::Param(_) | Op::Constant(_) | Op::Map(_) | Op::View(_) | Op::Overlay(_)
        )
    };
    assert!(ops(&adjoint).iter().all(plain));
}

#[test]
fn each_derivative_of_a_matrix_product_sums_a_product_of_two_views() {
    let body = function(&[floats(&[2, 3]), floats(&[3, 4])], |b, x| {
        Ok(vec![catalogue::matmul(b, x)?])
    });
    for graph in [lower(&jvp(&body)), lower(&vjp(&body))] {
        let sums = graph
            .nodes()
            .filter(|(_, node)| matches!(node.op, Op::Reduce(_)));
        let products = sums
            .map(|(_, sum)| graph.node(sum.operands[0].node))
            .collect_vec();
        assert_eq!(products.len(), 3);
        for product in products {
            assert_eq!(product.op, Op::Map(ScalarOp::Mul));
            assert!(
                product
                    .operands
                    .iter()
                    .all(|factor| matches!(graph.node(factor.node).op, Op::View(_)))
            );
        }
    }
}
