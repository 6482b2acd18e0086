//! The `irc` command. What needs no compiler is in the `irc-run` library.

mod auto_mesh;
mod cache;
mod compile;
mod doctor;
mod opt;
mod source;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use irc_run::{BenchArgs, CompletionsArgs, ExplainArgs, Job, Launch, RunArgs};

use crate::source::Source;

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
    Job::main(std::env::args_os(), launch, |job, command| match command {
        Command::Compile(args) => args.execute(job),
        Command::Run(args) => args.execute::<Source>(job),
        Command::Bench(args) => args.execute::<Source>(job),
        Command::Explain(args) => args.execute::<Source>(job),
        Command::Opt(args) => args.execute(job),
        Command::Doctor => irc_run::doctor::report(job, doctor::findings()),
        Command::Cache(command) => command.execute(job),
        Command::Completions(args) => args.execute(job, Command::command()),
    })
}
