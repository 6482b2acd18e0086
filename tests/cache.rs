//! The disk cache, shared between processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use itertools::Itertools;

use crate::support::sample::{FILES, PROGRAM, assert_result, sandbox};
use crate::support::{Sandbox, wait_for, watch};

fn entries(sandbox: &Sandbox) -> Vec<String> {
    let mut names = sandbox.list("cache/programs");
    names.retain(|name| name.ends_with(".entry"));
    names
}

#[test]
fn a_renamed_program_is_not_compiled_again() {
    let sandbox = sandbox();
    sandbox.ok(&format!("irc run program.json {FILES} --no-cache"));
    assert!(entries(&sandbox).is_empty());
    let no_compiling = watch(&sandbox, "false");
    let outcome = sandbox.run(&format!("{no_compiling} irc run program.json {FILES}"));
    assert_eq!(outcome.status.code(), Some(3), "{outcome}");

    sandbox.ok("irc compile program.json --target cpu");
    sandbox.write(
        "copy.json",
        format!("\n\n{}", PROGRAM.replace("moved", "shifted")),
    );
    let profile = sandbox.ok(&format!(
        "{no_compiling} irc run copy.json {FILES} --profile"
    ));
    assert!(
        profile.contains("copy.json:6:") && !profile.contains("program.json"),
        "{profile}"
    );
    assert_result(&sandbox, "out");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_system_without_libmvec_has_its_own_entry() {
    let sandbox = sandbox();
    let compile = "irc compile program.json --target cpu";
    sandbox.ok(compile);
    // The loader stops at the first file of that name, and cannot open this one.
    sandbox.write("libmvec.so.1", "");
    sandbox.ok(&format!(
        "LD_LIBRARY_PATH=$PWD:${{LD_LIBRARY_PATH:-}} {compile}"
    ));
    assert_eq!(entries(&sandbox).len(), 2);
}

#[test]
fn the_contents_of_libdevice_count_but_not_its_name() {
    let sandbox = sandbox();
    for (file, contents, count) in [("a.bc", "old", 1), ("b.bc", "old", 1), ("a.bc", "new", 2)] {
        sandbox.write(file, contents);
        sandbox.ok(&format!(
            "IRC_LIBDEVICE={file} irc compile program.json --target cuda"
        ));
        assert_eq!(entries(&sandbox).len(), count);
    }
}

#[test]
fn info_counts_and_clear_empties() {
    let sandbox = sandbox();
    sandbox.ok("for x in 1 2; do irc compile program.json --target cpu --mesh x=$x; done");
    sandbox.prints("IRC_CACHE_SIZE=1GiB irc cache info", "cache: 2 programs");
    sandbox.prints("irc cache clear", "0 programs, 0 B of 256.0 MiB");
    sandbox.refused(
        "IRC_CACHE_SIZE=ample irc cache info",
        &["IRC_CACHE_SIZE", "ample"],
    );
    let info = sandbox.ok("IRC_CACHE_DIR= XDG_CACHE_HOME=/a irc cache info");
    assert!(info.starts_with("/a/irc:"), "{info}");
}

#[test]
fn a_damaged_or_unwritable_cache_does_not_stop_a_run() {
    let sandbox = sandbox();
    let run = format!("irc run program.json {FILES}");
    sandbox.ok(&format!("{run}; truncate -s -100 cache/programs/*.entry"));
    let no_compiling = watch(&sandbox, "false");
    sandbox.ok(&format!("{run}; {no_compiling} {run}"));
    assert_result(&sandbox, "out");

    let outcome = sandbox.run(&format!("IRC_CACHE_DIR=program.json/cache {run}"));
    assert!(
        outcome.stderr.contains("warning: cannot use the cache"),
        "{outcome}"
    );
    assert_result(&sandbox, "out");
}

#[test]
fn of_four_ranks_one_compiles() {
    let sandbox = sandbox();
    let counted = watch(&sandbox, "");
    sandbox.ok(&format!(
        "mpirun -n 4 {counted} irc run program.json --mesh x=2,y=2 {FILES} --no-cache"
    ));
    assert_eq!(sandbox.read("compiles"), b"compiled\n");
    assert_result(&sandbox, "out");
}

/// The first process stalls as it compiles, holding the lock that the other seven wait for, until it
/// is killed.
#[test]
fn eight_processes_fill_one_cache_and_one_is_killed_midway() {
    let sandbox = sandbox();
    let start = |k, stall| {
        let watched = watch(&sandbox, stall);
        sandbox.start(&format!(
            "{watched} irc run program.json -i field.npy -o out{k} 2> log{k}"
        ))
    };
    let mut victim = start(0, "sleep 300");
    wait_for("the first compile", || {
        sandbox.path("compiles").exists().then_some(())
    });
    let others = (1..8).map(|k| start(k, "")).collect_vec();
    for k in 1..8 {
        // Each says where it runs just before it turns to the cache.
        let log = sandbox.path(format!("log{k}"));
        wait_for("a note", || {
            fs::metadata(&log).ok().filter(|log| log.size() > 0)
        });
    }
    victim.signal(libc::SIGKILL);

    for (k, process) in (1..).zip(others) {
        let outcome = process.finish();
        assert!(outcome.status.success(), "{outcome}");
        assert_result(&sandbox, &format!("out{k}"));
    }
    assert!(!victim.finish().status.success());
    assert_eq!(sandbox.read("compiles"), b"compiled\ncompiled\n");
    assert_eq!(entries(&sandbox).len(), 1);
}
