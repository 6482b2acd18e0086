//! Ops in the pretty form.
//!
//! Most are a run of operands, `keyword = value` pairs and bare values, so one rule reads them, and
//! two tables give their attributes the generic names. Ops with regions have rules of their own.

use super::attribute::entries;
use super::parser::Parser;
use super::{Attributes, Cursor, Function, Operation, Region, ValueUse};
use irc_ir::{ArrayType, Result};

/// The generic name of the attribute that `op` writes as `keyword = …`.
fn generic_name<'a>(op: &str, keyword: &'a str) -> &'a str {
    match (op.trim_start_matches("stablehlo."), keyword) {
        ("broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("transpose", "dims") => "permutation",
        ("reverse", "dims") => "dimensions",
        ("concatenate", "dim") => "dimension",
        ("iota", "dim") => "iota_dimension",
        ("get_dimension_size", "dim") => "dimension",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        ("dynamic_slice", "sizes") => "slice_sizes",
        ("fft", "type") => "fft_type",
        ("fft", "length") => "fft_length",
        ("pad", "low") => "edge_padding_low",
        ("pad", "high") => "edge_padding_high",
        ("pad", "interior") => "interior_padding",
        ("convolution", "dim_numbers") => "dimension_numbers",
        ("convolution", "stride") => "window_strides",
        ("convolution", "pad") => "padding",
        ("convolution", "lhs_dilate") => "lhs_dilation",
        ("convolution", "rhs_dilate") => "rhs_dilation",
        ("convolution", "reverse") => "window_reversal",
        _ => keyword,
    }
}

/// The names of the attributes that `op` writes with no keyword, in order.
fn positional_names(op: &str) -> &'static [&'static str] {
    match op {
        "stablehlo.constant" | "chlo.constant" | "sdy.constant" => &["value"],
        "stablehlo.compare" => &["comparison_direction", "compare_type"],
        "stablehlo.slice" => &["ranges"],
        "stablehlo.composite" => &["name"],
        "stablehlo.custom_call" => &["call_target_name"],
        "func.call" => &["callee"],
        "sdy.sharding_constraint" | "sdy.reshard" => &["sharding"],
        _ => &[],
    }
}

impl<'a> Parser<'a> {
    /// Reads what follows the name of `op`, up to its location.
    pub(super) fn pretty(&mut self, op: &mut Operation<'a>) -> Result<()> {
        match op.name {
            "builtin.module" => self.module(op),
            "func.func" => self.function(op.start),
            "sdy.mesh" => self.mesh(op),
            "sdy.manual_computation" => self.manual_computation(op),
            "stablehlo.while" => self.while_loop(op),
            "stablehlo.reduce" => self.reduce(op),
            "stablehlo.optimization_barrier" if self.text.sees("()") => self.text.skip_group(),
            _ if op.is_return() && !self.text.sees("%") => Ok(()),
            _ => self.items(op).and_then(|()| self.signature(op)),
        }
    }

    /// Operands and attributes, up to the colon.
    fn items(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let mut positional = positional_names(op.name).iter();
        while !self.text.sees(":") {
            if self.text.eat(",") || self.text.eat("(") || self.text.eat(")") {
                continue;
            } else if self.text.sees("%") {
                op.operands.push(self.operand()?);
            } else if self.text.sees("{") {
                self.dictionary(&mut op.attributes)?;
            } else {
                let start = self.text;
                let term = self.text.term()?;
                if self.text.eat("=") {
                    self.keyword_value(op, term.rest())?;
                } else {
                    let name = positional
                        .next()
                        .ok_or_else(|| start.expected("an operand, an attribute or `:`"))?;
                    op.attributes.insert(name, term);
                }
            }
        }
        Ok(())
    }

    fn keyword_value(&mut self, op: &mut Operation<'a>, keyword: &'a str) -> Result<()> {
        let pair = match keyword {
            "batching_dims" => Some(["lhs_batching_dimensions", "rhs_batching_dimensions"]),
            "contracting_dims" => {
                Some(["lhs_contracting_dimensions", "rhs_contracting_dimensions"])
            }
            _ => None,
        };
        if let Some([lhs, rhs]) = pair {
            op.attributes.insert(lhs, self.text.term()?);
            self.text.expect("x")?;
            op.attributes.insert(rhs, self.text.term()?);
        } else if keyword == "window" {
            for (keyword, value) in entries(&mut self.text, "{}")? {
                op.attributes.insert(generic_name(op.name, keyword), value);
            }
        } else {
            let value = if keyword == "dim_numbers" {
                self.text.item()?
            } else {
                self.text.term()?
            };
            op.attributes.insert(generic_name(op.name, keyword), value);
        }
        Ok(())
    }

    /// `attributes {…}`, if it is there.
    fn labelled_dictionary(&mut self, attributes: &mut Attributes<'a>) -> Result<()> {
        if self.text.eat_word("attributes") {
            attributes.read_dictionary(&mut self.text)
        } else {
            Ok(())
        }
    }

    fn module(&mut self, op: &mut Operation<'a>) -> Result<()> {
        if self.text.sees("@") {
            self.text.symbol()?;
        }
        self.labelled_dictionary(&mut op.attributes)?;
        op.regions.push(self.region(Vec::new())?);
        Ok(())
    }

    /// `@name = <axes>`.
    fn mesh(&mut self, op: &mut Operation<'a>) -> Result<()> {
        op.attributes.insert("sym_name", self.text.term()?);
        self.text.expect("=")?;
        op.attributes.insert("mesh", self.text.term()?);
        self.dictionary(&mut op.attributes)
    }

    /// `public @name(%a: type {…}) -> (type {…}) { ops }`.
    fn function(&mut self, start: Cursor<'a>) -> Result<()> {
        if !self.text.sees("@") {
            self.text.word("the name of a function")?;
        }
        let name = self.text.symbol()?;
        let annotations = |parser: &mut Self| {
            let mut attributes = Attributes::default();
            parser.dictionary(&mut attributes)?;
            parser.text.location().map(|_| attributes)
        };
        let params = self.list("()", |parser| Ok((parser.param()?, annotations(parser)?)))?;
        let (params, param_attributes) = params.into_iter().unzip();
        let mut result_attributes = Vec::new();
        if self.text.eat("->") {
            if self.text.sees("(") {
                result_attributes =
                    self.list("()", |parser| parser.ty().and_then(|_| annotations(parser)))?;
            } else {
                self.ty()?;
            }
        }
        self.labelled_dictionary(&mut Attributes::default())?;
        let body = self.region(params)?;
        self.define(
            name,
            Function {
                start,
                body,
                param_attributes,
                result_attributes,
            },
        )
    }

    /// `(operands) in_shardings=[…] out_shardings=[…] manual_axes={…} (params) { ops } : type`.
    fn manual_computation(&mut self, op: &mut Operation<'a>) -> Result<()> {
        op.operands = self.list("()", Self::operand)?;
        while !self.text.sees("(") {
            let keyword = self.text.word("an attribute")?;
            self.text.expect("=")?;
            self.keyword_value(op, keyword)?;
        }
        let params = self.list("()", Self::param)?;
        op.regions.push(self.region(params)?);
        self.dictionary(&mut op.attributes)?;
        self.signature(op)
    }

    /// `(%param = %operand, …) : types cond { ops } do { ops }`.
    fn while_loop(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let bindings = self.list("()", |parser| {
            let name = parser.value_name()?;
            parser.text.expect("=")?;
            Ok((name, parser.operand()?))
        })?;
        let names: Vec<_>;
        (names, op.operands) = bindings.into_iter().unzip();
        let types = if self.text.sees(":") {
            self.signature_types(op)?
        } else {
            Vec::new()
        };
        self.labelled_dictionary(&mut op.attributes)?;
        let params: Vec<_> = names.into_iter().zip(types).collect();
        for keyword in ["cond", "do"] {
            self.text.expect_word(keyword)?;
            op.regions.push(self.region(params.clone())?);
        }
        Ok(())
    }

    /// `(%x init: %i), … applies OP across dimensions = […] : type`, or with
    /// `reducer(%a, %b) … { ops }` after it.
    fn reduce(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let mut inits = Vec::new();
        while self.text.eat("(") {
            op.operands.push(self.operand()?);
            self.text.expect_word("init")?;
            self.text.expect(":")?;
            inits.push(self.operand()?);
            self.text.expect(")")?;
            self.text.eat(",");
        }
        op.operands.extend(inits);
        let applied = if self.text.eat_word("applies") {
            Some((self.text, self.text.word("an op")?))
        } else {
            None
        };
        self.text.expect_word("across")?;
        self.items(op)?;
        self.signature(op)?;
        let body = match (applied, op.types.as_slice()) {
            (Some((start, name)), [result]) => {
                applying(start, name, ArrayType::scalar(result.dtype))
            }
            _ => self.reducer()?,
        };
        op.regions.push(body);
        Ok(())
    }

    /// The text pairs each accumulator with its incoming value, but the block takes all the
    /// accumulators first.
    fn reducer(&mut self) -> Result<Region<'a>> {
        self.text.expect_word("reducer")?;
        let mut left = Vec::new();
        let mut right = Vec::new();
        while self.text.eat("(") {
            left.push(self.param()?);
            self.text.expect(",")?;
            right.push(self.param()?);
            self.text.expect(")")?;
        }
        self.region([left, right].concat())
    }
}

/// The body that `applies NAME` stands for. Its values have names that no text can spell.
fn applying<'a>(start: Cursor<'a>, name: &'a str, ty: ArrayType) -> Region<'a> {
    let [left, right, result] =
        ["<left>", "<right>", "<result>"].map(|name| ValueUse { name, index: 0 });
    let apply = Operation {
        results: vec![(result.name, 1)],
        operands: vec![left, right],
        types: vec![ty.clone()],
        ..Operation::new(start, name)
    };
    let finish = Operation {
        operands: vec![result],
        ..Operation::new(start, "stablehlo.return")
    };
    Region {
        params: vec![(left.name, ty.clone()), (right.name, ty)],
        ops: vec![apply, finish],
    }
}
