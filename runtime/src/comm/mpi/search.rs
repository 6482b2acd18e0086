//! Finds the MPI library that belongs to the job's launcher, and opens it.

use std::env;
use std::path::{Path, PathBuf};

use irc_ir::{Error, Result};
use itertools::{Itertools, chain, iproduct};

use super::ffi::loaded::{self, Loaded};

const VARIABLE: &str = "IRC_MPI_LIBRARY";

const OPEN_MPI: &[&str] = &["libmpi.so.40"];
const MPICH: &[&str] = &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"];

/// The programs that are a rank's parent.
const LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orte", "prte", "hydra"];

/// One that the process has already comes first, since two cannot run side by side.
pub(super) fn find() -> Result<Loaded> {
    if !loaded::is_present() {
        match env::var_os(VARIABLE).filter(|file| !file.is_empty()) {
            Some(file) => open_named(Path::new(&file))?,
            None => open_usual()?,
        }
    }
    loaded::identify()
}

fn open_named(file: &Path) -> Result<()> {
    loaded::open(file).map_err(|cause| {
        let cause = reason(&cause);
        Error::device(format!("cannot open {VARIABLE}'s library: {cause}"))
    })
}

fn open_usual() -> Result<()> {
    let names = file_names(|variable| env::var_os(variable).is_some());
    if names.iter().any(|name| loaded::share(Path::new(name))) {
        return Ok(());
    }
    let beside_launcher = iproduct!(launcher_prefix(), ["lib", "lib64"], &names)
        .map(|(prefix, folder, name)| prefix.join(folder).join(name))
        .filter(|file| file.exists());
    let mut failures = Vec::new();
    for file in chain(beside_launcher, names.iter().map(PathBuf::from)) {
        match loaded::open(&file) {
            Ok(()) => return Ok(()),
            Err(cause) => failures.push(reason(&cause)),
        }
    }
    let failures = failures.iter().unique().join("; ");
    Err(
        Error::device(format!("no MPI library could be opened: {failures}")).with_help(format!(
            "install Open MPI or MPICH, load your cluster's MPI module, or set {VARIABLE} to the \
             library; one process needs none"
        )),
    )
}

/// Those that the launcher may go with. Slurm's can start either kind.
fn file_names(is_set: impl Fn(&str) -> bool) -> Vec<&'static str> {
    if is_set("OMPI_COMM_WORLD_SIZE") {
        OPEN_MPI.into()
    } else if is_set("MPI_LOCALNRANKS") {
        MPICH.into()
    } else if is_set("PMI_RANK") {
        [MPICH, OPEN_MPI].concat()
    } else {
        [OPEN_MPI, MPICH].concat()
    }
}

/// Where the launcher may be installed: a conda or Python environment has its own MPI, of which the
/// system's loader does not know.
fn launcher_prefix() -> Option<PathBuf> {
    let is_launcher = |program: &PathBuf| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        LAUNCHERS.iter().any(|known| name.starts_with(known))
    };
    let parent = format!("/proc/{}/exe", std::os::unix::process::parent_id());
    let parent = std::fs::read_link(parent).ok().filter(is_launcher);
    let on_path = || {
        let path = env::var_os("PATH")?;
        env::split_paths(&path).find_map(|folder| folder.join("mpiexec").canonicalize().ok())
    };
    let program = parent.or_else(on_path)?;
    let prefix = program.parent()?.parent()?;
    // The loader knows the system's folders, and looks in `LD_LIBRARY_PATH` first.
    (prefix != Path::new("/usr")).then(|| prefix.into())
}

/// The loader's own words, which name the file.
fn reason(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_launcher_says_which_kind_of_library() {
        let names = |set: &[&str]| file_names(|variable| set.contains(&variable));
        assert_eq!(names(&["OMPI_COMM_WORLD_SIZE", "PMI_RANK"]), OPEN_MPI);
        assert_eq!(names(&["MPI_LOCALNRANKS", "PMI_RANK"]), MPICH);
        assert_eq!(names(&["PMI_RANK"]), [MPICH, OPEN_MPI].concat());
        assert_eq!(names(&["PMIX_RANK"]), [OPEN_MPI, MPICH].concat());
    }
}
