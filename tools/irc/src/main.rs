//! The `irc` command. What needs no compiler is in the `irc-run` library.

mod cache;
mod compile;
mod doctor;
mod opt;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use irc::driver::{DiskCache, Source};
use irc_ir::Result;
use irc_ir::schedule::Target;
use irc_run::{BenchArgs, CompletionsArgs, ExplainArgs, Job, Launch, Opener, ProgramArgs, RunArgs};

/// Compiles whole-array programs, and runs them on CPUs, GPUs and clusters.
#[derive(Parser)]
#[command(name = "irc", version, args_override_self = true)]
enum Command {
    Compile(compile::CompileArgs),
    Run(RunArgs),
    Bench(BenchArgs),
    Explain(ExplainArgs),
    Opt(opt::OptArgs),
    /// Show what this machine has for compiling and running programs, and how to mend what it lacks
    Doctor,
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    Completions(CompletionsArgs),
}

fn main() -> ExitCode {
    let launch = |command: &Command| match command {
        Command::Run(args) => args.launch(),
        Command::Bench(args) => args.launch(),
        _ => Launch::default(),
    };
    let opener: Opener = |job, args, target| Ok(Box::new(open(job, args, target)?));
    Job::main(std::env::args_os(), launch, |job, command| match command {
        Command::Compile(args) => args.execute(job),
        Command::Run(args) => args.execute(job, opener),
        Command::Bench(args) => args.execute(job, opener),
        Command::Explain(args) => args.execute(job, opener),
        Command::Opt(args) => args.execute(job),
        Command::Doctor => irc_run::doctor::report(job, doctor::findings()),
        Command::Cache(command) => command.execute(job),
        Command::Completions(args) => args.execute(job, Command::command()),
    })
}

/// `target` is the one that the user has named. Collective.
fn open(job: &Job, args: &ProgramArgs, target: Option<Target>) -> Result<Source> {
    let cache = DiskCache::standard().filter(|_| !args.no_cache);
    Source::new(
        job,
        job.read_program(&args.program)?,
        &args.options(target),
        cache,
    )
}
