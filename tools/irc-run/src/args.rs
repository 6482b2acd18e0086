//! The options that several commands share.

use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use clap::{Args, ValueEnum, ValueHint, value_parser};
use irc_ir::schedule::Target;
use irc_ir::{Mesh, Result, unknown};
use itertools::Itertools;

/// Far more than any machine has cores, and far fewer than would exhaust it.
const MAX_THREADS: i64 = 4096;

/// No halo is worth having deeper.
const MAX_TIME_TILE: i64 = 1024;

// What to compile, and how.
#[derive(Args, Clone, Debug)]
pub struct ProgramArgs {
    /// A .json program, StableHLO text, or a compiled .ircx
    #[arg(value_hint = ValueHint::FilePath)]
    pub program: PathBuf,
    /// Resize the mesh's axes (x=2,y=2), or pick the sizes with the least traffic (auto, or auto:64
    /// for 64 devices)
    #[arg(long, value_name = "SIZES", help_heading = "Compiling")]
    pub mesh: Option<MeshChoice>,
    /// Force K steps of a loop for each halo exchange and cache tile; 1 is off
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..=MAX_TIME_TILE), help_heading = "Compiling")]
    pub time_tile: Option<u32>,
    /// The most that a gradient keeps on each device, such as 256MiB
    #[arg(long, value_name = "SIZE", help_heading = "Compiling")]
    pub checkpoint_memory: Option<ByteSize>,
    /// The processor to compile for, by LLVM's name, such as x86-64-v3 [default: native]
    #[arg(long, value_name = "NAME", help_heading = "Compiling")]
    pub cpu: Option<String>,
    /// The oldest GPU architecture to compile for, such as sm_90
    #[arg(long, value_name = "NAME", help_heading = "Compiling")]
    pub arch: Option<String>,
    /// Neither read nor write the disk cache
    #[arg(long, help_heading = "Compiling")]
    pub no_cache: bool,
}

// Where to run.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Running")]
pub struct DeviceArgs {
    /// The kind of device; auto takes GPUs if there are any
    #[arg(long, value_enum, default_value_t)]
    pub target: TargetChoice,
    /// CPU threads for each process [default: its share of the cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_THREADS))]
    pub threads: Option<u32>,
    /// How devices reach each other
    #[arg(long, value_enum, default_value_t)]
    pub transport: TransportChoice,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TargetChoice {
    #[default]
    Auto,
    Cpu,
    #[value(alias = "gpu")]
    Cuda,
}

impl TargetChoice {
    pub fn fixed(self) -> Option<Target> {
        match self {
            Self::Auto => None,
            Self::Cpu => Some(Target::Cpu),
            Self::Cuda => Some(Target::Cuda),
        }
    }
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransportChoice {
    /// MPI under a launcher, and otherwise local
    #[default]
    Auto,
    /// This process holds the whole mesh, and MPI is never started
    Local,
    /// MPI, through host memory
    Mpi,
    /// A CUDA-aware MPI, given GPU memory
    MpiDevice,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MeshChoice {
    /// New sizes for some of the axes.
    Sizes(Vec<(String, i64)>),
    /// The best sizes for this many devices, or for those at hand.
    Auto(Option<usize>),
}

impl FromStr for MeshChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = |text: &str| {
            let parsed = text.trim().parse::<u32>().ok().filter(|&size| size > 0);
            parsed.ok_or_else(|| format!("{text:?} is not a number of devices"))
        };
        if text == "auto" {
            return Ok(Self::Auto(None));
        }
        if let Some(devices) = text.strip_prefix("auto:") {
            return Ok(Self::Auto(Some(size(devices)? as usize)));
        }
        let axis = |entry: &str| {
            let (name, devices) = entry
                .rsplit_once('=')
                .ok_or("expected sizes such as x=2,y=2, or auto")?;
            Ok::<_, String>((name.trim().to_owned(), size(devices)?.into()))
        };
        let sizes: Vec<_> = text
            .trim()
            .trim_end_matches(',')
            .split(',')
            .map(axis)
            .try_collect()?;
        match sizes.iter().map(|(name, _)| name).duplicates().next() {
            Some(name) => Err(format!("the axis {name:?} is given twice")),
            None => Ok(Self::Sizes(sizes.clone())),
        }
    }
}

impl MeshChoice {
    /// `mesh` with some of its axes given new sizes.
    pub fn resize(mesh: &Mesh, sizes: &[(String, i64)]) -> Result<Mesh> {
        if let Some((name, _)) = sizes.iter().find(|(name, _)| mesh.find(name).is_none()) {
            return Err(
                unknown("mesh axis", name, mesh.axes().map(|axis| mesh.name(axis)))
                    .context("--mesh"),
            );
        }
        let given = |axis| {
            sizes
                .iter()
                .find(|(name, _)| name == mesh.name(axis))
                .map(|&(_, size)| size)
        };
        Mesh::new(
            mesh.axes()
                .map(|axis| (mesh.name(axis), given(axis).unwrap_or(mesh.size(axis)))),
        )
    }
}
