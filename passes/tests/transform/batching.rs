use irc_ir::{Graph, HostArray, ScalarOp, interpret};
use itertools::{Itertools, izip};

use crate::*;

/// Compares `vmap` with a run for each lane.
fn check(name: &str, body: &Graph, in_axes: &[Option<usize>]) {
    const LANES: i64 = 3;
    let batched = vmap(body, LANES, in_axes);
    let args = samples(&batched.param_types(), 1);
    let single = lower(body);
    let mut want = vec![Vec::new(); body.results().len()];
    for lane in 0..LANES {
        let pick = |(arg, axis, ty): (&HostArray, &Option<usize>, ArrayType)| {
            let points = ty
                .bounds()
                .points()
                .update(|point| axis.iter().for_each(|&axis| point.insert(axis, lane)));
            HostArray::from_elements(ty, points.map(|point| arg.at(&point)))
        };
        let results = interpret(
            &single,
            &izip!(&args, in_axes, body.param_types())
                .map(pick)
                .collect_vec(),
        );
        izip!(&mut want, results).for_each(|(all, result)| all.extend(numbers(&result)));
    }
    assert_close(
        &format!("{name} over {in_axes:?}"),
        &run(&batched, &args),
        &want,
        1e-14,
    );
}

#[test]
fn each_lane_gets_its_own_result_whichever_arguments_are_batched() {
    for (name, body) in catalogue::all() {
        let choices = body
            .param_types()
            .into_iter()
            .map(|ty| [None, Some(0), Some(ty.ndim())].into_iter().dedup());
        for in_axes in choices
            .multi_cartesian_product()
            .filter(|axes| axes.iter().any(Option::is_some))
        {
            check(&name, &body, &in_axes);
        }
    }
}

#[test]
fn vmap_nests_and_batches_gradients() {
    for (name, body) in catalogue::reversible() {
        let only = |graph: &Graph, k| {
            (0..graph.params().len())
                .map(|j| (j == k).then_some(0))
                .collect_vec()
        };
        check(
            &name,
            &vmap(&body, 2, &only(&body, 0)),
            &only(&body, body.params().len() - 1),
        );
        check(
            &name,
            &vjp(&body),
            &only(&vjp(&body), body.params().len() - 1),
        );
    }
}

#[test]
fn an_empty_batch_gives_empty_results() {
    for (name, body) in catalogue::all() {
        let batched = vmap(&body, 0, &vec![Some(0); body.params().len()]);
        assert_eq!(
            run(&batched, &samples(&batched.param_types(), 1)),
            [[0.0; 0]],
            "{name}"
        );
    }
}

#[test]
fn a_lane_that_skips_a_branch_does_not_run_its_endless_loop() {
    let body = function(&[floats(&[])], |b, x| {
        let zero = b.number(x[0], 0.0)?;
        let one = b.number(x[0], 1.0)?;
        let count_down =
            |x: &[Value]| b.while_loop(x, |x| b.ne(x[0], zero), |x| Ok(vec![b.sub(x[0], one)?]));
        b.branch(b.gt(x[0], zero)?, x, count_down, |x| Ok(x.to_vec()))
    });
    assert_eq!(
        run(&vmap(&body, 2, &[Some(0)]), &[array(&[2], &[3.0, -1.0])]),
        [[0.0, -1.0]]
    );
}

#[test]
fn a_branch_that_a_lane_skips_leaves_no_nan_in_its_gradient() {
    let body = function(&[floats(&[])], |b, x| {
        let root = |x: &[Value]| Ok(vec![b.map(ScalarOp::Sqrt, x)?]);
        b.branch(b.gt(x[0], b.number(x[0], 0.0)?)?, x, root, |x| {
            Ok(x.to_vec())
        })
    });
    let args = [array(&[2], &[4.0, -1.0]), array(&[2], &[1.0, 1.0])];
    assert_eq!(
        run(&vjp(&vmap(&body, 2, &[Some(0)])), &args)[1],
        [0.25, 1.0]
    );
}
