//! `irc` as a program of its own. The wheel reaches the same code through its shared library.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    irc_runtime::comm::prefer_linked();
    irc_cli::main(env::args_os().collect()).into()
}
