//! An exchange with other processes, hidden behind the interior's kernels.
//!
//! MPI knows nothing of streams, so the host waits for the outbox itself. It queues the interior
//! first, and the GPU computes all through the wait, the messages and the copies to and from the
//! host.

use std::sync::Arc;

use irc_ir::Result;

use super::ffi::{Context, Event, Pinned, Stream};
use crate::backend::{Address, Delivery};

/// A place in GPU memory and its bytes, which may be zero.
pub(super) type Mailbox = (Address, usize);

pub(super) struct MpiTransport {
    context: Arc<Context>,
    /// Marks the filling of the outbox, and later that of the inbox.
    filled: Event,
    /// `None` if MPI takes GPU memory.
    staging: Option<Staging>,
}

struct Staging {
    stream: Stream,
    outbox: Pinned,
    inbox: Pinned,
}

impl MpiTransport {
    pub fn new(context: &Arc<Context>, direct: bool) -> Result<Self> {
        let staging = || -> Result<_> {
            let outbox = Pinned::new(context, 0)?;
            let inbox = Pinned::new(context, 0)?;
            Ok(Staging {
                stream: Stream::new(context)?,
                outbox,
                inbox,
            })
        };
        Ok(Self {
            context: context.clone(),
            filled: Event::new(context)?,
            staging: (!direct).then(staging).transpose()?,
        })
    }

    pub fn is_direct(&self) -> bool {
        self.staging.is_none()
    }

    /// Notes that the work queued on `compute` so far fills the outbox and is done with the inbox.
    pub fn begin(&mut self, compute: &Stream, outbox: Mailbox, inbox: Mailbox) -> Result<()> {
        compute.record(&self.filled)?;
        let Some(staging) = &mut self.staging else {
            return Ok(());
        };
        for (pinned, bytes) in [
            (&mut staging.outbox, outbox.1),
            (&mut staging.inbox, inbox.1),
        ] {
            if pinned.capacity() < bytes {
                *pinned = Pinned::new(&self.context, bytes.max(2 * pinned.capacity()))?;
            }
        }
        staging.stream.wait_for(&self.filled)?;
        staging
            .stream
            .download_pinned(outbox.0, &staging.outbox, outbox.1)
    }

    /// Moves the messages. Work queued on `compute` afterwards sees the inbox filled.
    pub fn finish(
        &self,
        compute: &Stream,
        outbox: Mailbox,
        inbox: Mailbox,
        deliver: &mut Delivery,
    ) -> Result<()> {
        let Some(staging) = &self.staging else {
            self.filled.synchronize()?;
            return deliver(outbox.0.0 as *const u8, inbox.0.0 as *mut u8, &mut |_| {
                Ok(())
            });
        };
        // This also waits for the last exchange's upload, which reads the pinned inbox.
        staging.stream.synchronize()?;
        deliver(staging.outbox.as_ptr(), staging.inbox.as_ptr(), &mut |_| {
            Ok(())
        })?;
        staging
            .stream
            .upload_pinned(inbox.0, &staging.inbox, inbox.1)?;
        staging.stream.record(&self.filled)?;
        compute.wait_for(&self.filled)
    }
}
