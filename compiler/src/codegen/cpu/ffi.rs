//! The calls into LLVM and the dynamic loader that melior lacks. Each handle is owned by a type that frees it.

use std::ffi::{CStr, CString, c_char};
use std::sync::Once;
use std::{ptr, slice};

use irc_ir::{Error, Result, bail};
use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::target::{LLVMDisposeTargetData, LLVMSetModuleDataLayout};
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::{LLVMCreatePassBuilderOptions, LLVMDisposePassBuilderOptions, LLVMRunPasses};
use llvm_sys::{LLVMContext, LLVMModule};
use melior::ir::Module;

use super::CpuOptions;

/// An LLVM object, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: each `Owned` is made from a fresh object and its own destructor.
            unsafe { self.1(self.0) }
        }
    }
}

/// Copies and frees a string.
///
/// # Safety
/// `message` is null, or a string that LLVM has just handed over.
unsafe fn take(message: *mut c_char) -> String {
    let message = Owned(message, LLVMDisposeMessage);
    // SAFETY: LLVM's strings end with a NUL.
    if message.0.is_null() { String::new() } else { unsafe { CStr::from_ptr(message.0) }.to_string_lossy().into() }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new(format!("{text:?} contains a NUL")))
}

/// The host's target triple. Its back end is registered by the time that this returns.
pub(super) fn triple() -> String {
    static REGISTERED: Once = Once::new();
    // SAFETY: these only add to LLVM's table of targets, on one thread.
    REGISTERED.call_once(|| unsafe {
        use llvm_sys::target::*;
        #[cfg(target_arch = "x86_64")]
        let steps = [
            LLVMInitializeX86TargetInfo,
            LLVMInitializeX86Target,
            LLVMInitializeX86TargetMC,
            LLVMInitializeX86AsmPrinter,
        ];
        #[cfg(target_arch = "aarch64")]
        let steps = [
            LLVMInitializeAArch64TargetInfo,
            LLVMInitializeAArch64Target,
            LLVMInitializeAArch64TargetMC,
            LLVMInitializeAArch64AsmPrinter,
        ];
        steps.into_iter().for_each(|step| step());
    });
    // SAFETY: the string is ours.
    unsafe { take(LLVMGetDefaultTargetTriple()) }
}

/// The host's name, and its features with commas between them.
pub(super) fn host_cpu() -> (String, String) {
    // SAFETY: both strings are ours.
    unsafe { (take(LLVMGetHostCPUName()), take(LLVMGetHostCPUFeatures())) }
}

fn target_machine(triple: &CStr, options: &CpuOptions) -> Result<Owned<LLVMOpaqueTargetMachine>> {
    let (cpu, features) = (c_string(&options.cpu)?, c_string(&options.features.join(","))?);
    let (mut target, mut message) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the pointers are valid for the call.
    if unsafe { LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, &mut message) } != 0 {
        // SAFETY: the failed call left its message.
        bail!("LLVM cannot compile for this machine: {}", unsafe { take(message) });
    }
    let (level, relocation) = (LLVMCodeGenOptLevel::LLVMCodeGenLevelLess, LLVMRelocMode::LLVMRelocPIC);
    let model = LLVMCodeModel::LLVMCodeModelSmall;
    // SAFETY: `target` was found above, and LLVM copies the strings.
    let machine = unsafe {
        LLVMCreateTargetMachine(target, triple.as_ptr(), cpu.as_ptr(), features.as_ptr(), level, relocation, model)
    };
    Ok(Owned(machine, LLVMDisposeTargetMachine))
}

pub(super) enum Output {
    Object,
    Assembly,
}

/// A module of LLVM IR, and the machine that it is for.
pub(super) struct Unit {
    module: Owned<LLVMModule>,
    machine: Owned<LLVMOpaqueTargetMachine>,
    /// Last, so that it outlives the module.
    _context: Owned<LLVMContext>,
}

impl Unit {
    /// From MLIR's `llvm` dialect. `None` if MLIR has reported an error.
    pub fn translate(module: &Module, options: &CpuOptions) -> Result<Option<Self>> {
        let triple = c_string(&triple())?;
        let machine = target_machine(&triple, options)?;
        // SAFETY: it has no precondition.
        let context = Owned(unsafe { LLVMContextCreate() }, LLVMContextDispose);
        // SAFETY: both handles are live, and mlir-sys and llvm-sys bind the same library.
        let raw = unsafe { mlir_sys::mlirTranslateModuleToLLVMIR(module.as_operation().to_raw(), context.0.cast()) };
        if raw.is_null() {
            return Ok(None);
        }
        let module = Owned(raw.cast(), LLVMDisposeModule);
        // SAFETY: the handles are live, and the module copies what it is given.
        unsafe {
            let layout = Owned(LLVMCreateTargetDataLayout(machine.0), LLVMDisposeTargetData);
            LLVMSetModuleDataLayout(module.0, layout.0);
            LLVMSetTarget(module.0, triple.as_ptr());
        }
        Ok(Some(Self { module, machine, _context: context }))
    }

    /// Runs a pipeline that is written as for `opt`.
    pub fn optimize(&self, pipeline: &str) -> Result<()> {
        let pipeline = c_string(&pipeline.replace(' ', ""))?;
        // SAFETY: it has no precondition.
        let options = Owned(unsafe { LLVMCreatePassBuilderOptions() }, LLVMDisposePassBuilderOptions);
        // SAFETY: the handles are live, and a `Unit` stays on one thread.
        let error = unsafe { LLVMRunPasses(self.module.0, pipeline.as_ptr(), self.machine.0, options.0) };
        if !error.is_null() {
            // SAFETY: this consumes the error, once.
            let message = Owned(unsafe { LLVMGetErrorMessage(error) }, LLVMDisposeErrorMessage);
            // SAFETY: the message is a live C string.
            bail!("an LLVM pass failed: {}", unsafe { CStr::from_ptr(message.0) }.to_string_lossy());
        }
        Ok(())
    }

    pub fn text(&self) -> String {
        // SAFETY: the module is live, and the string is ours.
        unsafe { take(LLVMPrintModuleToString(self.module.0)) }
    }

    pub fn generate(self, output: Output) -> Result<Vec<u8>> {
        let kind = match output {
            Output::Object => LLVMCodeGenFileType::LLVMObjectFile,
            Output::Assembly => LLVMCodeGenFileType::LLVMAssemblyFile,
        };
        let (mut buffer, mut message) = (Owned(ptr::null_mut(), LLVMDisposeMemoryBuffer), ptr::null_mut());
        // SAFETY: the handles are live, and the results' places are valid.
        if unsafe {
            LLVMTargetMachineEmitToMemoryBuffer(self.machine.0, self.module.0, kind, &mut message, &mut buffer.0)
        } != 0
        {
            // SAFETY: the failed call left its message.
            bail!("LLVM could not generate code: {}", unsafe { take(message) });
        }
        // SAFETY: the buffer holds that many bytes until it is dropped, after the copy.
        Ok(unsafe { slice::from_raw_parts(LLVMGetBufferStart(buffer.0).cast(), LLVMGetBufferSize(buffer.0)) }.to_vec())
    }
}

/// A part of the C library, opened only to see what it defines.
pub(super) struct SystemLibrary(libloading::Library);

impl SystemLibrary {
    pub fn open(file: &str) -> Option<Self> {
        // SAFETY: the C library's initialisers are safe to run at any time.
        unsafe { libloading::Library::new(file) }.ok().map(Self)
    }

    pub fn defines(&self, symbol: &str) -> bool {
        // SAFETY: the address is never used.
        unsafe { self.0.get::<*const ()>(symbol) }.is_ok()
    }
}
