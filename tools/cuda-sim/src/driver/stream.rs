//! Streams and events.
//!
//! Waiting for a stream runs its queue, and of other queues only what events oblige. So work that
//! nobody waited for has not happened, and a missing wait gives a wrong answer every time.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::graph::Frontier;
use super::work::Work;
use super::{Driver, Handle, Table};
use crate::error::{Result, Status, bail, ensure};

/// Like hardware's, a queue is finite: when it is full its older half runs.
const QUEUE_LIMIT: usize = 1 << 14;

/// A stream as a caller names it: 0 and 1 mean the current context's legacy stream.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StreamHandle(pub(super) usize);

pub(super) struct Stream {
    pub device: usize,
    /// Whether it orders with the legacy stream.
    blocking: bool,
    /// A destroyed stream stays until its queue has run.
    destroyed: bool,
    queue: VecDeque<Entry>,
    /// How many entries have left the queue.
    done: usize,
    pub capture: Option<Frontier>,
}

enum Entry {
    Work(Work),
    Wait(Mark),
    Stamp(Arc<OnceLock<Instant>>),
}

/// The moment at which a stream has run `count` entries.
#[derive(Clone, Copy)]
struct Mark {
    stream: Handle,
    count: usize,
}

pub(super) struct Event {
    device: usize,
    timed: bool,
    record: Record,
}

#[derive(Clone)]
enum Record {
    Never,
    Queued {
        mark: Mark,
        time: Arc<OnceLock<Instant>>,
        polled: bool,
    },
    Captured(Frontier),
}

impl Stream {
    fn new(device: usize, blocking: bool) -> Self {
        Self {
            device,
            blocking,
            destroyed: false,
            queue: VecDeque::new(),
            done: 0,
            capture: None,
        }
    }

    fn end(&self, stream: Handle) -> Mark {
        Mark {
            stream,
            count: self.done + self.queue.len(),
        }
    }
}

fn legacy(device: usize) -> Handle {
    Handle(0x100 + device)
}

pub(super) fn legacy_streams(gpus: usize) -> Table<Stream> {
    let streams = (0..gpus).map(|device| (legacy(device), Stream::new(device, true)));
    Table(streams.collect())
}

impl Driver {
    pub fn create_stream(&mut self, blocking: bool) -> Result<Handle> {
        let device = self.current_device()?;
        let handle = self.new_handle();
        self.streams.0.insert(handle, Stream::new(device, blocking));
        Ok(handle)
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        let stream = self.streams.get(handle)?;
        ensure!(
            !stream.destroyed,
            InvalidHandle,
            "the stream is destroyed already"
        );
        stream.destroyed = true;
        self.streams
            .0
            .retain(|_, stream| !stream.destroyed || !stream.queue.is_empty());
        Ok(())
    }

    pub(super) fn abandon_streams(&mut self, device: usize) {
        let Table(streams) = &mut self.streams;
        streams.retain(|&handle, stream| stream.device != device || handle == legacy(device));
        for stream in streams
            .values_mut()
            .filter(|stream| stream.device == device)
        {
            stream.done += stream.queue.drain(..).count();
        }
    }

    pub(super) fn stream(&mut self, named: StreamHandle) -> Result<(Handle, &mut Stream)> {
        let device = self.current_device()?;
        let handle = if named.0 <= 1 {
            legacy(device)
        } else {
            Handle(named.0)
        };
        let stream = self.streams.get(handle)?;
        ensure!(!stream.destroyed, InvalidHandle, "the stream is destroyed");
        Ok((handle, stream))
    }

    /// A stream that must belong to the current context; gives its device.
    pub(super) fn own_stream(&mut self, named: StreamHandle) -> Result<usize> {
        let current = self.current_device()?;
        let device = self.stream(named)?.1.device;
        ensure!(
            device == current,
            InvalidHandle,
            "the stream is GPU {device}'s, but GPU {current} is current"
        );
        Ok(device)
    }

    pub(super) fn submit(&mut self, named: StreamHandle, work: Work) -> Result {
        match self.stream(named)? {
            (
                handle,
                Stream {
                    capture: Some(_), ..
                },
            ) => self.capture_work(handle, work),
            (handle, _) => self.push(handle, Entry::Work(work)),
        }
    }

    fn push(&mut self, handle: Handle, entry: Entry) -> Result {
        let waits = self.implicit_waits(handle)?;
        let stream = self.streams.get(handle)?;
        stream
            .queue
            .extend(waits.into_iter().map(Entry::Wait).chain([entry]));
        if stream.queue.len() < QUEUE_LIMIT {
            return Ok(());
        }
        let count = stream.done + QUEUE_LIMIT / 2;
        self.run_until(Mark {
            stream: handle,
            count,
        })
    }

    /// The legacy stream and the blocking streams wait for each other.
    fn implicit_waits(&mut self, handle: Handle) -> Result<Vec<Mark>> {
        let &mut Stream {
            device, blocking, ..
        } = self.streams.get(handle)?;
        let is_paired =
            |other: Handle| blocking && (handle == legacy(device)) != (other == legacy(device));
        let others = self.streams.0.iter().filter(|&(&other, stream)| {
            is_paired(other) && stream.blocking && stream.device == device
        });
        Ok(others
            .filter(|(_, stream)| !stream.queue.is_empty())
            .map(|(&other, stream)| stream.end(other))
            .collect())
    }

    fn has_reached(&self, mark: Mark) -> bool {
        self.streams
            .0
            .get(&mark.stream)
            .is_none_or(|stream| stream.done >= mark.count)
    }

    fn run_until(&mut self, goal: Mark) -> Result {
        let mut goals = vec![goal];
        while let Some(&goal) = goals.last() {
            if self.has_reached(goal) {
                goals.pop();
            } else if let Some(&Entry::Wait(mark)) = self.streams.get(goal.stream)?.queue.front()
                && !self.has_reached(mark)
            {
                goals.push(mark);
            } else {
                self.run_next(goal.stream)?;
            }
        }
        Ok(())
    }

    fn run_next(&mut self, handle: Handle) -> Result {
        let stream = self.streams.get(handle)?;
        stream.done += 1;
        match (stream.queue.pop_front(), stream.device) {
            (Some(Entry::Work(work)), device) => self
                .execute(&work, device, false)
                .inspect_err(|error| self.fault = Some(error.status))?,
            (Some(Entry::Stamp(time)), _) => _ = time.set(Instant::now()),
            (Some(Entry::Wait(_)) | None, _) => {}
        }
        Ok(())
    }

    pub fn synchronize_stream(&mut self, named: StreamHandle) -> Result {
        let (handle, stream) = self.stream(named)?;
        let end = stream.end(handle);
        if let Some(Frontier { capture, .. }) = stream.capture {
            return Err(self.invalidate(
                capture,
                Status::CaptureUnsupported.because("the stream is capturing"),
            ));
        }
        self.implicit_waits(handle)?
            .into_iter()
            .chain([end])
            .try_for_each(|mark| self.run_until(mark))
    }

    pub fn synchronize_context(&mut self) -> Result {
        let device = self.current_device()?;
        let streams = || {
            self.streams
                .0
                .iter()
                .filter(|(_, stream)| stream.device == device)
        };
        let ends: Vec<_> = streams()
            .rev()
            .map(|(&handle, stream)| stream.end(handle))
            .collect();
        if let Some(capture) =
            streams().find_map(|(_, stream)| Some(stream.capture.as_ref()?.capture))
        {
            return Err(self.invalidate(
                capture,
                Status::CaptureUnsupported.because("a stream is capturing"),
            ));
        }
        ends.into_iter().try_for_each(|mark| self.run_until(mark))
    }

    pub fn create_event(&mut self, timed: bool) -> Result<Handle> {
        let device = self.current_device()?;
        let handle = self.new_handle();
        self.events.0.insert(
            handle,
            Event {
                device,
                timed,
                record: Record::Never,
            },
        );
        Ok(handle)
    }

    pub fn destroy_event(&mut self, event: Handle) -> Result {
        self.events.remove(event)
    }

    pub fn record_event(&mut self, event: Handle, named: StreamHandle) -> Result {
        let device = self.events.get(event)?.device;
        let (handle, stream) = self.stream(named)?;
        ensure!(
            stream.device == device,
            InvalidHandle,
            "the event is GPU {device}'s, but the stream GPU {}'s",
            stream.device
        );
        self.events.get(event)?.record = if let Some(frontier) = stream.capture.clone() {
            Record::Captured(frontier)
        } else {
            let time = Arc::default();
            self.push(handle, Entry::Stamp(Arc::clone(&time)))?;
            Record::Queued {
                mark: self.streams.get(handle)?.end(handle),
                time,
                polled: false,
            }
        };
        Ok(())
    }

    pub fn wait_for_event(&mut self, named: StreamHandle, event: Handle) -> Result {
        let record = self.events.get(event)?.record.clone();
        let (handle, stream) = self.stream(named)?;
        match (record, &stream.capture) {
            (Record::Never, _) => Ok(()),
            (Record::Captured(frontier), _) => self.join_capture(handle, frontier),
            (Record::Queued { mark, .. }, None) => self.push(handle, Entry::Wait(mark)),
            (Record::Queued { .. }, &Some(Frontier { capture, .. })) => Err(self.invalidate(
                capture,
                Status::CaptureIsolation.because("the event was recorded outside the capture"),
            )),
        }
    }

    pub fn synchronize_event(&mut self, event: Handle) -> Result {
        self.current_device()?;
        match self.events.get(event)?.record {
            Record::Never => Ok(()),
            Record::Queued { mark, .. } => self.run_until(mark),
            Record::Captured(Frontier { capture, .. }) => Err(self.invalidate(
                capture,
                Status::CapturedEvent.because("the event was recorded in a capture"),
            )),
        }
    }

    /// Pending work is not ready when first asked about, and has run when asked about again.
    pub fn query_event(&mut self, event: Handle) -> Result {
        self.current_device()?;
        if let Record::Queued { time, polled, .. } = &mut self.events.get(event)?.record
            && time.get().is_none()
            && !std::mem::replace(polled, true)
        {
            return Err(Status::NotReady.quietly());
        }
        self.synchronize_event(event)
    }

    /// The time that the simulation took, which says nothing of a GPU's.
    pub fn elapsed_milliseconds(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let [start, end] = [start, end].map(|event| match self.events.get(event)? {
            Event {
                timed: true,
                record: Record::Queued { time, .. },
                ..
            } => time.get().copied().ok_or(Status::NotReady.quietly()),
            _ => bail!(
                InvalidHandle,
                "the event is not recorded, or has timing off"
            ),
        });
        Ok(end?.duration_since(start?).as_secs_f32() * 1e3)
    }
}
