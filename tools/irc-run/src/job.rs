//! The processes that run one command, speaking with one voice.
//!
//! A command returns an error only if all ranks have [agreed](Session::agree) on it, or if it has
//! no collective call left to make. A rank that fails while the others may be waiting for it
//! [aborts](Job::abort_on) the job instead.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::ops::Deref;
use std::path::Path;
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use clap::Parser;
use irc_ir::{Error, Result};
use irc_readers::{render_error, render_warning};
use irc_runtime::comm;
use irc_runtime::ircx::{Container, Manifest};
use irc_runtime::session::{Notice, ProgramFile, Session, Spelling};
use irc_storage::{Identity, Source};

use crate::args::{DeviceArgs, ProgramArgs, TargetChoice, TransportChoice};
use crate::signals::clean_up_on_signals;

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;
/// `EX_TEMPFAIL`: the same command will go on from where this one stopped.
const UNFINISHED: u8 = 75;

/// Whether a command joins an MPI job, and whether it may run on GPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    transport: TransportChoice,
    may_use_gpus: bool,
}

impl Launch {
    pub(crate) fn on(devices: &DeviceArgs) -> Self {
        Self {
            transport: devices.transport,
            may_use_gpus: devices.target != TargetChoice::Cpu,
        }
    }
}

/// This process's part in a command: a [`Session`] whose user is at a terminal.
pub struct Job {
    session: Session,
    source: Arc<SourceText>,
    is_unfinished: AtomicBool,
}

impl Deref for Job {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

/// The program's source, whose lines errors show, and what its file says of it.
#[derive(Default)]
struct SourceText(OnceLock<(Manifest, Vec<u8>)>);

impl SourceText {
    /// Nothing, if the error points elsewhere, as into the Python that a StableHLO file came from.
    fn of(&self, error: &Error) -> &[u8] {
        match (self.0.get(), error.loc()) {
            (Some((manifest, contents)), Some(loc)) if *loc.file == *manifest.file => contents,
            _ => &[],
        }
    }
}

impl Job {
    /// The whole of a process: parses the arguments, joins the job, does the `work` and reports how
    /// it ended. Gives the exit status.
    pub fn main<C: Parser>(
        arguments: impl IntoIterator<Item = OsString>,
        launch: impl FnOnce(&C) -> Launch,
        work: impl FnOnce(&Job, C) -> Result<()>,
    ) -> u8 {
        let arguments = Vec::from_iter(arguments);
        let parsed = C::try_parse_from(&arguments);
        if let Err(usage) = &parsed
            && !comm::launched()
        {
            usage.exit();
        }
        let job = match Self::join(parsed.as_ref().map_or(Launch::default(), launch)) {
            Ok(job) => job,
            Err(error) => {
                to_stderr(render_error(&error, &[]));
                return FAILURE;
            }
        };
        job.end_all_on_panic();
        clean_up_on_signals();
        let status = match job.agree_on_usage(parsed) {
            Err(status) => status,
            Ok(command) => {
                let outcome = comm::insist_on_same(job.world(), "options", flags(&arguments))
                    .and_then(|()| work(&job, command));
                job.conclude(outcome)
            }
        };
        comm::finalize();
        status
    }

    fn join(launch: Launch) -> Result<Self> {
        let source = Arc::<SourceText>::default();
        let text = source.clone();
        let listener = Arc::new(move |notice| match notice {
            Notice::Note(note) => to_stderr(format_args!("note: {note}")),
            Notice::Warning(warning) => to_stderr(render_warning(&warning, text.of(&warning))),
        });
        let transport = launch.transport.into();
        let session = Session::join(
            transport,
            launch.may_use_gpus,
            None,
            listener,
            &Spelling::FLAGS,
        )?;
        Ok(Self {
            session,
            source,
            is_unfinished: false.into(),
        })
    }

    /// Reports a failure of any rank, and gives the exit status. Collective.
    fn conclude(&self, outcome: Result<()>) -> u8 {
        let Err(error) = self.agree(outcome) else {
            let is_unfinished = self.is_unfinished.load(Ordering::Relaxed);
            return if is_unfinished { UNFINISHED } else { 0 };
        };
        if self.is_root() {
            to_stderr(render_error(&error, self.source.of(&error)));
        }
        FAILURE
    }

    /// The first rank that cannot go on says why, be it only to show its help. The error is the
    /// exit status.
    fn agree_on_usage<C>(&self, parsed: Result<C, clap::Error>) -> Result<C, u8> {
        let status = parsed
            .as_ref()
            .err()
            .map(|usage| if usage.use_stderr() { WRONG_USAGE } else { 0 });
        let statuses = comm::gather(self.world(), status);
        if let Err(usage) = &parsed
            && statuses.iter().position(Option::is_some) == Some(self.rank().0)
        {
            let _ = usage.print();
        }
        statuses
            .into_iter()
            .flatten()
            .next()
            .map_or_else(|| parsed.map_err(|_| WRONG_USAGE), Err)
    }

    /// Unwinding could wait for other threads or ranks for ever. An exit with a failure makes MPI
    /// abort the job.
    fn end_all_on_panic(&self) {
        let explain = std::panic::take_hook();
        let who = self.who();
        std::panic::set_hook(Box::new(move |panic| {
            explain(panic);
            to_stderr(format_args!(
                "error: {who}this is a fault in irc, not in the program"
            ));
            irc_runtime::remove_partial_files();
            process::exit(FAILURE.into());
        }));
    }

    /// Reads the program, and keeps its text for messages. Collective.
    pub fn read_program(&self, path: &Path) -> Result<ProgramFile> {
        let file = self.read(path)?;
        let Container {
            manifest, source, ..
        } = &file.contents;
        self.source
            .0
            .get_or_init(|| (manifest.clone(), source.clone()));
        Ok(file)
    }

    /// What a restart records of the program that has been [read](Self::read_program).
    pub(crate) fn identity(&self, args: &ProgramArgs, carries: Vec<String>) -> Identity {
        let (built, text) = self.source.0.get().expect("the program has been read");
        let Manifest { file, sizes, .. } = args.options(None).over(built);
        Identity {
            name: file,
            source: Some(Source {
                text: text.clone(),
                sizes,
            }),
            carries: Some(carries),
        }
    }

    /// Has the exit status say that the work was stopped, and can be resumed.
    pub(crate) fn leave_unfinished(&self) {
        self.is_unfinished.store(true, Ordering::Relaxed);
    }

    /// For a failure that other ranks cannot learn of, as they may be in the midst of an exchange:
    /// ends the job.
    pub fn abort_on<T>(&self, result: Result<T>) -> Result<T> {
        match result {
            Err(error) if self.world().is_some() => {
                let error = error.context(format_args!("rank {}", self.rank().0));
                to_stderr(render_error(&error, self.source.of(&error)));
                irc_runtime::remove_partial_files();
                process::exit(FAILURE.into())
            }
            result => result,
        }
    }

    /// Writes a result to standard output, with a newline at its end. Collective.
    pub fn print(&self, text: impl Display) -> Result<()> {
        self.on_root(|| {
            let text = text.to_string();
            let mut out = io::stdout().lock();
            let end = if text.is_empty() || text.ends_with('\n') {
                ""
            } else {
                "\n"
            };
            match write!(out, "{text}{end}").and_then(|()| out.flush()) {
                // A reader such as `head` has seen enough.
                Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::device(format!(
                    "cannot write to standard output: {cause}"
                ))),
                _ => Ok(()),
            }
        })
    }

    fn who(&self) -> String {
        self.world()
            .map_or(String::new(), |world| format!("rank {}: ", world.rank().0))
    }
}

/// The arguments but for paths, which may differ between machines.
fn flags(arguments: &[OsString]) -> Vec<&OsString> {
    let words = arguments.iter().skip(1);
    words
        .filter(|word| !is_path(&word.to_string_lossy()))
        .collect()
}

/// Whether a word has a `/`, or has a `.` and is no number or size such as `dt=0.1` or `1.5GiB`.
fn is_path(word: &str) -> bool {
    let value = word.rsplit_once('=').map_or(word, |(_, value)| value);
    let value = value.strip_prefix("-i").unwrap_or(value);
    let is_quantity = value.parse::<f64>().is_ok() || value.parse::<ByteSize>().is_ok();
    word.contains('/') || (word.contains('.') && !is_quantity)
}

/// In one write, so that the lines of different ranks do not mix. Unlike `eprintln!`, it never
/// panics.
fn to_stderr(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_no_path_but_a_folder_named_for_one_is() {
        let words = ["dt=0.1", "1.5GiB", "u=u.npy", "runs/dt=0.1"];
        assert_eq!(words.map(is_path), [false, false, true, true]);
    }
}
