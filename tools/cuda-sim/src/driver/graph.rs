//! Stream capture and graphs.
//!
//! A graph runs its nodes in the order least like that of their capture that its edges allow, so a
//! missing edge shows.

use std::collections::BinaryHeap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::work::Work;
use super::{Driver, Handle, StreamHandle};
use crate::error::{Error, Result, Status, bail, ensure};
use crate::exec::Launch;

pub(super) struct Capture {
    origin: Handle,
    /// The thread that must end it, unless the mode is relaxed.
    thread: Option<ThreadId>,
    nodes: Vec<Node>,
    is_valid: bool,
}

#[derive(Clone)]
pub(super) struct Node {
    /// Only a node that was added by hand has one.
    handle: Option<Handle>,
    /// Indices of earlier nodes.
    after: Vec<usize>,
    device: usize,
    work: Arc<Work>,
}

/// The nodes that the next work of a capturing stream will follow.
#[derive(Clone)]
pub(super) struct Frontier {
    pub capture: Handle,
    nodes: Vec<usize>,
}

/// Work, each with its device, in the order in which it runs.
pub(super) struct Graph(pub Vec<(usize, Arc<Work>)>);

impl Driver {
    pub fn begin_capture(&mut self, named: StreamHandle, relaxed: bool) -> Result {
        ensure!(
            named.0 > 1,
            CaptureUnsupported,
            "the legacy stream cannot be captured"
        );
        let capture = self.new_handle();
        let (origin, stream) = self.stream(named)?;
        ensure!(
            stream.capture.is_none(),
            IllegalState,
            "the stream is capturing already"
        );
        stream.capture = Some(Frontier {
            capture,
            nodes: Vec::new(),
        });
        let thread = (!relaxed).then(|| thread::current().id());
        self.captures.0.insert(
            capture,
            Capture {
                origin,
                thread,
                nodes: Vec::new(),
                is_valid: true,
            },
        );
        Ok(())
    }

    /// As `CUstreamCaptureStatus`: none, active or invalidated.
    pub fn capture_status(&mut self, named: StreamHandle) -> Result<u32> {
        let Some(Frontier { capture, .. }) = self.stream(named)?.1.capture else {
            return Ok(0);
        };
        Ok(if self.captures.get(capture)?.is_valid {
            1
        } else {
            2
        })
    }

    pub(super) fn invalidate(&mut self, capture: Handle, error: Error) -> Error {
        if let Ok(capture) = self.captures.get(capture) {
            capture.is_valid = false;
        }
        error
    }

    /// Fails a call that a thread may not make during its own capture.
    pub(super) fn forbid_in_capture(&mut self) -> Result {
        if self.captures.0.is_empty() {
            return Ok(());
        }
        let this = Some(thread::current().id());
        let Some((&capture, _)) = self
            .captures
            .0
            .iter()
            .find(|(_, capture)| capture.thread == this)
        else {
            return Ok(());
        };
        Err(self.invalidate(
            capture,
            Status::CaptureUnsupported.because("this thread is capturing a stream"),
        ))
    }

    pub(super) fn capture_work(&mut self, stream: Handle, work: Work) -> Result {
        let stream = self.streams.get(stream)?;
        let Some(frontier) = &mut stream.capture else {
            bail!(IllegalState, "the stream is not capturing")
        };
        let capture = self.captures.get(frontier.capture)?;
        ensure!(
            capture.is_valid,
            CaptureInvalidated,
            "an earlier error invalidated the capture"
        );
        let after = std::mem::replace(&mut frontier.nodes, vec![capture.nodes.len()]);
        capture.nodes.push(Node {
            handle: None,
            after,
            device: stream.device,
            work: Arc::new(work),
        });
        Ok(())
    }

    pub(super) fn join_capture(&mut self, stream: Handle, event: Frontier) -> Result {
        ensure!(
            self.captures.0.contains_key(&event.capture),
            CapturedEvent,
            "the event belongs to a capture that has ended"
        );
        let frontier = self.streams.get(stream)?.capture.get_or_insert(Frontier {
            capture: event.capture,
            nodes: Vec::new(),
        });
        ensure!(
            frontier.capture == event.capture,
            CaptureIsolation,
            "the event belongs to another capture"
        );
        frontier.nodes.extend(event.nodes);
        Ok(())
    }

    pub fn end_capture(&mut self, named: StreamHandle) -> Result<Handle> {
        let (handle, stream) = self.stream(named)?;
        let Some(last) = stream.capture.clone() else {
            bail!(IllegalState, "the stream is not capturing")
        };
        let capture = self.captures.get(last.capture)?;
        ensure!(
            capture.origin == handle,
            CaptureUnmatched,
            "the capture began on another stream"
        );
        ensure!(
            capture.thread.is_none_or(|id| id == thread::current().id()),
            CaptureWrongThread,
            "another thread began it"
        );
        let nodes = std::mem::take(&mut capture.nodes);
        let is_valid = capture.is_valid;
        self.captures.remove(last.capture)?;
        for stream in self.streams.0.values_mut() {
            stream
                .capture
                .take_if(|frontier| frontier.capture == last.capture);
        }
        ensure!(
            is_valid,
            CaptureInvalidated,
            "an earlier error invalidated the capture"
        );
        ensure!(
            all_precede(&nodes, &last.nodes),
            CaptureUnjoined,
            "a forked stream has not rejoined"
        );
        let handle = self.new_handle();
        self.graphs.0.insert(handle, nodes);
        Ok(handle)
    }

    pub fn create_graph(&mut self) -> Handle {
        let handle = self.new_handle();
        self.graphs.0.insert(handle, Vec::new());
        handle
    }

    pub fn add_launch(
        &mut self,
        graph: Handle,
        after: &[Handle],
        function: Handle,
        launch: Launch,
    ) -> Result<Handle> {
        let device = self.current_device()?;
        let handle = self.new_handle();
        let work = Arc::new(self.checked_launch(device, function, launch)?);
        let nodes = self.graphs.get(graph)?;
        let position =
            |&earlier: &Handle| nodes.iter().position(|node| node.handle == Some(earlier));
        let Some(after) = after.iter().map(position).collect() else {
            bail!(InvalidValue, "a dependency is not a node of this graph")
        };
        nodes.push(Node {
            handle: Some(handle),
            after,
            device,
            work,
        });
        Ok(handle)
    }

    pub fn instantiate(&mut self, graph: Handle) -> Result<Handle> {
        self.current_device()?;
        let graph = Arc::new(schedule(self.graphs.get(graph)?.clone()));
        let handle = self.new_handle();
        self.executables.0.insert(handle, graph);
        Ok(handle)
    }

    pub fn upload_graph(&mut self, executable: Handle, stream: StreamHandle) -> Result {
        self.executables.get(executable)?;
        self.stream(stream).map(drop)
    }

    pub fn launch_graph(&mut self, executable: Handle, stream: StreamHandle) -> Result {
        let graph = Arc::clone(self.executables.get(executable)?);
        ensure!(
            self.capture_status(stream)? == 0,
            CaptureUnsupported,
            "a graph cannot be launched in a capture"
        );
        self.submit(stream, Work::Graph(graph))
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        self.graphs.remove(graph)
    }

    pub fn destroy_executable(&mut self, executable: Handle) -> Result {
        self.executables.remove(executable)
    }
}

/// Whether every node is one of `last` or leads to one.
fn all_precede(nodes: &[Node], last: &[usize]) -> bool {
    let mut reached = vec![false; nodes.len()];
    last.iter().for_each(|&node| reached[node] = true);
    nodes.iter().enumerate().rev().all(|(index, node)| {
        for &earlier in &node.after {
            reached[earlier] = true;
        }
        reached[index]
    })
}

/// Sorts topologically, always taking the ready node that was captured last.
fn schedule(nodes: Vec<Node>) -> Graph {
    let mut waiting: Vec<_> = nodes.iter().map(|node| node.after.len()).collect();
    let mut followers = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &earlier in &node.after {
            followers[earlier].push(index);
        }
    }
    let mut ready: BinaryHeap<_> = (0..nodes.len())
        .filter(|&index| waiting[index] == 0)
        .collect();
    let mut unscheduled: Vec<_> = nodes
        .into_iter()
        .map(|node| Some((node.device, node.work)))
        .collect();
    let mut order = Vec::new();
    while let Some(index) = ready.pop() {
        order.extend(unscheduled[index].take());
        for &follower in &followers[index] {
            waiting[follower] -= 1;
            ready.extend((waiting[follower] == 0).then_some(follower));
        }
    }
    Graph(order)
}
