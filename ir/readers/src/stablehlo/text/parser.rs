//! Modules, functions, regions, and ops in the generic form.

use rustc_hash::FxHashMap;

use super::refusal::{self, Refusal};
use super::{
    Attributes, Cursor, Function, Locations, ModuleOp, Operation, Region, Source, ValueUse,
};
use crate::program::MAX_NESTING;
use crate::stablehlo::limits::too_nested;
use irc_ir::{ArrayType, DType, Result};

/// Ops that give a file its structure.
const STRUCTURAL: [&str; 3] = ["builtin.module", "func.func", "sdy.mesh"];

pub struct Parser<'a> {
    pub(super) text: Cursor<'a>,
    is_supported: fn(&Operation) -> bool,
    depth: usize,
    refusals: Vec<Refusal<'a>>,
    functions: FxHashMap<&'a str, Function<'a>>,
    meshes: Vec<Operation<'a>>,
}

/// Parses a file that holds only types that irc has, and ops that pass `is_supported`.
pub fn parse<'a>(
    source: &'a Source<'a>,
    is_supported: fn(&Operation) -> bool,
) -> Result<ModuleOp<'a>> {
    let text = Cursor::new(source);
    let (refusals, functions, meshes) = Default::default();
    let mut parser = Parser {
        text,
        is_supported,
        depth: 0,
        refusals,
        functions,
        meshes,
    };
    let mut locations = Locations::default();
    // The `{-# … #-}` that may end a file holds resources, whose uses are refused.
    while !parser.text.is_done() && !parser.text.sees("{-#") {
        if parser.text.eat("#") {
            let alias = parser.text.word("an alias")?;
            parser.text.expect("=")?;
            match parser.text.location()? {
                Some(location) => locations.define(alias, location),
                None => drop(parser.skip_line()?),
            }
        } else if let Some(op) = parser.operation()? {
            return Err(op.start.error(format!(
                "expected a module or a function, found {}",
                op.name
            )));
        }
    }
    refusal::report(parser.refusals, &locations)?;
    Ok(ModuleOp {
        source,
        functions: parser.functions,
        meshes: parser.meshes,
        locations,
        bytes: text.rest().len(),
    })
}

impl<'a> Parser<'a> {
    /// Reads an op. Those that give the file its structure are recorded rather than returned.
    fn operation(&mut self) -> Result<Option<Operation<'a>>> {
        let start = self.text;
        let earlier_refusals = self.refusals.len();
        let results = self.result_names()?;
        let is_generic = self.text.sees("\"");
        let mut op = Operation {
            results,
            ..Operation::new(start, self.op_name()?)
        };
        if is_generic {
            self.generic(&mut op)?;
        } else if self.knows(&op) || op.name == "stablehlo.custom_call" {
            self.pretty(&mut op)?;
        } else {
            op.location = self.skip_line()?;
        }
        op.location = op.location.or(self.text.location()?);
        self.refuse_op(&op);
        self.refusals[earlier_refusals..]
            .iter_mut()
            .for_each(|refusal| refusal.locations.extend(op.location));
        if STRUCTURAL.contains(&op.name) {
            self.record(op, is_generic).map(|()| None)
        } else {
            Ok(Some(op))
        }
    }

    /// A custom call is known only once its target has been read.
    fn knows(&self, op: &Operation) -> bool {
        STRUCTURAL.contains(&op.name) || op.is_return() || (self.is_supported)(op)
    }

    fn op_name(&mut self) -> Result<&'a str> {
        let start = self.text;
        Ok(
            match self.text.name().map_err(|_| start.expected("an op"))? {
                "module" => "builtin.module",
                "call" => "func.call",
                "return" => "func.return",
                name if name.contains('.') => name,
                _ => return Err(start.expected("an op of StableHLO text")),
            },
        )
    }

    /// `%a, %b:2 =`, if it is there.
    fn result_names(&mut self) -> Result<Vec<(&'a str, usize)>> {
        let mut names = Vec::new();
        while self.text.sees("%") {
            let name = self.value_name()?;
            names.push((
                name,
                if self.text.eat(":") {
                    self.text.number::<u32>()? as usize
                } else {
                    1
                },
            ));
            if !self.text.eat(",") {
                self.text.expect("=")?;
                break;
            }
        }
        Ok(names)
    }

    /// `(operands) <{properties}> (regions) {attributes} : type`.
    fn generic(&mut self, op: &mut Operation<'a>) -> Result<()> {
        op.operands = self.list("()", Self::operand)?;
        if self.text.eat("<") {
            op.attributes.read_dictionary(&mut self.text)?;
            self.text.expect(">")?;
        }
        if self.text.sees("(") {
            op.regions = self.list("()", |parser| parser.region(Vec::new()))?;
        }
        self.dictionary(&mut op.attributes)?;
        self.signature(op)
    }

    /// Passes the rest of an op whose syntax is unknown, and returns its location.
    fn skip_line(&mut self) -> Result<Option<Cursor<'a>>> {
        // No op starts with these, so they continue the one before.
        let continues =
            |text: Cursor| text.rest().starts_with(['(', '{', ':', ',']) || !text.starts_line();
        while !self.text.sees_closing() && continues(self.text) {
            if let Some(location) = self.text.location()? {
                return Ok(Some(location));
            }
            self.text.skip_group()?;
        }
        Ok(None)
    }

    fn refuse(&mut self, what: String, at: Cursor<'a>) {
        self.refusals.push(Refusal {
            what,
            at,
            locations: Vec::new(),
        });
    }

    fn refuse_op(&mut self, op: &Operation<'a>) {
        if !self.knows(op) {
            self.refuse(op.title(), op.start);
        } else if op
            .attributes
            .get("value")
            .is_some_and(|value| value.peek_word() == "dense_resource")
        {
            self.refuse(
                "a constant that is elided or stored as a dense_resource".to_owned(),
                op.start,
            );
        }
    }

    fn record(&mut self, mut op: Operation<'a>, is_generic: bool) -> Result<()> {
        match op.name {
            "sdy.mesh" => self.meshes.push(op),
            "func.func" if is_generic => {
                let lists = |name| match op.attributes.get(name) {
                    Some(mut list) => list.list("[]", |text| {
                        let mut attributes = Attributes::default();
                        attributes.read_dictionary(text).map(|()| attributes)
                    }),
                    None => Ok(Vec::new()),
                };
                let param_attributes = lists("arg_attrs")?;
                let result_attributes = lists("res_attrs")?;
                let name = op
                    .attributes
                    .require("sym_name")
                    .map_err(|error| error.at(&op.start.loc()))?
                    .symbol()?;
                let body = op.regions.pop().unwrap_or_default();
                self.define(
                    name,
                    Function {
                        start: op.start,
                        body,
                        param_attributes,
                        result_attributes,
                    },
                )?;
            }
            _ => {
                if let Some(stray) = op.regions.iter().flat_map(|region| &region.ops).next() {
                    return Err(stray
                        .start
                        .error(format!("{} is outside any function", stray.name)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn define(&mut self, name: &'a str, function: Function<'a>) -> Result<()> {
        let start = function.start;
        match self.functions.insert(name, function) {
            Some(_) => Err(start.error(format!("@{name} is defined twice"))),
            None => Ok(()),
        }
    }

    /// `{ ops }`. It has `params`, unless its block declares them.
    pub(super) fn region(&mut self, mut params: Vec<(&'a str, ArrayType)>) -> Result<Region<'a>> {
        // The limit counts neither the module nor the function.
        if self.depth >= MAX_NESTING + 2 {
            return Err(too_nested().at(&self.text.loc()));
        }
        self.text.expect("{")?;
        if self.text.eat("^") {
            self.text.word("the name of a block")?;
            if self.text.sees("(") {
                params = self.list("()", Self::param)?;
            }
            self.text.expect(":")?;
        }
        self.depth += 1;
        let mut ops = Vec::new();
        while !self.text.eat("}") {
            ops.extend(self.operation()?);
        }
        self.depth -= 1;
        Ok(Region { params, ops })
    }

    /// `%name: type`, with any location.
    pub(super) fn param(&mut self) -> Result<(&'a str, ArrayType)> {
        let name = self.value_name()?;
        self.text.expect(":")?;
        let ty = self.ty()?;
        self.text.location()?;
        Ok((name, ty))
    }

    pub(super) fn value_name(&mut self) -> Result<&'a str> {
        self.text.expect("%")?;
        self.text.word("the name of a value")
    }

    pub(super) fn operand(&mut self) -> Result<ValueUse<'a>> {
        let name = self.value_name()?;
        let has_index = !self.text.starts_line() && self.text.eat("#");
        Ok(ValueUse {
            name,
            index: if has_index { self.text.number()? } else { 0 },
        })
    }

    /// A type that is refused reads as a scalar, so that the search for others can go on.
    pub(super) fn ty(&mut self) -> Result<ArrayType> {
        let start = self.text;
        Ok(self.text.array_type()?.unwrap_or_else(|what| {
            self.refuse(what, start);
            ArrayType::scalar(DType::Bool)
        }))
    }

    /// `: (operands) -> results`, or a bare list of types whose last ones are the results'. Returns
    /// all that it lists.
    pub(super) fn signature_types(&mut self, op: &mut Operation<'a>) -> Result<Vec<ArrayType>> {
        self.text.expect(":")?;
        let mut listed = self.types()?;
        if self.text.eat("->") {
            op.types = self.types()?;
        } else {
            let count: usize = op.results.iter().map(|(_, count)| count).sum();
            op.types = listed[listed.len().saturating_sub(count)..].to_vec();
            listed.truncate(op.operands.len());
        }
        Ok(listed)
    }

    pub(super) fn signature(&mut self, op: &mut Operation<'a>) -> Result<()> {
        self.signature_types(op).map(drop)
    }

    fn types(&mut self) -> Result<Vec<ArrayType>> {
        if self.text.sees("(") {
            return self.list("()", Self::ty);
        }
        let mut types = vec![self.ty()?];
        while self.text.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }

    /// Adds the entries of the `{…}` that comes next, if one does.
    pub(super) fn dictionary(&mut self, attributes: &mut Attributes<'a>) -> Result<()> {
        if self.text.sees("{") {
            attributes.read_dictionary(&mut self.text)
        } else {
            Ok(())
        }
    }

    /// [`Cursor::list`] for items that need the whole parser.
    pub(super) fn list<T>(
        &mut self,
        brackets: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut text = self.text;
        let items = text.list(brackets, |text| {
            self.text = *text;
            let parsed = item(self);
            *text = self.text;
            parsed
        });
        self.text = text;
        items
    }
}
