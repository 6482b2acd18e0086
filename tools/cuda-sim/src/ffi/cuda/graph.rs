//! Graphs of launches.

use std::ffi::{c_uint, c_void};

use super::module::read_arguments;
use crate::driver::{Handle, StreamHandle};
use crate::error::{bail, ensure};
use crate::exec::Launch;
use crate::ffi::{Out, put};

/// `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
struct KernelNode {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    arguments: *const *const c_void,
    extra: *const c_void,
}

export! { driver;
    fn cuGraphCreate(out: Out<Handle>, _flags: c_uint) {
        put(out, driver.create_graph())
    }

    fn cuGraphAddKernelNode(
        out: Out<Handle>,
        graph: Handle,
        after: *const Handle,
        count: usize,
        node: Option<&KernelNode>,
    ) {
        let Some(&KernelNode {
            function,
            grid,
            block,
            dynamic_shared,
            arguments,
            extra,
        }) = node
        else {
            bail!(InvalidValue, "the node is null")
        };
        ensure!(
            extra.is_null(),
            NotSupported,
            "arguments in `extra` are not simulated"
        );
        ensure!(
            after.is_null() == (count == 0),
            InvalidValue,
            "the dependencies do not match their count"
        );
        let kernel = driver.kernel(function)?;
        // SAFETY: the caller gives a pointer for each of the kernel's parameters.
        let arguments = unsafe { read_arguments(&kernel, arguments) }?;
        let after = match count {
            0 => &[],
            // SAFETY: the caller gives that many nodes.
            _ => unsafe { std::slice::from_raw_parts(after, count) },
        };
        let launch = Launch {
            kernel,
            grid,
            block,
            dynamic_shared: dynamic_shared as usize,
            arguments,
        };
        put(out, driver.add_launch(graph, after, function, launch)?)
    }

    fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, _flags: u64) {
        put(out, driver.instantiate(graph)?)
    }

    fn cuGraphUpload(executable: Handle, stream: StreamHandle) {
        driver.upload_graph(executable, stream)
    }

    fn cuGraphLaunch(executable: Handle, stream: StreamHandle) {
        driver.launch_graph(executable, stream)
    }

    fn cuGraphExecDestroy(executable: Handle) {
        driver.destroy_executable(executable)
    }

    fn cuGraphDestroy(graph: Handle) {
        driver.destroy_graph(graph)
    }
}
