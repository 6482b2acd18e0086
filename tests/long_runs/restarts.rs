//! `--restart-dir`.

use super::*;
use crate::support::{root, wait_for};

const OPTIONS: &str = "--restart-dir state -o out";

#[test]
fn a_restart_resumes_on_any_mesh_and_target_without_the_carried_inputs() {
    let sandbox = sandbox();
    sandbox.ok(&on_ranks(
        [2, 2],
        &format!("{OPTIONS} --calls 3 --compress"),
    ));
    assert_result(&sandbox, 3);
    sandbox.ok("rm u.npy; irc compile program.json -o program.ircx --mesh x=3");
    sandbox.ok(&format!(
        "mpirun -n 3 irc-run program.ircx -i gain=100 {OPTIONS} --calls 8"
    ));
    assert_result(&sandbox, 8);
    // The second time, no call is left to make.
    for _ in 0..2 {
        sandbox.ok(&format!("$SIM {RUN} --target cuda {OPTIONS} --calls 9"));
        assert_result(&sandbox, 9);
    }
    assert_eq!(sandbox.list("state"), ["irc-state-9", "restart.json"]);
    sandbox.refused(
        &format!("{RUN} {OPTIONS} --calls 8"),
        &["call 9, past the last, 8"],
    );
    sandbox.refused(
        &format!("irc run program.json {OPTIONS} --calls 10"),
        &["\"gain\""],
    );
}

#[test]
fn a_signal_to_one_rank_saves_the_state_of_all() {
    for signal in ["TERM", "USR1", "XCPU"] {
        let sandbox = sandbox();
        let options =
            format!("{OPTIONS} --calls 1000000000000 --snapshots run.zarr --snapshot-every 500");
        let job = sandbox.start(&crashes::with_pids(2, &options));
        wait_for("the first call", || {
            sandbox.path("run.zarr").exists().then_some(())
        });
        sandbox.ok(&format!("kill -{signal} $(cat pid.1)"));
        let outcome = job.finish();
        assert_eq!(outcome.status.code(), Some(75), "{outcome}");
        assert!(sandbox.list("out").is_empty());

        let done = restarted_at(&sandbox);
        assert!(
            done > 0 && outcome.stderr.contains(&format!("after call {done} ")),
            "{outcome}"
        );
        assert_eq!(checked_calls(&sandbox, "run.zarr"), multiples(500, done));
        sandbox.ok(&format!("{RUN} {OPTIONS} --calls {}", done + 2));
        assert_result(&sandbox, done + 2);
    }
}

#[test]
fn restarts_follow_the_clock_and_a_second_job_is_kept_out() {
    let sandbox = sandbox();
    let line = format!("{RUN} {OPTIONS} --calls 1000000000000 --restart-every 20ms");
    let _job = sandbox.start(&line);
    let first = wait_for("a restart", || {
        Some(restarted_at(&sandbox)).filter(|&it| it > 0)
    });
    wait_for("another", || (restarted_at(&sandbox) > first).then_some(()));
    sandbox.refused(&line, &["another job is using the restarts in state"]);
}

#[test]
fn only_the_same_program_resumes() {
    let sandbox = sandbox();
    sandbox.ok(&format!("{RUN} {OPTIONS} --calls 2"));
    let other = RUN.replace("program.json", "other.json");
    for text in [
        PROGRAM.replace("\"shift\": 1", "\"shift\": 2"),
        PROGRAM.replace("most", "top"),
    ] {
        sandbox.write("other.json", text);
        let words = ["another program", "\"program.json\"", "\"other.json\""];
        sandbox.refused(&format!("{other} {OPTIONS} --calls 4"), &words);
    }
    assert_eq!(restarted_at(&sandbox), 2);

    let retyped = PROGRAM
        .replace('\n', "\r\n")
        .replace("moved", "m")
        .replace("[1, 1]", "[2, 3]");
    sandbox.write(
        "other.json",
        format!("\u{feff}// Edited on Windows.\r\n{retyped}"),
    );
    sandbox.ok(&format!("{other} {OPTIONS} --calls 4"));
    assert_result(&sandbox, 4);
}

#[test]
fn a_job_resumes_only_with_the_pairs_that_it_has_carried() {
    let sandbox = sandbox();
    sandbox.ok(&format!("{RUN} {OPTIONS} --calls 1"));
    sandbox.ok(&format!("{RUN} {OPTIONS} --calls 2 --carry n=count"));
    let words = [r#"carried ["n=count"], not ["u=field", "n=count"]"#];
    sandbox.refused(&format!("{RUN} {OPTIONS} --calls 3"), &words);
    assert_eq!(restarted_at(&sandbox), 2);
}

#[test]
fn a_damaged_restart_is_refused_and_kept() {
    let sandbox = sandbox();
    sandbox.ok(&format!("{RUN} {OPTIONS} --calls 2; mv state whole"));
    let chunk = "state/irc-state-2/arrays.zarr/field/c/0/0";
    for (damage, cause) in [
        (
            format!("printf x | dd of={chunk} bs=1 seek=40 conv=notrunc"),
            "checksum",
        ),
        (format!("truncate -s 100 {chunk}"), "the chunk c/0/0"),
        (format!("rm {chunk}"), "it is missing"),
        ("truncate -s 20 state/restart.json".into(), "it is damaged"),
        (
            "sed -i 's/:1,/:2,/' state/restart.json".into(),
            "from a newer irc",
        ),
        (
            "sed -i 's/:2,/:3,/' state/restart.json".into(),
            "irc-state-3",
        ),
    ] {
        sandbox.ok(&format!("rm -rf state; cp -r whole state; {damage}"));
        sandbox.refused(&format!("{RUN} {OPTIONS} --calls 4"), &[cause]);
        assert!(sandbox.path("state/irc-state-2/program").exists());
    }
}

#[test]
fn a_state_whose_manifest_is_lost_is_kept() {
    let sandbox = sandbox();
    sandbox.ok(&format!("{RUN} {OPTIONS} --calls 2; rm state/restart.json"));
    sandbox.ok(&format!("{RUN} {OPTIONS} --calls 3"));
    assert_result(&sandbox, 3);
    let kept = read_zarr::<f64>(&sandbox, "state/irc-state-2.1/arrays.zarr/field");
    assert_eq!(kept, field_after(2));
}

/// The folder holds what two ranks wrote in the first format. Never change it.
#[test]
fn a_restart_and_a_series_of_version_1_go_on() {
    let sandbox = sandbox();
    let stored = root().join("tests/long_runs/version_1");
    sandbox.ok(&format!("cp -r '{}'/* .; rm u.npy", stored.display()));
    let series = "--snapshots run.zarr --snapshot-every 2";
    sandbox.ok(&format!("{RUN} {OPTIONS} {series} --calls 6"));
    assert_result(&sandbox, 6);
    assert_eq!(checked_calls(&sandbox, "run.zarr"), [2, 4, 6]);
}
