//! The loop of a long job: a call, and then whatever is due before the next.
//!
//! Clocks and signals differ between processes. So where those count, the processes vote after each
//! call, and all act on the result.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use irc_ir::{Error, Result, ensure};
use irc_runtime::comm::gather;
use irc_runtime::session::Session;
use irc_runtime::{DeviceArray, Runtime};
use itertools::izip;
use serde::{Deserialize, Serialize};

use crate::durability::Outlasts;
use crate::files;
use crate::finite::is_finite;
use crate::restart::{Position, Restarts};
use crate::snapshots::{Format, Opening, Snapshots};
use crate::{Field, Identity, stop};

/// Looking for NaNs after every call may take this long, and this share of the job's time besides.
/// Beyond that it is put off, but never past a file.
const FREE_CHECKS: Duration = Duration::from_secs(1);
const SHARE_OF_CHECKS: f64 = 0.05;

/// A snapshot that takes less than this share of a call is not worth overlapping, which would keep
/// it from its readers for a whole call.
const SHARE_OF_WRITING: f64 = 0.02;

#[derive(Clone, Debug)]
pub struct Options {
    /// In all, with those of earlier starts.
    pub calls: u64,
    pub snapshots: Option<PathBuf>,
    pub snapshot_every: u64,
    pub restart_dir: Option<PathBuf>,
    pub restart_every: Period,
    pub checks_finite: bool,
    pub compresses: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Calls(u64),
    Time(Duration),
}

impl Options {
    pub fn new(calls: u64) -> Self {
        Self {
            calls,
            snapshots: None,
            snapshot_every: 1,
            restart_dir: None,
            restart_every: Period::Time(Duration::from_secs(600)),
            checks_finite: false,
            compresses: false,
        }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.calls > 0, "a run has at least 1 call");
        let has_zero = self.snapshot_every == 0 || self.restart_every == Period::Calls(0);
        ensure!(!has_zero, "there must be at least 1 call between two files");
        self.snapshots
            .iter()
            .try_for_each(|path| Format::of(path).map(drop))
    }

    /// With restarts, a signal asks the job to end after the call that is under way.
    pub fn listen(&self) -> Result<Option<stop::Listener>> {
        self.restart_dir
            .is_some()
            .then(stop::Listener::new)
            .transpose()
    }
}

/// How far a job has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub done: u64,
    pub calls: u64,
    /// At the pace of this start. It is known from its third call on.
    pub time_left: Option<Duration>,
}

pub struct Outcome {
    /// Those of the last call.
    pub arrays: Vec<DeviceArray>,
    /// Fewer than were asked for, if a signal ended the job.
    pub done: u64,
}

/// What a process wants after a call. It is done if any wants it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Vote {
    to_stop: bool,
    to_restart: bool,
    to_put_off_check: bool,
    to_wait_for_snapshot: bool,
    /// Otherwise a snapshot that is taken now is published before the next call.
    to_overlap: bool,
}

impl Vote {
    fn or(self, other: Self) -> Self {
        Self {
            to_stop: self.to_stop | other.to_stop,
            to_restart: self.to_restart | other.to_restart,
            to_put_off_check: self.to_put_off_check | other.to_put_off_check,
            to_wait_for_snapshot: self.to_wait_for_snapshot | other.to_wait_for_snapshot,
            to_overlap: self.to_overlap | other.to_overlap,
        }
    }
}

pub struct LongRun<'a> {
    session: &'a Session,
    runtime: &'a Runtime,
    options: &'a Options,
    listener: Option<&'a stop::Listener>,
    fields: Vec<Field>,
    restarts: Option<Restarts>,
    snapshots: Option<Snapshots>,
    position: Position,
    /// The arrays of the restart, until the first call takes them.
    resumed: Option<Vec<DeviceArray>>,
    /// When the first call of this start ended, and how many were done then. It may have compiled.
    first_end: Option<(Instant, u64)>,
    last_restart: Instant,
    time_in_checks: Duration,
}

impl<'a> LongRun<'a> {
    /// Reads the restart, if there is one. It changes no series. Collective.
    pub fn open(
        session: &'a Session,
        runtime: &'a Runtime,
        options: &'a Options,
        listener: Option<&'a stop::Listener>,
        identity: Identity,
        fields: Vec<Field>,
    ) -> Result<Self> {
        options.check()?;
        let open = |folder| Restarts::open(session, folder, identity, &fields);
        let mut run = Self {
            restarts: options.restart_dir.as_deref().map(open).transpose()?,
            session,
            runtime,
            options,
            listener,
            fields,
            snapshots: None,
            position: Position {
                run: format!("{:016x}", RandomState::new().hash_one(SystemTime::now())),
                done: 0,
            },
            resumed: None,
            first_end: None,
            last_restart: Instant::now(),
            time_in_checks: Duration::ZERO,
        };
        run.resume().map(|()| run)
    }

    fn resume(&mut self) -> Result<()> {
        let Some(restarts) = &self.restarts else {
            return Ok(());
        };
        let Some(position) = restarts.find()? else {
            return Ok(());
        };
        let (done, calls) = (position.done, self.options.calls);
        if done > calls {
            let error = Error::new(format!(
                "the restart is of call {done}, past the last, {calls}"
            ));
            return Err(error.with_help("the number of calls counts those of earlier starts too"));
        }
        let arrays = restarts.load(self.runtime, done)?;
        self.session.on_root(|| restarts.remove_states_but(done))?;
        self.session
            .note(format_args!("resuming after call {done} of {calls}"));
        self.position = position;
        if self.options.checks_finite {
            self.check_finite(&arrays)?;
        }
        self.resumed = Some(arrays);
        Ok(())
    }

    pub fn is_resumed(&self) -> bool {
        self.resumed.is_some()
    }

    /// `call` gets the arrays that the call before gave, unless it is the job's first. Collective.
    pub fn run<E: From<Error>>(
        mut self,
        mut call: impl FnMut(Option<Vec<DeviceArray>>, Progress) -> Result<Vec<DeviceArray>, E>,
    ) -> Result<Outcome, E> {
        self.open_series()?;
        let mut last = self.resumed.take();
        let mut goes_on = Ok(self.position.done < self.options.calls);
        while let Ok(true) = goes_on {
            let start = Instant::now();
            let arrays = call(last.take(), self.progress()).inspect_err(|_| self.give_up())?;
            goes_on = self.after_call(last.insert(arrays), start.elapsed());
        }
        let closed = self.snapshots.take().map_or(Ok(()), Snapshots::close);
        goes_on.and(closed)?;
        Ok(Outcome {
            arrays: last.expect("a call was made, now or before the restart"),
            done: self.position.done,
        })
    }

    fn open_series(&mut self) -> Result<()> {
        let Some(path) = &self.options.snapshots else {
            return Ok(());
        };
        if self.options.snapshot_every > self.options.calls {
            self.session
                .warn(Error::new("the run ends before its first snapshot"));
        }
        self.snapshots = Some(Snapshots::open(&Opening {
            session: self.session,
            format: Format::of(path)?,
            path: &self.session.agree(files::destination(path))?,
            mesh: self.runtime.mesh(),
            fields: &self.fields,
            position: &self.position,
            every: self.options.snapshot_every,
            compresses: self.options.compresses,
            outlasts: match self.restarts {
                Some(_) => Outlasts::PowerLoss,
                None => Outlasts::Kill,
            },
        })?);
        Ok(())
    }

    /// After a failed call. Other processes may not know of it, so nothing collective can follow.
    fn give_up(&mut self) {
        if let Some(snapshots) = self.snapshots.take_if(|_| self.session.world().is_none()) {
            // The call's error is the one to report.
            let _ = snapshots.close();
        }
    }

    fn progress(&self) -> Progress {
        let calls = self.options.calls;
        let estimate = |(since, done): (Instant, u64)| {
            let pace = since.elapsed().as_secs_f64() / (self.position.done - done) as f64;
            Duration::try_from_secs_f64(pace * (calls - self.position.done) as f64).ok()
        };
        Progress {
            done: self.position.done,
            calls,
            time_left: self.first_end.and_then(estimate),
        }
    }

    /// Whether another call is to follow. Collective.
    fn after_call(&mut self, arrays: &[DeviceArray], call_time: Duration) -> Result<bool> {
        self.position.done += 1;
        let done = self.position.done;
        self.first_end.get_or_insert_with(|| (Instant::now(), done));
        let takes_snapshot =
            self.snapshots.is_some() && done.is_multiple_of(self.options.snapshot_every);
        let vote = self.vote(takes_snapshot, call_time);
        let is_last = vote.to_stop || done == self.options.calls;
        let saves_restart = self.restarts.is_some() && (is_last || vote.to_restart);

        let must_check = is_last || takes_snapshot || saves_restart;
        if self.options.checks_finite && (must_check || !vote.to_put_off_check) {
            self.check_finite(arrays)?;
        }
        if let Some(snapshots) = &mut self.snapshots {
            if takes_snapshot {
                snapshots.take(done, arrays)?;
            }
            let goes_on_writing = match takes_snapshot {
                true => vote.to_overlap,
                false => vote.to_wait_for_snapshot,
            };
            if !goes_on_writing {
                snapshots.finish()?;
            }
        }
        if let Some(restarts) = self.restarts.as_ref().filter(|_| saves_restart) {
            self.snapshots
                .iter_mut()
                .try_for_each(Snapshots::make_durable)?;
            restarts.save(&self.position, arrays, self.options.compresses)?;
            self.last_restart = Instant::now();
        }
        Ok(!is_last)
    }

    /// Collective.
    fn vote(&self, takes_snapshot: bool, call_time: Duration) -> Vote {
        let snapshots = self
            .snapshots
            .as_ref()
            .filter(|it| takes_snapshot || it.is_pending());
        if self.restarts.is_none() && snapshots.is_none() && !self.options.checks_finite {
            return Vote::default();
        }
        let elapsed = self
            .first_end
            .map_or(Duration::ZERO, |(since, _)| since.elapsed());
        let mine = Vote {
            to_stop: self.listener.is_some_and(stop::Listener::has_heard),
            to_restart: match self.options.restart_every {
                Period::Calls(calls) => self.position.done.is_multiple_of(calls),
                Period::Time(time) => self.last_restart.elapsed() >= time,
            },
            to_put_off_check: self.time_in_checks > FREE_CHECKS + elapsed.mul_f64(SHARE_OF_CHECKS),
            to_wait_for_snapshot: snapshots.is_some_and(Snapshots::is_writing),
            to_overlap: snapshots
                .is_some_and(|it| it.write_time > call_time.mul_f64(SHARE_OF_WRITING)),
        };
        gather(self.session.world(), mine)
            .into_iter()
            .fold(mine, Vote::or)
    }

    /// Without any carried array, all are checked. Collective.
    fn check_finite(&mut self, arrays: &[DeviceArray]) -> Result<()> {
        self.session.agree(self.runtime.synchronize())?;
        let start = Instant::now();
        let has_state = self.fields.iter().any(|field| field.is_carried);
        for (field, array) in izip!(&self.fields, arrays) {
            if field.is_carried || !has_state {
                let mine = self.session.agree(is_finite(array))?;
                ensure!(
                    !gather(self.session.world(), mine).contains(&false),
                    "{:?} has a NaN or an infinity after call {}",
                    field.name,
                    self.position.done
                );
            }
        }
        self.time_in_checks += start.elapsed();
        Ok(())
    }
}
