//! Makes PTX as the simulator will meet it: from CUDA C by NVRTC, and from LLVM IR with libdevice
//! by `llc`.

use std::path::{Path, PathBuf};
use std::process::Command;

pub fn wheels() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/wheels/nvidia")
}

fn installed(path: &str) -> PathBuf {
    let path = wheels().join(path);
    assert!(
        path.exists(),
        "{} is missing: `make test` installs NVIDIA's wheels",
        path.display()
    );
    path
}

/// `KERNEL` declares a kernel whose name is not mangled, and `I` is a thread's index along x in the
/// grid.
pub fn cuda_c(source: &str) -> String {
    let prelude = "#define KERNEL extern \"C\" __global__ void\n\
                   #define I (blockIdx.x * blockDim.x + threadIdx.x)\n";
    crate::ffi::nvrtc(
        &installed("cuda_nvrtc/lib/libnvrtc.so.12"),
        &format!("{prelude}{source}"),
    )
}

pub fn llvm_ir(source: &str, chip: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let run = |tool: &str, arguments: &[&str]| {
        let tool = Path::new(env!("LLVM_SYS_221_PREFIX"))
            .join("bin")
            .join(tool);
        let output = Command::new(tool)
            .args(arguments)
            .current_dir(&folder)
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{stderr}");
    };
    let module = format!("target triple = \"nvptx64-nvidia-cuda\"\n{source}");
    std::fs::write(folder.path().join("in.ll"), module).unwrap();
    let libdevice = installed("cuda_nvcc/nvvm/libdevice/libdevice.10.bc");
    let chip = format!("-mcpu={chip}");
    run(
        "llvm-link",
        &[
            "in.ll",
            "--only-needed",
            "--internalize",
            libdevice.to_str().unwrap(),
            "-o",
            "linked.bc",
        ],
    );
    run("opt", &["-O3", &chip, "linked.bc", "-o", "optimised.bc"]);
    run("llc", &["-O3", &chip, "optimised.bc", "-o", "out.ptx"]);
    std::fs::read_to_string(folder.path().join("out.ptx")).unwrap()
}

/// A kernel `k` with the given body, which finds its one argument in `%out`.
pub fn ptx(body: &str) -> String {
    format!(
        ".version 7.8\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 out) {{\n\
         .reg .b64 %out, %d<4>; .reg .b32 %r<4>; .reg .b16 %h<4>; .reg .pred %p<4>;\n\
         ld.param.u64 %out, [out];\n{body}\nret;\n}}"
    )
}
