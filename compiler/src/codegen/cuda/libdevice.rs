//! NVIDIA's maths library, whose bitcode is linked into the kernels that call it.

use std::env;
use std::path::{Path, PathBuf};

use irc_ir::{Error, Result, ScalarOp, ensure};
use itertools::chain;

use crate::codegen::arithmetic::Maths;
use crate::codegen::llvm::Unit;
use crate::codegen::mlir::Val;

const VARIABLE: &str = "IRC_LIBDEVICE";
const IN_TOOLKIT: &str = "nvvm/libdevice/libdevice.10.bc";
const PREFIX: &str = "__nv_";

/// MLIR sends these to libdevice too, but each is one exact instruction. Without them most programs
/// need no library, and `sqrtf` there is only approximate.
const INSTRUCTIONS: [(&str, &str); 7] = [
    ("sqrt", "sqrt"),
    ("fma", "fma"),
    ("fabs", "fabs"),
    ("copysign", "copysign"),
    ("floor", "floor"),
    ("ceil", "ceil"),
    ("rint", "roundeven"),
];

/// Emits the ops that MLIR turns into calls of the library.
pub(super) struct Libdevice;

impl Maths for Libdevice {
    fn call<'b>(&self, op: ScalarOp, args: &[Val<'b>]) -> Val<'b> {
        let name = match op {
            ScalarOp::Rem => "arith.remf".into(),
            ScalarOp::Pow => "math.powf".into(),
            _ => format!("math.{op}"),
        };
        args[0].map(&name, &args[1..])
    }

    fn converts_f16(&self) -> bool {
        true
    }
}

/// Defines the functions that the kernels call.
pub(super) fn link(unit: &Unit) -> Result<()> {
    for (function, intrinsic) in INSTRUCTIONS {
        unit.redirect(
            &format!("{PREFIX}{function}f"),
            &format!("llvm.{intrinsic}.f32"),
        )?;
        unit.redirect(
            &format!("{PREFIX}{function}"),
            &format!("llvm.{intrinsic}.f64"),
        )?;
    }
    let Some(function) = unit
        .undefined()
        .into_iter()
        .find(|name| name.starts_with(PREFIX))
    else {
        return Ok(());
    };
    let path = find_libdevice()
        .map_err(|error| error.context(format!("`{}` on a GPU", &function[PREFIX.len()..])))?;
    let bitcode = std::fs::read(&path)
        .map_err(|error| Error::device(format!("cannot read {}: {error}", path.display())))?;
    let is_linked = unit.link_library(&bitcode)
        && !unit.undefined().iter().any(|name| name.starts_with(PREFIX));
    ensure!(is_linked, "{} is not NVIDIA's libdevice", path.display());
    Ok(())
}

/// The bitcode that kernels would be linked with, if there is any.
pub(crate) fn libdevice_contents() -> Option<Vec<u8>> {
    std::fs::read(find_libdevice().ok()?).ok()
}

/// Where NVIDIA's maths library is. Only programs that call a maths function need it.
pub fn find_libdevice() -> Result<PathBuf> {
    if let Some(path) = env::var_os(VARIABLE).map(PathBuf::from) {
        ensure!(
            path.is_file(),
            "{VARIABLE} names {}, which is not a file",
            path.display()
        );
        return Ok(path);
    }
    let named =
        |names: [&'static str; 2]| names.into_iter().filter_map(env::var_os).map(PathBuf::from);
    let toolkits = chain(
        named(["CUDA_HOME", "CUDA_PATH"]),
        ["/usr/local/cuda", "/usr/lib/cuda", "/opt/cuda"].map(Into::into),
    );
    let executable = env::current_exe().unwrap_or_default();
    let checkouts = executable
        .ancestors()
        .chain(Path::new(env!("CARGO_MANIFEST_DIR")).parent());
    let pythons = chain(
        named(["VIRTUAL_ENV", "CONDA_PREFIX"]),
        env::home_dir().map(|home| home.join(".local")),
    );
    let packages = pythons.flat_map(|prefix| {
        prefix
            .join("lib")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
    });
    let packages = chain(
        checkouts.map(|it| it.join(".tools/wheels")),
        packages.map(|it| it.path().join("site-packages")),
    );
    let wheels = packages
        .flat_map(|folder| ["nvidia/cuda_nvcc", "nvidia/cu13"].map(|wheel| folder.join(wheel)));
    let mut candidates = chain(toolkits, wheels).map(|root| root.join(IN_TOOLKIT));
    candidates.find(|path| path.is_file()).ok_or_else(|| {
        Error::device("NVIDIA's libdevice.10.bc was not found").with_help(format!(
            "run `pip install nvidia-cuda-nvcc-cu12`, or set CUDA_HOME to a CUDA toolkit or \
             {VARIABLE} to the file"
        ))
    })
}
