//! `completions`: a script that teaches a shell the command.

use clap::{Args, Command};
use clap_complete::Shell;
use irc_ir::Result;

use crate::Job;

/// Print the completion script for a shell
#[derive(Args, Clone, Debug)]
pub struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub fn execute(&self, job: &Job, mut command: Command) -> Result<()> {
        let name = command.get_name().to_owned();
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        job.print(String::from_utf8_lossy(&script))
    }
}
