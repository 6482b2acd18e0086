//! What the Rust API shares with the commands: files of all kinds, the choice of a mesh, the memory
//! check, limits, warnings and kinds of error.

use std::env;
use std::sync::mpsc::channel;

use irc::prelude::*;
use irc::{ErrorKind, Result};

use crate::support::{Launch, ROLE, builder, one_device, two_by_two, values};

/// The squares of a vector that is split over `x`, rolled by one.
const STABLEHLO: &str = r#"module {
  sdy.mesh @mesh = <["x"=2]>
  func.func public @main(%arg0: tensor<4xf64> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
      -> tensor<4xf64> {
    %0 = stablehlo.multiply %arg0, %arg0 : tensor<4xf64>
    %1 = stablehlo.slice %0 [3:4] : (tensor<4xf64>) -> tensor<1xf64>
    %2 = stablehlo.slice %0 [0:3] : (tensor<4xf64>) -> tensor<3xf64>
    %3 = stablehlo.concatenate %1, %2, dim = 0 : (tensor<1xf64>, tensor<3xf64>) -> tensor<4xf64>
    return %3 : tensor<4xf64>
  }
}"#;

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it fails");
    assert!(
        error.kind() == kind && error.message().contains(cause),
        "{:?}: {error}",
        error.kind()
    );
}

/// Steps of diffusion on a periodic grid, which is split over `x` and `y`.
fn diffusion(shape: [usize; 2]) -> Program {
    let step = |u: Array| u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1);
    let advance = two_by_two().jit(move |u: Array| repeat(64, u, |u| 0.25 * step(u)));
    advance
        .trace(ArrayType::new(DType::F64, shape, ["x", "y"]))
        .unwrap()
}

#[test]
fn stablehlo_is_a_function_like_any_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("squares");
    std::fs::write(&path, STABLEHLO).unwrap();
    let compiler = builder().mesh([("x", 3), ("y", 2)]).build().unwrap();
    let u = compiler.array(&[1.0, 2.0, 3.0, 4.0], []).unwrap();

    let results = compiler.load(&path).unwrap().call(&u).unwrap();
    assert_eq!(values(&results[0]), [16.0, 1.0, 4.0, 9.0]);
    assert_eq!(results[0].sharding(), ["x"].into());

    let program = Program::from_stablehlo(STABLEHLO).unwrap();
    assert_eq!(program.mesh(), [("x", 2)]);
    assert_eq!(
        program.inputs(),
        [("arg0", ArrayType::new(DType::F64, [4], ["x"]))]
    );
    let slope = compiler.jit(grad(move |u: Array| program.inline(u)[0].sum()));
    assert_eq!(values(&slope.call(&u).unwrap()), [2.0, 4.0, 6.0, 8.0]);

    let crossed = compiler.with_mesh([("y", 2), ("x", 3)]).unwrap();
    let compiled = crossed.load(&path).unwrap().compile(u.ty());
    fails(compiled, ErrorKind::Invalid, "has other axes");
}

#[test]
fn an_executable_carries_its_program_and_its_mesh() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("squares.ircx");
    let squares = one_device().with_mesh([("x", 1)]).unwrap();
    let squares = squares.jit(|u: Array| (u * u).roll(1, 0).shard(["x"]));
    let traced = squares.trace(ArrayType::new(DType::F64, [4], [])).unwrap();
    for program in [traced, Program::from_stablehlo(STABLEHLO).unwrap()] {
        builder()
            .mesh([("x", 3)])
            .save_executable(&program, &path)
            .unwrap();
        builder()
            .save_executable(&Program::load(&path).unwrap(), &path)
            .unwrap();
        let loaded = Program::load(&path).unwrap();
        assert_eq!(loaded.mesh(), [("x", 3)]);

        let compiler = builder().mesh(loaded.mesh()).build().unwrap();
        let u = compiler.array(&[1.0, 2.0, 3.0, 4.0], []).unwrap();
        let results = compiler.load(&path).unwrap().call(u).unwrap();
        assert_eq!(values(&results[0]), [16.0, 1.0, 4.0, 9.0]);

        let json = path.with_extension("json");
        loaded.save(&json).unwrap();
        for again in [Program::load(&json), Program::from_json(&loaded.to_json())] {
            let again = again.unwrap();
            assert_eq!(again.mesh(), [("x", 3)]);
            let u = compiler.array(&[1.0, 2.0, 3.0, 4.0], []).unwrap();
            let squares = compiler.jit(move |u: Array| again.inline(u)[0]);
            assert_eq!(values(&squares.call(u).unwrap()), [16.0, 1.0, 4.0, 9.0]);
        }

        let misnamed = builder().mesh([("z", 3)]).save_executable(&program, &path);
        fails(misnamed, ErrorKind::Invalid, "unknown mesh axis");
    }
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    fails(Program::load(&path), ErrorKind::Invalid, "damaged");
}

#[test]
fn a_mesh_is_sized_for_the_least_traffic() {
    let sizes = |shape| {
        let mesh = builder().best_mesh(&diffusion(shape), 4).unwrap();
        mesh.into_iter().map(|(_, size)| size).collect::<Vec<_>>()
    };
    assert_eq!(sizes([4096, 64]), [4, 1]);
    assert_eq!(sizes([64, 4096]), [1, 4]);
    fails(
        builder().best_mesh(&diffusion([8, 8]), 0),
        ErrorKind::Invalid,
        "at least 1 device",
    );
}

#[test]
fn a_program_s_mesh_fits_the_devices_at_hand() {
    if env::var_os(ROLE).is_none() {
        #[cfg(feature = "mpi")]
        Launch::ranks(4).tests("fits_the_devices_at_hand");
        return Launch::ALONE.with_gpus().tests("fits_the_devices_at_hand");
    }
    let compiler = builder().mesh_for(&diffusion([64, 4096])).build().unwrap();
    assert_eq!(compiler.mesh(), [("x", 1), ("y", 4)]);
}

#[test]
fn what_cannot_fit_is_refused_before_it_starts() {
    const ELEMENTS: usize = 1 << 44;
    let compiler = one_device();
    let array = compiler.array_from_fn([ELEMENTS], [], |_| -> f64 { unreachable!() });
    fails(array, ErrorKind::OutOfMemory, "the array needs 128.0 TiB");
    let ramp = compiler.jit(|()| Array::iota(DType::F64, [ELEMENTS], 0));
    let ty = ramp
        .compile(())
        .expect("compiling needs none of that memory");
    assert_eq!(ty, ArrayType::new(DType::F64, [ELEMENTS], []));
    for _ in 0..2 {
        fails(
            ramp.call(()),
            ErrorKind::OutOfMemory,
            "the program needs 128.0 TiB",
        );
    }
}

#[test]
fn options_have_the_limits_of_the_commands() {
    use ErrorKind::Invalid;
    fails(builder().threads(0).build(), Invalid, "at least 1");
    fails(builder().cpu("abacus").build(), Invalid, "abacus");
    fails(builder().arch("sm_1").build(), Invalid, "sm_1");
    assert!(
        builder()
            .time_tile(u32::MAX)
            .cpu("native")
            .arch("sm_90")
            .build()
            .is_ok()
    );
}

#[test]
fn a_missing_or_failing_device_is_not_the_program_s_fault() {
    if env::var_os(ROLE).is_none() {
        return Launch::ALONE.tests("a_missing_or_failing_device");
    }
    fails(
        builder().target(Target::Cuda).build(),
        ErrorKind::Device,
        "CUDA driver",
    );
    let program = diffusion([8, 8]);
    fails(
        program.save("/dev/full"),
        ErrorKind::Device,
        "No space left",
    );
    fails(
        program.save("no/such/folder.json"),
        ErrorKind::Invalid,
        "no directory",
    );
    fails(
        Program::load("absent.json"),
        ErrorKind::Invalid,
        "absent.json",
    );
}

#[test]
fn warnings_can_be_collected() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    let (sender, warnings) = channel();
    let compiler = builder()
        .cache_dir(not_a_folder.path())
        .on_warning(move |warning| sender.send(warning).unwrap())
        .build()
        .unwrap();
    let negated = compiler
        .local(0)
        .unwrap()
        .jit(|u: Array| -u)
        .call(1.0)
        .unwrap();
    assert_eq!(values(&negated), [-1.0]);
    let [warning] = &warnings.try_iter().collect::<Vec<_>>()[..] else {
        panic!("there is not just one warning");
    };
    assert!(warning.message().contains("cache"), "{warning}");
}

#[test]
fn trimming_memory_keeps_arrays_and_compiled_code() -> Result<()> {
    let compiler = two_by_two();
    let double = compiler.jit(|u: Array| 2.0 * u);
    let doubled = double.call(compiler.array(&vec![1.0, 2.0], ["x"])?)?;
    compiler.trim_memory()?;
    assert_eq!(values(&double.call(doubled)?), [4.0, 8.0]);
    assert_eq!(compiler.cache_stats().memory_misses, 1);
    Ok(())
}
