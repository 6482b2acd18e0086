use irc_ir::ScalarOp;

use crate::*;

const STATE: u64 = 3 * 8;

/// Waves whose speed is the second argument, for `steps`, or for as many as the third argument
/// says.
fn wave(steps: Option<i64>, differentiate_speed: bool) -> Graph {
    vjp(&function(
        &[floats(&[3]), floats(&[3]), floats(&[])],
        |b, x| {
            let count = steps.map_or_else(|| b.cast(x[2], DType::I64), |steps| b.index(steps))?;
            let speed = if differentiate_speed {
                x[1]
            } else {
                b.op(Op::Transform(Transform::StopGradient), &x[1..2])?
            };
            let state = b.repeat(count, &[x[0], x[0]], |step, s| {
                let pulse = b.map(ScalarOp::Sin, &[b.cast(step, DType::F64)?])?;
                let curve = b.mul(b.mul(speed, pulse)?, b.sub(b.roll(s[1], 1, 0)?, s[1])?)?;
                Ok(vec![
                    s[1],
                    b.add(b.sub(b.mul(s[1], b.number(curve, 0.5)?)?, s[0])?, curve)?,
                ])
            })?;
            Ok(vec![state[1]])
        },
    ))
}

fn gradients(graph: &Graph, steps: i64, memory: Option<u64>) -> Vec<Vec<f64>> {
    let mut args = samples(&graph.param_types(), 5);
    args[2] = array(&[], &[steps as f64]);
    interpret(&lower_with(graph, memory).unwrap().0, &args)
        .iter()
        .map(numbers)
        .collect()
}

/// The number of slots of each stack.
fn stacks(graph: &Graph, memory: Option<u64>) -> Vec<i64> {
    fn find(graph: &Graph) -> Vec<i64> {
        let loads = graph
            .nodes()
            .filter(|(_, node)| matches!(node.op, Op::Gather(_)));
        let within = graph
            .nodes()
            .flat_map(|(_, node)| node.op.bodies())
            .flat_map(find);
        loads
            .map(|(_, load)| graph.ty(load.operands[0]).shape[0])
            .chain(within)
            .collect()
    }
    find(&lower_with(graph, memory).unwrap().0)
}

#[test]
fn any_memory_and_a_count_at_run_time_give_the_same_gradients() {
    for steps in [-1, 0, 1, 2, 7, 16, 37] {
        let want = gradients(&wave(Some(steps), true), steps, None);
        for (count, states) in [Some(steps), None]
            .into_iter()
            .cartesian_product([0, 14, 20, 1000])
        {
            let got = gradients(&wave(count, true), steps, Some(states * STATE));
            assert_close(
                &format!("{count:?} steps in {states} states"),
                &got,
                &want,
                1e-15,
            );
        }
    }
}

#[test]
fn a_loop_gets_the_fewest_levels_that_fit_and_the_last_keeps_only_what_is_read() {
    let graph = wave(Some(200), true);
    assert_eq!(stacks(&graph, Some(200 * STATE)), [200]);
    assert_eq!(stacks(&graph, Some(199 * STATE)), [10, 10, 20]);
    assert_eq!(stacks(&graph, Some(39 * STATE)), [5, 5, 5, 5, 8]);
}

#[test]
fn a_linear_loop_keeps_nothing() {
    assert_eq!(stacks(&wave(Some(200), false), None), [0; 0]);
    assert_eq!(stacks(&wave(None, false), None), [0; 0]);
}

#[test]
fn too_little_memory_for_any_plan_is_a_warning() {
    let warnings = |states| {
        lower_with(&wave(Some(200), true), Some(states * STATE))
            .unwrap()
            .1
    };
    assert_eq!(warnings(40), []);
    assert!(
        warnings(3)[0]
            .message
            .ends_with("but its checkpoint memory is 72")
    );
}

#[test]
fn a_checkpointed_gradient_can_be_differentiated_again() {
    let graph = vjp(&wave(Some(11), true));
    let args = samples(&graph.param_types(), 6);
    let with = |memory| {
        interpret(&lower_with(&graph, memory).unwrap().0, &args)
            .iter()
            .map(numbers)
            .collect_vec()
    };
    assert_close("second order", &with(Some(10 * STATE)), &with(None), 1e-12);
}
