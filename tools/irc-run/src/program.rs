//! Where a command gets its code: all that differs between `irc` and `irc-run`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use irc_ir::schedule::{Schedule, Target};
use irc_ir::{Error, Mesh, Result, ensure};
use irc_runtime::ircx::{Container, Executable, Manifest};
use irc_runtime::{Compiled, file_error};

use crate::{Job, MeshChoice, ProgramArgs, text};

/// A wrong file, or an endless one, must not exhaust the memory.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// A program with its mesh and options settled. Whatever takes a [`Job`] is collective.
pub trait Program: Sized {
    /// `devices` counts those at hand, for a mesh that is to be chosen.
    fn open(job: &Job, args: &ProgramArgs, devices: &dyn Fn() -> usize) -> Result<Self>;

    fn inputs(&self) -> &[String];

    fn outputs(&self) -> &[String];

    fn mesh(&self) -> &Mesh;

    /// The number of steps a tile that the user has forced.
    fn time_tile(&self) -> Option<u32>;

    /// Says where it will run, before it is compiled. Collective.
    fn fit_to(&mut self, _: &irc_runtime::Runtime) {}

    /// Whether it has or can make code for `target`.
    fn offers(&self, target: Target) -> bool;

    fn schedule(&self, job: &Job, target: Target) -> Result<Schedule>;

    fn compiled(&self, job: &Job, target: Target) -> Result<Compiled>;
}

/// What the `PROGRAM` argument names.
pub enum ProgramFile {
    Text { name: String, source: Vec<u8> },
    Compiled(Box<Container>),
}

impl ProgramFile {
    /// Every rank reads its own. Collective.
    pub fn read(job: &Job, path: &Path) -> Result<Self> {
        let bytes = job.agree(read_bounded(path))?;
        job.insist_on_same("programs", &bytes)?;
        let file = job.agree(Self::recognise(path, bytes))?;
        match &file {
            Self::Text { name, source } => job.set_source(name, source),
            Self::Compiled(container) => {
                job.set_source(&container.manifest.file, &container.source)
            }
        }
        Ok(file)
    }

    fn recognise(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let name = path.display().to_string();
        if Container::recognises(&bytes)
            || path
                .extension()
                .is_some_and(|extension| extension == "ircx")
        {
            return Ok(Self::Compiled(
                Container::from_bytes(&bytes)
                    .map_err(|error| error.context(name))?
                    .into(),
            ));
        }
        if bytes.starts_with(b"\x93NUMPY") || bytes.starts_with(b"PK\x03\x04") {
            return Err(Error::new(format!("{name} holds data, not a program"))
                .with_help("name the program first, and give data with --input NAME=FILE"));
        }
        Ok(Self::Text {
            name,
            source: bytes,
        })
    }
}

fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let length = read.map_err(file_error("read", path))? as u64;
    let limit = text::bytes(MAX_FILE_BYTES);
    ensure!(
        length <= MAX_FILE_BYTES,
        "{} is past the limit of {limit} a program",
        path.display()
    );
    Ok(bytes)
}

/// The code in an `.ircx` file, as it is.
pub struct Precompiled {
    file: String,
    mesh: Mesh,
    time_tile: Option<u32>,
    executable: Executable,
}

impl Precompiled {
    /// Fails with the reason, if the file's code is not what `args` ask for.
    pub fn new(
        container: &Container,
        args: &ProgramArgs,
        devices: &dyn Fn() -> usize,
    ) -> Result<Self> {
        let file = args.program.display().to_string();
        let built = &container.manifest;
        let Some(executable) = container.executable.clone() else {
            return Err(Error::new(format!(
                "{file} was compiled by another build of irc"
            )));
        };
        let mesh = Mesh::new(built.mesh.clone())?;
        let keeps_mesh = match &args.mesh {
            None => true,
            Some(MeshChoice::Sizes(sizes)) => MeshChoice::resize(&mesh, sizes)? == mesh,
            Some(MeshChoice::Auto(count)) => count.unwrap_or_else(devices) == mesh.devices(),
        };
        ensure!(
            keeps_mesh,
            "{file} was compiled for another mesh ({})",
            text::mesh(&mesh)
        );
        ensure!(
            args.over(built) == *built,
            "{file} was compiled with other options"
        );
        Ok(Self {
            file,
            mesh,
            time_tile: built.time_tile,
            executable,
        })
    }

    fn code(&self, target: Target) -> Result<&Compiled> {
        self.executable.compiled_for(target).ok_or_else(|| {
            let name = text::target(target);
            Error::new(format!("{} has no {name} code", self.file))
                .with_help(format!("compile it again with --target {name}"))
        })
    }
}

impl Program for Precompiled {
    fn open(job: &Job, args: &ProgramArgs, devices: &dyn Fn() -> usize) -> Result<Self> {
        let opened = match ProgramFile::read(job, &args.program)? {
            ProgramFile::Text { name, .. } => {
                Err(Error::new(format!("{name} is not an .ircx file")))
            }
            ProgramFile::Compiled(container) => Self::new(&container, args, devices),
        };
        let advise = |error: Error| match error.help() {
            Some(_) => error,
            None => error.with_help(
                "irc-run has no compiler: give the file and these options to `irc compile`",
            ),
        };
        job.agree(opened.map_err(advise))
    }

    fn inputs(&self) -> &[String] {
        &self.executable.inputs
    }

    fn outputs(&self) -> &[String] {
        &self.executable.outputs
    }

    fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    fn time_tile(&self) -> Option<u32> {
        self.time_tile
    }

    fn offers(&self, target: Target) -> bool {
        self.code(target).is_ok()
    }

    fn schedule(&self, job: &Job, target: Target) -> Result<Schedule> {
        Ok(job.agree(self.code(target))?.schedule.clone())
    }

    fn compiled(&self, job: &Job, target: Target) -> Result<Compiled> {
        job.agree(self.code(target)).cloned()
    }
}

impl ProgramArgs {
    /// `manifest`, with the options that were given in place of its own. The mesh is left as it is.
    pub fn over(&self, manifest: &Manifest) -> Manifest {
        let Manifest {
            time_tile,
            checkpoint_memory,
            cpu,
            arch,
            ..
        } = manifest.clone();
        Manifest {
            time_tile: self.time_tile.or(time_tile),
            checkpoint_memory: self
                .checkpoint_memory
                .map(|size| size.0)
                .or(checkpoint_memory),
            cpu: self.cpu.clone().or(cpu),
            arch: self.arch.clone().or(arch),
            ..manifest.clone()
        }
    }
}
