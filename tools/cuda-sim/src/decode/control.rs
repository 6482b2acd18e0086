//! Decodes branches, calls, barriers and the instructions that a warp's lanes run together.

use super::names::{Binding, Scope};
use super::{Decoder, SINK, elements, exactly, unknown};
use crate::alu::{Opcode, binary, integer, unary};
use crate::error::{Result, bail, ensure};
use crate::kernel::{Collective, Control, Op, Preset, Shuffle};
use crate::ptx::{Literal, Operand, Type};

impl<'a> Decoder<'a> {
    pub(super) fn control(&mut self, control: Control) {
        self.emit(Op::Control(control));
    }

    pub(super) fn jump(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        opcode.flag("uni");
        let control = match (opcode.name, operands) {
            ("bra", [Operand::Name(target)]) => Control::Branch(self.label(target)?),
            ("brx", [index, Operand::Name(list)]) if opcode.flag("idx") => {
                let Binding::BranchTargets(names) = self.resolve(list)? else {
                    bail!(InvalidPtx, "`{list}` lists no targets")
                };
                let targets = names
                    .iter()
                    .map(|name| self.label(name))
                    .collect::<Result<_>>()?;
                Control::Switch {
                    index: self.source(index, Type::U32)?,
                    targets,
                }
            }
            ("ret", []) => self
                .calls
                .last()
                .map_or(Control::Exit, |&(_, end)| Control::Branch(end)),
            ("exit", []) => Control::Exit,
            ("trap", []) => Control::Trap,
            _ => return Err(unknown()),
        };
        self.control(control);
        Ok(())
    }

    /// Inlines the callee, with its parameters bound to the caller's variables.
    pub(super) fn call(&mut self, operands: &'a [Operand<'a>]) -> Result {
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name)] => (*name, &[][..]),
            [Operand::Name(name), arguments] => (*name, elements(arguments)),
            _ => bail!(InvalidPtx, "only direct calls are simulated"),
        };
        let Some(callee) = self
            .module
            .functions
            .iter()
            .find(|function| function.name == name && !function.is_kernel)
        else {
            bail!(InvalidPtx, "the function `{name}` is not defined")
        };
        ensure!(
            self.calls.iter().all(|call| call.0 != name),
            InvalidPtx,
            "`{name}` is recursive, which is not simulated"
        );
        let fits =
            (results.len(), arguments.len()) == (callee.results.len(), callee.parameters.len());
        ensure!(
            fits,
            InvalidPtx,
            "the call does not match the parameters of `{name}`"
        );

        let mut scope = Scope::default();
        for (formal, actual) in callee
            .results
            .iter()
            .chain(&callee.parameters)
            .zip(results.iter().chain(arguments))
        {
            let Operand::Name(actual) = actual else {
                bail!(InvalidPtx, "expected a parameter, not {actual:?}")
            };
            scope.bind(formal.name, self.resolve(actual)?);
        }
        let end = self.new_label();
        if let Some(guard) = self.guard.take() {
            self.guard = Some(self.temporary(unary(|a| !a), &[guard]));
            self.control(Control::Branch(end));
            self.guard = None;
        }
        let outer = std::mem::replace(&mut self.scopes, vec![scope]);
        self.calls.push((name, end));
        self.block(&callee.body)?;
        self.calls.pop();
        self.scopes = outer;
        self.place(end);
        Ok(())
    }

    pub(super) fn barrier(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        opcode.one_of(&["sync"]).ok_or_else(unknown)?;
        if opcode.flag("warp") {
            let [members] = exactly(operands)?;
            return self.collective(members, Collective::Sync);
        }
        opcode.flag("cta");
        opcode.flag("aligned");
        let whole_block = matches!(operands, [Operand::Literal(Literal::Int(0..16))]);
        ensure!(
            whole_block,
            InvalidPtx,
            "only barriers of the whole block are simulated"
        );
        self.kernel.has_barrier = true;
        self.control(Control::Barrier);
        Ok(())
    }

    fn collective(&mut self, members: &Operand<'a>, kind: Collective) -> Result {
        let members = self.source(members, Type::U32)?;
        self.control(Control::Collective { members, kind });
        Ok(())
    }

    pub(super) fn shuffle(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        opcode
            .one_of(&["sync"])
            .and(opcode.one_of(&["b32"]))
            .ok_or_else(unknown)?;
        let mode = match opcode
            .one_of(&["up", "down", "bfly", "idx"])
            .ok_or_else(unknown)?
        {
            "up" => Shuffle::Up,
            "down" => Shuffle::Down,
            "bfly" => Shuffle::Butterfly,
            _ => Shuffle::Index,
        };
        let [results, value, lane, clamp, members] = exactly(operands)?;
        let (result, in_range) = match *results {
            Operand::Pair(value, flag) => (
                self.result(&Operand::Name(value))?,
                self.result(&Operand::Name(flag))?,
            ),
            _ => (self.result(results)?, SINK),
        };
        let [value, lane, clamp] =
            [value, lane, clamp].map(|operand| self.source(operand, Type::U32));
        self.collective(
            members,
            Collective::Shuffle {
                mode,
                result,
                in_range,
                value: value?,
                lane: lane?,
                clamp: clamp?,
            },
        )
    }

    /// Every vote is a reduction: of the predicates, of each lane's bit, or of a bit for each
    /// outcome.
    pub(super) fn vote(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        opcode
            .one_of(&["sync"])
            .and(opcode.ty())
            .ok_or_else(unknown)?;
        let mode = opcode
            .one_of(&["all", "any", "uni", "ballot"])
            .ok_or_else(unknown)?;
        let [result, predicate, members] = exactly(operands)?;
        let result = self.result(result)?;
        let predicate = self.source(predicate, Type::PRED)?;
        let value = match mode {
            "ballot" => {
                let lane = self.preset(Preset::Lane);
                self.temporary(binary(|vote, lane| (vote & 1) << lane), &[predicate, lane])
            }
            "uni" => self.temporary(unary(|vote| 1 << (vote & 1)), &[predicate]),
            _ => predicate,
        };
        let combine = integer::combiner(if mode == "all" { "and" } else { "or" }, Type::U32)
            .ok_or_else(unknown)?;
        self.collective(
            members,
            Collective::Reduce {
                combine,
                result,
                value,
            },
        )?;
        if mode == "uni" {
            self.compute(unary(|outcomes| (outcomes != 3).into()), result, &[result]);
        }
        Ok(())
    }

    pub(super) fn reduce(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        let ty = opcode
            .ty()
            .filter(|ty| !ty.is_float())
            .ok_or_else(unknown)?;
        if opcode.name == "activemask" {
            let [result] = exactly(operands)?;
            let result = self.result(result)?;
            self.emit(Op::ActiveMask(result));
            return Ok(());
        }
        let combine = opcode
            .one_of(&["sync"])
            .and(opcode.take(|name| integer::combiner(name, ty)))
            .ok_or_else(unknown)?;
        let [result, value, members] = exactly(operands)?;
        let result = self.result(result)?;
        let value = self.source(value, ty)?;
        self.collective(
            members,
            Collective::Reduce {
                combine,
                result,
                value,
            },
        )
    }
}
