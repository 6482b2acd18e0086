//! From MLIR text to a syntax tree that is the same for the pretty and the generic form.
//!
//! An attribute stays a span of text until an op asks for it, so those that irc has no use for need
//! only balance their brackets. Attributes have their generic names, and the fields of dimension
//! numbers are attributes too.

mod attribute;
mod cursor;
mod dense;
mod location;
mod parser;
mod pretty;
mod refusal;

pub use attribute::Attributes;
pub use cursor::{Cursor, Source};
pub use dense::{Dense, token_type};
use location::Locations;
pub use parser::parse;
use rustc_hash::FxHashMap;

use irc_ir::{ArrayType, Error, Result, SourceLoc};

/// A whole file.
pub struct ModuleOp<'a> {
    source: &'a Source<'a>,
    functions: FxHashMap<&'a str, Function<'a>>,
    locations: Locations<'a>,
    /// The `sdy.mesh` ops.
    pub meshes: Vec<Operation<'a>>,
    /// The length of the text.
    pub bytes: usize,
}

pub struct Function<'a> {
    pub start: Cursor<'a>,
    pub body: Region<'a>,
    /// Empty, or one for each parameter.
    pub param_attributes: Vec<Attributes<'a>>,
    /// Empty, or one for each result.
    pub result_attributes: Vec<Attributes<'a>>,
}

/// A single block, whose last op should be a return.
#[derive(Default)]
pub struct Region<'a> {
    pub params: Vec<(&'a str, ArrayType)>,
    pub ops: Vec<Operation<'a>>,
}

/// A use of a value: `%name`, or `%name#index`.
#[derive(Clone, Copy)]
pub struct ValueUse<'a> {
    pub name: &'a str,
    pub index: usize,
}

pub struct Operation<'a> {
    pub start: Cursor<'a>,
    /// With its dialect.
    pub name: &'a str,
    /// Each name, with the number of results that it stands for.
    pub results: Vec<(&'a str, usize)>,
    pub operands: Vec<ValueUse<'a>>,
    pub attributes: Attributes<'a>,
    pub regions: Vec<Region<'a>>,
    /// The declared types of the results.
    pub types: Vec<ArrayType>,
    /// Its `loc(…)`.
    location: Option<Cursor<'a>>,
}

impl<'a> ModuleOp<'a> {
    pub fn function(&self, name: &str) -> Result<&Function<'a>> {
        self.functions
            .get(name)
            .ok_or_else(|| Error::new(format!("there is no function @{name}")))
    }

    /// `@main`, or the only function.
    pub fn main(&self) -> Result<&Function<'a>> {
        match self.functions.values().next() {
            Some(only) if self.functions.len() == 1 => Ok(only),
            _ => self
                .function("main")
                .map_err(|error| error.at(&Cursor::new(self.source).loc())),
        }
    }

    /// The line of the user's script that made `op`, if the text has locations.
    pub fn origin(&self, op: &Operation) -> Option<SourceLoc> {
        self.locations.resolve(op.location?)
    }
}

impl Region<'_> {
    pub fn param_types(&self) -> Vec<ArrayType> {
        self.params.iter().map(|(_, ty)| ty.clone()).collect()
    }
}

impl<'a> Operation<'a> {
    fn new(start: Cursor<'a>, name: &'a str) -> Self {
        let (results, operands, regions, types) = Default::default();
        Self {
            start,
            name,
            results,
            operands,
            attributes: Attributes::default(),
            regions,
            types,
            location: None,
        }
    }

    pub fn is_return(&self) -> bool {
        matches!(self.name, "func.return" | "stablehlo.return" | "sdy.return")
    }

    /// What it calls, if it is a custom call.
    pub fn target(&self) -> Option<&'a str> {
        self.attributes.get("call_target_name")?.symbol().ok()
    }

    /// What a message calls it.
    pub fn title(&self) -> String {
        match self.target() {
            Some(target) => format!("{} @{target}", self.name),
            None => self.name.to_owned(),
        }
    }

    /// The function that stands for it, if it is a call or a composite; or its comparator.
    pub fn callee(&self) -> Result<Option<&'a str>> {
        match self.name {
            "func.call" => self.attributes.require("callee")?.symbol().map(Some),
            "stablehlo.composite" => self.attributes.require("decomposition")?.symbol().map(Some),
            _ if self.target() == Some("ApproxTopK") => {
                let mut functions = self.attributes.require("called_computations")?;
                functions.expect("[")?;
                functions.symbol().map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A lower bound on the length of its text, regions aside, that grows with the work of reading
    /// it.
    pub fn own_bytes(&self) -> usize {
        let location = self.location.map_or(0, |location| location.rest().len());
        self.operands.len() + self.types.len() + self.attributes.bytes() + location
    }
}
