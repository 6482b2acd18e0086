//! `run`: from input files to output files.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use irc_ir::schedule::{ArrayDecl, Target};
use irc_ir::{Error, Result, ensure, unknown};
use irc_runtime::session::{Arguments, CodeSource};
use irc_runtime::{DeviceArray, Loaded, PartialFile, Runtime, file_error, npy};
use irc_storage::{Field, LongRun, Options, Outcome, zarr};
use itertools::{Itertools, izip};

use crate::args::DeviceArgs;
use crate::calls::Calls;
use crate::inputs::{Given, InputArgs};
use crate::long_run::LongRunArgs;
use crate::plot::plot;
use crate::profile::Profile;
use crate::{Job, Launch, Opener, ProgramArgs, carry, outputs};

/// Run a program, print each output's type and range, and save the outputs
#[derive(Args, Clone, Debug)]
pub struct RunArgs {
    #[command(flatten)]
    inputs: InputArgs,
    /// Write each output to DIR/NAME.npy, making DIR
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output_dir: Option<PathBuf>,
    /// Write the outputs as the arrays of a Zarr group
    #[arg(long, value_name = "PATH.zarr", value_hint = ValueHint::DirPath)]
    output_zarr: Option<PathBuf>,
    /// Draw an output, or its middle slice, as a PNG; with no value, draw them all as DIR/NAME.png
    #[arg(long, value_name = "[NAME=]FILE.png", num_args = 0..=1, default_missing_value = "")]
    plot: Vec<String>,
    /// Print the time and GB/s of each kernel and exchange, which then neither overlap nor are
    /// tiled in time
    #[arg(long)]
    profile: bool,
    /// Profile, and write a Chrome trace for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE.json", value_hint = ValueHint::FilePath)]
    trace: Option<PathBuf>,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    devices: DeviceArgs,
    #[command(flatten)]
    long_run: LongRunArgs,
}

impl RunArgs {
    pub fn launch(&self) -> Launch {
        Launch::on(&self.devices)
    }

    pub fn execute(&self, job: &Job, open: Opener) -> Result<()> {
        let options = &self.long_run.options();
        options.check()?;
        job.agree(self.long_run.check_output(self.output_zarr.as_deref()))?;
        // Before the compile, so that an early signal too leaves a restart.
        let listener = job.agree(options.listen())?;
        let program = &*open(job, &self.program, self.devices.target.fixed())?;
        let given = job.agree(self.inputs.assign(program.inputs()))?;
        job.agree(self.long_run.check_inputs(&given))?;
        if options.restart_dir.is_none() {
            job.agree(insist_on_all(izip!(program.inputs(), &given)))?;
        }
        let array_files = job.agree(self.array_files(program.outputs()))?;
        let runtime = &job.open_for(program, self.devices.options())?;
        let compiled = program.compiled_for(runtime)?;
        let loaded = &job.load(runtime, compiled, arguments(options, runtime))?;

        let is_field = loaded
            .outputs()
            .iter()
            .map(|decl| decl.ty.len() > 1)
            .collect_vec();
        let pictures = job.agree(self.pictures(program.outputs(), &is_field))?;
        let sources = self.sources(job, program, loaded)?;
        let fields = fields(program, loaded, &sources);
        let pairs = carry::pairs(&sources, program.inputs(), program.outputs());
        let identity = job.identity(&self.program, pairs);
        let run = LongRun::open(job, runtime, options, listener.as_ref(), identity, fields)?;
        let is_needed = |input: usize| !run.is_resumed() || sources[input].is_none();
        let inputs = self.load_inputs(job, (program, loaded), given, is_needed)?;
        let mut files = array_files
            .iter()
            .chain(pictures.iter().map(|(_, path)| path))
            .chain(&self.trace);
        job.on_root(|| {
            files.try_for_each(|path| outputs::prepare(path))?;
            let check = |path: &PathBuf| zarr::check_destination(path, program.outputs());
            self.output_zarr.iter().try_for_each(check)
        })?;

        let is_profiling = self.profile || self.trace.is_some();
        let mut profile =
            is_profiling.then(|| Profile::new(job, loaded.schedule(), self.trace.is_some()));
        let calls = Calls::new(job, loaded, inputs, sources, profile.as_mut());
        let Outcome { arrays, done } = calls.make(run)?;
        if done < options.calls {
            job.note(format_args!(
                "stopped by a signal after call {done} of {}; the same command goes on from there",
                options.calls
            ));
            job.leave_unfinished();
            return Ok(());
        }

        let printed = print(job, program.outputs(), &arrays, profile.as_ref());
        let drawn = pictures
            .iter()
            .map(|(output, path)| Ok::<_, Error>((path.as_path(), plot(job, &arrays[*output])?)));
        let mut others: Vec<_> = drawn.try_collect()?;
        if let Some((path, profile)) = self.trace.as_deref().zip(profile) {
            others.push((path, profile.trace(job)));
        }
        if let Some(path) = &self.output_zarr {
            let named = izip!(program.outputs().iter().map(String::as_str), &arrays);
            zarr::save(job, path, &named.collect_vec(), options.compresses)?;
        }
        let arrays = izip!(array_files.iter().map(PathBuf::as_path), &arrays).collect_vec();
        // The results are worth more than their summary, so they are saved even without it.
        save(job, &arrays, others).and(printed)
    }

    /// For each input, the output that feeds it.
    fn sources(
        &self,
        job: &Job,
        program: &dyn CodeSource,
        loaded: &Loaded,
    ) -> Result<Vec<Option<usize>>> {
        let inputs = (program.inputs(), loaded.inputs());
        let outputs = (program.outputs(), loaded.outputs());
        let sources = carry::sources(&self.long_run.carry, inputs, outputs)?;
        if self.long_run.options().calls > 1 && self.long_run.carry.is_empty() {
            carry::tell(job, &carry::pairs(&sources, inputs.0, outputs.0));
        }
        Ok(sources)
    }

    /// A restart has the other inputs, so their files are not even opened. Collective.
    fn load_inputs(
        &self,
        job: &Job,
        (program, loaded): (&dyn CodeSource, &Loaded),
        given: Vec<Option<Given>>,
        is_needed: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<DeviceArray>>> {
        let count = given.len();
        let needed = || (0..count).filter(|&input| is_needed(input));
        let names = needed()
            .map(|it| program.inputs()[it].clone())
            .collect_vec();
        let decls = needed().map(|it| loaded.inputs()[it].clone()).collect_vec();
        job.agree(insist_on_all(izip!(&names, needed().map(|it| &given[it]))))?;
        let given = needed().filter_map(|it| given[it].clone()).collect_vec();
        let arrays = self
            .inputs
            .load(job, loaded.runtime(), (&names, &decls), &given)?;
        let mut inputs = vec![None; count];
        for (input, array) in izip!(needed(), arrays) {
            inputs[input] = Some(array);
        }
        Ok(inputs)
    }

    fn array_files(&self, names: &[String]) -> Result<Vec<PathBuf>> {
        self.output_dir
            .iter()
            .flat_map(|folder| names.iter().map(|name| outputs::path(folder, name, "npy")))
            .collect()
    }

    /// Which outputs to draw, and where.
    fn pictures(&self, names: &[String], is_field: &[bool]) -> Result<Vec<(usize, PathBuf)>> {
        let fields = is_field
            .iter()
            .positions(|&is_field| is_field)
            .collect_vec();
        let mut pictures = Vec::new();
        let folder = self.output_dir.as_deref().unwrap_or(Path::new(""));
        let beside =
            |output: usize| Ok::<_, Error>((output, outputs::path(folder, &names[output], "png")?));
        let find = |name: &str| {
            let found = names.iter().position(|known| known == name);
            let output =
                found.ok_or_else(|| unknown("output", name, names.iter().map(String::as_str)))?;
            ensure!(
                is_field[output],
                "the output {name:?} has too few elements to plot"
            );
            Ok(output)
        };
        for request in &self.plot {
            ensure!(!fields.is_empty(), "no output has enough elements to plot");
            match request.split_once('=') {
                Some((name, file)) => pictures.push((find(name)?, file.into())),
                None if request.is_empty() => {
                    for &output in &fields {
                        pictures.push(beside(output)?);
                    }
                }
                None if request.to_lowercase().ends_with(".png") => {
                    pictures.push((fields[0], request.into()))
                }
                None => pictures.push(beside(find(request)?)?),
            }
        }
        Ok(pictures)
    }
}

fn insist_on_all<'a>(given: impl Iterator<Item = (&'a String, &'a Option<Given>)>) -> Result<()> {
    let missing = given
        .filter(|(_, given)| given.is_none())
        .map(|(name, _)| name)
        .collect_vec();
    let Some(first) = missing.first() else {
        return Ok(());
    };
    let noun = if missing.len() == 1 {
        "input"
    } else {
        "inputs"
    };
    Err(Error::new(format!(
        "no value is given for the {noun} {:?}",
        missing.iter().format(", ")
    ))
    .with_help(format!(
        "add --input {first}=FILE.npy, or --input {first}=NUMBER"
    )))
}

/// A CPU's snapshot is read from the arrays themselves, while the next call runs.
fn arguments(options: &Options, runtime: &Runtime) -> Arguments {
    match options.snapshots.is_some() && runtime.config().target == Target::Cpu {
        true => Arguments::Kept,
        false => Arguments::GivenUp,
    }
}

fn fields(program: &dyn CodeSource, loaded: &Loaded, sources: &[Option<usize>]) -> Vec<Field> {
    let field = |(output, name, decl): (_, &String, &Arc<ArrayDecl>)| Field {
        name: name.clone(),
        decl: decl.clone(),
        is_carried: sources.contains(&Some(output)),
    };
    izip!(0.., program.outputs(), loaded.outputs())
        .map(field)
        .collect()
}

/// Collective.
fn print(
    job: &Job,
    names: &[String],
    results: &[DeviceArray],
    profile: Option<&Profile>,
) -> Result<()> {
    for (name, array) in izip!(names, results) {
        job.print(outputs::summary(job, name, array)?)?;
    }
    profile.map_or(Ok(()), |profile| job.print(profile.table(job)))
}

/// The root's `others` get their names only once all the arrays have. Collective.
fn save(job: &Job, arrays: &[(&Path, &DeviceArray)], others: Vec<(&Path, Vec<u8>)>) -> Result<()> {
    let mut partials = Vec::new();
    job.on_root(|| {
        others.iter().try_for_each(|(path, bytes)| {
            let partial = PartialFile::create(path)?;
            partial
                .file()
                .write_all(bytes)
                .map_err(file_error("write", path))?;
            partials.push(partial);
            Ok(())
        })
    })?;
    npy::save(arrays)?;
    job.on_root(|| PartialFile::commit_all(partials))
}
