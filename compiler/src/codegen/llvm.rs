//! The calls into LLVM that melior lacks. Each handle is owned by a type that frees it.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Once;
use std::{iter, ptr, slice};

use irc_ir::{Error, Result, bail};
use irc_passes::timing::{LINKING, LLVM, timed};
use llvm_sys::bit_reader::LLVMGetBitcodeModuleInContext2;
use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::{LLVMDiagnosticInfoRef, LLVMValueRef};
use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target::{LLVMDisposeTargetData, LLVMSetModuleDataLayout};
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::{
    LLVMCreatePassBuilderOptions, LLVMDisposePassBuilderOptions, LLVMRunPasses,
};
use llvm_sys::{LLVMContext, LLVMLinkage, LLVMModule};
use melior::ir::Operation;
use melior::ir::operation::OperationLike;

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
    if message.0.is_null() {
        return String::new();
    }
    // SAFETY: LLVM's strings end with a NUL.
    let text = unsafe { CStr::from_ptr(message.0) };
    text.to_string_lossy().into()
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new(format!("{text:?} contains a NUL")))
}

/// The host's target triple. Its back end and NVPTX are registered by the time that this returns.
pub(super) fn triple() -> String {
    static REGISTERED: Once = Once::new();
    // SAFETY: these only set an option and add to LLVM's table of targets, on one thread. The
    // arguments are as many as their count, and end with NULs.
    REGISTERED.call_once(|| unsafe {
        use llvm_sys::target::*;
        // Shrink-wrapping may move a [probe](Unit::probe_stacks) to where its register is in use.
        let arguments = [c"irc", c"-enable-shrink-wrap=false"].map(CStr::as_ptr);
        LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr());
        #[cfg(target_arch = "x86_64")]
        let host = [
            LLVMInitializeX86TargetInfo,
            LLVMInitializeX86Target,
            LLVMInitializeX86TargetMC,
            LLVMInitializeX86AsmPrinter,
        ];
        #[cfg(target_arch = "aarch64")]
        let host = [
            LLVMInitializeAArch64TargetInfo,
            LLVMInitializeAArch64Target,
            LLVMInitializeAArch64TargetMC,
            LLVMInitializeAArch64AsmPrinter,
        ];
        let gpu = [
            LLVMInitializeNVPTXTargetInfo,
            LLVMInitializeNVPTXTarget,
            LLVMInitializeNVPTXTargetMC,
            LLVMInitializeNVPTXAsmPrinter,
        ];
        host.into_iter().chain(gpu).for_each(|step| step());
    });
    // SAFETY: the string is ours.
    unsafe { take(LLVMGetDefaultTargetTriple()) }
}

/// The major, minor and patch numbers of the LLVM that is loaded.
pub(crate) fn version() -> [u32; 3] {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: the pointers are valid for the call.
    unsafe { LLVMGetVersion(&mut major, &mut minor, &mut patch) };
    [major, minor, patch]
}

/// The host's name, and its features with commas between them.
pub(super) fn host_cpu() -> (String, String) {
    // SAFETY: both strings are ours.
    unsafe { (take(LLVMGetHostCPUName()), take(LLVMGetHostCPUFeatures())) }
}

/// What code is generated for, by LLVM's names.
pub(super) struct Processor {
    triple: String,
    name: String,
    features: String,
    level: LLVMCodeGenOptLevel,
}

impl Processor {
    /// One of the host's kind.
    pub fn cpu(name: &str, features: &[String]) -> Self {
        let level = LLVMCodeGenOptLevel::LLVMCodeGenLevelLess;
        Self {
            triple: triple(),
            name: name.into(),
            features: features.join(","),
            level,
        }
    }

    pub fn gpu(arch: &str) -> Self {
        let level = LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault;
        Self {
            triple: "nvptx64-nvidia-cuda".into(),
            level,
            ..Self::cpu(arch, &[])
        }
    }
}

fn target_machine(triple: &CStr, processor: &Processor) -> Result<Owned<LLVMOpaqueTargetMachine>> {
    let cpu = c_string(&processor.name)?;
    let features = c_string(&processor.features)?;
    let mut target = ptr::null_mut();
    let mut message = ptr::null_mut();
    // SAFETY: the pointers are valid for the call.
    if unsafe { LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, &mut message) } != 0 {
        // SAFETY: the failed call left its message.
        let message = unsafe { take(message) };
        bail!(Unsupported: "LLVM cannot compile for this machine: {message}");
    }
    let level = processor.level;
    let relocation = LLVMRelocMode::LLVMRelocPIC;
    let model = LLVMCodeModel::LLVMCodeModelSmall;
    // SAFETY: `target` was found above, and LLVM copies the strings.
    let machine = unsafe {
        LLVMCreateTargetMachine(
            target,
            triple.as_ptr(),
            cpu.as_ptr(),
            features.as_ptr(),
            level,
            relocation,
            model,
        )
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
    context: Owned<LLVMContext>,
}

impl Unit {
    /// From MLIR's `llvm` dialect. `None` if MLIR has reported an error.
    pub fn translate(module: &Operation, processor: &Processor) -> Result<Option<Self>> {
        let triple = c_string(&processor.triple)?;
        let machine = target_machine(&triple, processor)?;
        // SAFETY: it has no precondition.
        let context = Owned(unsafe { LLVMContextCreate() }, LLVMContextDispose);
        // SAFETY: both handles are live, and mlir-sys and llvm-sys bind the same library.
        let raw = timed(LLVM, || unsafe {
            mlir_sys::mlirTranslateModuleToLLVMIR(module.to_raw(), context.0.cast())
        });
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
        Ok(Some(Self {
            module,
            machine,
            context,
        }))
    }

    /// The names of the functions that it declares but does not define.
    pub fn undefined(&self) -> Vec<String> {
        // SAFETY: the function is live.
        let is_declared = |&function: &LLVMValueRef| unsafe { LLVMIsDeclaration(function) != 0 };
        let declared = functions(&self.module).filter(is_declared);
        // SAFETY: likewise.
        declared
            .map(|function| unsafe { name_of(function) })
            .collect()
    }

    /// Gives the names that `rename` returns to functions and variables that no other module sees.
    pub fn rename_private_symbols(&self, rename: impl Fn(&str) -> Option<String>) {
        for symbol in functions(&self.module).chain(variables(&self.module)) {
            // SAFETY: the symbol is live, and LLVM copies the name.
            unsafe {
                if LLVMGetLinkage(symbol) != LLVMLinkage::LLVMExternalLinkage
                    && let Some(name) = rename(&name_of(symbol))
                {
                    LLVMSetValueName2(symbol, name.as_ptr().cast(), name.len());
                }
            }
        }
    }

    /// Turns any calls of the function `from` into calls of an intrinsic of the same type.
    pub fn redirect(&self, from: &str, intrinsic: &str) -> Result<()> {
        let from = c_string(from)?;
        let intrinsic = c_string(intrinsic)?;
        // SAFETY: the module is live, and the old function is deleted only when nothing uses it.
        unsafe {
            let old = LLVMGetNamedFunction(self.module.0, from.as_ptr());
            if !old.is_null() {
                LLVMReplaceAllUsesWith(
                    old,
                    LLVMAddFunction(
                        self.module.0,
                        intrinsic.as_ptr(),
                        LLVMGlobalGetValueType(old),
                    ),
                );
                LLVMDeleteFunction(old);
            }
        }
        Ok(())
    }

    /// Has every function's `f32` arithmetic flush subnormals, on a target that can.
    pub fn flush_f32_subnormals(&self) {
        self.give_functions(c"denormal-fp-math-f32", c"preserve-sign,preserve-sign");
    }

    /// Has a large frame touch each of its pages, so that it cannot step over the stack's guard.
    pub fn probe_stacks(&self) {
        self.give_functions(c"probe-stack", c"inline-asm");
    }

    fn give_functions(&self, key: &CStr, value: &CStr) {
        for function in functions(&self.module) {
            // SAFETY: the function is live, and LLVM copies the strings.
            unsafe { LLVMAddTargetDependentFunctionAttr(function, key.as_ptr(), value.as_ptr()) };
        }
    }

    /// Reads and links only those functions of a library that it calls. False if the bitcode is not
    /// valid.
    pub fn link_library(&self, bitcode: &[u8]) -> bool {
        timed(LINKING, || self.link_lazily(bitcode))
    }

    fn link_lazily(&self, bitcode: &[u8]) -> bool {
        extern "C" fn ignore(_: LLVMDiagnosticInfoRef, _: *mut c_void) {}
        let mut library = Owned(ptr::null_mut(), LLVMDisposeModule);
        // SAFETY: `bitcode` outlives the library, which owns the buffer and is consumed by the
        // link.
        unsafe {
            // LLVM's own handler ends the process.
            LLVMContextSetDiagnosticHandler(self.context.0, Some(ignore), ptr::null_mut());
            let buffer = LLVMCreateMemoryBufferWithMemoryRange(
                bitcode.as_ptr().cast(),
                bitcode.len(),
                c"".as_ptr(),
                0,
            );
            if LLVMGetBitcodeModuleInContext2(self.context.0, buffer, &mut library.0) != 0 {
                return false;
            }
            for function in functions(&library) {
                if LLVMIsDeclaration(function) == 0
                    && LLVMGetLinkage(function) == LLVMLinkage::LLVMExternalLinkage
                {
                    LLVMSetLinkage(function, LLVMLinkage::LLVMLinkOnceODRLinkage);
                }
            }
            let is_linked = LLVMLinkModules2(self.module.0, std::mem::take(&mut library.0)) == 0;
            LLVMContextSetDiagnosticHandler(self.context.0, None, ptr::null_mut());
            is_linked
        }
    }

    /// Runs a pipeline that is written as for `opt`.
    pub fn optimize(&self, pipeline: &str) -> Result<()> {
        let pipeline = c_string(&pipeline.replace(' ', ""))?;
        // SAFETY: it has no precondition.
        let options = Owned(
            unsafe { LLVMCreatePassBuilderOptions() },
            LLVMDisposePassBuilderOptions,
        );
        // SAFETY: the handles are live, and a `Unit` stays on one thread.
        let error = timed(LLVM, || unsafe {
            LLVMRunPasses(self.module.0, pipeline.as_ptr(), self.machine.0, options.0)
        });
        if !error.is_null() {
            // SAFETY: this consumes the error, once.
            let message = Owned(
                unsafe { LLVMGetErrorMessage(error) },
                LLVMDisposeErrorMessage,
            );
            // SAFETY: the message is a live C string.
            let message = unsafe { CStr::from_ptr(message.0) }.to_string_lossy();
            return Err(Error::internal(format!("an LLVM pass failed: {message}")));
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
        let mut buffer = Owned(ptr::null_mut(), LLVMDisposeMemoryBuffer);
        let mut message = ptr::null_mut();
        // SAFETY: the handles are live, and the results' places are valid.
        let status = timed(LLVM, || unsafe {
            LLVMTargetMachineEmitToMemoryBuffer(
                self.machine.0,
                self.module.0,
                kind,
                &mut message,
                &mut buffer.0,
            )
        });
        if status != 0 {
            // SAFETY: the failed call left its message.
            let message = unsafe { take(message) };
            return Err(Error::internal(format!(
                "LLVM could not generate code: {message}"
            )));
        }
        // SAFETY: the buffer holds that many bytes until it is dropped, after the copy.
        Ok(unsafe {
            slice::from_raw_parts(
                LLVMGetBufferStart(buffer.0).cast(),
                LLVMGetBufferSize(buffer.0),
            )
        }
        .to_vec())
    }
}

/// # Safety
/// `value` is live.
unsafe fn name_of(value: LLVMValueRef) -> String {
    let mut len = 0;
    // SAFETY: its name has that many bytes.
    unsafe {
        let start = LLVMGetValueName2(value, &mut len);
        String::from_utf8_lossy(slice::from_raw_parts(start.cast(), len)).into()
    }
}

fn functions(module: &Owned<LLVMModule>) -> impl Iterator<Item = LLVMValueRef> {
    symbols(module, LLVMGetFirstFunction, LLVMGetNextFunction)
}

fn variables(module: &Owned<LLVMModule>) -> impl Iterator<Item = LLVMValueRef> {
    symbols(module, LLVMGetFirstGlobal, LLVMGetNextGlobal)
}

/// One of a module's lists, given the two functions that walk it.
fn symbols(
    module: &Owned<LLVMModule>,
    first: unsafe extern "C" fn(*mut LLVMModule) -> LLVMValueRef,
    next: unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef,
) -> impl Iterator<Item = LLVMValueRef> {
    let present = |symbol: LLVMValueRef| (!symbol.is_null()).then_some(symbol);
    // SAFETY: the module is live.
    let first = present(unsafe { first(module.0) });
    // SAFETY: no caller removes a symbol meanwhile.
    iter::successors(first, move |&symbol| present(unsafe { next(symbol) }))
}
