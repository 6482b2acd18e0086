//! The property: every pass keeps a program's values, and every target computes them.

use irc_ir::op::Transform;
use irc_ir::schedule::{Subnormals, Target};
use irc_ir::{Graph, HostArray, Module, Op, interpret};
use irc_passes::{Options, optimize, pass_names, plan, run_named};
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::reference::{Estimate, Undecided, meets_subnormals, reference};
use crate::{derivatives, device, growth};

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
    /// The programs at scale that passed by having a warning.
    pub warned: usize,
}

pub type Verdict = Result<Evidence, Stop>;

/// A case's program and arguments, and its interleaved results.
pub struct Expectation {
    pub source: Module,
    pub given: Vec<HostArray>,
    pub results: Vec<Estimate>,
}

/// What [`check`] holds a back end to.
pub fn expectation(case: &Case) -> Result<Expectation, Stop> {
    let (source, given, options) = read(case)?;
    let optimized = optimize(source.clone(), &options, &mut Vec::new())
        .map_err(|error| Stop::fault("optimize", error))?;
    let args = given.iter().map(HostArray::interleaved).collect_vec();
    Ok(Expectation {
        results: reference(&source.mesh, &optimized.graph, &args, false)?,
        source,
        given,
    })
}

/// The program, its arguments, and how it is to be compiled.
fn read(case: &Case) -> Result<(Module, Vec<HostArray>, Options), Stop> {
    let source = case
        .program()
        .desugar(None)
        .map_err(|error| Stop::fault("read", error))?;
    let given = izip!(&source.inputs, source.graph.param_types())
        .map(|(name, ty)| case.sample(name, &ty))
        .collect_vec();
    let options = Options {
        time_tile: case.tuning.time_tile,
        checkpoint_memory: case.tuning.checkpoint_memory,
        ..Options::default()
    };
    Ok((source, given, options))
}

pub fn check(case: &Case) -> Verdict {
    if case.at_scale {
        return growth::check(case);
    }
    let (source, given, mut options) = read(case)?;
    // From here on a complex argument or result is an interleaved real array.
    let module = run_named(
        source.clone(),
        &["split-complex"],
        &options,
        &mut Vec::new(),
    )
    .map_err(|error| Stop::fault("split-complex", error))?;
    let args = given.iter().map(HostArray::interleaved).collect_vec();
    let unsplit = unsplit_reference(&source, &given)?;
    let optimized = optimize(module.clone(), &options, &mut Vec::new())
        .map_err(|error| Stop::fault("optimize", error))?;
    // Multiply-adds are fused by now, so a back end must match these to the bit, but for sums and
    // maths functions.
    let expected = reference(&module.mesh, &optimized.graph, &args, false)?;
    check_passes(&module, &options, &args, &expected)?;
    let values = expected.iter().map(|output| &*output.value);
    compare("split-complex", &module.outputs, &unsplit, values)?;
    if case.check_derivatives {
        // Finite differences see through a `stop_gradient`.
        let stops_gradient = |op: &Op| *op == Op::Transform(Transform::StopGradient);
        let has_slopes = !contains(&source.graph, &stops_gradient);
        derivatives::check(case, &module, &options, &args, has_slopes)?;
    }
    for target in [Target::Cpu, Target::Cuda] {
        plan(&optimized, target, &options, &mut Vec::new())
            .map_err(|error| Stop::fault("plan", error))?;
    }
    if case.tuning.flushes && !meets_subnormals(&module.mesh, &optimized.graph, &args)? {
        options.subnormals = Subnormals::Flush;
    }
    for &target in &case.targets {
        let stage = format!("{target:?}").to_lowercase();
        let (compiled, time) = device::compile(&source, target, &options, case.tuning)
            .map_err(|error| Stop::fault(&stage, error))?;
        if time.as_secs() >= case.compile_seconds {
            let message = format!("{time:.1?} of processor time for {stage}");
            return Err(Stop::fault("slow to compile", message));
        }
        let got = device::run(&source, &compiled, case.tuning, &given)
            .map_err(|error| Stop::fault(&stage, error))?;
        let got = got.iter().map(HostArray::interleaved).collect_vec();
        compare(&stage, &module.outputs, &unsplit, &got)?;
        compare(&stage, &module.outputs, &expected, &got)?;
    }
    let elements = expected
        .iter()
        .map(|output| output.value.ty().len() as usize)
        .sum();
    Ok(Evidence {
        elements,
        compared: expected.iter().map(Estimate::known).sum(),
        warned: 0,
    })
}

/// What a program with complex numbers must give by their own arithmetic, which owes nothing to
/// `split-complex`. It is empty for other programs, and for those with derivatives.
fn unsplit_reference(source: &Module, args: &[HostArray]) -> Result<Vec<Estimate>, Undecided> {
    if !source.graph.has_complex() || contains(&source.graph, &is_derivative) {
        return Ok(Vec::new());
    }
    let results = reference(&source.mesh, &source.graph, args, true)?;
    Ok(results.iter().map(Estimate::interleaved).collect())
}

fn is_derivative(op: &Op) -> bool {
    matches!(
        op,
        Op::Transform(Transform::Jvp { .. } | Transform::Vjp { .. })
    )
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
    let mut later = pass_names().skip_while(|&name| name != "transform");
    later.try_fold(module.clone(), blame).map(drop)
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
