//! `bench`: timed calls on inputs that stay on their devices.

use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use irc_ir::Result;
use irc_readers::program::Literal;
use irc_runtime::comm::gather;
use irc_runtime::session::Arguments;
use irc_runtime::{DeviceArray, Loaded, text};
use itertools::{Itertools, izip};
use serde_json::json;

use crate::args::DeviceArgs;
use crate::inputs::{Given, InputArgs};
use crate::{Job, Launch, Opener, ProgramArgs};

/// Each run's time is kept.
const MAX_RUNS: i64 = 10_000_000;

/// Time a program: one warm-up, then runs that each compute all outputs afresh
#[derive(Args, Clone, Debug)]
pub struct BenchArgs {
    #[command(flatten)]
    inputs: InputArgs,
    /// The number of timed runs
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_RUNS))]
    runs: u32,
    /// Print the figures as JSON, in seconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    devices: DeviceArgs,
}

impl BenchArgs {
    pub fn launch(&self) -> Launch {
        Launch::on(&self.devices)
    }

    pub fn execute(&self, job: &Job, open: Opener) -> Result<()> {
        let start = Instant::now();
        let program = open(job, &self.program, self.devices.target.fixed())?;
        let reading_time = start.elapsed();
        let given = job.agree(self.given(job, program.inputs()))?;
        let runtime = &job.open_for(&*program, self.devices.options())?;

        let start = Instant::now();
        let loaded = job.load(runtime, program.compiled_for(runtime)?, Arguments::Kept)?;
        let compile_time = reading_time + start.elapsed();
        let inputs = self
            .inputs
            .load(job, runtime, (program.inputs(), loaded.inputs()), &given)?;

        let first = timed_call(job, &loaded, &inputs)?;
        let mut times: Vec<_> = (0..self.runs)
            .map(|_| timed_call(job, &loaded, &inputs))
            .try_collect()?;
        times.sort();
        let min = times[0];
        let max = times[times.len() - 1];
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;

        let device = job.agree(runtime.describe(job.rank()))?;
        if self.json {
            return job.print(json!({
                "median_s": median.as_secs_f64(),
                "min_s": min.as_secs_f64(),
                "max_s": max.as_secs_f64(),
                "warm_up_s": first.as_secs_f64(),
                "compile_s": compile_time.as_secs_f64(),
                "runs": self.runs,
                "target": text::target(runtime.config().target),
                "device": device,
                "devices": runtime.mesh().devices(),
            }));
        }
        let [median, min, max, compile] = [median, min, max, compile_time].map(text::time);
        let runs = text::count(times.len(), "run");
        let mesh = text::mesh(runtime.mesh());
        job.print(format_args!(
            "{device} ({mesh})\ncompiled in {compile}\n\
             median {median} of {runs}, from {min} to {max}"
        ))
    }

    fn given(&self, job: &Job, names: &[String]) -> Result<Vec<Given>> {
        let or_ones = |(name, given): (&String, Option<Given>)| {
            given.unwrap_or_else(|| {
                job.note(format_args!(
                    "the input {name:?} is not given, so it is all ones"
                ));
                Given::Number(Literal::Int(1))
            })
        };
        Ok(izip!(names, self.inputs.assign(names)?)
            .map(or_ones)
            .collect())
    }
}

/// The slowest rank's time. Gathering the times also starts the ranks' next calls together.
fn timed_call(job: &Job, loaded: &Loaded, inputs: &[DeviceArray]) -> Result<Duration> {
    let start = Instant::now();
    let outputs = job.abort_on(loaded.call(inputs.iter().cloned()))?;
    job.abort_on(loaded.runtime().synchronize())?;
    let elapsed = start.elapsed();
    drop(outputs);
    Ok(gather(job.world(), elapsed)
        .into_iter()
        .fold(elapsed, Duration::max))
}
