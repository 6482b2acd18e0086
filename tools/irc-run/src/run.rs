//! `run`: one call, from input files to output files.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use irc_ir::{Error, Result, ensure, unknown};
use irc_runtime::session::Arguments;
use irc_runtime::{DeviceArray, Loaded, PartialFile, file_error, npy};
use itertools::{Itertools, izip};

use crate::args::DeviceArgs;
use crate::inputs::{Given, InputArgs};
use crate::plot::plot;
use crate::profile::Profile;
use crate::progress::Progress;
use crate::{Job, Launch, Opener, ProgramArgs, outputs};

/// Run a program, print each output's type and range, and save the outputs
#[derive(Args, Clone, Debug)]
pub struct RunArgs {
    #[command(flatten)]
    inputs: InputArgs,
    /// Write each output to DIR/NAME.npy, making DIR
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output_dir: Option<PathBuf>,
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
}

impl RunArgs {
    pub fn launch(&self) -> Launch {
        Launch::on(&self.devices)
    }

    pub fn execute(&self, job: &Job, open: Opener) -> Result<()> {
        let program = open(job, &self.program, self.devices.target.fixed())?;
        let given = job.agree(self.given(program.inputs()))?;
        let array_files = job.agree(self.array_files(program.outputs()))?;
        let runtime = &job.open_for(&*program, self.devices.options())?;
        let loaded = &job.load(runtime, program.compiled_for(runtime)?, Arguments::GivenUp)?;

        let is_field = loaded
            .outputs()
            .iter()
            .map(|decl| decl.ty.len() > 1)
            .collect_vec();
        let pictures = job.agree(self.pictures(program.outputs(), &is_field))?;
        let inputs = self
            .inputs
            .load(job, runtime, (program.inputs(), loaded.inputs()), &given)?;
        let mut files = array_files
            .iter()
            .chain(pictures.iter().map(|(_, path)| path))
            .chain(&self.trace);
        job.on_root(|| files.try_for_each(|path| outputs::prepare(path)))?;

        let is_profiling = self.profile || self.trace.is_some();
        let mut profile =
            is_profiling.then(|| Profile::new(job, loaded.schedule(), self.trace.is_some()));
        let results = job.abort_on(call(job, loaded, inputs, profile.as_mut()))?;

        let printed = print(job, program.outputs(), &results, profile.as_ref());
        let drawn = pictures
            .iter()
            .map(|(output, path)| Ok::<_, Error>((path.as_path(), plot(job, &results[*output])?)));
        let mut others: Vec<_> = drawn.try_collect()?;
        if let Some((path, profile)) = self.trace.as_deref().zip(profile) {
            others.push((path, profile.trace(job)));
        }
        let arrays = izip!(array_files.iter().map(PathBuf::as_path), &results).collect_vec();
        // The results are worth more than their summary, so they are saved even without it.
        save(job, &arrays, others).and(printed)
    }

    fn given(&self, names: &[String]) -> Result<Vec<Given>> {
        let given = self.inputs.assign(names)?;
        let missing = izip!(names, &given)
            .filter(|(_, given)| given.is_none())
            .map(|(name, _)| name)
            .collect_vec();
        let Some(first) = missing.first() else {
            return Ok(given.into_iter().flatten().collect());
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

fn call(
    job: &Job,
    loaded: &Loaded,
    inputs: Vec<DeviceArray>,
    profile: Option<&mut Profile>,
) -> Result<Vec<DeviceArray>> {
    let results = match (profile, Progress::new(job)) {
        (Some(profile), _) => loaded.call_observed(inputs, profile),
        (None, Some(mut progress)) => loaded.call_observed(inputs, &mut progress),
        (None, None) => loaded.call(inputs),
    }?;
    loaded.runtime().synchronize().map(|()| results)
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
