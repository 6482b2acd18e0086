//! Checks the derivatives of a whole program with respect to its `f64` inputs: forward mode against
//! finite differences, and reverse mode against forward mode by the dot-product test.

use irc_ir::op::Transform;
use irc_ir::{
    ArrayType, Builder, DType, Graph, HostArray, Module, Op, Result, Scalar, Value, interpret,
};
use irc_passes::{Options, run_named};
use itertools::{Itertools, chain, izip};

use crate::case::Case;
use crate::check::Stop;

const STEP: f64 = 1e-6;

/// For a second opinion. By a small divisor, `rem` has many small jumps within one [`STEP`], which
/// look like a gentle slope.
const FINE_STEP: f64 = 1e-10;

/// A steeper difference quotient may be a staircase of jumps.
const STEEPEST: f64 = 1e-2 / STEP;

/// The relative errors that rounding and the step may explain.
const SLOPE_TOLERANCE: f64 = 1e-4;
const DOT_TOLERANCE: f64 = 1e-8;

/// The program as a function of its `f64` inputs, which gives its `f64` outputs.
struct Function<'a> {
    module: &'a Module,
    options: &'a Options,
    args: &'a [HostArray],
}

/// Unless it `has_slopes`, differences of the function say nothing of its derivative.
pub fn check(
    case: &Case,
    module: &Module,
    options: &Options,
    args: &[HostArray],
    has_slopes: bool,
) -> Result<(), Stop> {
    let function = Function {
        module,
        options,
        args,
    };
    let seeds = |kind: &str, names: &[String], types: Vec<ArrayType>| {
        let floats = izip!(names, types).filter(|(_, ty)| is_varied(ty));
        floats
            .map(|(name, ty)| case.sample(&format!("{kind} {name}"), &ty))
            .collect_vec()
    };
    let tangents = seeds("tangent", &module.inputs, module.graph.param_types());
    let cotangents = seeds("cotangent", &module.outputs, module.graph.result_types());
    if tangents.is_empty() || cotangents.is_empty() {
        return Ok(());
    }
    let primals = tangents.len();
    let results = cotangents.len();
    let jvp = |body: Graph| Transform::Jvp {
        primals,
        body: body.into(),
    };
    let vjp = |body: Graph| Transform::Vjp {
        primals,
        body: body.into(),
    };
    let pushed = numbers(&function.differentiate(&tangents, jvp)?[results..]);
    let pulled = numbers(&function.differentiate(&cotangents, vjp)?[results..]);

    let terms = chain(
        izip!(&pushed, numbers(&cotangents)).map(|(a, b)| a * b),
        izip!(&pulled, numbers(&tangents)).map(|(a, b)| -a * b),
    );
    let (gap, scale) = terms.fold((0.0, 1.0), |(gap, scale), term| {
        (gap + term, scale + term.abs())
    });
    if gap.abs() > DOT_TOLERANCE * scale {
        let message = format!("the dot-product test is off by {gap:e} in {scale:e}");
        return Err(Stop::fault("vjp", message));
    }
    if !has_slopes {
        return Ok(());
    }
    function.check_slopes(&tangents, &pushed)
}

impl Function<'_> {
    fn lower(&self, module: Module) -> Result<Module, Stop> {
        run_named(module, &["transform"], self.options, &mut Vec::new())
            .map_err(|error| Stop::fault("derivative", error))
    }

    /// The results of a transform of the function, with these seeds.
    fn differentiate(
        &self,
        seeds: &[HostArray],
        transform: impl FnOnce(Graph) -> Transform,
    ) -> Result<Vec<HostArray>, Stop> {
        let graph = Builder::rebuild(&self.module.graph, |b, params| {
            let only_varied = |mut values: Vec<Value>| {
                values.retain(|&x| is_varied(&b.ty(x)));
                values
            };
            let primals = only_varied(params.to_vec());
            let body = b.body(&b.types(&primals), |varied| {
                let own = |x: &Value| {
                    let position = primals.iter().position(|primal| primal == x);
                    position.map_or(*x, |k| varied[k])
                };
                let args = params.iter().map(own).collect_vec();
                b.inline(&self.module.graph, &args).map(only_varied)
            })?;
            let seeds = seeds
                .iter()
                .map(|seed| b.constant(seed.clone()))
                .try_collect()?;
            let args = [primals, seeds, body.captures].concat();
            b.node(Op::Transform(transform(body.graph)), &args)
        });
        let graph = graph.expect("the seeds fit the function");
        let outputs = vec![String::new(); graph.results().len()];
        let module = self.lower(Module {
            graph,
            outputs,
            ..self.module.clone()
        })?;
        Ok(interpret(&module.graph, self.args))
    }

    /// Compares tangents with difference quotients, wherever those of several steps agree: not at a
    /// kink or a jump.
    fn check_slopes(&self, tangents: &[HostArray], pushed: &[f64]) -> Result<(), Stop> {
        let graph = self.lower(self.module.clone())?.graph;
        let at = |step: f64| {
            let mut tangents = tangents.iter();
            let moved = |x: &HostArray| {
                if !is_varied(x.ty()) {
                    return x.clone();
                }
                let tangent = tangents.next().expect("each varied input has a tangent");
                let sums = izip!(x.elements(), tangent.elements())
                    .map(|(x, t)| Scalar::from_f64(DType::F64, x.to_f64() + step * t.to_f64()));
                HostArray::from_elements(x.ty().clone(), sums)
            };
            let args = self.args.iter().map(moved).collect_vec();
            numbers(&interpret(&graph, &args))
        };
        let centre = at(0.0);
        let steps = [STEP, -STEP, 7.0 * STEP];
        let around = steps.map(at);
        for (k, (&tangent, centre)) in izip!(pushed, centre).enumerate() {
            let slopes = [0, 1, 2].map(|j| (around[j][k] - centre) / steps[j]);
            let allowed = SLOPE_TOLERANCE * (1.0 + slopes[0].abs() + centre.abs());
            let is_smooth = slopes
                .iter()
                .all(|slope| slope.abs() < STEEPEST && (slope - slopes[0]).abs() < allowed / 4.0);
            let error = |slope: f64| (tangent - slope).abs();
            let fits_at = |step: f64| error((at(step)[k] - centre) / step) <= allowed;
            let is_off = is_smooth && error(slopes[0]) > allowed;
            if is_off && !fits_at(FINE_STEP) && !fits_at(-FINE_STEP) {
                let message = format!("tangent {k} is {tangent}, but differences give {slopes:?}");
                return Err(Stop::fault("jvp", message));
            }
        }
        Ok(())
    }
}

fn is_varied(ty: &ArrayType) -> bool {
    ty.dtype == DType::F64
}

fn numbers(arrays: &[HostArray]) -> Vec<f64> {
    arrays
        .iter()
        .filter(|array| is_varied(array.ty()))
        .flat_map(HostArray::elements)
        .map(Scalar::to_f64)
        .collect()
}
