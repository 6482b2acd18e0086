//! Notices Ctrl-C without Python's lock, by standing in front of Python's own handler of SIGINT.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{mem, ptr};

type Handler = extern "C" fn(c_int);

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// The address of the handler that was there first. Python has only one, whatever the script sets.
static NEXT: AtomicUsize = AtomicUsize::new(0);

extern "C" fn notice(signal: c_int) {
    // SAFETY: `listen` stored a handler of this type before it installed this one.
    let next = unsafe { mem::transmute::<usize, Handler>(NEXT.load(Ordering::SeqCst)) };
    next(signal);
    HAS_COME.store(true, Ordering::SeqCst);
}

/// Steps in front of the handler, unless the signal is ignored, is fatal, or has been taken over by
/// another library, which may well pass it on to this one.
pub fn listen() {
    // SAFETY: `sigaction` is a C struct, for which all zeros is a value.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: with no new action, the call only writes to `action`.
    unsafe { libc::sigaction(libc::SIGINT, ptr::null(), &mut action) };
    let current = action.sa_sigaction;
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&current) || action.sa_flags & libc::SA_SIGINFO != 0
    {
        return;
    }
    let first = NEXT.compare_exchange(0, current, Ordering::SeqCst, Ordering::SeqCst);
    if first.is_ok() || first == Err(current) {
        action.sa_sigaction = notice as Handler as usize;
        // SAFETY: `notice` does only what the handler before it did, and an atomic store.
        unsafe { libc::sigaction(libc::SIGINT, &action, ptr::null_mut()) };
    }
}

/// Whether the signal has come since this was last asked.
pub fn take() -> bool {
    HAS_COME.load(Ordering::Relaxed) && HAS_COME.swap(false, Ordering::SeqCst)
}
