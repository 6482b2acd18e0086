//! The subcommands of `irc-run`.

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use irc_ir::schedule::Target;
use irc_ir::{Error, Result};
use irc_runtime::session::{CodeSource, Precompiled};

use crate::{BenchArgs, CompletionsArgs, ExplainArgs, Job, Launch, ProgramArgs, RunArgs, doctor};

/// Runs .ircx files without LLVM. `irc-run FILE` is short for `irc-run run FILE`.
#[derive(Parser)]
#[command(name = "irc-run", version, args_override_self = true)]
enum Command {
    Run(RunArgs),
    Bench(BenchArgs),
    Explain(ExplainArgs),
    /// Show what this machine has for running programs, and how to mend what it lacks
    Doctor,
    Completions(CompletionsArgs),
}

/// The whole of `irc-run`, given its name and its arguments. Gives the exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let launch = |command: &Command| match command {
        Command::Run(args) => args.launch(),
        Command::Bench(args) => args.launch(),
        _ => Launch::default(),
    };
    let arguments = with_subcommand(arguments);
    Job::main(arguments, launch, |job, command| match command {
        Command::Run(args) => args.execute(job, open),
        Command::Bench(args) => args.execute(job, open),
        Command::Explain(args) => args.execute(job, open),
        Command::Doctor => doctor::report(job, doctor::runtime_findings()),
        Command::Completions(args) => args.execute(job, Command::command()),
    })
}

fn open(job: &Job, args: &ProgramArgs, target: Option<Target>) -> Result<Box<dyn CodeSource>> {
    let advise = |error: Error| match error.help() {
        Some(_) => error,
        None => error
            .with_help("irc-run has no compiler: give the file and these options to `irc compile`"),
    };
    let file = job.read_program(&args.program)?;
    let program = Precompiled::new(job, &file, &args.options(target)).map_err(advise);
    Ok(Box::new(job.agree(program)?))
}

fn with_subcommand(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_command = |word: &OsString| {
        Command::command().find_subcommand(word).is_some()
            || ["help", "-h", "--help", "-V", "--version"]
                .iter()
                .any(|known| word == known)
    };
    if arguments.get(1).is_some_and(|word| !is_command(word)) {
        arguments.insert(1, "run".into());
    }
    arguments
}
