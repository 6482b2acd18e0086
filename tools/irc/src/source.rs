//! A program that can be compiled: a text file, or the text that an `.ircx` file carries.

use std::cell::RefCell;
use std::path::Path;

use irc::driver::{DiskCache, Driver, compiler_build};
use irc_ir::schedule::{Schedule, Target};
use irc_ir::{Error, Mesh, Module, Result};
use irc_passes::{Options, Warning};
use irc_readers::{decode_text, stablehlo};
use irc_run::{Job, MeshChoice, Precompiled, Program, ProgramArgs, ProgramFile};
use irc_runtime::ircx::{Container, Executable, Manifest, runtime_build};
use irc_runtime::{Compiled, Runtime};

use crate::auto_mesh::best_mesh;

pub struct Source {
    pub module: Module,
    pub driver: Driver,
    manifest: Manifest,
    text: Vec<u8>,
    /// The file's own code, if it is what was asked for.
    ready: Option<Precompiled>,
    /// Several targets give the same warnings.
    warned: RefCell<Vec<Warning>>,
}

impl Program for Source {
    fn open(job: &Job, args: &ProgramArgs, devices: &dyn Fn() -> usize) -> Result<Self> {
        let (built, text, ready) = match ProgramFile::read(job, &args.program)? {
            ProgramFile::Text { name, source } => (
                Manifest {
                    file: name,
                    ..Manifest::default()
                },
                source,
                None,
            ),
            ProgramFile::Compiled(container) => {
                let ready = Precompiled::new(&container, args, devices);
                let ready = ready.inspect_err(|reason| {
                    job.note(format_args!("compiling: {}", reason.message()))
                });
                (container.manifest, container.source, ready.ok())
            }
        };
        let mut manifest = args.over(&built);
        manifest.cpu.take_if(|name| name == "native");
        let driver = Driver {
            options: Options {
                time_tile: manifest.time_tile,
                checkpoint_memory: manifest.checkpoint_memory,
            },
            cpu: manifest.cpu.clone(),
            arch: manifest.arch.clone(),
            cache: DiskCache::standard().filter(|_| !args.no_cache),
            free_memory: None,
        };
        let choice = args.mesh.as_ref().filter(|_| ready.is_none());
        let module = job.agree(read_for_mesh(&manifest, &text, choice, &driver, devices))?;
        if let Some(MeshChoice::Auto(_)) = choice {
            job.note(format_args!(
                "chose the mesh {}",
                irc_run::text::mesh(&module.mesh)
            ));
        }
        Ok(Self {
            module,
            driver,
            manifest,
            text,
            ready,
            warned: RefCell::default(),
        })
    }

    fn inputs(&self) -> &[String] {
        &self.module.inputs
    }

    fn outputs(&self) -> &[String] {
        &self.module.outputs
    }

    fn mesh(&self) -> &Mesh {
        &self.module.mesh
    }

    fn time_tile(&self) -> Option<u32> {
        self.manifest.time_tile
    }

    fn fit_to(&mut self, runtime: &Runtime) {
        self.driver = self.driver.clone().on(runtime);
    }

    fn offers(&self, _: Target) -> bool {
        true
    }

    fn schedule(&self, job: &Job, target: Target) -> Result<Schedule> {
        match self.ready_for(target) {
            Some(ready) => ready.schedule(job, target),
            None => job.agree(self.warning(job, |warnings| {
                self.driver.schedule(&self.module, target, warnings)
            })),
        }
    }

    fn compiled(&self, job: &Job, target: Target) -> Result<Compiled> {
        match self.ready_for(target) {
            Some(ready) => ready.compiled(job, target),
            None => self.warning(job, |warnings| {
                self.driver
                    .compile(&self.module, target, job.world(), warnings)
            }),
        }
    }
}

impl Source {
    /// Does `work`, and tells the user those of its warnings that are new.
    pub fn warning<T>(
        &self,
        job: &Job,
        work: impl FnOnce(&mut Vec<Warning>) -> Result<T>,
    ) -> Result<T> {
        let mut warnings = Vec::new();
        let mut warned = self.warned.borrow_mut();
        let result = work(&mut warnings);
        for warning in warnings {
            if !warned.contains(&warning) {
                job.warn(&Error::new(&warning.message).at(&warning.loc));
                warned.push(warning);
            }
        }
        result
    }

    /// The contents of an `.ircx` file with this code.
    pub fn into_container(self, targets: Vec<Compiled>) -> Container {
        let Module {
            mesh,
            inputs,
            outputs,
            ..
        } = self.module;
        let mesh = mesh
            .axes()
            .map(|axis| (mesh.name(axis).to_owned(), mesh.size(axis)))
            .collect();
        Container {
            manifest: Manifest {
                mesh,
                compiler_build: compiler_build(),
                runtime_build: runtime_build(),
                ..self.manifest
            },
            source: self.text,
            executable: Some(Executable {
                inputs,
                outputs,
                targets,
            }),
        }
    }

    fn ready_for(&self, target: Target) -> Option<&Precompiled> {
        self.ready.as_ref().filter(|ready| ready.offers(target))
    }
}

/// The program on its own mesh, resized as an earlier compilation did, and then as the user says.
fn read_for_mesh(
    manifest: &Manifest,
    text: &[u8],
    choice: Option<&MeshChoice>,
    driver: &Driver,
    devices: &dyn Fn() -> usize,
) -> Result<Module> {
    let file = &manifest.file;
    if is_json(file, text) {
        let program = irc_readers::program::Ast::from_json(file, text)?;
        let mesh = MeshChoice::resize(&program.mesh, &manifest.mesh)?;
        return resize(
            &|mesh| program.desugar(Some(mesh)),
            &mesh,
            choice,
            driver,
            devices,
        );
    }
    let written = stablehlo::read(file, text, None)?;
    let read = |mesh: &Mesh| {
        if *mesh == written.mesh {
            Ok(written.clone())
        } else {
            stablehlo::read(file, text, Some(mesh))
        }
    };
    resize(
        &read,
        &MeshChoice::resize(&written.mesh, &manifest.mesh)?,
        choice,
        driver,
        devices,
    )
}

fn resize(
    read: &dyn Fn(&Mesh) -> Result<Module>,
    mesh: &Mesh,
    choice: Option<&MeshChoice>,
    driver: &Driver,
    devices: &dyn Fn() -> usize,
) -> Result<Module> {
    match choice {
        None => read(mesh),
        Some(MeshChoice::Sizes(sizes)) => read(&MeshChoice::resize(mesh, sizes)?),
        Some(MeshChoice::Auto(count)) => {
            let plan = |mesh: &Mesh| driver.schedule(&read(mesh)?, Target::Cpu, &mut Vec::new());
            read(&best_mesh(mesh, count.unwrap_or_else(devices), &plan)?)
        }
    }
}

/// By the extension if that is one of the usual two, and otherwise by the first line that is no
/// comment.
fn is_json(file: &str, bytes: &[u8]) -> bool {
    match Path::new(file)
        .extension()
        .and_then(|extension| extension.to_str())
    {
        Some("json") => true,
        Some("mlir") => false,
        _ => decode_text(file, bytes).is_ok_and(|text| {
            let first = text
                .lines()
                .map(str::trim)
                .find(|line| !line.is_empty() && !line.starts_with("//"));
            first.is_none_or(|line| line.starts_with(['{', '[', '/']))
        }),
    }
}
