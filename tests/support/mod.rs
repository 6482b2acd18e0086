//! What the tests share: a scratch folder to run commands in, and the files to run them on.

pub mod arrays;
mod command;
pub mod sample;

use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

pub use command::{IRC, NO_LINKER, RANK, Sandbox, relaunch_under_mpi, wait_for};

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .canonicalize()
        .unwrap()
}

/// All files below a folder of the repository, in order.
pub fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(root().join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    entries.sort();
    entries
        .into_iter()
        .flat_map(|entry| {
            if entry.is_dir() {
                files_in(entry)
            } else {
                vec![entry]
            }
        })
        .collect()
}

/// Checks the files that `IRC_FILES` selects, several at a time, and then fails if any check
/// panicked.
pub fn check_each(files: Vec<PathBuf>, check: impl Fn(&Path) + Sync + std::panic::RefUnwindSafe) {
    let wanted = env::var("IRC_FILES").unwrap_or_default();
    assert!(!files.is_empty(), "there are no files to check");
    let queue = Mutex::new(
        files
            .iter()
            .filter(|file| file.to_string_lossy().contains(&wanted)),
    );
    let next = || queue.lock().unwrap().next();
    let failed = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism()
            .map_or(1, usize::from)
            .min(8)
        {
            scope.spawn(|| {
                for file in
                    std::iter::from_fn(next).filter(|file| catch_unwind(|| check(file)).is_err())
                {
                    eprintln!("FAILED: {}\n", file.display());
                    failed
                        .lock()
                        .unwrap()
                        .push(file.strip_prefix(root()).unwrap());
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(
        failed.is_empty(),
        "{} files failed: {failed:#?}",
        failed.len()
    );
}
