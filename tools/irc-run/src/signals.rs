//! Leaves no partial file behind when the process is told to end.

use std::ffi::c_int;
use std::{mem, ptr, thread};

use signal_hook::consts::signal::*;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// Those that a terminal, a batch system, a timer or a resource limit ends a process with.
const ENDINGS: [c_int; 10] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU, SIGXFSZ,
];

pub fn clean_up_on_signals() {
    // Without the handlers, the worst that happens is that a hidden file stays.
    let Ok(mut signals) = Signals::new(ENDINGS.into_iter().filter(|&s| is_fatal(s))) else {
        return;
    };
    let _ = thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            // With SIGXFSZ caught, a write past the file size limit fails like any other.
            if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
                irc_runtime::remove_partial_files();
                let _ = emulate_default_handler(signal);
            }
        });
}

/// Whether the signal has its default action. `nohup` and a shell's `&` protect a process by
/// ignoring one, and UCX, which some MPI libraries load, then catches SIGHUP for itself. Either way
/// the process must live on.
fn is_fatal(signal: c_int) -> bool {
    // SAFETY: `sigaction` is a C struct, for which all zeros is a value.
    let mut current: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: with no new action, the call only writes to `current`.
    unsafe { libc::sigaction(signal, ptr::null(), &mut current) };
    current.sa_sigaction == libc::SIG_DFL
}
