//! Modules, their kernels, and the checks on a launch.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::device::{DEFAULT_SHARED, MAX_BLOCK, MAX_GRID, MAX_THREADS};
use super::work::Work;
use super::{Driver, Handle, StreamHandle};
use crate::decode::decode;
use crate::error::{Result, bail, ensure};
use crate::exec::{Launch, little_endian};
use crate::kernel::Kernel;
use crate::ptx::{self, Space};

pub(super) struct Module {
    device: usize,
    /// The addresses of its `.global` and `.const` variables.
    variables: Vec<u64>,
    functions: FxHashMap<String, Handle>,
}

pub(super) struct Function {
    device: usize,
    kernel: Arc<Kernel>,
    max_dynamic_shared: usize,
}

/// The one `CUfunction_attribute` that changes what a launch may do.
const MAX_DYNAMIC_SHARED: u32 = 8;

impl Driver {
    pub fn load_module(&mut self, text: &str) -> Result<Handle> {
        let device = self.current_device()?;
        let source = ptx::parse(text)?;
        let version = source.version;
        let newest = self.config.newest_ptx();
        let target = source.target;
        let capability = self.config.capability;
        ensure!(
            version <= newest,
            UnsupportedPtxVersion,
            "the PTX has version {version:?}, and the driver takes {newest:?}"
        );
        ensure!(
            target <= capability,
            InvalidPtx,
            "the PTX is for sm_{target}, and the GPU is sm_{capability}"
        );
        let handle = self.new_handle();
        self.modules.0.insert(
            handle,
            Module {
                device,
                variables: Vec::new(),
                functions: FxHashMap::default(),
            },
        );
        self.populate(handle, device, &source)
            .or_else(|error| self.unload_module(handle).and(Err(error)))?;
        Ok(handle)
    }

    fn populate(&mut self, module: Handle, device: usize, source: &ptx::Module) -> Result {
        let mut addresses = FxHashMap::default();
        for variable in source
            .variables
            .iter()
            .filter(|variable| matches!(variable.space, Space::Global | Space::Const))
        {
            let address = self.allocate(variable.size.max(1))?;
            self.modules.get(module)?.variables.push(address);
            // New storage is not zero when the host may see it.
            let bytes = self
                .memory
                .find(address, variable.size)?
                .write(address, variable.size);
            bytes.fill(0);
            bytes[..variable.initial.len()].copy_from_slice(&variable.initial);
            addresses.insert(variable.name, address);
        }
        for entry in source
            .functions
            .iter()
            .filter(|function| function.is_kernel)
        {
            let kernel = Arc::new(decode(source, &addresses, entry)?);
            let handle = self.new_handle();
            let function = Function {
                device,
                max_dynamic_shared: DEFAULT_SHARED - kernel.shared.size,
                kernel,
            };
            self.functions.0.insert(handle, function);
            let by_name = &mut self.modules.get(module)?.functions;
            by_name.insert(entry.name.to_owned(), handle);
        }
        Ok(())
    }

    pub fn unload_module(&mut self, handle: Handle) -> Result {
        let module = self.modules.get(handle)?;
        module
            .functions
            .values()
            .try_for_each(|&function| self.functions.remove(function))?;
        module
            .variables
            .iter()
            .try_for_each(|&address| self.memory.remove(address))?;
        self.modules.remove(handle)
    }

    /// Leaves their variables to be freed with the rest of the device's memory.
    pub(super) fn unload_modules(&mut self, device: usize) {
        self.modules.0.retain(|_, module| module.device != device);
        self.functions
            .0
            .retain(|_, function| function.device != device);
    }

    pub fn function(&mut self, module: Handle, name: &str) -> Result<Handle> {
        let Some(&function) = self.modules.get(module)?.functions.get(name) else {
            bail!(NotFound, "there is no kernel `{name}`")
        };
        Ok(function)
    }

    pub fn kernel(&mut self, function: Handle) -> Result<Arc<Kernel>> {
        Ok(Arc::clone(&self.functions.get(function)?.kernel))
    }

    /// By the numbers of `CUfunction_attribute`.
    pub fn function_attribute(&mut self, function: Handle, attribute: u32) -> Result<usize> {
        let Function {
            kernel,
            max_dynamic_shared,
            ..
        } = self.functions.get(function)?;
        Ok(match attribute {
            0 => max_threads(kernel) as usize,
            1 => kernel.shared.size,
            3 => kernel.local.size,
            MAX_DYNAMIC_SHARED => *max_dynamic_shared,
            _ => bail!(
                InvalidValue,
                "function attribute {attribute} is not simulated"
            ),
        })
    }

    pub fn set_function_attribute(
        &mut self,
        function: Handle,
        attribute: u32,
        value: i32,
    ) -> Result {
        let function = self.functions.get(function)?;
        match attribute {
            MAX_DYNAMIC_SHARED => {
                let room = self.config.shared_ceiling() - function.kernel.shared.size;
                ensure!(
                    (0..=room as i32).contains(&value),
                    InvalidValue,
                    "there is room for {room} bytes, not {value}"
                );
                function.max_dynamic_shared = value as usize;
            }
            // The preferred carve-out is a hint.
            9 => {}
            _ => bail!(InvalidValue, "function attribute {attribute} cannot be set"),
        }
        Ok(())
    }

    pub fn launch(&mut self, function: Handle, launch: Launch, stream: StreamHandle) -> Result {
        let current = self.own_stream(stream)?;
        let work = self.checked_launch(current, function, launch)?;
        self.submit(stream, work)
    }

    pub(super) fn checked_launch(
        &mut self,
        current: usize,
        function: Handle,
        launch: Launch,
    ) -> Result<Work> {
        let &mut Function {
            device,
            max_dynamic_shared,
            ..
        } = self.functions.get(function)?;
        ensure!(
            device == current,
            InvalidHandle,
            "its module is GPU {device}'s, but GPU {current} is current"
        );
        check_limits(&launch, max_dynamic_shared)?;
        for slot in launch
            .kernel
            .pointers
            .iter()
            .map(|&index| &launch.kernel.parameters.slots[index])
        {
            let pointer = little_endian(&launch.arguments[slot.offset..][..slot.size.min(8)]);
            let is_valid = pointer == 0 || self.memory.find(pointer, 0).is_ok();
            ensure!(
                is_valid,
                InvalidValue,
                "parameter mismatch: `{}` is a pointer, and {pointer:#x} is in no allocation",
                slot.name
            );
        }
        Ok(Work::Launch { function, launch })
    }
}

fn max_threads(kernel: &Kernel) -> u32 {
    let declared = kernel.required_block.or(kernel.max_block);
    declared.map_or(MAX_THREADS, |block| {
        block
            .into_iter()
            .fold(1, u32::saturating_mul)
            .min(MAX_THREADS)
    })
}

fn check_limits(
    &Launch {
        ref kernel,
        grid,
        block,
        dynamic_shared,
        ..
    }: &Launch,
    max_dynamic_shared: usize,
) -> Result {
    for (what, extents, limits) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
        let fits = extents
            .iter()
            .zip(limits)
            .all(|(extent, limit)| (1..=limit).contains(extent));
        ensure!(
            fits,
            InvalidValue,
            "the {what} {extents:?} is empty or over the limit {limits:?}"
        );
    }
    let limit = max_threads(kernel);
    ensure!(
        block.iter().product::<u32>() <= limit,
        InvalidValue,
        "the block {block:?} is over the limit of {limit} threads"
    );
    if let Some(required) = kernel.required_block {
        ensure!(
            block == required,
            InvalidValue,
            "the block {block:?} is not the required {required:?}"
        );
    }
    let limit = max_dynamic_shared;
    ensure!(
        dynamic_shared <= limit,
        InvalidValue,
        "{dynamic_shared} bytes of shared memory are over the limit of {limit}"
    );
    Ok(())
}
