//! Arguments, exit statuses, and what goes to which stream.

use crate::support::Sandbox;
use crate::support::sample::{FILES, PROGRAM, assert_result, sandbox};

#[test]
fn results_go_to_standard_output_and_notes_to_standard_error_once() {
    let sandbox = sandbox();
    for launcher in ["", "mpirun -n 2"] {
        let outcome = sandbox.run(&format!("{launcher} irc run program.json {FILES}"));
        assert_eq!(
            outcome.stdout, "result: f64[5, 7] from 0.0 to 68.0\n",
            "{outcome}"
        );
        assert_eq!(
            outcome.stderr.matches("note: running on the CPU").count(),
            1,
            "{outcome}"
        );
        assert_result(&sandbox, "out");
    }
}

#[test]
fn each_kind_of_output_is_summarised() {
    let sandbox = Sandbox::new();
    let constant = |name, dtype, value| {
        format!(r#"{{"name": "{name}", "op": "constant", "dtype": "{dtype}", "value": {value}}}"#)
    };
    let nodes = [
        constant("a", "u64", "[18446744073709551615, 3]"),
        constant("b", "i8", "[-128, 5]"),
        constant("c", "bool", "[true, false]"),
        constant("d", "f32", "0.1"),
        constant("e", "f16", r#"[1, "nan", "-inf"]"#),
        constant("f", "f64", "[]"),
    ];
    let outputs = r#"["a", "b", "c", "d", "e", "f"]"#;
    let nodes = nodes.join(",");
    let program = format!(r#"{{"version": 1, "nodes": [{nodes}], "outputs": {outputs}}}"#);
    sandbox.write("p.json", program);
    let wanted = [
        "a: u64[2] from 3 to 18446744073709551615",
        "b: i8[2] from -128 to 5",
        "c: bool[2] from false to true",
        "d: f32[] = 0.1",
        "e: f16[3] from -inf to 1.0, with 1 NaN",
        "f: f64[0] is empty",
    ];
    assert_eq!(
        sandbox.ok("irc run p.json").lines().collect::<Vec<_>>(),
        wanted
    );
}

#[test]
fn wrong_usage_is_status_2_and_is_reported_once() {
    let sandbox = sandbox();
    for line in [
        "irc run",
        "irc run program.json --transport pigeon",
        "irc run program.json --mesh x=0",
        "irc run program.json --mesh x=1,x=2",
        "irc run program.json --threads 0",
        "irc run program.json --checkpoint-memory plenty",
        "irc bench program.json --runs 0",
        "irc compile program.json --emit wasm",
        "mpirun -n 2 irc run program.json --thraeds 2",
    ] {
        let outcome = sandbox.run(line);
        assert!(
            outcome.status.code() == Some(2) && outcome.stderr.matches("error:").count() == 1,
            "{outcome}"
        );
    }
}

#[test]
fn mistakes_are_named_and_leave_no_output() {
    let sandbox = sandbox();
    sandbox.write("typo.json", PROGRAM.replace("roll", "rol"));
    sandbox.write("path.json", PROGRAM.replace("result", "../result"));
    sandbox.write("huge.json", PROGRAM.replace("[5, 7]", "[1048576, 1048576]"));
    let cases: [(&str, &[&str]); 16] = [
        (
            "typo.json -i field=1",
            &["typo.json:3:36", "\"op\": \"rol\"", "did you mean \"roll\""],
        ),
        ("absent.json", &["cannot read absent.json"]),
        ("examples", &["cannot read examples"]),
        ("field.npy", &["holds data, not a program"]),
        ("program.json", &["no value", "--input field=FILE.npy"]),
        (
            "program.json -i feild=field.npy",
            &["\"feild\"\nhelp: did you mean \"field\""],
        ),
        ("program.json -i field=1 -i field=2", &["twice"]),
        ("program.json -i field=", &["no value"]),
        (
            "program.json -i field=1 --mesh z=2",
            &["unknown mesh axis \"z\""],
        ),
        (
            "program.json -i field=1 --mesh x=2000000",
            &["limit", "1048576"],
        ),
        ("program.json -i field=1 --cpu pentium-9", &["pentium-9"]),
        (
            "program.json -i field=1 --mesh x=1 --target cpu --transport mpi-device",
            &["mpi-device"],
        ),
        (
            "program.json -i field=1 --transport mpi",
            &["1 MPI rank", "x=2,y=1", "--mesh auto"],
        ),
        (
            "program.json -i field=1 --plot reslut",
            &["did you mean \"result\""],
        ),
        (
            "path.json -i field=1",
            &["\"../result\" is not a plain file name"],
        ),
        ("huge.json -i field=1", &["TiB of memory"]),
    ];
    for (arguments, words) in cases {
        sandbox.refused(&format!("irc run {arguments} --output-dir out"), words);
        assert!(sandbox.list("out").is_empty() && !sandbox.path("result.npy").exists());
    }
}

#[test]
fn programs_are_read_as_people_save_and_pass_them() {
    let sandbox = sandbox();
    let utf16: Vec<_> = format!("\u{feff}{PROGRAM}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    sandbox.write("utf16.JSON", utf16);
    let crlf = format!("\u{feff}// A title\n{PROGRAM}").replace('\n', "\r\n");
    sandbox.write("my program.txt", crlf);
    for program in ["utf16.JSON", "'my program.txt'", "<(cat program.json)"] {
        sandbox.ok(&format!("irc run {program} {FILES}"));
        assert_result(&sandbox, "out");
    }
}

#[test]
fn stablehlo_is_recognised_with_any_extension() {
    let sandbox = Sandbox::new();
    let text = "module { func.func @main(%x: tensor<3xi32>) -> tensor<3xi32> {
        %y = stablehlo.multiply %x, %x : tensor<3xi32>
        return %y : tensor<3xi32> } }";
    for name in ["square.mlir", "square.txt"] {
        sandbox.write(name, text);
        sandbox.ok(&format!("irc compile {name} --target cpu"));
        for program in [name, "square.ircx"] {
            assert_eq!(
                sandbox.ok(&format!("irc run {program} -i arg0=-7")),
                "result0: i32[3] = 49\n"
            );
        }
    }
}

#[test]
fn names_stay_text_at_every_stage() {
    let sandbox = sandbox();
    let name = r#"θ \"%0\" @{x} \\ */ \u001b[2J"#;
    let program = PROGRAM
        .replace("field", name)
        .replace(r#""x""#, r#""x\" }""#);
    sandbox.write("a \"b\".json", program);
    for stage in [
        "graph", "dot", "schedule", "mlir", "llvm", "asm", "nvvm", "ptx",
    ] {
        let text = sandbox.ok(&format!("irc compile a*.json --emit {stage}"));
        assert!(!text.contains('\u{1b}'), "{stage}");
    }
    assert!(!sandbox.ok("irc explain a*.json").contains('\u{1b}'));
    sandbox.ok("irc compile a*.json --emit ptx -o k.ptx; ptxas -arch sm_80 k.ptx");
    sandbox.ok("irc run a*.json -i field.npy -o out");
    assert_result(&sandbox, "out");
}

#[test]
fn compiling_refuses_a_wrong_destination_or_stage() {
    let sandbox = sandbox();
    sandbox.refused(
        "irc compile program.json --emit graph -o ./program.json",
        &["would destroy"],
    );
    sandbox.refused(
        "irc compile program.json -o absent/p.ircx",
        &["there is no directory absent"],
    );
    sandbox.refused(
        "irc compile program.json --emit ptx --target cpu",
        &["--target cuda"],
    );
    assert_eq!(sandbox.read("program.json"), PROGRAM.as_bytes());
}

#[test]
fn pipes_and_open_files_are_written_to_and_never_replaced() {
    let sandbox = sandbox();
    sandbox.ok("mkfifo pipe.png");
    sandbox
        .ok("irc compile program.json --target cpu -o pipe.png & cat pipe.png > a.ircx; wait $!");
    sandbox.ok("irc compile program.json --target cpu -o /dev/fd/1 > b.ircx; cmp a.ircx b.ircx");
    sandbox.refused(
        "irc run a.ircx -i field=1 --plot pipe.png",
        &["pipe.png", "not a regular file"],
    );
    sandbox.refused("irc compile <(cat program.json)", &["give -o"]);
    sandbox.ok("test -p pipe.png");
}

#[test]
fn opt_names_the_nearest_pass_and_keeps_plan_passes_last() {
    let sandbox = sandbox();
    sandbox.refused(
        "irc opt program.json --passes insert-halo",
        &["did you mean \"insert-halos\""],
    );
    sandbox.refused(
        "irc opt program.json --passes optimize,fuse,simplify",
        &["cannot follow \"fuse\""],
    );
    sandbox.prints(
        "irc opt program.json --passes optimize,fuse,insert-halos",
        "exchange",
    );
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    sandbox().ok("irc compile program.json --emit asm | true");
}

#[test]
fn completions_are_a_script_that_knows_the_options() {
    let script = "irc completions bash > completions; . ./completions
        COMP_WORDS=(irc run --outp); COMP_CWORD=2
        _irc irc --outp run; echo $COMPREPLY";
    assert_eq!(Sandbox::new().ok(script), "--output-dir\n");
}

#[test]
fn the_doctor_says_what_is_missing() {
    let sandbox = Sandbox::new();
    let report = sandbox.ok("irc doctor");
    for line in ["ok       MPI", "ok       cache"] {
        assert!(report.contains(line), "{report}");
    }
    let outcome =
        sandbox.run("irc=$(type -P irc); PATH=/nowhere IRC_CACHE_DIR=/dev/null $irc doctor");
    assert!(outcome.status.success(), "{outcome}");
    for line in ["missing  cache", "missing  launcher", "help: install"] {
        assert!(outcome.stdout.contains(line), "{outcome}");
    }
}
