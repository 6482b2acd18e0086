//! The property: every pass keeps a program's values, and every target computes them.

use irc_ir::op::Transform;
use irc_ir::schedule::Target;
use irc_ir::{Graph, HostArray, Module, Op, interpret};
use irc_passes::{Options, optimize, pass_names, plan, run_named};
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::reference::{Estimate, Undecided, reference};
use crate::{derivatives, device};

/// Why a case did not pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stop {
    /// Not a fault: the reference cannot say what is right.
    Undecided,
    /// Shrinking keeps the stage.
    Fault { stage: String, message: String },
}

impl Stop {
    pub fn fault(stage: impl ToString, message: impl ToString) -> Self {
        Self::Fault {
            stage: stage.to_string(),
            message: message.to_string(),
        }
    }
}

impl From<Undecided> for Stop {
    fn from(_: Undecided) -> Self {
        Self::Undecided
    }
}

/// How much a passing case has shown.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub elements: usize,
    /// The elements on which the reference has a bound.
    pub compared: usize,
}

pub type Verdict = Result<Evidence, Stop>;

pub fn check(case: &Case) -> Verdict {
    let module = case
        .program()
        .desugar(None)
        .map_err(|error| Stop::fault("read", error))?;
    let args = izip!(&module.inputs, module.graph.param_types())
        .map(|(name, ty)| case.sample(name, &ty))
        .collect_vec();
    let options = Options {
        time_tile: case.tuning.time_tile,
        checkpoint_memory: case.tuning.checkpoint_memory,
        ..Options::default()
    };
    let optimized = optimize(module.clone(), &options, &mut Vec::new())
        .map_err(|error| Stop::fault("optimize", error))?;
    // Multiply-adds are fused by now, so a back end must match these to the bit, but for sums and
    // maths functions.
    let expected = reference(&module.mesh, &optimized.graph, &args, false)?;
    check_passes(&module, &options, &args, &expected)?;
    if case.check_derivatives {
        derivatives::check(case, &module, &options, &args)?;
    }
    for target in [Target::Cpu, Target::Cuda] {
        plan(&optimized, target, &options, &mut Vec::new())
            .map_err(|error| Stop::fault("plan", error))?;
    }
    for &target in &case.targets {
        let stage = format!("{target:?}").to_lowercase();
        let (compiled, time) = device::compile(&module, target, &options, case.tuning)
            .map_err(|error| Stop::fault(&stage, error))?;
        if time.as_secs() >= case.compile_seconds {
            let message = format!("{time:.1?} of processor time for {stage}");
            return Err(Stop::fault("slow to compile", message));
        }
        let got = device::run(&module, &compiled, case.tuning, &args)
            .map_err(|error| Stop::fault(&stage, error))?;
        compare(&stage, &module.outputs, &expected, &got)?;
    }
    let elements = expected
        .iter()
        .map(|output| output.value.ty().len() as usize)
        .sum();
    Ok(Evidence {
        elements,
        compared: expected.iter().map(Estimate::known).sum(),
    })
}

/// Compares the program as written with what the passes made of it, and on a difference finds the
/// pass to blame.
fn check_passes(
    module: &Module,
    options: &Options,
    args: &[HostArray],
    optimized: &[Estimate],
) -> Result<(), Stop> {
    let apply = |module, name| {
        run_named(module, &[name], options, &mut Vec::new())
            .map_err(|error| Stop::fault(name, error))
    };
    let is_derivative = |op: &Op| {
        matches!(
            op,
            Op::Transform(Transform::Jvp { .. } | Transform::Vjp { .. })
        )
    };
    let written = if contains(&module.graph, &is_derivative) {
        apply(module.clone(), "transform")?
    } else {
        module.clone()
    };
    let expected = reference(&module.mesh, &written.graph, args, true)?;
    let values = optimized.iter().map(|output| &*output.value);
    if compare("passes", &module.outputs, &expected, values).is_ok() {
        return Ok(());
    }
    let blame = |module, name| {
        let module: Module = apply(module, name)?;
        let values = interpret(&module.graph, args);
        compare(name, &module.outputs, &expected, &values)?;
        Ok(module)
    };
    pass_names().try_fold(module.clone(), blame).map(drop)
}

pub fn compare<'a>(
    stage: &str,
    names: &[String],
    expected: &[Estimate],
    got: impl IntoIterator<Item = &'a HostArray>,
) -> Result<(), Stop> {
    for (name, expected, got) in izip!(names, expected, got) {
        if let Some(fault) = expected.reject(got) {
            return Err(Stop::fault(stage, format!("{name}: {fault}")));
        }
    }
    Ok(())
}

/// Whether any op passes the test, in bodies too.
pub fn contains(graph: &Graph, test: &impl Fn(&Op) -> bool) -> bool {
    graph.nodes().any(|(_, node)| {
        let mut bodies = node.op.bodies().into_iter();
        test(&node.op) || bodies.any(|body| contains(body, test))
    })
}
