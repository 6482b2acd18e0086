//! `irc compile`: an `.ircx` file, or one stage of the way there as text.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum, ValueHint};
use irc::codegen::Stage;
use irc::driver::Source;
use irc_ir::schedule::Target;
use irc_ir::{Result, ensure};
use irc_run::{Job, ProgramArgs};
use irc_runtime::ircx::Container;
use irc_runtime::session::CodeSource;
use irc_runtime::{Code, Compiled, is_stream, text, write_atomically};
use itertools::Itertools;

/// Compile a program into an .ircx file, or print a stage of its compilation. Needs no GPU
#[derive(Args)]
pub struct CompileArgs {
    /// Where to write [default: the program's name with .ircx; for --emit, standard output]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// The kinds of device to compile for [default: cpu,cuda; for --emit, the first that has the
    /// stage]
    #[arg(long, value_enum, value_delimiter = ',')]
    target: Vec<TargetName>,
    /// Print this stage instead
    #[arg(long, value_enum, value_name = "STAGE")]
    emit: Option<Emit>,
    #[command(flatten)]
    program: ProgramArgs,
}

#[derive(ValueEnum, Clone, Copy, Default)]
pub enum TargetName {
    #[default]
    Cpu,
    #[value(alias = "gpu")]
    Cuda,
}

impl From<TargetName> for Target {
    fn from(name: TargetName) -> Self {
        match name {
            TargetName::Cpu => Self::Cpu,
            TargetName::Cuda => Self::Cuda,
        }
    }
}

#[derive(ValueEnum, Clone, Copy)]
enum Emit {
    /// The graph, with shardings, after the graph passes
    Graph,
    /// The same for Graphviz
    Dot,
    /// Launches, exchanges, buffers and kernels
    Schedule,
    /// MLIR as it is built
    Mlir,
    /// MLIR's nvvm dialect (cuda)
    Nvvm,
    /// Optimised LLVM IR
    Llvm,
    /// PTX (cuda)
    Ptx,
    /// Assembly (cpu)
    Asm,
}

impl CompileArgs {
    pub fn execute(&self, job: &Job) -> Result<()> {
        let only_target = self.targets(&[]).into_iter().exactly_one().ok();
        let source = crate::open_to_compile(job, &self.program, only_target)?;
        let Some(emit) = self.emit else {
            return self.write_executable(job, source);
        };
        let text = self.emit(&source, emit)?;
        match &self.output {
            Some(path) => job.on_root(|| self.write(path, text.as_bytes())),
            None => job.print(text),
        }
    }

    fn targets(&self, default: &[Target]) -> Vec<Target> {
        if self.target.is_empty() {
            default.into()
        } else {
            self.target
                .iter()
                .map(|&name| name.into())
                .unique()
                .collect()
        }
    }

    fn write_executable(&self, job: &Job, source: Source) -> Result<()> {
        ensure!(
            self.output.is_some() || !is_stream(&self.program.program),
            "the program has no file name: give -o"
        );
        let mesh = text::mesh(source.mesh());
        let container = source.into_container(&self.targets(&[]))?;
        let targets = container.executable.iter().flat_map(|it| &it.targets);
        let summaries = targets.map(summary).join("\n");
        let path = self
            .output
            .clone()
            .unwrap_or_else(|| self.program.program.with_extension("ircx"));
        let bytes = container.to_bytes();
        job.on_root(|| self.write(&path, &bytes))?;
        if is_stream(&path) {
            return Ok(());
        }
        job.print(format_args!(
            "{} ({}) for {mesh}\n{summaries}",
            path.display(),
            text::bytes(bytes.len() as u64)
        ))
    }

    fn emit(&self, source: &Source, emit: Emit) -> Result<String> {
        let optimized = || {
            source.with_warnings(|warnings| {
                irc_passes::optimize(source.module.clone(), &source.driver.options, warnings)
            })
        };
        let (stage, only) = match emit {
            Emit::Graph => return Ok(optimized()?.to_string()),
            Emit::Dot => return Ok(optimized()?.to_dot()),
            Emit::Schedule => (None, None),
            Emit::Mlir => (Some(Stage::Mlir), None),
            Emit::Nvvm => (Some(Stage::Nvvm), Some(Target::Cuda)),
            Emit::Llvm => (Some(Stage::Llvm), None),
            Emit::Ptx => (Some(Stage::Ptx), Some(Target::Cuda)),
            Emit::Asm => (Some(Stage::Asm), Some(Target::Cpu)),
        };
        let mut targets = self.targets(&[only.unwrap_or(Target::Cpu)]);
        if let Some(only) = only {
            ensure!(
                targets.contains(&only),
                "only --target {} has that stage",
                text::target(only)
            );
            targets = vec![only];
        }
        let text = |target| {
            let schedule = source.schedule(target)?;
            stage.map_or_else(
                || Ok(schedule.to_string()),
                |stage| source.driver.emit(&schedule, stage),
            )
        };
        targets.into_iter().map(text).collect()
    }

    /// Only an `.ircx`, which carries its program, may replace the file that was read.
    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let is_program = fs::canonicalize(path)
            .is_ok_and(|path| fs::canonicalize(&self.program.program).ok() == Some(path));
        let is_update = || {
            Container::recognises(bytes)
                && fs::read(path).is_ok_and(|old| Container::recognises(&old))
        };
        ensure!(
            !is_program || is_update(),
            "writing {} would destroy the program",
            path.display()
        );
        write_atomically(path, bytes)
    }
}

fn summary(Compiled { schedule, code }: &Compiled) -> String {
    let (form, machine) = match code {
        Code::Cpu(code) => ("native code", &code.cpu),
        Code::Cuda(code) => ("PTX", &code.arch),
    };
    let kernels = text::count(schedule.kernels.len(), "kernel");
    let peak = text::bytes(irc_runtime::session::peak_memory(schedule));
    format!(
        "  {}: {kernels} as {form} for {machine}, {peak} of memory a device",
        text::target(schedule.target)
    )
}
