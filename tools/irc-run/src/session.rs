//! A program made ready to be called: what `run` and `bench` do first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use irc_ir::schedule::Schedule;
use irc_ir::{Error, Result};
use irc_runtime::{Loaded, Runtime};

use crate::args::DeviceArgs;
use crate::devices::{devices_at_hand, open_devices};
use crate::{Job, Program, ProgramArgs, text};

pub struct Session<P> {
    pub program: P,
    pub runtime: Runtime,
    pub loaded: Loaded,
    /// From the program's text to loaded code.
    pub compile_time: Duration,
}

/// What becomes of the inputs in a call.
#[derive(Clone, Copy)]
pub enum Arguments {
    GivenUp,
    Kept,
}

impl<P: Program> Session<P> {
    /// `check` may refuse the program before any time is spent on it. Collective.
    pub fn open<T>(
        job: &Job,
        (args, devices): (&ProgramArgs, &DeviceArgs),
        arguments: Arguments,
        check: impl FnOnce(&P) -> Result<T>,
    ) -> Result<(Self, T)> {
        let start = Instant::now();
        let mut program = P::open(job, args, &|| devices_at_hand(job, devices.target.fixed()))?;
        let reading_time = start.elapsed();
        let checked = job.agree(check(&program))?;
        let runtime = open_devices(job, &program, devices)?;
        program.fit_to(&runtime);

        let start = Instant::now();
        let compiled = program.compiled(job, runtime.config().target)?;
        job.agree(check_memory(&compiled.schedule, &runtime, arguments))?;
        let loaded = job.agree(runtime.load(Arc::new(compiled)))?;
        Ok((
            Self {
                program,
                runtime,
                loaded,
                compile_time: reading_time + start.elapsed(),
            },
            checked,
        ))
    }
}

fn check_memory(schedule: &Schedule, runtime: &Runtime, arguments: Arguments) -> Result<()> {
    let kept = match arguments {
        Arguments::GivenUp => 0,
        Arguments::Kept => schedule
            .main
            .params
            .iter()
            .map(|&input| schedule.array(input).layout.bytes() as u64)
            .sum(),
    };
    let needed = schedule.peak_bytes().saturating_add(kept);
    let available = runtime.available_memory();
    if needed <= available {
        return Ok(());
    }
    let needed = text::bytes(needed);
    let available = text::bytes(available);
    Err(Error::new(format!(
        "the program needs {needed} of memory on each device, and only {available} is free"
    ))
    .with_help(
        "shard it over more GPUs or machines; `irc explain --mesh` shows what any mesh needs",
    ))
}
