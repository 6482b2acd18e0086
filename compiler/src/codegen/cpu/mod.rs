//! The CPU back end: each kernel becomes a nest of loops over explicit vectors, and a function of
//! one linked image.
//!
//! A kernel runs on one thread over the box that it is given. Threads and cache tiles are the
//! runtime's business. `docs/cpu-kernels.md` describes the code that comes out.

mod frame;
mod function;
mod jam;
mod link;
mod machine;
mod maths;
mod memory;
mod nest;
mod plan;
mod point;
mod prefetch;
mod realign;
mod reduce;
mod row;
mod scan;
mod sessions;
#[cfg(test)]
mod tests;
mod transpose;

use std::cmp::Reverse;
use std::hash::Hash;
use std::num::NonZero;
use std::{panic, thread};

use irc_ir::schedule::{Kernel, KernelId, Schedule};
use irc_ir::{Error, Result, bail};
use irc_passes::timing::{self, LINKING, timed};
use irc_runtime::CpuCode;
use itertools::{Itertools, izip};
use melior::ir::Module;

pub use self::machine::CpuOptions;
use self::machine::Machine;
use self::plan::{Plan, Usage, survey};
use self::sessions::with_session;
use super::Stage;
use super::llvm::{Output, Processor, Unit};
use super::mlir::Session;

const TO_LLVM_DIALECT: &str = "convert-scf-to-cf, convert-to-llvm";

/// The emitter has already vectorised, split and hoisted, so little is left that repays its compile
/// time.
const LLVM_PASSES: &str =
    "function(early-cse, simplifycfg, loop-mssa(loop-rotate, licm), instsimplify, simplifycfg)";

/// LLVM recurses along chains of instructions, so even one kernel is compiled on a thread of its
/// own.
const STACK_BYTES: usize = 16 << 20;

/// Compiles a schedule's kernels, on all cores.
pub fn compile(schedule: &Schedule, options: &CpuOptions) -> Result<CpuCode> {
    compile_kernels(&schedule.kernels, &survey(schedule), options)
}

fn compile_kernels(kernels: &[Kernel], usages: &[Usage], options: &CpuOptions) -> Result<CpuCode> {
    let machine = Machine::new(options);
    let plans = plan_all(kernels, usages, &machine);
    let build = |share: Vec<&Plan>| {
        with_session(|session| {
            let module = build_module(session, &machine, share)?;
            lower(session, module, options)?.generate(Output::Object)
        })
    };
    let objects: Vec<_> = thread::scope(|scope| {
        let spawn = |share| {
            thread::Builder::new()
                .name("irc-codegen".into())
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, timing::inherited(|| build(share)))
        };
        let workers: Vec<_> = share_out(&plans)
            .into_iter()
            .map(spawn)
            .try_collect()
            .map_err(|error| {
                Error::device(format!("cannot start a thread to compile on: {error}"))
            })?;
        workers
            .into_iter()
            .map(|worker| {
                worker
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause))
            })
            .try_collect()
    })?;
    let image = timed(LINKING, || link::link(&objects, kernels.len()))?;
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
    let machine = Machine::new(options);
    let session = Session::new(&[]);
    let plans = plan_all(&schedule.kernels, &survey(schedule), &machine);
    let module = build_module(&session, &machine, &plans)?;
    match stage {
        Stage::Mlir => session.print(&module),
        Stage::Llvm => Ok(lower(&session, module, options)?.text()),
        Stage::Asm => {
            let assembly = lower(&session, module, options)?.generate(Output::Assembly)?;
            Ok(String::from_utf8_lossy(&assembly).into())
        }
        Stage::Nvvm | Stage::Ptx => bail!("only the cuda target has the nvvm and ptx stages"),
    }
}

fn plan_all<'a>(kernels: &'a [Kernel], usages: &[Usage], machine: &Machine) -> Vec<Plan<'a>> {
    izip!(0.., kernels, usages)
        .map(|(id, kernel, usage)| Plan::new(KernelId(id), kernel, usage, machine))
        .collect()
}

/// One or more shares of about equal work, at most one for each core.
fn share_out<'a, 'k>(plans: &'a [Plan<'k>]) -> Vec<Vec<&'a Plan<'k>>> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut shares = vec![(0, Vec::new()); cores.min(plans.len()).max(1)];
    for plan in plans.iter().sorted_by_key(|plan| Reverse(plan.work())) {
        let (work, share) = shares
            .iter_mut()
            .min_by_key(|(work, _)| *work)
            .expect("there is a share");
        *work += plan.work();
        share.push(plan);
    }
    shares.into_iter().map(|(_, share)| share).collect()
}

fn build_module<'s, 'a>(
    session: &'s Session,
    machine: &Machine,
    plans: impl IntoIterator<Item = &'a Plan<'a>>,
) -> Result<Module<'s>> {
    session.build(|b| {
        for plan in plans {
            b.at(&plan.kernel.source.kernel, || {
                function::emit(b, machine, plan)
            });
        }
    })
}

fn lower(session: &Session, mut module: Module, options: &CpuOptions) -> Result<Unit> {
    session.run(&mut module, TO_LLVM_DIALECT)?;
    let processor = Processor::cpu(&options.cpu, &options.features);
    let unit = Unit::translate(&module.as_operation(), &processor)?;
    let unit = unit.ok_or_else(|| session.failure("MLIR did not translate to LLVM IR"))?;
    unit.optimize(LLVM_PASSES)?;
    Ok(unit)
}
