//! Calls through all the passes: the interpreter's view of their effects, and their schedules.

use std::sync::{Arc, Mutex};

use irc_ir::routine::{Block, Callback, Closure, ClosureId, Routine};
use irc_ir::schedule::{Action, PlanStage, Schedule, Target};
use irc_ir::{
    Builder, ErrorKind, Graph, Mesh, MeshAxis, Module, Result, Sharding, SourceLoc, Value,
    interpret_with,
};
use irc_passes::{Options, optimize, plan};
use itertools::Itertools;

use crate::{array, floats, function, lower, numbers, vjp, vmap};

fn callback() -> Callback {
    Callback {
        closure: ClosureId(0),
        result_types: Vec::new(),
        batch: Vec::new(),
        has_effect: true,
        linearity: None,
        complex: Default::default(),
        derivative: None,
    }
}

fn log(b: &Builder, x: Value) -> Result<Vec<Value>> {
    b.call(Routine::Callback(callback()), &[x])
}

/// `graph` on a mesh of two devices, which split the rows of its argument.
fn optimized(mut graph: Graph) -> Module {
    let mut sharding = Sharding::replicated(graph.param_types()[0].ndim());
    sharding.0[0].push(MeshAxis(0));
    graph.set_sharding(graph.params()[0], Some(sharding));
    let module = Module {
        complex: Default::default(),
        mesh: Mesh::new([("x", 2)]).unwrap(),
        inputs: vec![String::new(); graph.params().len()],
        outputs: vec![String::new(); graph.results().len()],
        graph: graph.order_effects().unwrap(),
    };
    optimize(module, &Options::default(), &mut Vec::new()).unwrap()
}

fn planned(graph: Graph) -> Schedule {
    let options = Options::default();
    plan(&optimized(graph), Target::Cpu, &options, &mut Vec::new()).unwrap()
}

/// Smooths `u` for 95 steps, and logs its sum at the steps that end in 9.
fn logging_loop(shape: &[i64]) -> Graph {
    function(&[floats(shape)], |b, u| {
        b.repeat(b.index(95)?, u, |step, u| {
            let u = b.add(b.roll(u[0], 1, 0)?, b.roll(u[0], -1, 0)?)?;
            let u = b.mul(u, b.number(u, 0.5)?)?;
            let is_due = b.eq(b.rem(step, b.index(10)?)?, b.index(9)?)?;
            let report = |_: &[Value]| {
                let all = (0..shape.len()).collect_vec();
                log(b, b.add(b.sum(u, &all)?, b.cast(step, b.ty(u).dtype)?)?)
            };
            b.branch(is_due, &[], report, |_| Ok(Vec::new()))?;
            Ok(vec![u])
        })
    })
}

#[test]
fn the_passes_keep_the_effects_that_the_interpreter_sees() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let written = seen.clone();
    let closures = [Closure {
        function: Arc::new(move |args: Vec<Block>| {
            written.lock().unwrap().extend(numbers(&args[0].data));
            Ok(Vec::new())
        }),
        loc: SourceLoc::default(),
    }];
    let graph = vjp(&vmap(&logging_loop(&[2]), 2, &[Some(0)]));
    let u = array(&[2, 2], &[0.0, 1000.0, 2000.0, 0.0]);
    let sums = (9..95)
        .step_by(10)
        .flat_map(|step| [1000 + step, 2000 + step]);
    let wanted = sums.map(f64::from).collect_vec();

    let transformed = lower(&graph.clone().order_effects().unwrap());
    for graph in [transformed, optimized(graph).graph] {
        interpret_with(&graph, &[u.clone(), u.clone()], &closures).unwrap();
        assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), wanted);
    }
}

#[test]
fn the_steps_between_two_logs_exchange_their_halos_once() {
    let schedule = planned(logging_loop(&[4096, 64]));
    let steps = schedule.main.all_steps();
    let depths = steps.iter().filter_map(|step| match &step.action {
        Action::Repeat { rounds, .. } => Some(rounds.as_ref().map(|rounds| rounds.depth)),
        Action::If { .. } => panic!("a branch is left:\n{schedule}"),
        _ => None,
    });
    // The loop over periods, that between two logs, and that after the last.
    assert_eq!(depths.collect_vec(), [None, Some(9), Some(5)]);
    assert_eq!(schedule.main.results.len(), 1, "the token is hidden");
}

#[test]
fn a_log_and_a_rarer_snapshot_both_leave_the_inner_loop() {
    let schedule = planned(function(&[floats(&[4096, 64])], |b, u| {
        b.repeat(b.index(95)?, u, |step, u| {
            let u = b.add(b.roll(u[0], 1, 0)?, b.roll(u[0], -1, 0)?)?;
            for (period, remainder) in [(30, 29), (10, 9)] {
                let is_due = b.eq(b.rem(step, b.index(period)?)?, b.index(remainder)?)?;
                b.branch(is_due, &[], |_| log(b, u), |_| Ok(Vec::new()))?;
            }
            Ok(vec![u])
        })
    }));
    let steps = schedule.main.all_steps();
    let depths = steps.iter().filter_map(|step| match &step.action {
        Action::Repeat { rounds, .. } => Some(rounds.as_ref().map(|rounds| rounds.depth)),
        _ => None,
    });
    assert_eq!(depths.collect_vec(), [None, Some(9), Some(5)]);
}

fn per_row() -> Schedule {
    planned(function(&[floats(&[5, 3])], |b, u| {
        let rows = Callback {
            result_types: vec![floats(&[5])],
            batch: vec![0],
            has_effect: false,
            ..callback()
        };
        b.call(Routine::Callback(rows), u)
    }))
}

#[test]
fn a_call_on_blocks_moves_nothing() {
    let schedule = per_row();
    assert_eq!(schedule.main.steps.len(), 1, "{schedule}");
    let text = schedule.to_string();
    assert!(
        text.contains("f64[5] {x} = call callback(%0) over [0:5] {x}"),
        "{text}"
    );
    assert_eq!(schedule.peak_bytes(), 8 * (3 * 3 + 3));
}

#[test]
fn the_verifier_refuses_a_call_that_does_not_fit_its_arrays() {
    type Edit = fn(&mut irc_ir::schedule::Call);
    let cases: [(Edit, &str); 4] = [
        (|call| call.domain.0[0].axes.clear(), "is not cut as"),
        (|call| call.domain.0.clear(), "does not fit the batch"),
        (
            |call| call.op.is_masked = true,
            "mask must be a scalar bool",
        ),
        (|call| call.outputs.clear(), "the routine's types"),
    ];
    for (edit, fault) in cases {
        let mut schedule = per_row();
        let Action::Call(call) = &mut schedule.main.steps[0].action else {
            panic!("{schedule}")
        };
        edit(call);
        let error = schedule.verify(PlanStage::Fused).unwrap_err();
        assert!(error.message().contains(fault), "{error}");
        assert_eq!(error.kind(), ErrorKind::Internal);
    }
}
