//! The `irc` and `irc-run` commands. A wheel has room for only one copy of LLVM, so they live here.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{process, slice};

/// Runs the command that the first word names, and ends the process with its status.
///
/// # Safety
/// `words` points to `count` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irc_jax_command(count: usize, words: *const *const c_char) -> ! {
    // SAFETY: the caller's promise.
    let words = unsafe { slice::from_raw_parts(words, count) };
    let own = |&word| {
        // SAFETY: the caller's promise.
        let word = unsafe { CStr::from_ptr(word) };
        OsStr::from_bytes(word.to_bytes()).to_owned()
    };
    let arguments: Vec<OsString> = words.iter().map(own).collect();
    let status = match arguments.first() {
        Some(name) if name == "irc-run" => irc_run::main(arguments),
        _ => irc_cli::main(arguments),
    };
    process::exit(status.into())
}
