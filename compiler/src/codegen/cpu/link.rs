//! Links object files into a shared object, with the system's linker.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use irc_ir::{Error, Result, ensure};

/// The linker that CPU code is built with: `ld` on the `PATH`.
pub fn find_linker() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/bin".into()]);
    folders
        .map(|folder| folder.join("ld"))
        .find(|file| file.is_file())
        .ok_or_else(|| {
            Error::device("compiling for the CPU needs the linker `ld`, which is not on the PATH")
                .with_help("install the binutils package")
        })
}

/// The result needs only those of `libraries` that it calls.
pub(super) fn link(objects: &[Vec<u8>], libraries: &[&str]) -> Result<Vec<u8>> {
    let linker = find_linker()?;
    let failed = |error: io::Error| {
        Error::device(format!(
            "cannot link in {}: {error}",
            env::temp_dir().display()
        ))
        .with_help("set TMPDIR to a folder with room that can be written")
    };
    let folder = tempfile::tempdir().map_err(failed)?;
    let mut command = Command::new(&linker);
    command.current_dir(folder.path()).stdin(Stdio::null());
    command.args([
        "-shared",
        "-z",
        "noexecstack",
        "-z",
        "now",
        "--no-undefined",
        "-o",
        "kernels.so",
    ]);
    for (index, object) in objects.iter().enumerate() {
        let name = format!("{index}.o");
        fs::write(folder.path().join(&name), object).map_err(failed)?;
        command.arg(name);
    }
    command
        .arg("--as-needed")
        .args(libraries.iter().map(|file| format!("-l:{file}")));
    let run = command
        .output()
        .map_err(|error| Error::device(format!("cannot run {}: {error}", linker.display())))?;
    ensure!(
        run.status.success(), Device:
        "{} failed: {}",
        linker.display(),
        String::from_utf8_lossy(&run.stderr).trim()
    );
    fs::read(folder.path().join("kernels.so")).map_err(failed)
}
