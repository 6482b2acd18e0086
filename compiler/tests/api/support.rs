//! What the tests share.

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use irc::prelude::*;
use irc::{CompilerBuilder, Traced};

/// Set in a process that a test has started, to what it is to work on.
pub const ROLE: &str = "IRC_TEST_ROLE";

/// The role of a process that has simulated GPUs.
pub const ON_GPUS: &str = "gpus";

pub fn builder() -> CompilerBuilder {
    let target = if env::var(ROLE).is_ok_and(|role| role == ON_GPUS) {
        Target::Cuda
    } else {
        Target::Cpu
    };
    Compiler::builder().target(target).no_disk_cache()
}

pub fn one_device() -> Compiler {
    builder().build().unwrap()
}

pub fn two_by_two() -> Compiler {
    builder().mesh([("x", 2), ("y", 2)]).build().unwrap()
}

pub fn values(array: &DeviceArray) -> Vec<f64> {
    array.to_vec().unwrap()
}

/// Checks what each array holds. The function makes a round trip through `program.json` first, so
/// this tests that too.
#[track_caller]
pub fn check(cases: impl Fn() -> Vec<(Array, Vec<f64>)> + Send + Sync + 'static) {
    let compiler = two_by_two();
    let (sender, expected) = std::sync::mpsc::channel();
    let traced = compiler.jit(move |()| {
        let (arrays, values): (Vec<_>, Vec<_>) = cases().into_iter().unzip();
        sender.send(values).unwrap();
        arrays
            .into_iter()
            .map(|array| array.cast(DType::F64))
            .collect::<Vec<_>>()
    });
    let program = Program::from_json(&traced.trace(()).unwrap().to_json()).unwrap();
    let results = compiler.jit(move |()| program.inline(())).call(()).unwrap();
    for (case, (result, wanted)) in results.iter().zip(expected.recv().unwrap()).enumerate() {
        let found = values(result);
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 4.0 * f64::EPSILON * b.abs();
        let agree = found.len() == wanted.len() && found.iter().zip(&wanted).all(is_close);
        assert!(agree, "case {case} is {found:?}, not {wanted:?}");
    }
}

/// `cases![array => [1, 2], …]` for [`check`].
macro_rules! cases {
    ($($array:expr => [$($value:expr),*]),+ $(,)?) => {
        vec![$(($array, vec![$(f64::from($value)),*])),+]
    };
}

pub(crate) use cases;

/// The error from tracing `f` on an `f64[4, 6]`.
pub fn mistake<R: Traced>(f: impl Fn(Array) -> R + Send + Sync + 'static) -> irc::Error {
    two_by_two()
        .jit(f)
        .trace(ArrayType::new(DType::F64, [4, 6], []))
        .unwrap_err()
}

/// Where a program runs.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// With `None` there is no `mpirun`.
    pub ranks: Option<usize>,
    pub simulated_gpus: bool,
}

impl Launch {
    pub const ALONE: Self = Self {
        ranks: None,
        simulated_gpus: false,
    };

    pub fn ranks(ranks: usize) -> Self {
        Self {
            ranks: Some(ranks),
            ..Self::ALONE
        }
    }

    pub fn with_gpus(self) -> Self {
        Self {
            simulated_gpus: true,
            ..self
        }
    }

    /// A command that runs in `folder`, and keeps its cache there.
    pub fn command(self, program: impl AsRef<OsStr>, folder: &Path) -> Command {
        // If ranks wait for each other, the test fails rather than hangs.
        let mut command = Command::new("timeout");
        command.arg("600");
        if self.simulated_gpus {
            command
                .arg(concat!(
                    env!("CARGO_MANIFEST_DIR"),
                    "/../tools/cuda-sim/run"
                ))
                .env("CUDA_SIM_GPUS", "4");
        } else {
            command.env("CUDA_VISIBLE_DEVICES", "");
        }
        if let Some(ranks) = self.ranks {
            command.args([
                "mpirun",
                "--allow-run-as-root",
                "--oversubscribe",
                "--bind-to",
                "none",
                "-n",
            ]);
            command
                .arg(ranks.to_string())
                .env("OMPI_MCA_mpi_yield_when_idle", "1")
                .env("TMPDIR", folder);
        }
        command
            .arg(program)
            .current_dir(folder)
            .env("IRC_CACHE_DIR", folder.join("cache"))
            .stdin(Stdio::null());
        command
    }

    /// Runs the tests of this binary whose names hold `filter`, which must pass.
    #[track_caller]
    pub fn tests(self, filter: &str) {
        self.tests_with(filter, &[]);
    }

    /// The same, with these environment variables.
    #[track_caller]
    pub fn tests_with(self, filter: &str, variables: &[(&str, &str)]) {
        let folder = tempfile::tempdir().unwrap();
        let mut command = self.command(env::current_exe().unwrap(), folder.path());
        command
            .args([filter, "--test-threads=1"])
            .envs(variables.iter().copied())
            .env(ROLE, if self.simulated_gpus { ON_GPUS } else { "cpu" });
        let report = succeed(&mut command);
        assert!(
            report.contains(" passed") && !report.contains(" 0 passed"),
            "{report}"
        );
    }
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}\n{stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}
