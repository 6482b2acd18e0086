//! Snapshots and Zarr outputs. The wheel's tests open them with xarray and VTK.

use super::*;
use crate::support::wait_for;

type CallsOf = fn(&Sandbox, &str) -> Vec<u64>;

const FORMATS: [(&str, CallsOf); 2] = [("run.zarr", checked_calls), ("run.pvd", listed_calls)];

#[test]
fn any_mesh_writes_the_same_series() {
    let sandbox = sandbox();
    let options = "--calls 7 --snapshot-every 2 --snapshots";
    for (k, line) in [
        RUN.to_owned(),
        format!("{RUN} --mesh x=3,y=2 --compress"),
        on_ranks([4, 1], ""),
        on_ranks([2, 3], "--compress"),
        format!("$SIM {}", on_ranks([2, 1], "--target cuda")),
    ]
    .iter()
    .enumerate()
    {
        sandbox.ok(&format!("{line} {options} runs/{k}.zarr"));
        assert_eq!(
            checked_calls(&sandbox, &format!("runs/{k}.zarr")),
            [2, 4, 6]
        );
    }
    assert_eq!(sandbox.ok("find runs -type l -o -name '.*'"), "");
}

#[test]
fn a_resumed_run_goes_on_with_its_series_on_another_mesh() {
    for (series, calls_of) in FORMATS {
        let sandbox = sandbox();
        let options = format!("--snapshots {series} --snapshot-every 2 --restart-dir state");
        sandbox.ok(&on_ranks([3, 1], &format!("{options} --calls 5")));
        sandbox.ok("cp -r state early");
        sandbox.ok(&format!("{RUN} {options} --calls 12"));
        assert_eq!(calls_of(&sandbox, series), multiples(2, 12));

        sandbox.ok("rm -r state; mv early state");
        sandbox.ok(&on_ranks([2, 2], &format!("{options} --calls 9")));
        assert_eq!(calls_of(&sandbox, series), multiples(2, 9));
    }
}

#[test]
fn a_run_that_starts_over_keeps_the_earlier_series() {
    let sandbox = sandbox();
    for calls in [2, 3] {
        sandbox.ok(&format!("{RUN} --snapshots run.zarr --calls {calls}"));
        sandbox.ok(&format!("{RUN} --snapshots run.pvd --calls {calls}"));
    }
    assert_eq!(checked_calls(&sandbox, "run.1.zarr"), [1, 2]);
    assert_eq!(checked_calls(&sandbox, "run.zarr"), [1, 2, 3]);
    assert_eq!(listed_calls(&sandbox, "run.1.pvd"), [1, 2]);
    assert_eq!(listed_calls(&sandbox, "run.pvd"), [1, 2, 3]);
}

#[test]
fn other_peoples_files_are_left_alone() {
    let sandbox = sandbox();
    sandbox.ok("mkdir mine.zarr; echo mine > mine.zarr/notes; echo '<VTKFile/>' > mine.pvd");
    for options in [
        "--snapshots mine.zarr",
        "--snapshots mine.pvd",
        "--output-zarr mine.zarr",
    ] {
        sandbox.refused(&format!("{RUN} {options}"), &["mine.", "that irc wrote"]);
    }
    assert_eq!(sandbox.ok("cat mine.zarr/* mine.pvd"), "mine\n<VTKFile/>\n");
}

#[test]
fn a_name_cannot_lead_out_of_a_group() {
    let sandbox = sandbox();
    for name in ["../most", "zarr.json", "call"] {
        sandbox.write("program.json", PROGRAM.replace("most", name));
        sandbox.refused(
            &format!("{RUN} --snapshots run.zarr"),
            &["cannot have an array named"],
        );
    }
    assert!(!sandbox.path("run.zarr").exists());
}

#[test]
fn zarr_outputs_and_series_serve_as_inputs() {
    let sandbox = sandbox();
    for calls in [1, 3] {
        let options = format!("--calls {calls} --output-zarr end.zarr --snapshots run.zarr");
        sandbox.ok(&on_ranks([2, 2], &options));
    }
    assert_eq!(read_zarr::<f64>(&sandbox, "end.zarr/field"), field_after(3));
    for group in ["end.zarr", "run.zarr"] {
        let inputs = format!("-i u={group}/field -i n={group}/count -i gain=100");
        sandbox.ok(&format!(
            "mpirun -n 3 irc run program.json --mesh x=3 {inputs} -o out"
        ));
        assert_result(&sandbox, 4);
    }
    sandbox.refused(
        "irc run program.json -i end.zarr",
        &["no array \"u\"", "\"field\""],
    );
    let line = "irc run program.json -i u=end.zarr/count -i n=0 -i gain=0";
    sandbox.refused(line, &["holds i32[5], but f64[13, 7] is needed"]);
}

#[test]
fn a_resumed_run_adds_to_no_series_but_its_own() {
    let sandbox = sandbox();
    for (series, calls_of) in FORMATS {
        for (state, calls) in [("a", 2), ("b", 6), ("a", 4)] {
            let options = format!("--restart-dir {state}-{series} --calls {calls}");
            sandbox.ok(&format!("{RUN} --snapshots {series} {options}"));
        }
        assert_eq!(calls_of(&sandbox, series), [3, 4]);
        assert_eq!(
            calls_of(&sandbox, &series.replace('.', ".2.")),
            multiples(1, 6)
        );
    }
}

#[test]
fn a_copy_of_a_list_branches_off_and_a_link_leads_to_the_series() {
    let sandbox = sandbox();
    let run = |series: &str, state: &str, calls: u64| {
        sandbox.ok(&format!(
            "{RUN} --snapshots {series} --restart-dir {state} --calls {calls}"
        ));
    };
    run("run.pvd", "state", 2);
    sandbox
        .ok("cp run.pvd branch.pvd; cp -r state copy; mkdir near; ln -s ../run.pvd near/link.pvd");
    run("near/link.pvd", "state", 5);
    run("branch.pvd", "copy", 3);
    assert_eq!(listed_calls(&sandbox, "run.pvd"), multiples(1, 5));
    assert_eq!(listed_calls(&sandbox, "branch.pvd"), multiples(1, 3));

    sandbox.ok("mkdir far; ln -s far end.zarr");
    for calls in [1, 2] {
        sandbox.ok(&format!("{RUN} --output-zarr end.zarr/ --calls {calls}"));
    }
    assert_eq!(read_zarr::<f64>(&sandbox, "far/field"), field_after(2));
}

#[test]
fn a_series_has_one_writer_which_notices_if_it_is_moved() {
    for (series, _) in FORMATS {
        let sandbox = sandbox();
        let line = format!("{RUN} --snapshots {series} --calls 1000000000 --snapshot-every 1000");
        let job = sandbox.start(&line);
        wait_for("the series", || sandbox.path(series).exists().then_some(()));
        sandbox.refused(&line, &["another job is using"]);
        // The job may replace a list just after it has been moved.
        let _mover = sandbox.start(&format!(
            "while sleep 0.1; do mv {series} $RANDOM.old || :; done"
        ));
        assert_eq!(job.finish().status.code(), Some(1));
    }
}

/// As a reader finds a series to which a snapshot is added between the opening of two arrays.
#[test]
fn the_inputs_from_one_series_are_of_one_call() {
    let sandbox = sandbox();
    let line = format!("{RUN} --snapshots run.zarr --restart-dir state");
    sandbox.ok(&format!("{line} --calls 2; cp run.zarr/count/zarr.json ."));
    sandbox.ok(&format!("{line} --calls 3; mv zarr.json run.zarr/count"));
    let inputs = "-i u=run.zarr/field -i n=./run.zarr/count -i gain=100";
    sandbox.ok(&format!(
        "mpirun -n 2 irc run program.json --mesh x=2 {inputs} -o out"
    ));
    assert_result(&sandbox, 3);
}

#[test]
fn a_lost_chunk_or_series_gets_a_warning() {
    let sandbox = sandbox();
    let warns = |line: &str, words: &str| {
        let outcome = sandbox.run(line);
        assert!(
            outcome.status.success() && outcome.stderr.contains(words),
            "{outcome}"
        );
    };
    for (series, _) in FORMATS {
        let line = format!("{RUN} --snapshots {series} --restart-dir state-{series}");
        sandbox.ok(&format!("{line} --calls 2; rm -r {series}"));
        warns(
            &format!("{line} --calls 3"),
            "no snapshot between calls 0 and 2",
        );
    }
    sandbox.ok("rm run.zarr/field/c/0/0/0");
    warns(
        &RUN.replace("u.npy", "run.zarr/field"),
        "lacks the chunk c/0/0/0",
    );
}

#[test]
fn a_series_takes_the_place_of_no_input_or_output() {
    let sandbox = sandbox();
    let line = format!("{RUN} --snapshots run.zarr");
    sandbox.refused(
        &format!("{line} --output-zarr ../$(basename $PWD)/run.zarr"),
        &["different paths"],
    );
    sandbox.ok(&line);
    let line = line.replace("u.npy", "./run.zarr/field");
    sandbox.refused(
        &format!("{line} --restart-dir state"),
        &["would replace the input"],
    );
    assert_eq!(checked_calls(&sandbox, "run.zarr"), [1]);
}
