//! `--time-passes`, for the commands that may compile.

use std::io::{self, Write};

use clap::Args;
use irc_ir::Result;
use irc_passes::timing::Timings;
use irc_run::Job;

// A doc comment here would replace the command's own in its help.
#[derive(Args)]
pub struct Timed<A: Args> {
    #[command(flatten)]
    pub args: A,
    /// Print where the compile's time goes, on standard error
    #[arg(long, help_heading = "Compiling")]
    time_passes: bool,
}

impl<A: Args> Timed<A> {
    pub fn execute(&self, job: &Job, work: impl FnOnce(&A) -> Result<()>) -> Result<()> {
        if !self.time_passes {
            return work(&self.args);
        }
        let timings = Timings::default();
        timings.record(|| work(&self.args))?;
        if job.is_root() {
            // There is nowhere left to report a failure of standard error.
            let _ = writeln!(io::stderr(), "{timings}");
        }
        Ok(())
    }
}
