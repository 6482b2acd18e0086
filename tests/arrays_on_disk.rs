//! `.npy` and `.npz` files, as NumPy and others write them.

use std::io::{Cursor, Write};

use irc_ir::{ArrayType, DType, HostArray};
use itertools::iproduct;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::support::Sandbox;
use crate::support::arrays::{random, to_npy};
use crate::support::sample::{FILES, PROGRAM, assert_result, field, sandbox};

/// A file in version 2 or 3 of the format, with no padding.
fn npy(version: u8, descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'shape': {shape}, 'descr': '{descr}', 'fortran_order': {order}}}\n");
    [
        b"\x93NUMPY",
        &[version, 0][..],
        &(header.len() as u32).to_le_bytes(),
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn npz(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in members {
        let options = SimpleFileOptions::default()
            .compression_method(method)
            .large_file(true);
        archive.start_file(name, options).unwrap();
        archive.write_all(contents).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn column_major(array: &HostArray) -> Vec<u8> {
    let reversed = array
        .ty()
        .with_shape(&array.ty().shape.iter().rev().copied().collect::<Vec<_>>());
    let elements = reversed
        .bounds()
        .points()
        .map(|index| array.at(&index.into_iter().rev().collect::<Vec<_>>()));
    HostArray::from_elements(reversed, elements).bytes().into()
}

#[test]
fn every_spelling_of_an_array_gives_the_same_result() {
    let sandbox = sandbox();
    let plain = to_npy(&field(DType::F64));
    let swapped: Vec<_> = field(DType::F32)
        .bytes()
        .chunks(4)
        .flat_map(|word| word.iter().rev().copied())
        .collect();
    let fortran = npy(3, "<f8", true, "(5, 7)", &column_major(&field(DType::F64)));
    let files = [
        npy(2, ">f4", false, "(5L, 7L)", &swapped),
        to_npy(&field(DType::I16)),
        [&plain[..], &plain].concat(),
        npz(
            CompressionMethod::Stored,
            &[("other.npy", b"junk"), ("field.npy", &plain)],
        ),
        npz(CompressionMethod::Deflated, &[("field.npy", &fortran)]),
        // `numpy.savez(file, array)` chooses the name.
        npz(CompressionMethod::Stored, &[("arr_0.npy", &plain)]),
        fortran,
    ];
    for file in files {
        sandbox.write("field.npy", file);
        sandbox.ok(&format!("irc run program.json {FILES} --mesh x=2,y=3"));
        assert_result(&sandbox, "out");
    }
    sandbox.ok("irc run program.json --input field=<(cat field.npy) --output-dir out");
    assert_result(&sandbox, "out");
}

/// The array is larger than the pieces in which files are streamed, and each rank has a part of
/// every plane.
#[test]
fn ranks_read_and_write_their_own_parts() {
    let sandbox = Sandbox::new();
    let array = random(&ArrayType::new(DType::I64, &[3, 601, 1001]), 1);
    let program = r#"{"version": 1, "mesh": {"axes": ["x", "y"], "shape": [2, 2]},
        "nodes": [], "outputs": ["u"],
        "inputs": [{"name": "u", "dtype": "i64", "shape": [3, 601, 1001], "sharding": SHARDING}]}"#;
    let plain = to_npy(&array);
    let fortran = npy(2, "<i8", true, "(3, 601, 1001)", &column_major(&array));
    let archive = npz(CompressionMethod::Stored, &[("u.npy", &plain)]);
    for (sharding, file) in [
        (r#"[null, "y", "x"]"#, &plain),
        (r#"["x", null, "y"]"#, &fortran),
        (r#"["y"]"#, &archive),
    ] {
        sandbox.write("program.json", program.replace("SHARDING", sharding));
        sandbox.write("u", file);
        sandbox.ok("mpirun -n 4 irc run program.json --input u=u --output-dir out");
        assert!(sandbox.read("out/u.npy") == plain, "{sharding}");
    }
}

#[test]
fn every_dtype_passes_through_unchanged() {
    let sandbox = Sandbox::new();
    let mut inputs = Vec::new();
    let mut members = Vec::new();
    for (dtype, shape) in iproduct!(DType::ALL, [&[][..], &[0, 2], &[3, 2]]) {
        let name = format!("{dtype}_{}", shape.iter().sum::<i64>());
        inputs.push(serde_json::json!({"name": name, "dtype": dtype.name(), "shape": shape}));
        members.push((
            format!("{name}.npy"),
            to_npy(&random(&ArrayType::new(dtype, shape), 2)),
        ));
    }
    let outputs: Vec<_> = inputs.iter().map(|input| &input["name"]).collect();
    sandbox.write(
        "p.json",
        serde_json::json!({"version": 1, "inputs": inputs, "nodes": [], "outputs": outputs})
            .to_string(),
    );
    let borrowed: Vec<_> = members
        .iter()
        .map(|(name, file)| (name.as_str(), &file[..]))
        .collect();
    sandbox.write("all.npz", npz(CompressionMethod::Deflated, &borrowed));
    sandbox.ok("irc run p.json --input all.npz --output-dir out");
    for (name, file) in &members {
        assert_eq!(sandbox.read(&format!("out/{name}")), *file, "{name}");
    }
}

#[test]
fn a_conversion_that_may_lose_needs_leave() {
    let sandbox = sandbox();
    sandbox.write("field.npy", to_npy(&field(DType::I64)));
    sandbox.refused(
        &format!("irc run program.json {FILES}"),
        &["input \"field\"", "i64", "f64", "--cast"],
    );
    sandbox.ok(&format!("irc run program.json {FILES} --cast"));
    assert_result(&sandbox, "out");
    sandbox.write("whole.json", PROGRAM.replace("f64", "i32"));
    sandbox.refused(
        "irc run whole.json --input field=0.5",
        &["0.5 does not fit i32"],
    );
}

#[test]
fn wrong_files_are_refused_with_their_cause() {
    let sandbox = sandbox();
    let array = field(DType::F64);
    let plain = to_npy(&array);
    let mut flipped = npz(CompressionMethod::Stored, &[("field.npy", &to_npy(&array))]);
    flipped[300] ^= 1;
    let cases = [
        (Vec::new(), "not an .npy or .npz file"),
        (b"1,2,3\n4,5,6\n".into(), "not an .npy or .npz file"),
        (plain[..40].into(), "ends within its header"),
        (plain[..plain.len() - 1].into(), "cut short"),
        (npy(2, "<f8", false, "(7, 5)", array.bytes()), "transposing"),
        (
            npy(2, "<c32", false, "(5, 7)", array.bytes()),
            "extended precision",
        ),
        (
            npy(2, "<f8", false, "(50000000, 70000000)", array.bytes()),
            "cut short",
        ),
        (
            npz(
                CompressionMethod::Stored,
                &[("u.npy", &plain), ("v.npy", &plain)],
            ),
            r#"only ["u", "v"]"#,
        ),
        (flipped[..200].into(), "cannot read the archive"),
        (flipped, "checksum"),
    ];
    for (file, cause) in cases {
        sandbox.write("field.npy", file);
        sandbox.refused(
            &format!("irc run program.json {FILES}"),
            &["field.npy", cause],
        );
        assert!(sandbox.list("out").is_empty());
    }
}
