//! `--calls`, `--carry` and `--check-finite`.

use super::*;

#[test]
fn leading_outputs_feed_the_inputs_of_their_types() {
    let sandbox = sandbox();
    let outcome = sandbox.run(&format!("{RUN} --calls 17 -o out"));
    assert!(
        outcome.stderr.contains("carrying u=field, n=count"),
        "{outcome}"
    );
    assert_result(&sandbox, 17);
    sandbox.ok(&on_ranks([3, 2], "--calls 5 -o out --profile"));
    assert_result(&sandbox, 5);
    sandbox.ok("irc compile program.json -o program.ircx --mesh x=2");
    sandbox.ok(
        "$SIM irc-run program.ircx --target cuda -i u=u.npy -i n=0 -i gain=100 --calls 4 -o out",
    );
    assert_result(&sandbox, 4);
}

#[test]
fn named_pairs_replace_the_usual_ones() {
    let sandbox = sandbox();
    let stdout = sandbox.ok(&format!("{RUN} --calls 6 --carry n=count"));
    assert!(
        stdout.contains("from 100.0 to 190.0") && stdout.contains("i32[] = 6"),
        "{stdout}"
    );
    for (pairs, cause) in [
        ("m=count", "unknown input \"m\""),
        ("n=counts", "unknown output \"counts\""),
        ("n", "expected INPUT=OUTPUT"),
        (
            "u=count",
            "\"u\" is f64[13, 7], but the output \"count\" is i32[5]",
        ),
        ("n=count --carry n=count", "fed twice"),
    ] {
        sandbox.refused(&format!("{RUN} --calls 2 --carry {pairs}"), &[cause]);
    }
}

#[test]
fn calls_that_carry_nothing_get_a_warning() {
    let outcome = Sandbox::new().run("irc run examples/sum.json --size n=10 --calls 2");
    assert!(
        outcome.status.success() && outcome.stderr.contains("no output feeds"),
        "{outcome}"
    );
}

#[test]
fn a_state_that_blows_up_replaces_no_restart_and_joins_no_series() {
    let sandbox = sandbox();
    let options = "--calls 40 --check-finite --restart-dir state --restart-every 2 \
                   --snapshots run.zarr -o out";
    // The sum overflows in the sixth call.
    let line = on_ranks([2, 1], options).replace("gain=100", "gain=3e307");
    sandbox.refused(&line, &["\"field\" has a NaN or an infinity after call 6"]);
    assert_eq!(restarted_at(&sandbox), 4);
    assert_eq!(read_zarr::<i64>(&sandbox, "run.zarr/call"), [1, 2, 3, 4, 5]);
    assert!(sandbox.list("out").is_empty());
}

#[test]
fn options_that_make_no_sense_are_refused() {
    let sandbox = sandbox();
    for options in [
        "--calls 0",
        "--snapshot-every 2",
        "--restart-every 5",
        "--restart-dir state --restart-every 0",
        "--restart-dir state --restart-every soon",
    ] {
        let outcome = sandbox.run(&format!("{RUN} {options}"));
        assert_eq!(outcome.status.code(), Some(2), "{outcome}");
    }
    sandbox.refused(&format!("{RUN} --snapshots run.nc"), &[".zarr", ".pvd"]);
}
