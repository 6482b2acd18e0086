//! Writes each snapshot on a thread of its own, while the next calls run.
//!
//! One snapshot is under way at a time, which bounds the memory. It is published at the first pause
//! between calls at which all processes have written their parts. The file system may make that wait,
//! so if the next snapshot is due at that pause, its thread publishes this one first.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use irc_ir::{Error, Mesh, Result, ensure};
use irc_runtime::session::Session;
use irc_runtime::{DeviceArray, text};

use crate::Field;
use crate::durability::Outlasts;
use crate::files;
use crate::lock::Lock;
use crate::restart::Position;
use crate::sink::Scratch;
use crate::vtk::VtkSeries;
use crate::zarr::ZarrSeries;

/// Bytes a second, until a snapshot has been timed.
const SLOW_DISK: f64 = 1e8;

/// Writes one process's part of a snapshot, with no help from the devices or from MPI.
pub type Write = Box<dyn FnOnce(&mut Scratch) -> Result<()> + Send>;

/// A format. Every process calls each method, but only `capture` is collective.
pub trait Series: Send {
    fn capture(&mut self, call: u64, arrays: &[DeviceArray]) -> Result<Write>;

    /// Shows readers the next snapshot, which all processes have written.
    fn publish(&mut self, call: u64) -> Result<()>;

    /// Makes what has been published outlast a loss of power.
    fn sync(&mut self) -> Result<()>;

    /// No snapshot will follow.
    fn close(&mut self) -> Result<()>;
}

/// What a series is opened with.
pub struct Opening<'a> {
    pub session: &'a Session,
    pub format: Format,
    pub path: &'a Path,
    pub mesh: &'a Mesh,
    pub fields: &'a [Field],
    pub position: &'a Position,
    /// The calls from one snapshot to the next.
    pub every: u64,
    pub compresses: bool,
    pub outlasts: Outlasts,
}

impl Opening<'_> {
    /// Whether the job goes on with the series that is there, which is that of `run` and has these
    /// calls. If not, that is kept under another name. For the root.
    pub fn goes_on_with(&self, run: &str, calls: &[u64]) -> Result<bool> {
        let Position { run: own, done } = self.position;
        if run != own {
            if !calls.is_empty() {
                files::set_aside(self.session, self.path, "is the series of another run")?;
            }
            return Ok(false);
        }
        self.warn_of_gap(calls.last().copied().unwrap_or(0));
        let ahead = calls.iter().filter(|&call| call > done).count();
        if ahead > 0 {
            let ahead = text::count(ahead, "snapshot");
            self.session
                .note(format_args!("dropping {ahead} after the restart"));
        }
        Ok(true)
    }

    /// If snapshots were due between call `last`, with which the series ends, and the restart.
    pub fn warn_of_gap(&self, last: u64) {
        let done = self.position.done;
        if last < done - done % self.every {
            let path = self.path.display();
            let gap = format!("{path} has no snapshot between calls {last} and {done}");
            self.session.warn(Error::new(gap));
        }
    }

    /// The error for a path that holds something else.
    pub fn refusal(&self, cause: Error) -> Error {
        let error = cause.context(format_args!(
            "cannot add snapshots to {}",
            self.path.display()
        ));
        error.with_help("remove it, or choose another path")
    }
}

/// Fails if the series has been moved or removed under the job, which would go on to fill its place
/// with a part of one.
pub fn check_in_place(part: &Path) -> Result<()> {
    ensure!(
        part.exists(),
        "{} has been moved or removed",
        part.display()
    );
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Format {
    Zarr,
    Vtk,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("zarr") => Ok(Self::Zarr),
            Some("pvd") => Ok(Self::Vtk),
            _ => {
                let error = Error::new(format!("{} names no format of snapshots", path.display()));
                Err(error.with_help("end it in .zarr for xarray, or in .pvd for ParaView"))
            }
        }
    }
}

/// It gives the time that it took, and its memory.
type Writer = JoinHandle<Result<(Duration, Scratch)>>;

/// A series that a writer may publish to.
#[derive(Clone)]
struct Shared(Arc<Mutex<Box<dyn Series>>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Box<dyn Series>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn publish(&self, call: u64) -> Result<()> {
        self.lock().publish(call).map_err(about(call))
    }
}

fn about(call: u64) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("the snapshot of call {call}"))
}

pub struct Snapshots {
    session: Session,
    series: Shared,
    /// Its call, and its writer.
    pending: Option<(u64, Writer)>,
    /// The call of one that all processes have written, but that is not yet published.
    written: Option<u64>,
    /// Each writer takes it, and gives it back.
    scratch: Option<Scratch>,
    outlasts: Outlasts,
    /// What this process's part of the next is likely to take.
    pub write_time: Duration,
    /// The root's.
    _lock: Option<Lock>,
}

impl Snapshots {
    /// Collective.
    pub fn open(opening: &Opening) -> Result<Self> {
        let Opening { session, path, .. } = *opening;
        let mut lock = None;
        session.on_root(|| {
            let name = format!(".{}.lock", path.file_name().unwrap_or_default().display());
            lock = Some(Lock::take(path.with_file_name(name), path.display())?);
            Ok(())
        })?;
        let series: Box<dyn Series> = match opening.format {
            Format::Zarr => Box::new(ZarrSeries::open(opening)?),
            Format::Vtk => Box::new(VtkSeries::open(opening)?),
        };
        let bytes: f64 = opening
            .fields
            .iter()
            .map(|it| it.decl.layout.bytes() as f64)
            .sum();
        Ok(Self {
            session: session.clone(),
            series: Shared(Arc::new(Mutex::new(series))),
            pending: None,
            written: None,
            scratch: None,
            outlasts: opening.outlasts,
            write_time: Duration::from_secs_f64(bytes / SLOW_DISK),
            _lock: lock,
        })
    }

    /// Whether one has yet to be published. It is the same in all processes.
    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// Whether this process has yet to write its part.
    pub fn is_writing(&self) -> bool {
        let writer = self.pending.as_ref().map(|(_, writer)| writer);
        writer.is_some_and(|writer| !writer.is_finished())
    }

    /// Collective.
    pub fn take(&mut self, call: u64, arrays: &[DeviceArray]) -> Result<()> {
        self.wait()?;
        let write = self.series.lock().capture(call, arrays)?;
        let start = Instant::now();
        let (series, earlier) = (self.series.clone(), self.written.take());
        let mut scratch = (self.scratch.take()).unwrap_or_else(|| Scratch::new(self.outlasts));
        let timed = move || {
            earlier.map_or(Ok(()), |earlier| series.publish(earlier))?;
            write(&mut scratch).map_err(about(call))?;
            Ok((start.elapsed(), scratch))
        };
        let writer = thread::Builder::new().name("snapshot".into()).spawn(timed);
        let writer =
            writer.map_err(|cause| Error::device(format!("cannot start a thread: {cause}")));
        self.pending = Some((call, self.session.agree(writer)?));
        Ok(())
    }

    /// Waits for the pending one, if any, and publishes it. Collective.
    pub fn finish(&mut self) -> Result<()> {
        self.wait()?;
        match self.written.take() {
            Some(call) => self.session.agree(self.series.publish(call)),
            None => Ok(()),
        }
    }

    /// Collective.
    fn wait(&mut self) -> Result<()> {
        let Some((call, writer)) = self.pending.take() else {
            return Ok(());
        };
        let panicked = |_| Err(Error::internal("the writer of a snapshot panicked"));
        let (time, scratch) = self.session.agree(writer.join().unwrap_or_else(panicked))?;
        self.write_time = time;
        self.scratch = Some(scratch);
        self.written = Some(call);
        Ok(())
    }

    /// A restart must not be ahead of the series, or a resumed run would leave a gap. Collective.
    pub fn make_durable(&mut self) -> Result<()> {
        self.finish()?;
        self.session.agree(self.series.lock().sync())
    }

    /// Collective.
    pub fn close(mut self) -> Result<()> {
        let finished = self.finish();
        finished.and(self.session.agree(self.series.lock().close()))
    }
}

impl Drop for Snapshots {
    /// The series may be opened again, and must then have no other writer.
    fn drop(&mut self) {
        if let Some((_, writer)) = self.pending.take() {
            let _ = writer.join();
        }
    }
}
