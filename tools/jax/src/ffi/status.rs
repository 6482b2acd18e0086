//! Errors and events.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use irc_ir::{Error, ErrorKind, Result};

use super::abi::{Header, Lent, On, OnReady, Query};

/// An error as PJRT passes it.
pub struct Status {
    code: c_int,
    message: String,
}

impl From<Error> for Box<Status> {
    fn from(error: Error) -> Self {
        // Python shows these as INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL and
        // UNAVAILABLE.
        let code = match error.kind() {
            ErrorKind::Invalid => 3,
            ErrorKind::OutOfMemory => 8,
            ErrorKind::Unsupported => 12,
            ErrorKind::Internal => 13,
            ErrorKind::Device => 14,
        };
        let message = error.to_string();
        Box::new(Status { code, message })
    }
}

/// Runs the body of a C function. A panic becomes an internal error.
pub fn guard(body: impl FnOnce() -> Result<()>) -> Option<Box<Status>> {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        if let Some(error) = panic.downcast_ref::<Error>() {
            return Err(error.clone());
        }
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let text = owned.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::internal(text.unwrap_or("irc panicked")))
    });
    outcome.err().map(Into::into)
}

pub fn message(args: &mut Query<Status, Lent<u8>>) -> Result<()> {
    args.answer(Lent::new(args.handle.message.as_bytes()))
}

pub fn code(args: &mut Query<Status, c_int>) -> Result<()> {
    args.answer(args.handle.code)
}

pub fn unimplemented(_: &mut Header) -> Result<()> {
    Err(Error::unsupported(
        "irc's plug-in does not offer this function of PJRT",
    ))
}

/// The outcome of work that is over: every event is born ready.
pub struct Event(pub Result<()>);

impl Event {
    pub fn done() -> Box<Self> {
        Box::new(Self(Ok(())))
    }
}

pub fn is_ready(args: &mut Query<Event, bool>) -> Result<()> {
    args.answer(true)
}

pub fn outcome(args: &mut On<Event>) -> Result<()> {
    args.handle.0.clone()
}

pub fn on_ready(args: &mut OnReady) -> Result<()> {
    let status = args.event.0.clone().err().map(Into::into);
    // SAFETY: the callback comes with its context, is called once, and takes over the error.
    unsafe { (args.callback)(status, args.context) };
    Ok(())
}
