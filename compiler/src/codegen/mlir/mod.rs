//! A thin layer over melior: a context that reports its diagnostics, and a builder whose values
//! overload operators.

mod builder;
mod span;
mod types;
mod value;

use std::sync::{Arc, Mutex};

use irc_ir::{Error, Result};
use irc_passes::timing::{MLIR, timed};
use melior::Context;
use melior::diagnostic::DiagnosticSeverity;
use melior::dialect::DialectRegistry;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use melior::ir::{Location, Module};
use melior::pass::PassManager;
use melior::utility::{
    parse_pass_pipeline, register_all_dialects, register_all_llvm_translations, register_all_passes,
};

pub(crate) use builder::Builder;
pub(crate) use span::Span;
pub(crate) use types::{Elem, Ty};
pub(crate) use value::{Cmp, Val};

/// The dialects that [`Builder`]'s own methods use.
const DIALECTS: [&str; 6] = ["arith", "func", "llvm", "math", "scf", "vector"];

/// An MLIR context, for use on one thread.
pub(crate) struct Session {
    context: Context,
    errors: Arc<Mutex<Vec<String>>>,
}

impl Session {
    /// Loads the builder's dialects and `extra` ones. Passes load the rest when they need them,
    /// which saves start-up time.
    pub fn new(extra: &[&str]) -> Self {
        timed(MLIR, || Self::start(extra))
    }

    fn start(extra: &[&str]) -> Self {
        let registry = DialectRegistry::new();
        register_all_dialects(&registry);
        register_all_passes();
        let context = Context::new_with_registry(&registry, false);
        register_all_llvm_translations(&context);
        for dialect in DIALECTS.iter().chain(extra) {
            context.get_or_load_dialect(dialect);
        }
        let errors = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&errors);
        context.attach_diagnostic_handler(move |diagnostic| {
            if let DiagnosticSeverity::Error = diagnostic.severity()
                && let Ok(mut errors) = sink.lock()
            {
                errors.push(diagnostic.to_string());
            }
            true
        });
        Self { context, errors }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// A verified module of the ops that `fill` appends.
    pub fn build(&self, fill: impl for<'b> FnOnce(&'b Builder<'b>)) -> Result<Module<'_>> {
        let module = Module::new(Location::unknown(&self.context));
        let is_valid = timed(MLIR, || {
            fill(&Builder::new(&self.context, module.body()));
            module.as_operation().verify()
        });
        if is_valid {
            Ok(module)
        } else {
            Err(self.failure("the generated MLIR is not valid"))
        }
    }

    /// Runs a pipeline that is written as for `mlir-opt`, without the enclosing
    /// `builtin.module(…)`.
    pub fn run(&self, module: &mut Module, pipeline: &str) -> Result<()> {
        let manager = PassManager::new(&self.context);
        manager.enable_verifier(false);
        parse_pass_pipeline(
            manager.as_operation_pass_manager(),
            &format!("builtin.module({pipeline})"),
        )
        .map_err(|error| self.failure(&error.to_string()))?;
        timed(MLIR, || manager.run(module)).map_err(|_| self.failure("an MLIR pass failed"))
    }

    /// The module's text, with the location of each op.
    pub fn print(&self, module: &Module) -> Result<String> {
        let flags = OperationPrintingFlags::new().enable_debug_info(true, false);
        let text = module.as_operation().to_string_with_flags(flags);
        text.map_err(|error| self.failure(&error.to_string()))
    }

    /// An error that lists what MLIR has reported since the last one.
    pub fn failure(&self, what: &str) -> Error {
        let reported = self
            .errors
            .lock()
            .map(|mut errors| std::mem::take(&mut *errors))
            .unwrap_or_default();
        Error::internal(format!("{what}: {}", reported.join("; ")))
    }
}
