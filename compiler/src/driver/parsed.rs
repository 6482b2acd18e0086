//! A program's text, read once, from which come its graphs for meshes of any size.

use std::path::Path;
use std::sync::Arc;

use irc_ir::{Mesh, Module, Result};
use irc_passes::timing::{READING, timed};
use irc_readers::program::Ast;
use irc_readers::{decode_text, stablehlo};

#[derive(Clone)]
pub(crate) enum Parsed {
    Json(Ast),
    StableHlo {
        file: String,
        text: Arc<[u8]>,
        /// On the mesh that the text has.
        module: Module,
    },
}

impl Parsed {
    pub fn new(file: &str, text: &[u8]) -> Result<Self> {
        if is_json(file, text) {
            return timed(READING, || Ast::from_json(file, text)).map(Self::Json);
        }
        Self::stablehlo(file, text)
    }

    pub fn stablehlo(file: &str, text: &[u8]) -> Result<Self> {
        Ok(Self::StableHlo {
            module: timed(READING, || stablehlo::read(file, text, None))?,
            file: file.to_owned(),
            text: text.into(),
        })
    }

    /// The mesh that it was written for.
    pub fn mesh(&self) -> &Mesh {
        match self {
            Self::Json(ast) => &ast.mesh,
            Self::StableHlo { module, .. } => &module.mesh,
        }
    }

    /// `mesh` is its own, perhaps with other sizes.
    pub fn module(&self, mesh: &Mesh) -> Result<Module> {
        timed(READING, || match self {
            Self::Json(ast) => ast.desugar(Some(mesh)),
            Self::StableHlo { module, .. } if module.mesh == *mesh => Ok(module.clone()),
            Self::StableHlo { file, text, .. } => stablehlo::read(file, text, Some(mesh)),
        })
    }
}

/// By the extension if that is one of the usual two, and otherwise by the first line that is no
/// comment.
fn is_json(file: &str, bytes: &[u8]) -> bool {
    match Path::new(file)
        .extension()
        .and_then(|extension| extension.to_str())
    {
        Some("json") => true,
        Some("mlir") => false,
        _ => decode_text(file, bytes).is_ok_and(|text| {
            let first = text
                .lines()
                .map(str::trim)
                .find(|line| !line.is_empty() && !line.starts_with("//"));
            first.is_none_or(|line| line.starts_with(['{', '[', '/']))
        }),
    }
}
