//! What the tests share: a scratch folder to run commands in, and the files to run them on.

pub mod arrays;
mod command;
pub mod sample;

use std::panic::{RefUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

pub use command::{IRC, RANK, Sandbox, relaunch_under_mpi, wait_for};

/// Each check may start several ranks.
const MAX_CHECKS_AT_ONCE: usize = 8;

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .canonicalize()
        .unwrap()
}

/// All files below a folder of the repository, in order.
pub fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root().join(folder)).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_in(path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// Checks the files that `IRC_FILES` selects, several at a time, and then fails if any check
/// panicked.
pub fn check_each(files: Vec<PathBuf>, check: impl Fn(&Path) + Sync + RefUnwindSafe) {
    let files = select(files, &env::var("IRC_FILES").unwrap_or_default());
    let queue = Mutex::new(files.iter());
    let next = || queue.lock().unwrap().next();
    let failed = Mutex::new(Vec::new());
    let work = || {
        while let Some(file) = next() {
            if catch_unwind(|| check(file)).is_err() {
                eprintln!("FAILED: {}\n", file.display());
                failed.lock().unwrap().push(relative(file));
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 0..cores.min(MAX_CHECKS_AT_ONCE) {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "these files failed: {failed:#?}");
}

/// The files whose path within the repository holds `text`. There must be some.
fn select(mut files: Vec<PathBuf>, text: &str) -> Vec<PathBuf> {
    files.retain(|file| relative(file).to_string_lossy().contains(text));
    assert!(
        !files.is_empty(),
        "this test has no file that matches IRC_FILES={text:?}"
    );
    files
}

fn relative(file: &Path) -> &Path {
    file.strip_prefix(root()).unwrap()
}

#[test]
#[should_panic(expected = "no file that matches")]
fn a_selection_of_no_files_fails() {
    select(files_in("examples"), "haet3d");
}

/// Builds `spy.c`, and gives the words that preload it into the command after them.
pub fn spy(sandbox: &Sandbox) -> String {
    sandbox.write("spy.c", include_str!("spy.c"));
    sandbox.ok("${MPICC:-mpicc} -shared -fPIC spy.c -o spy.so");
    format!("env LD_PRELOAD={}", sandbox.path("spy.so").display())
}

/// Builds `watch.c`, and gives the words that preload it into the command after them. If that
/// compiles for the CPU, it first adds a line to the file `compiles` and runs `before`. It ends
/// with status 3 if `before` fails.
pub fn watch(sandbox: &Sandbox, before: &str) -> String {
    let library = sandbox.path("watch.so");
    if !library.exists() {
        sandbox.write("watch.c", include_str!("watch.c"));
        sandbox.ok("cc -shared -fPIC watch.c -o watch.so");
    }
    let library = library.display();
    format!("env LD_PRELOAD={library} BEFORE_COMPILING='{before}'")
}
