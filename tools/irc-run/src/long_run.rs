//! The options of `run` for a job of many calls.

use std::path::{Path, PathBuf, absolute};

use clap::{Args, ValueHint, value_parser};
use irc_ir::{Error, Result, ensure};
use irc_storage::{Options, Period};

use crate::inputs::Given;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Long runs")]
pub struct LongRunArgs {
    /// Call the program N times in all, with each call's outputs as the next one's inputs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    calls: u64,
    /// Feed this output to this input [default: output k to input k, while their types are equal]
    #[arg(long, value_name = "INPUT=OUTPUT")]
    pub carry: Vec<String>,
    /// Save the outputs as a series: PATH.zarr for xarray, or PATH.pvd for ParaView
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    snapshots: Option<PathBuf>,
    /// The calls from one snapshot to the next [default: 1]
    #[arg(long, value_name = "K", requires = "snapshots")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    snapshot_every: Option<u64>,
    /// Keep the state in DIR, also when a signal ends the job, and resume from there
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    restart_dir: Option<PathBuf>,
    /// The calls or the time from one restart to the next [default: 10min]
    #[arg(long, value_name = "K|TIME", requires = "restart_dir", value_parser = period)]
    restart_every: Option<Period>,
    /// Fail at a NaN or an infinity in the state, before it is saved
    #[arg(long)]
    check_finite: bool,
    /// Compress Zarr outputs, snapshots and restarts, with Zstandard
    #[arg(long)]
    compress: bool,
}

impl LongRunArgs {
    pub fn options(&self) -> Options {
        let usual = Options::new(self.calls);
        Options {
            snapshots: self.snapshots.clone(),
            snapshot_every: self.snapshot_every.unwrap_or(usual.snapshot_every),
            restart_dir: self.restart_dir.clone(),
            restart_every: self.restart_every.unwrap_or(usual.restart_every),
            checks_finite: self.check_finite,
            compresses: self.compress,
            ..usual
        }
    }

    /// `group` is that of `--output-zarr`.
    pub fn check_output(&self, group: Option<&Path>) -> Result<()> {
        ensure!(
            !group.is_some_and(|group| self.is_in_series(group)),
            "--output-zarr and --snapshots need different paths"
        );
        Ok(())
    }

    /// A job with restarts is started again and again, and must find the same inputs each time.
    pub fn check_inputs(&self, given: &[Option<Given>]) -> Result<()> {
        if self.restart_dir.is_none() {
            return Ok(());
        }
        for value in given.iter().flatten() {
            if let Given::File(path) = value
                && self.is_in_series(path)
            {
                let path = path.display();
                let error = Error::new(format!("the snapshots would replace the input {path}"));
                return Err(error.with_help("choose another path for --snapshots"));
            }
        }
        Ok(())
    }

    fn is_in_series(&self, path: &Path) -> bool {
        let series = self.snapshots.as_deref().and_then(resolved);
        resolved(path)
            .zip(series)
            .is_some_and(|(path, series)| path.starts_with(series))
    }
}

/// With no links or dots, as far as it exists.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = absolute(path).ok()?;
    let within = |folder: &Path| {
        Some(
            folder
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(folder).ok()?),
        )
    };
    path.ancestors().find_map(within)
}

fn period(text: &str) -> Result<Period, String> {
    let period = match text.trim().parse() {
        Ok(0) => None,
        Ok(calls) => Some(Period::Calls(calls)),
        Err(_) => humantime::parse_duration(text).ok().map(Period::Time),
    };
    period.ok_or_else(|| "expected a number of calls, or a time such as 30s, 10min or 2h".into())
}
