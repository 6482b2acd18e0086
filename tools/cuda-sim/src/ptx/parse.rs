//! A recursive-descent parser for the PTX that LLVM and NVRTC write. Anything else is an error that
//! names its line.

use super::lex::Lexer;
use super::{Function, Instruction, Literal, Module, Operand, Space, Statement, Type, Variable};
use crate::error::{Result, Status, bail, ensure};

pub fn parse(text: &str) -> Result<Module<'_>> {
    let mut parser = Parser(Lexer::new(text));
    parser
        .module()
        .map_err(|error| error.within(format_args!("PTX line {}", parser.0.line)))
}

struct Parser<'a>(Lexer<'a>);

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let found = self.0.token == token;
        if found {
            self.0.advance();
        }
        found
    }

    fn expect(&mut self, token: &str) -> Result {
        self.take(token, |found| (found == token).then_some(()))
    }

    /// Moves past the next token, which `read` must accept.
    fn take<T>(&mut self, wanted: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let found = self.0.token;
        let value = read(found).ok_or_else(|| {
            Status::InvalidPtx.because(format!("expected {wanted}, not `{found}`"))
        })?;
        self.0.advance();
        Ok(value)
    }

    fn name(&mut self) -> Result<&'a str> {
        self.take("a name", |token| is_name(token).then_some(token))
    }

    fn count(&mut self) -> Result<u32> {
        self.take("a count", |token| token.parse().ok())
    }

    fn separated<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn skip_line(&mut self) {
        let line = self.0.line;
        while self.0.line == line && !self.0.advance().is_empty() {}
    }

    fn skip_past(&mut self, end: &str) -> Result {
        while !self.eat(end) {
            ensure!(
                !self.0.advance().is_empty(),
                InvalidPtx,
                "the text ends before `{end}`"
            );
        }
        Ok(())
    }

    fn module(&mut self) -> Result<Module<'a>> {
        let mut module = self.header()?;
        loop {
            match self.0.token {
                "" => return Ok(module),
                ".visible" | ".weak" | ".extern" | ".common" => _ = self.0.advance(),
                // Line info: file names here, `.loc` in functions, and DWARF in sections.
                ".file" => self.skip_line(),
                ".section" => self.skip_past("}")?,
                ".pragma" => self.skip_past(";")?,
                ".entry" | ".func" => module.functions.extend(self.function()?),
                _ => {
                    module.variables.push(self.variable()?);
                    self.expect(";")?;
                }
            }
        }
    }

    fn header(&mut self) -> Result<Module<'a>> {
        self.expect(".version")?;
        let version = self.take("a version", |token| {
            let (major, minor) = token.split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        })?;
        self.expect(".target")?;
        let target = self.take("a portable target", |token| {
            token.strip_prefix("sm_")?.parse().ok()
        })?;
        while self.eat(",") {
            self.name()?;
        }
        self.expect(".address_size")?;
        self.expect("64")?;
        Ok(Module {
            version,
            target,
            ..Module::default()
        })
    }

    fn variable(&mut self) -> Result<Variable<'a>> {
        let space = self.take("a declaration", |token| {
            Space::parse(token.strip_prefix('.')?)
        })?;
        let align = if self.eat(".align") {
            self.count()? as usize
        } else {
            1
        };
        ensure!(
            align.is_power_of_two(),
            InvalidPtx,
            "an alignment of {align}"
        );
        let ty = self.ty()?;
        let is_pointer = self.eat(".ptr");
        if is_pointer {
            self.eat(".global");
            if self.eat(".align") {
                self.count()?;
            }
        }
        let name = self.name()?;
        let mut size = ty.bytes();
        while self.eat("[") {
            size = size.saturating_mul(if self.0.token == "]" {
                0
            } else {
                self.count()? as usize
            });
            self.expect("]")?;
        }
        let initial = if self.eat("=") {
            self.initial_bytes(ty)?
        } else {
            Vec::new()
        };
        Ok(Variable {
            name,
            space,
            align: align.max(ty.bytes()),
            size: size.max(initial.len()),
            is_pointer,
            initial,
        })
    }

    fn initial_bytes(&mut self, ty: Type) -> Result<Vec<u8>> {
        let values = if self.eat("{") {
            self.separated("}", Self::literal)?
        } else {
            vec![self.literal()?]
        };
        Ok(values
            .into_iter()
            .flat_map(|value| value.bits(ty).to_le_bytes().into_iter().take(ty.bytes()))
            .collect())
    }

    fn ty(&mut self) -> Result<Type> {
        self.take("a type", |token| Type::parse(token.strip_prefix('.')?))
    }

    /// Gives `None` for a declaration without a body.
    fn function(&mut self) -> Result<Option<Function<'a>>> {
        let mut function = Function {
            is_kernel: self.0.advance() == ".entry",
            ..Function::default()
        };
        function.results = self.parameters()?;
        function.name = self.name()?;
        function.parameters = self.parameters()?;
        while !self.eat("{") {
            match self.0.advance() {
                ";" => return Ok(None),
                ".maxntid" => function.max_block = Some(self.extents()?),
                ".reqntid" => function.required_block = Some(self.extents()?),
                ".minnctapersm" | ".maxnreg" => _ = self.count()?,
                ".noreturn" => {}
                other => bail!(InvalidPtx, "unknown directive `{other}`"),
            }
        }
        function.body = self.block()?;
        Ok(Some(function))
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if self.eat("(") {
            self.separated(")", Self::variable)
        } else {
            Ok(Vec::new())
        }
    }

    fn extents(&mut self) -> Result<[u32; 3]> {
        let mut extents = [self.count()?, 1, 1];
        for extent in &mut extents[1..] {
            if self.eat(",") {
                *extent = self.count()?;
            }
        }
        Ok(extents)
    }

    fn block(&mut self) -> Result<Vec<Statement<'a>>> {
        let mut statements = Vec::new();
        while !self.eat("}") {
            match self.0.token {
                ".loc" => self.skip_line(),
                ".pragma" => self.skip_past(";")?,
                "{" => {
                    self.0.advance();
                    statements.push(Statement::Block(self.block()?));
                }
                token if token == ".reg" || token.starts_with(".reg.") => {
                    statements.extend(self.registers()?)
                }
                token if token.starts_with('.') => {
                    statements.push(Statement::Variable(self.variable()?));
                    self.expect(";")?;
                }
                _ => statements.push(self.label_or_instruction()?),
            }
        }
        Ok(statements)
    }

    fn registers(&mut self) -> Result<Vec<Statement<'a>>> {
        // NVIDIA's inline assembly often has no space before the type.
        let ty = match self.0.advance().strip_prefix(".reg.").and_then(Type::parse) {
            Some(ty) => ty,
            None => self.ty()?,
        };
        self.separated(";", |parser| {
            let name = parser.name()?;
            let mut count = None;
            if parser.eat("<") {
                count = Some(parser.count()?.into());
                parser.expect(">")?;
            }
            Ok(Statement::Register { name, ty, count })
        })
    }

    fn label_or_instruction(&mut self) -> Result<Statement<'a>> {
        let line = self.0.line;
        let guard = if self.eat("@") {
            Some(self.operand()?)
        } else {
            None
        };
        let name = self.name()?;
        Ok(if !self.eat(":") {
            let operands = self.separated(";", Self::operand)?;
            Statement::Instruction(Instruction {
                line,
                guard,
                opcode: name,
                operands,
            })
        } else if self.eat(".branchtargets") {
            Statement::BranchTargets {
                name,
                labels: self.separated(";", Self::name)?,
            }
        } else {
            Statement::Label(name)
        })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        Ok(if self.eat("!") {
            Operand::Not(self.name()?)
        } else if self.eat("{") {
            Operand::List(self.separated("}", Self::operand)?)
        } else if self.eat("(") {
            Operand::List(self.separated(")", Self::operand)?)
        } else if self.eat("[") {
            let base = self.operand()?;
            let offset = if self.eat("+") || self.0.token == "-" {
                self.literal()?.bits(Type::U64)
            } else {
                0
            };
            self.expect("]")?;
            Operand::Address(Box::new(base), offset)
        } else if is_name(self.0.token) {
            let name = self.name()?;
            if self.eat("|") {
                Operand::Pair(name, self.name()?)
            } else {
                Operand::Name(name)
            }
        } else {
            Operand::Literal(self.literal()?)
        })
    }

    fn literal(&mut self) -> Result<Literal> {
        let negative = self.eat("-");
        Ok(match self.take("a number", number)? {
            Literal::Int(value) if negative => Literal::Int(value.wrapping_neg()),
            Literal::F32(value) if negative => Literal::F32(-value),
            Literal::F64(value) if negative => Literal::F64(-value),
            literal => literal,
        })
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first))
}

fn number(token: &str) -> Option<Literal> {
    let token = token.strip_suffix('U').unwrap_or(token);
    let digits = |from: usize, radix| u64::from_str_radix(&token[from..], radix).ok();
    match token.as_bytes() {
        [b'0', b'f' | b'F', ..] => Some(Literal::F32(f32::from_bits(
            digits(2, 16)?.try_into().ok()?,
        ))),
        [b'0', b'd' | b'D', ..] => Some(Literal::F64(f64::from_bits(digits(2, 16)?))),
        [b'0', b'x' | b'X', ..] => digits(2, 16).map(Literal::Int),
        [b'0', b'b' | b'B', ..] => digits(2, 2).map(Literal::Int),
        _ if token.contains('.') => token.parse().ok().map(Literal::F64),
        [b'0', ..] => digits(0, 8).map(Literal::Int),
        _ => digits(0, 10).map(Literal::Int),
    }
}
