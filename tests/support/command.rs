//! Runs shell commands as a user would, in a folder of their own.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use itertools::Itertools;
use tempfile::TempDir;

use super::root;

pub const IRC: &str = env!("CARGO_BIN_EXE_irc");

/// In a line that a launcher's `bash -c` runs: the rank.
pub const RANK: &str = "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}";

/// Lets Open MPI run as root, and with more ranks than cores. Other launchers ignore these.
const OPEN_MPI: [(&str, &str); 5] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
];

/// Only a hang takes this long, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);

/// A scratch folder with the examples and its own disk cache. Commands run in it, and find `irc`,
/// `irc-run`, LLVM's tools and `ptxas` on their path. `$SIM` runs a command on the simulated GPU.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        symlink(root().join("examples"), sandbox.path("examples")).unwrap();
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    /// Runs a line of Bash, in which a failure anywhere in a pipe counts.
    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// As [`run`](Self::run), for a line that must succeed. Gives its standard output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert!(outcome.status.success(), "{outcome}");
        outcome.stdout
    }

    /// As [`ok`](Self::ok), for a line whose standard output must hold `text`.
    #[track_caller]
    pub fn prints(&self, line: &str, text: &str) {
        let stdout = self.ok(line);
        assert!(stdout.contains(text), "$ {line}\nno {text:?} in:\n{stdout}");
    }

    /// As [`run`](Self::run), for a line that must fail with status 1, say all these things, and
    /// not panic.
    #[track_caller]
    pub fn refused(&self, line: &str, words: &[&str]) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status.code(), Some(1), "{outcome}");
        assert!(!outcome.stderr.contains("panicked"), "{outcome}");
        for word in words {
            assert!(outcome.stderr.contains(word), "no {word:?} in:\n{outcome}");
        }
        outcome
    }

    /// The names in a folder, hidden ones too, in order. A folder that is not there is empty.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let Ok(entries) = fs::read_dir(self.path(folder)) else {
            return Vec::new();
        };
        entries
            .flatten()
            .map(|entry| entry.file_name().into_string().unwrap())
            .sorted()
            .collect()
    }

    pub fn start(&self, line: &str) -> Running {
        let streams = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let child = Command::new("bash")
            .args(["-e", "-o", "pipefail", "-c", line])
            .current_dir(self.0.path())
            .env("PATH", search_path())
            .env("SIM", root().join("tools/cuda-sim/run"))
            .env("IRC_CACHE_DIR", self.path("cache"))
            .env_remove("IRC_CACHE_SIZE")
            // A real GPU would change what `--target auto` means.
            .env("CUDA_VISIBLE_DEVICES", "")
            .envs(OPEN_MPI)
            // Launchers that start at once race for a shared session folder.
            .env("OMPI_MCA_orte_tmpdir_base", self.0.path())
            .stdin(Stdio::null())
            .stdout(streams[0].try_clone().unwrap())
            .stderr(streams[1].try_clone().unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Running {
            line: line.to_owned(),
            child,
            streams,
        }
    }
}

fn search_path() -> OsString {
    let mut folders = vec![
        Path::new(IRC).with_file_name(""),
        Path::new(env!("MLIR_SYS_220_PREFIX")).join("bin"),
        root().join(".tools/wheels/nvidia/cuda_nvcc/bin"),
    ];
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));
    env::join_paths(folders).unwrap()
}

/// A command under way. Dropping it ends it.
pub struct Running {
    line: String,
    child: Child,
    streams: [File; 2],
}

impl Running {
    /// Signals the command and all that it has started in its process group, unless it has ended.
    pub fn signal(&mut self, signal: i32) {
        if self.child.try_wait().unwrap().is_none() {
            // SAFETY: `kill` touches no memory. The child has not been reaped, so the group is
            // still its own.
            unsafe { libc::kill(-(self.child.id() as i32), signal) };
        }
    }

    pub fn finish(mut self) -> Outcome {
        let line = self.line.clone();
        let status = wait_for(&format!("the end of `{line}`"), || {
            self.child.try_wait().unwrap()
        });
        let [stdout, stderr] = self.streams.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind().unwrap();
            file.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Outcome {
            line,
            status,
            stdout,
            stderr,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(libc::SIGTERM);
    }
}

/// In a rank of a job, gives nothing. Otherwise runs the calling test again as such a job, after
/// `prefix`.
pub fn relaunch_under_mpi(prefix: &str, ranks: usize) -> Option<Outcome> {
    let binary = env::current_exe().unwrap();
    let test = thread::current().name().unwrap().to_owned();
    let line = format!(
        "{prefix} mpirun -n {ranks} '{}' --exact {test} --nocapture",
        binary.display()
    );
    (!irc_runtime::comm::launched()).then(|| Sandbox::new().run(&line))
}

/// Polls until there is something.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

pub struct Outcome {
    line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(f, "$ {}", self.line)?;
        write!(f, "{}{}{}", self.stdout, self.stderr, self.status)
    }
}
