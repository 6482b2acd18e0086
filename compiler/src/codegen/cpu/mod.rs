//! The CPU back end: each kernel becomes a nest of loops over explicit vectors, and a function of
//! one linked image.
//!
//! A kernel runs on one thread over the box that it is given. Threads and cache tiles are the
//! runtime's business. `docs/cpu-kernels.md` describes the code that comes out.

mod bundle;
mod frame;
mod function;
mod jam;
mod link;
mod machine;
mod maths;
mod memory;
mod nest;
mod partial;
mod plan;
mod point;
mod prefetch;
mod premises;
mod realign;
mod recurrence;
mod reduce;
mod remainder;
mod riffle;
mod row;
mod scan;
mod scatter;
mod sessions;
mod strand;
mod strided;
mod tanh;
#[cfg(test)]
mod tests;
mod transpose;

use std::cmp::Reverse;
use std::hash::Hash;

use irc_ir::schedule::Schedule;
use irc_ir::schedule::strand::EntryPoint;
use irc_ir::{Result, bail};
use irc_passes::timing::{LINKING, timed};
use irc_runtime::CpuCode;
use itertools::Itertools;
use melior::ir::Module;

pub use self::machine::CpuOptions;
use self::machine::Machine;
use self::plan::{Plan, Usage, survey};
use self::sessions::with_session;
use super::llvm::{Output, Processor, Unit};
use super::mlir::Session;
use super::{Stage, workers};

const TO_LLVM_DIALECT: &str = "convert-scf-to-cf, convert-to-llvm";

/// The emitter has already vectorised, split and hoisted, so little is left that repays its compile
/// time.
const LLVM_PASSES: &str =
    "function(early-cse, simplifycfg, loop-mssa(loop-rotate, licm), instsimplify, simplifycfg)";

/// Compiles a schedule's kernels and strands, on all cores.
pub fn compile(schedule: &Schedule, options: &CpuOptions) -> Result<CpuCode> {
    let machine = Machine::new(options).with(schedule.subnormals);
    let usages = survey(schedule);
    compile_functions(&functions(schedule, &usages, &machine), &machine, options)
}

fn compile_functions(
    functions: &[Function],
    machine: &Machine,
    options: &CpuOptions,
) -> Result<CpuCode> {
    let build = |share: Vec<&Function>| {
        let generate = |(passes, group)| {
            with_session(|session| {
                let module = build_module(session, machine, group)?;
                lower(session, module, passes, options)?.generate(Output::Object)
            })
        };
        by_passes(share).map(generate).collect::<Result<Vec<_>>>()
    };
    let objects = workers::build_each(share_out(functions), build)?.concat();
    let entry_points = functions.iter().map(Function::entry_point).collect_vec();
    let image = timed(LINKING, || link::link(&objects, &entry_points))?;
    Ok(CpuCode {
        cpu: options.cpu.clone(),
        features: options.enabled().map_into().collect(),
        image,
    })
}

/// All that compiled code depends on in this system's maths libraries.
pub(crate) fn maths_identity(options: &CpuOptions) -> impl Hash {
    Machine::new(options).library.identity()
}

/// The text of a schedule's kernels at one stage.
pub fn emit(schedule: &Schedule, options: &CpuOptions, stage: Stage) -> Result<String> {
    let machine = Machine::new(options).with(schedule.subnormals);
    let session = Session::new(&[]);
    let usages = survey(schedule);
    let functions = functions(schedule, &usages, &machine);
    let lowered = || {
        by_passes(functions.iter().collect()).map(|(passes, group)| {
            let module = build_module(&session, &machine, group)?;
            lower(&session, module, passes, options)
        })
    };
    let assembly = |unit: Result<Unit>| {
        let bytes = unit?.generate(Output::Assembly)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    match stage {
        Stage::Mlir => session.print(&build_module(&session, &machine, &functions)?),
        Stage::Llvm => lowered().map_ok(|unit| unit.text()).collect(),
        Stage::Asm => lowered().map(assembly).collect(),
        Stage::Nvvm | Stage::Ptx => bail!("only the cuda target has the nvvm and ptx stages"),
    }
}

/// What one entry point is made from.
enum Function<'a> {
    Kernel(Box<Plan<'a>>),
    Strand(strand::Source<'a>),
}

impl Function<'_> {
    fn entry_point(&self) -> EntryPoint {
        match self {
            Self::Kernel(plan) => EntryPoint::Kernel(plan.id),
            Self::Strand(source) => EntryPoint::Strand(source.id),
        }
    }

    fn work(&self) -> usize {
        match self {
            Self::Kernel(plan) => plan.work(),
            Self::Strand(source) => source.work(),
        }
    }
}

fn functions<'a>(
    schedule: &'a Schedule,
    usages: &'a [Usage],
    machine: &Machine,
) -> Vec<Function<'a>> {
    let function = |entry_point| match entry_point {
        EntryPoint::Kernel(id) => {
            Function::Kernel(Plan::new(id, schedule.kernel(id), &usages[id.0], machine).into())
        }
        EntryPoint::Strand(id) => Function::Strand(strand::Source {
            schedule,
            usages,
            id,
        }),
    };
    schedule.entry_points().into_iter().map(function).collect()
}

/// One or more shares of about equal work, at most one for each core.
fn share_out<'a, 'k>(functions: &'a [Function<'k>]) -> Vec<Vec<&'a Function<'k>>> {
    let mut shares = vec![(0, Vec::new()); workers::cores().min(functions.len()).max(1)];
    for function in functions.iter().sorted_by_key(|it| Reverse(it.work())) {
        let (work, share) = shares
            .iter_mut()
            .min_by_key(|(work, _)| *work)
            .expect("there is a share");
        *work += function.work();
        share.push(function);
    }
    shares.into_iter().map(|(_, share)| share).collect()
}

/// One or two groups, each with the passes that LLVM runs on it.
fn by_passes<'a, 'k>(
    functions: Vec<&'a Function<'k>>,
) -> impl Iterator<Item = (&'static str, Vec<&'a Function<'k>>)> {
    let is_kernel = |function: &&Function| matches!(function, Function::Kernel(_));
    let (kernels, strands): (Vec<_>, Vec<_>) = functions.into_iter().partition(is_kernel);
    let has_strands = !strands.is_empty();
    let kernels = (!kernels.is_empty() || !has_strands).then_some((LLVM_PASSES, kernels));
    let strands = has_strands.then_some((strand::LLVM_PASSES, strands));
    kernels.into_iter().chain(strands)
}

fn build_module<'s, 'a>(
    session: &'s Session,
    machine: &Machine,
    functions: impl IntoIterator<Item = &'a Function<'a>>,
) -> Result<Module<'s>> {
    session.build(|b| {
        for function in functions {
            match function {
                Function::Kernel(plan) => b.at(&plan.kernel.source.kernel, || {
                    function::emit(b, machine, plan)
                }),
                Function::Strand(source) => strand::emit(b, machine, *source),
            }
        }
    })
}

fn lower(
    session: &Session,
    mut module: Module,
    passes: &str,
    options: &CpuOptions,
) -> Result<Unit> {
    session.run(&mut module, TO_LLVM_DIALECT)?;
    let processor = Processor::cpu(&options.cpu, &options.features);
    let unit = Unit::translate(&module.as_operation(), &processor)?;
    let unit = unit.ok_or_else(|| session.failure("MLIR did not translate to LLVM IR"))?;
    unit.optimize(passes)?;
    unit.probe_stacks();
    Ok(unit)
}
