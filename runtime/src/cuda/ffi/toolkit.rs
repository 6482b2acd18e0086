//! Where the libraries of a CUDA toolkit may be: on the library path, or in pip's wheels.

use std::env;
use std::path::PathBuf;

use irc_ir::Result;
use itertools::{Itertools, chain, iproduct};

use super::Driver;
use crate::cuda::Version;

/// The major versions of CUDA whose libraries the driver and all the GPUs can run, newest first.
pub fn releases(driver: Driver) -> impl Iterator<Item = u32> {
    (11..=newest_usable(driver).unwrap_or(0)).rev()
}

/// CUDA 13's libraries have no code for Volta.
fn newest_usable(driver: Driver) -> Result<u32> {
    const TURING: Version = Version { major: 7, minor: 5 };
    let mut newest = driver.version.major;
    for gpu in driver.devices()? {
        if gpu.info()?.capability < TURING {
            newest = newest.min(12);
        }
    }
    Ok(newest)
}

/// The bare name of a library's file, then its paths in the wheels of the active Python
/// environments and of the user's own. From CUDA 13 on, all packages share one folder.
pub fn places(package: &str, file: &str) -> impl Iterator<Item = String> + use<> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os);
    let own = env::home_dir().map(|home| home.join(".local"));
    let pythons = chain(active.map(PathBuf::from), own)
        .filter_map(|prefix| prefix.join("lib").read_dir().ok())
        .flatten()
        .flatten();
    let in_wheels = iproduct!(pythons.map(|python| python.path()), [package, "cu13"])
        .map(|(python, folder)| python.join(format!("site-packages/nvidia/{folder}/lib/{file}")))
        .filter_map(|path| path.to_str().map(String::from));
    chain([file.to_owned()], in_wheels.collect_vec())
}
