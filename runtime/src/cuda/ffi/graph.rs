//! Graphs, built node by node. Capturing a stream would break if another thread waited for the GPU
//! meanwhile.

use std::sync::Arc;

use cudarc::driver::sys;
use irc_ir::Result;

use super::{Context, Handle, Launch, Stream, check, output};

/// Launches that the driver has prepared as a whole.
pub struct Graph {
    context: Arc<Context>,
    raw: Handle<sys::CUgraphExec_st>,
}

impl Graph {
    /// Each launch follows the one before. Their module must stay loaded for as long as the graph
    /// is launched.
    pub fn chain<'a>(
        stream: &Stream,
        mut launches: impl Iterator<Item = Launch<'a>>,
    ) -> Result<Self> {
        stream.context.bind()?;
        // SAFETY: the context is current.
        let plan = output("cuGraphCreate", |plan| unsafe {
            sys::cuGraphCreate(plan, 0)
        })?;
        let add = |last: Option<sys::CUgraphNode>, launch: Launch| {
            let mut params = launch.params();
            let node = sys::CUDA_KERNEL_NODE_PARAMS {
                func: launch.function.raw.0,
                gridDimX: launch.grid.blocks[0],
                gridDimY: launch.grid.blocks[1],
                gridDimZ: 1,
                blockDimX: launch.grid.threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                kernelParams: params.as_mut_ptr(),
                extra: std::ptr::null_mut(),
            };
            let after = last.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
            // SAFETY: the driver copies the parameters, as for a launch, and `after` is null or one
            // node of the graph.
            let add = |added| unsafe {
                sys::cuGraphAddKernelNode(added, plan, after, last.is_some().into(), &node)
            };
            output("cuGraphAddKernelNode", add).map(Some)
        };
        let raw = launches.try_fold(None, add).and_then(|_| {
            // SAFETY: the graph is alive.
            output("cuGraphInstantiate", |raw| unsafe {
                sys::cuGraphInstantiateWithFlags(raw, plan, 0)
            })
        });
        // SAFETY: what was instantiated does not depend on it.
        unsafe { sys::cuGraphDestroy(plan) };
        Ok(Self {
            context: stream.context.clone(),
            raw: Handle(raw?),
        })
    }

    pub fn launch(&self, stream: &Stream) -> Result<()> {
        let stream = stream.bound()?;
        // SAFETY: both are alive.
        check("cuGraphLaunch", unsafe {
            sys::cuGraphLaunch(self.raw.0, stream)
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is alive; the driver lets any launch of it finish.
        self.context
            .release(|| unsafe { sys::cuGraphExecDestroy(self.raw.0) });
    }
}
