//! `doctor`: what this machine has, and how to mend what it lacks.

use std::env;

use irc_ir::{Error, Result, ensure};
use irc_runtime::text;
use irc_runtime::{comm, cuda};
use itertools::Itertools;

use crate::Job;

/// The outcome of looking for one thing.
pub struct Finding {
    subject: &'static str,
    outcome: Result<String>,
    is_needed: bool,
}

impl Finding {
    /// For something without which no program can run.
    pub fn needed(subject: &'static str, outcome: Result<String>) -> Self {
        Self {
            subject,
            outcome,
            is_needed: true,
        }
    }

    pub fn optional(subject: &'static str, outcome: Result<String>) -> Self {
        Self {
            subject,
            outcome,
            is_needed: false,
        }
    }
}

/// About all that running a compiled program can use.
pub fn runtime_findings() -> Vec<Finding> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    vec![
        Finding::needed(
            "CPU",
            Ok(format!(
                "{}, {}",
                env::consts::ARCH,
                text::count(threads, "thread")
            )),
        ),
        Finding::optional("GPU", cuda::probe().map(|survey| survey.to_string())),
        Finding::optional("MPI", comm::library()),
        Finding::optional("launcher", launcher()),
    ]
}

fn launcher() -> Result<String> {
    let folders = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect_vec();
    let candidates = ["mpirun", "mpiexec", "srun"]
        .into_iter()
        .cartesian_product(&folders);
    let found = candidates
        .map(|(name, folder)| folder.join(name))
        .find(|path| path.is_file());
    found.map(|path| path.display().to_string()).ok_or_else(|| {
        Error::new("no mpirun, mpiexec or srun is on the PATH").with_help(
            "install openmpi-bin, or load your cluster's MPI module; one process needs none",
        )
    })
}

/// Prints the findings, and fails if something needed is missing.
pub fn report(job: &Job, findings: Vec<Finding>) -> Result<()> {
    let line = |Finding {
                    subject, outcome, ..
                }: &Finding| match outcome {
        Ok(found) => format!("ok       {subject:10} {found}"),
        Err(error) => format!(
            "missing  {subject:10} {}",
            error.to_string().replace('\n', &format!("\n{:20}", ""))
        ),
    };
    job.print(findings.iter().map(line).join("\n"))?;
    let lacking = findings
        .iter()
        .filter(|finding| finding.is_needed && finding.outcome.is_err())
        .collect_vec();
    ensure!(
        lacking.is_empty(),
        Device: "irc cannot work without: {}",
        lacking.iter().map(|finding| finding.subject).join(", ")
    );
    Ok(())
}
