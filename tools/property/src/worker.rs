//! Cases are checked in a second process, so that a crash or a hang in compiled code is a verdict
//! like any other. Each request and each answer is one line of JSON.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::case::Case;
use crate::check::{Stop, Verdict, check};

const PATIENCE: Duration = Duration::from_secs(120);

/// The worker's side. A panic on any thread is answered, and ends the process.
pub fn serve() -> io::Result<()> {
    let answer = |verdict: Verdict| writeln!(io::stdout(), "{}", serde_json::json!(verdict));
    std::panic::set_hook(Box::new(move |panic| {
        let stage = panic
            .location()
            .map_or("panic".to_owned(), |place| format!("panic at {place}"));
        let message = panic.payload_as_str().unwrap_or_default();
        let _ = answer(Err(Stop::fault(stage, message)));
        std::process::abort();
    }));
    for line in io::stdin().lines() {
        let case = serde_json::from_str(&line?)?;
        answer(check(&case))?;
    }
    Ok(())
}

/// The campaign's side.
#[derive(Default)]
pub struct Worker(Option<Process>);

struct Process {
    child: Child,
    answers: Receiver<String>,
}

impl Worker {
    pub fn check(&mut self, case: &Case) -> io::Result<Verdict> {
        let mut process = self.0.take().map_or_else(Process::start, Ok)?;
        let requests = process.child.stdin.as_mut().expect("it is piped");
        writeln!(requests, "{}", serde_json::json!(case))?;
        let verdict: Verdict = match process.answers.recv_timeout(PATIENCE) {
            Ok(line) => serde_json::from_str(&line)?,
            Err(RecvTimeoutError::Timeout) => {
                Err(Stop::fault("hang", format!("no answer in {PATIENCE:?}")))
            }
            Err(RecvTimeoutError::Disconnected) => Err(Stop::fault("crash", process.child.wait()?)),
        };
        // After a fault, its memory cannot be trusted.
        self.0 = (!matches!(verdict, Err(Stop::Fault { .. }))).then_some(process);
        Ok(verdict)
    }
}

impl Process {
    fn start() -> io::Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .arg("--worker")
            // With each array an allocation of its own, the simulator sees overruns.
            .env("IRC_CUDA_ARENA", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Self { child, answers })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
