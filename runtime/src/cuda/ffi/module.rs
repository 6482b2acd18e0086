//! PTX, compiled by the driver for one GPU.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUjit_option::*};
use irc_ir::{Error, Result};

use super::{Context, Handle, c_text, check, output};

pub struct Module {
    context: Arc<Context>,
    raw: Handle<sys::CUmod_st>,
}

/// A kernel, which keeps its module loaded.
pub struct Function {
    _module: Arc<Module>,
    pub(super) raw: Handle<sys::CUfunc_st>,
}

impl Module {
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Arc<Self>> {
        context.bind()?;
        let ptx = c_string(ptx)?;
        let mut log = vec![0u8; 16 << 10];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        // SAFETY: the text ends in a NUL, and the log has the length given.
        let loaded = output("loading the PTX", |raw| unsafe {
            sys::cuModuleLoadDataEx(
                raw,
                ptx.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        });
        match (loaded, c_text(&log)) {
            (Ok(raw), _) => Ok(Arc::new(Self {
                context: context.clone(),
                raw: Handle(raw),
            })),
            (Err(error), log) if log.is_empty() => Err(error),
            (Err(error), log) => {
                Err(Error::new(format!("{}\n{log}", error.message())).with_kind(error.kind()))
            }
        }
    }

    pub fn function(self: &Arc<Self>, name: &str) -> Result<Function> {
        self.context.bind()?;
        let c_name = c_string(name)?;
        // SAFETY: the module is loaded, and the name ends in a NUL.
        let raw = output(name, |raw| unsafe {
            sys::cuModuleGetFunction(raw, self.raw.0, c_name.as_ptr())
        })?;
        Ok(Function {
            _module: self.clone(),
            raw: Handle(raw),
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.release(|| {
            // SAFETY: the context is current. A fault found here lasts, so the next call reports it
            // again.
            let idle = check("cuCtxSynchronize", unsafe { sys::cuCtxSynchronize() });
            // SAFETY: none of its functions is left, and none is still queued.
            idle.map(|()| unsafe { sys::cuModuleUnload(self.raw.0) })
        });
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::internal("the PTX holds a NUL byte"))
}
