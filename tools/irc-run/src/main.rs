//! `irc-run`: runs what `irc compile` has made. It needs no LLVM, so it is all that a cluster's
//! compute nodes need.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    irc_runtime::comm::prefer_linked();
    irc_run::main(env::args_os().collect()).into()
}
