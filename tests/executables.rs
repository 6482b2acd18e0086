//! `.ircx` files, and `irc-run`.

use std::path::Path;

use irc_runtime::ircx::Container;

use crate::support::sample::{FILES, assert_result, sandbox};
use crate::support::{IRC, Sandbox, watch};

/// With `program.ircx` for the CPU, and without its source.
fn compiled() -> Sandbox {
    assert!(
        Path::new(IRC).with_file_name("irc-run").exists(),
        "irc-run is not built: add `-p irc-run`"
    );
    let sandbox = sandbox();
    sandbox.ok("irc compile program.json --target cpu --no-cache; rm program.json");
    sandbox
}

/// Makes the checksum right.
fn seal(mut file: Vec<u8>) -> Vec<u8> {
    let checksum = crc32fast::hash(&file[16..]);
    file[12..16].copy_from_slice(&checksum.to_le_bytes());
    file
}

#[test]
fn an_executable_runs_without_a_compiler() {
    let sandbox = compiled();
    for command in [
        "irc-run",
        "irc-run run",
        "mpirun -n 2 irc-run",
        &format!("{} irc run", watch(&sandbox, "false")),
    ] {
        sandbox.ok(&format!(
            "{command} program.ircx {FILES} --mesh x=2 --no-cache"
        ));
        assert_result(&sandbox, "out");
    }
    sandbox.prints("irc-run bench program.ircx --json", "median_s");
    assert_eq!(
        sandbox.ok("irc-run explain program.ircx"),
        sandbox.ok("irc explain program.ircx")
    );
}

#[test]
fn one_executable_serves_both_targets() {
    let sandbox = sandbox();
    sandbox.ok("irc compile program.json");
    for (wrapper, target) in [("", "cpu"), ("$SIM", "cuda")] {
        let bench = format!("{wrapper} irc-run bench program.ircx --runs 1 --json");
        sandbox.prints(&bench, &format!("\"target\":\"{target}\""));
        sandbox.ok(&format!("{wrapper} irc-run program.ircx {FILES}"));
        assert_result(&sandbox, "out");
    }
}

#[test]
fn irc_compiles_again_where_irc_run_refuses() {
    let sandbox = compiled();
    for (options, reason) in [
        ("--mesh x=3", "another mesh"),
        ("--mesh auto:3", "another mesh"),
        ("--time-tile 2", "other options"),
    ] {
        sandbox.refused(
            &format!("irc-run program.ircx {FILES} {options}"),
            &[reason, "irc compile"],
        );
        sandbox.ok(&format!("irc run program.ircx {FILES} {options}"));
        assert_result(&sandbox, "out");
    }
    sandbox.refused(
        "irc-run explain program.ircx --target cuda",
        &["no cuda code"],
    );
    sandbox.refused(
        "irc-run examples/sum.json",
        &["not an .ircx file", "irc compile"],
    );
    sandbox.ok("irc compile program.ircx --target cpu --mesh y=2");
    sandbox.ok(&format!("mpirun -n 4 irc-run program.ircx {FILES}"));
    assert_result(&sandbox, "out");
}

/// No processor has had both AMD's XOP and Intel's AVX-512.
#[cfg(target_arch = "x86_64")]
#[test]
fn code_for_another_processor_is_refused() {
    let sandbox = sandbox();
    let other = if is_x86_feature_detected!("avx512f") {
        "bdver2"
    } else {
        "skylake-avx512"
    };
    sandbox.ok(&format!(
        "irc compile program.json --target cpu --cpu {other}"
    ));
    for command in ["irc run", "irc-run"] {
        sandbox.refused(
            &format!("{command} program.ircx {FILES}"),
            &[other, "this processor lacks", "--cpu"],
        );
    }
    sandbox.ok(&format!("irc run program.ircx {FILES} --cpu native"));
    assert_result(&sandbox, "out");
}

#[test]
fn native_code_is_taken_by_irc_run_and_made_anew_by_irc() {
    let sandbox = sandbox();
    sandbox.ok("irc compile program.json --target cpu --cpu native");
    sandbox.ok(&format!("irc-run program.ircx {FILES} --cpu native"));
    assert_result(&sandbox, "out");
    let notes = sandbox.ok(&format!("irc run program.ircx {FILES} --cpu native 2>&1"));
    assert!(notes.contains("note: compiling"), "{notes}");
}

#[test]
fn damage_is_named() {
    let sandbox = compiled();
    let whole = sandbox.read("program.ircx");
    let changed = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    let mut as_text = whole.clone();
    as_text.retain(|&byte| byte != b'\r');
    let cases = [
        (Vec::new(), "not an .ircx file"),
        (whole[..10].into(), "cut short"),
        (whole[..whole.len() - 1].into(), "checksum"),
        (changed(whole.len() - 1000), "checksum"),
        (changed(8), "newer irc"),
        (as_text, "copied as text"),
    ];
    for (file, cause) in cases {
        sandbox.write("program.ircx", file);
        sandbox.refused(
            &format!("irc-run program.ircx {FILES}"),
            &["program.ircx", cause],
        );
    }
}

/// Every change is caught. With the checksum made right again, the decoder behind it must still end
/// without a panic.
#[test]
fn fuzzed_files_are_refused() {
    let whole = compiled().read("program.ircx");
    let mut rng = fastrand::Rng::with_seed(9);
    let mut decoded = 0;
    for _ in 0..20_000 {
        let mut file = whole.clone();
        for _ in 0..rng.usize(1..4) {
            // The machine code comes last, and is opaque.
            let end = if rng.bool() {
                1500.min(file.len())
            } else {
                file.len()
            };
            let at = rng.usize(..end);
            let span = at..file.len().min(at + rng.usize(1..12));
            match rng.u8(..8) {
                0 => drop(file.drain(span)),
                1 => {
                    let original = &whole[span.start.min(whole.len())..span.end.min(whole.len())];
                    file.splice(at..at, original.iter().copied());
                }
                2 | 3 => file[span].fill(0xff),
                _ => file[at] = rng.u8(..),
            }
        }
        assert_eq!(Container::from_bytes(&file).is_ok(), file == whole);
        decoded += usize::from(Container::from_bytes(&seal(file)).is_ok());
    }
    assert!(
        decoded > 1000,
        "only {decoded} files got past the first checks"
    );
}
