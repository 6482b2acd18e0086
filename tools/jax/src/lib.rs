//! irc as a back end of JAX: a plug-in with PJRT's C interface. `docs/jax.md` is its manual.
//!
//! Every call is synchronous, as far as the runtime's are. [`ffi`] holds the interface and all that
//! is unsafe. The Python package `irc_jax` loads this library, turns JAX's bytecode into text for
//! it, and runs its callbacks.

#![deny(unsafe_code)]

mod buffer;
mod callback;
mod client;
mod executable;
#[allow(unsafe_code)]
mod ffi;
mod options;
mod port;
mod proto;
mod watch;
