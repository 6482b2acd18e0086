//! Every command, flag, value, pass name and JSON key of the releases. Other tests check what they
//! do; these only that none goes. Add to the lists, and never take from them.

use serde_json::Value;

use crate::support::Sandbox;
use crate::support::sample::{assert_result, sandbox};

/// For every command that takes a program. The sample's `.ircx` is compiled with the same.
const COMPILING: &str =
    "--mesh x=2,y=1 --time-tile 2 --checkpoint-memory 256MiB --cpu x86-64 --arch sm_80 --no-cache";

/// For `run` and `bench`.
const RUNNING: &[&str] = &[
    "--input field=field.npy --target auto --transport auto",
    "-i field=field.npy --target cpu --transport local --threads 2",
    "-i field=0.5 --cast",
    "-i field=nan",
    "-i field.npy",
    "-i field=fields.npz",
    "-i fields.npz",
];

/// Each command, with a program that it takes.
const COMMANDS: [(&str, &str); 2] = [("irc", "program.json"), ("irc-run", "program.ircx")];

fn compiled() -> Sandbox {
    let sandbox = sandbox();
    sandbox.ok(&format!("irc compile program.json {COMPILING}"));
    sandbox.ok("python3 -m zipfile --create fields.npz field.npy");
    sandbox
}

#[track_caller]
fn assert_keys(object: &Value, keys: &str) {
    for key in keys.split_whitespace() {
        assert!(object.get(key).is_some(), "no {key:?} in {object}");
    }
}

#[test]
fn run_and_bench() {
    let sandbox = compiled();
    for (irc, program) in COMMANDS {
        for command in ["run", "bench"] {
            let line = format!("{irc} {command} {program}");
            for options in RUNNING {
                sandbox.ok(&format!("{line} {options}"));
            }
            let line = format!("{line} -i field.npy");
            sandbox.ok(&format!("{line} {COMPILING}"));
            sandbox.ok(&format!(
                "$SIM {line} --target cuda; $SIM {line} --target gpu"
            ));
            sandbox.ok(&format!("mpirun -n 2 {line} --transport mpi"));
            sandbox.ok(&format!(
                "CUDA_SIM_HOST_ACCESS=1 $SIM mpirun -n 2 {line} --transport mpi-device"
            ));
        }
        let figures = sandbox.ok(&format!("{irc} bench {program} --runs 2 --json"));
        assert_keys(
            &serde_json::from_str(&figures).unwrap(),
            "median_s min_s max_s warm_up_s runs target device devices compile_s",
        );
    }
}

#[test]
fn what_run_writes() {
    let sandbox = compiled();
    for run in [
        "irc run program.json",
        "irc-run run program.ircx",
        "irc-run program.ircx",
    ] {
        for (options, file) in [
            ("-o out --profile", "out/result.npy"),
            ("--output-dir out --plot", "out/result.png"),
            ("-o out --plot result", "out/result.png"),
            ("-o out --plot out/picture.png", "out/picture.png"),
            ("-o out --plot result=out/picture.png", "out/picture.png"),
            ("-o out --trace out/trace.json", "out/trace.json"),
        ] {
            sandbox.ok(&format!("{run} -i field.npy {options}; test -s {file}"));
            assert_result(&sandbox, "out");
        }
    }
}

#[test]
fn compile() {
    let sandbox = sandbox();
    for options in [
        "--output made --target cpu,cuda",
        "-o made --target cpu --target gpu",
        "-o made --mesh auto --cpu native",
        "-o made --mesh auto:4 --time-tile 1024",
    ] {
        sandbox.ok(&format!("irc compile program.json {options}; rm made"));
    }
    for stage in [
        "graph", "dot", "schedule", "mlir", "nvvm", "llvm", "ptx", "asm",
    ] {
        assert_ne!(
            sandbox.ok(&format!("irc compile program.json --emit {stage}")),
            ""
        );
    }
}

#[test]
fn explain() {
    let sandbox = compiled();
    for (irc, program) in COMMANDS {
        let line = format!("{irc} explain {program} {COMPILING}");
        for target in ["auto", "cpu", "cuda", "gpu"] {
            assert_ne!(sandbox.ok(&format!("{line} --target {target}")), "");
        }
        let report: Value = serde_json::from_str(&sandbox.ok(&format!("{line} --json"))).unwrap();
        assert_keys(
            &report,
            "mesh devices target inputs outputs kernels peak_bytes traffic_bytes steps",
        );
        let steps = report["steps"].as_array().unwrap();
        for step in steps {
            assert_keys(step, "kind description depth times source");
        }
        let exchange = steps.iter().find(|step| step["kind"] == "exchange");
        assert_keys(exchange.unwrap(), "bytes messages");
    }
}

#[test]
fn opt() {
    let sandbox = sandbox();
    for passes in [
        "transform,desugar,simplify,contract,propagate-sharding,\
         drop-constraints,unroll-reductions,split-scans",
        "optimize,fuse",
        "optimize,insert-halos",
        "optimize,schedule",
        "optimize,fuse,insert-halos,schedule",
    ] {
        assert_ne!(
            sandbox.ok(&format!("irc opt program.json --passes {passes}")),
            ""
        );
    }
    for target in ["cpu", "cuda", "gpu"] {
        sandbox.ok(&format!(
            "irc opt program.json {COMPILING} --target {target}"
        ));
    }
}

#[test]
fn commands_without_a_program() {
    let sandbox = Sandbox::new();
    for (irc, _) in COMMANDS {
        for arguments in [
            "doctor",
            "help",
            "help run",
            "-h",
            "--help",
            "-V",
            "--version",
        ] {
            assert_ne!(sandbox.ok(&format!("{irc} {arguments}")), "");
        }
        for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
            assert_ne!(sandbox.ok(&format!("{irc} completions {shell}")), "");
        }
        assert_eq!(
            sandbox.run(&format!("{irc} run missing")).status.code(),
            Some(1)
        );
        assert_eq!(
            sandbox.run(&format!("{irc} run --wrong")).status.code(),
            Some(2)
        );
    }
    let info = sandbox.ok("IRC_CACHE_DIR=elsewhere IRC_CACHE_SIZE=2GiB irc cache info");
    assert!(
        info.contains("elsewhere") && info.contains("2.0 GiB"),
        "{info}"
    );
    sandbox.ok("irc cache clear");
}
