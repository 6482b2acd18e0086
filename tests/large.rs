//! Indices and byte counts that do not fit in 32 bits.

use std::fs::File;
use std::os::unix::fs::FileExt;

use irc_ir::{ArrayType, DType};
use irc_runtime::npy::encode_header;

use crate::support::Sandbox;

/// The indices are never stored, so this takes no memory.
#[test]
fn indices_pass_2_to_the_32() {
    let sandbox = Sandbox::new();
    let count = (1u128 << 32) + 5;
    let program = r#"{"version": 1, "mesh": {"axes": ["x"], "shape": [3]}, "nodes": [
        {"name": "all", "op": "iota", "dtype": "u64", "shape": [COUNT]},
        {"name": "split", "op": "shard", "args": ["all"], "sharding": ["x"]},
        {"name": "total", "op": "sum", "args": ["split"]}],
        "outputs": ["total"]}"#;
    sandbox.write("program.json", program.replace("COUNT", &count.to_string()));
    for mesh in ["x=1", "x=3"] {
        let printed = sandbox.ok(&format!("irc run program.json --mesh {mesh}"));
        assert_eq!(
            printed,
            format!("total: u64[] = {}\n", count * (count - 1) / 2)
        );
    }
}

/// One shard, and both files, have more than 2³¹ elements and bytes.
#[test]
fn an_array_of_over_2_gib_is_read_computed_and_written() {
    const LENGTH: u64 = (1 << 31) + 4099;
    let sandbox = Sandbox::new();
    let header = encode_header(&ArrayType::new(DType::U8, &[LENGTH as i64]));
    let program = r#"{"version": 1, "outputs": ["raised", "picked"],
        "inputs": [{"name": "u", "dtype": "u8", "shape": [LENGTH]},
                   {"name": "at", "dtype": "i64", "shape": []}],
        "nodes": [{"name": "picked", "op": "dynamic_slice", "args": ["u", "at"], "sizes": [1]},
                  {"name": "raised", "op": "add", "args": ["u", 1]}]}"#;
    sandbox.write(
        "program.json",
        program.replace("LENGTH", &LENGTH.to_string()),
    );
    let input = File::create(sandbox.path("u.npy")).unwrap();
    let start = header.len() as u64;
    let marks = [
        (0, 10),
        ((1 << 31) - 1, 20),
        (1 << 31, 30),
        (LENGTH - 1, 40),
    ];
    input.write_all_at(&header, 0).unwrap();
    for (index, value) in marks {
        input.write_all_at(&[value], start + index).unwrap();
    }

    let last = LENGTH - 1;
    let printed = sandbox.ok(&format!(
        "irc run program.json -i u=u.npy -i at={last} -o out"
    ));
    let wanted = format!("raised: u8[{LENGTH}] from 1 to 41\npicked: u8[1] = 40\n");
    assert_eq!(printed, wanted);
    let output = File::open(sandbox.path("out/raised.npy")).unwrap();
    let mut found = [0];
    assert_eq!(output.metadata().unwrap().len(), start + LENGTH);
    for (index, value) in marks {
        output.read_exact_at(&mut found, start + index).unwrap();
        assert_eq!(found, [value + 1]);
    }
}
