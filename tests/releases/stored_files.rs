//! The files that each release wrote give the values that it gave. See `README.md`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use irc_runtime::npy::Reader;
use itertools::Itertools;
use serde_json::Value;
use zip::ZipArchive;

use crate::support::arrays::{Match, compare, from_npy};
use crate::support::{Sandbox, check_each, files_in, root};

#[test]
fn programs_give_their_values() {
    check_each(stored(&["json", "mlir"]), |file| {
        Stored::new(file).check("irc run --target cpu");
    });
}

#[test]
fn executables_give_their_values() {
    check_each(stored(&["ircx"]), |file| {
        Stored::new(file).check("irc run --target cpu");
    });
}

#[test]
fn irc_run_says_how_to_bring_an_executable_up_to_date() {
    check_each(stored(&["ircx"]), |file| {
        let stored = Stored::new(file);
        let Stored { sandbox, name, .. } = &stored;
        sandbox.refused(
            &format!("irc-run {name}"),
            &["another build", "`irc compile`"],
        );

        let before = lasting_parts(&sandbox.read(name));
        sandbox.ok(&format!("irc compile {name}"));
        assert_eq!(lasting_parts(&sandbox.read(name)), before);
        stored.check("irc-run run --target cpu");
        stored.check("$SIM irc-run run --target cuda");
    });
}

#[test]
fn an_executable_keeps_its_mesh_under_mpi() {
    // Its program asks for two devices, and it was compiled for three.
    Stored::new(&root().join("tests/releases/0.1.0/gradient.ircx")).check("mpirun -n 3 irc run");
}

fn stored(extensions: &[&str]) -> Vec<PathBuf> {
    let mut files = files_in("tests/releases");
    files.retain(|file| {
        extensions
            .iter()
            .any(|&wanted| file.extension() == Some(wanted.as_ref()))
    });
    files
}

/// A copy of a stored file, alone in a sandbox with its inputs.
struct Stored {
    sandbox: Sandbox,
    name: String,
    /// The archive of the outputs that the release gave.
    values: PathBuf,
}

impl Stored {
    fn new(file: &Path) -> Self {
        let mut folders = file.ancestors();
        let release = folders
            .find(|folder| folder.join("inputs.npz").exists())
            .unwrap();
        let name = file.file_name().unwrap().to_str().unwrap().to_owned();
        let sandbox = Sandbox::new();
        fs::copy(file, sandbox.path(&name)).unwrap();
        fs::copy(release.join("inputs.npz"), sandbox.path("inputs.npz")).unwrap();
        let values = release.join(&name).with_extension("npz");
        Self {
            sandbox,
            name,
            values,
        }
    }

    fn check(&self, command: &str) {
        let Self {
            sandbox,
            name,
            values,
        } = self;
        let inputs = if name.starts_with("inputs.") {
            ""
        } else {
            "--input inputs.npz"
        };
        sandbox.ok(&format!(
            "rm -rf out; {command} {name} {inputs} --output-dir out"
        ));

        let mut archive = ZipArchive::new(File::open(values).unwrap()).unwrap();
        let members = archive
            .file_names()
            .map(String::from)
            .sorted()
            .collect_vec();
        assert_eq!(sandbox.list("out"), members);
        for member in members {
            let output = format!("out/{member}");
            let ty = Reader::open(&sandbox.path(&output), "")
                .unwrap()
                .ty()
                .clone();
            let mut released = Vec::new();
            archive
                .by_name(&member)
                .unwrap()
                .read_to_end(&mut released)
                .unwrap();
            let got = from_npy(&ty, &sandbox.read(&output));
            // Maths functions and sums may round differently on another processor.
            if let Err(fault) = compare(&got, &from_npy(&ty, &released), Match::Rounding) {
                panic!("$ {command} {name}\n{member} {fault}");
            }
        }
    }
}

/// What compiling an `.ircx` again must leave as it is: the options of 0.1.0, and the program.
fn lasting_parts(file: &[u8]) -> ([Value; 6], Vec<u8>) {
    const HEADER_BYTES: usize = 16;
    let mut rest = &file[HEADER_BYTES..];
    let mut section = || {
        let (length, after) = rest.split_first_chunk().unwrap();
        let contents;
        (contents, rest) = after.split_at(u64::from_le_bytes(*length) as usize);
        contents
    };
    let manifest: Value = serde_json::from_slice(section()).unwrap();
    let keys = [
        "file",
        "mesh",
        "time_tile",
        "checkpoint_memory",
        "cpu",
        "arch",
    ];
    (keys.map(|key| manifest[key].clone()), section().to_vec())
}
