//! Messages between the GPUs of a job, which NCCL queues in a stream as if they were kernels.
//!
//! The job's own communicator starts NCCL, and afterwards carries only data of the host. Sums stay
//! irc's own, so they have the same bits on any transport.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use irc_ir::{Error, Rank, Result, ensure};
use itertools::Itertools;

use super::ffi::{Context, Event, NcclComm, NcclId, NcclLibrary, Stream};
use crate::backend::Address;
use crate::comm::{Communicator, Parcel, Route, agree, gather, share};

/// The first messages wait for NCCL to connect, and for nothing else.
const PATIENCE: Duration = Duration::from_secs(120);

type SharedComm = Arc<Mutex<NcclComm>>;

/// Starting NCCL takes seconds, so all devices that are opened on one job share a communicator.
static STARTED: Mutex<Vec<(Weak<dyn Communicator>, SharedComm)>> = Mutex::new(Vec::new());

pub(super) struct NcclTransport {
    comm: SharedComm,
    idle: Event,
    /// Whether messages may be under way.
    is_busy: bool,
}

impl NcclTransport {
    /// `sharers` are the ranks on this one's GPU. Collective, and all ranks get the same failure.
    pub fn new(
        job: &Arc<dyn Communicator>,
        context: &Arc<Context>,
        sharers: usize,
    ) -> Result<Self> {
        let world = Some(&**job);
        let prepare = || {
            if sharers > 1 {
                let message =
                    format!("NCCL needs a GPU for each rank, but {sharers} ranks share one");
                return Err(Error::device(message)
                    .with_help("start no more ranks than GPUs, or choose another transport"));
            }
            let library = NcclLibrary::find()?;
            Ok((library, library.version()?, Event::new(context)?))
        };
        let (library, version, idle) = agree(world, prepare())?;
        ensure!(
            gather(world, version).iter().all_equal(),
            Device: "the ranks have different versions of NCCL"
        );
        let is_of_job = |(other, _): &&(Weak<_>, _)| other.ptr_eq(&Arc::downgrade(job));
        let known = lock(&STARTED).iter().find(is_of_job).cloned();
        let comm = match known {
            Some((_, comm)) => comm,
            None => {
                let comm = Arc::new(Mutex::new(start(&**job, library, context)?));
                lock(&STARTED).push((Arc::downgrade(job), comm.clone()));
                comm
            }
        };
        Ok(Self {
            comm,
            idle,
            is_busy: false,
        })
    }

    /// Queues the messages of a route whose peers are ranks of the job.
    pub fn exchange(
        &mut self,
        stream: &Stream,
        route: &Route,
        outbox: Address,
        inbox: Address,
    ) -> Result<()> {
        self.is_busy = true;
        lock(&self.comm).exchange(stream, route, outbox, inbox)
    }

    /// Waits for a stream that follows the messages. The driver's own wait would not notice if one
    /// had failed.
    pub fn settle(&mut self, stream: &Stream) -> Result<()> {
        if std::mem::take(&mut self.is_busy) {
            stream.record(&self.idle)?;
            wait_for(&self.idle, || lock(&self.comm).poll())?;
        }
        Ok(())
    }
}

/// Collective.
fn start(
    job: &dyn Communicator,
    library: &'static NcclLibrary,
    context: &Arc<Context>,
) -> Result<NcclComm> {
    let id = share(Some(job), Rank(0), || Ok(library.new_id()?.0.to_vec()))?;
    let id = NcclId(id.try_into().expect("it is an id"));
    let comm = NcclComm::new(library, context, id, job.rank(), job.size());
    let mut comm = agree(Some(job), comm)?;
    agree(Some(job), try_ring(job, &mut comm, context)).map(|()| comm)
}

/// Passes a word to the next rank. NCCL connects two GPUs only at their first message, and a failure
/// to do so must come while another transport can still be chosen.
fn try_ring(job: &dyn Communicator, comm: &mut NcclComm, context: &Arc<Context>) -> Result<()> {
    const BYTES: usize = 16;
    let (me, size) = (job.rank().0, job.size());
    if size == 1 {
        return Ok(());
    }
    let parcel = |peer: usize, offset| Parcel {
        peer: Rank(peer % size),
        offset,
        bytes: BYTES,
    };
    let route = Route {
        sends: vec![parcel(me + 1, 0)],
        receives: vec![parcel(me + size - 1, BYTES)],
        ..Route::default()
    };
    let stream = Stream::new(context)?;
    let done = Event::new(context)?;
    let mailbox = context.allocate(2 * BYTES)?;
    let mailbox = mailbox.ok_or_else(|| Error::out_of_memory("the GPU has no memory for NCCL"))?;
    let mut pass_on = || {
        stream.upload(mailbox, &[0; BYTES])?;
        comm.exchange(&stream, &route, mailbox, mailbox)?;
        stream.record(&done)?;
        let start = Instant::now();
        wait_for(&done, || {
            ensure!(start.elapsed() < PATIENCE, Device: "NCCL's first message never arrived");
            comm.poll()
        })
    };
    // Freeing waits for the stream, which a message may block.
    let passed = pass_on().inspect_err(|_| comm.abort());
    context.free(mailbox);
    passed
}

/// Stops at the first failure of `check`, which runs at least once.
fn wait_for(event: &Event, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    loop {
        check()?;
        if event.has_passed()? {
            return Ok(());
        }
        std::thread::yield_now();
    }
}

/// Ends NCCL's threads, which must not outlive the driver. No rank may have a message left.
pub(crate) fn end_nccl() {
    for (_, comm) in lock(&STARTED).drain(..) {
        lock(&comm).abort();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
