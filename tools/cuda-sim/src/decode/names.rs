//! Scopes, and what the names in operands refer to. Numbered registers and a module's shared
//! variables take room only once they are used.

use rustc_hash::FxHashMap;

use super::{Decoder, SINK};
use crate::alu::unary;
use crate::error::{Result, bail};
use crate::kernel::{Label, Preset, Register, WARP};
use crate::ptx::{Operand, Space, Statement, Type, Variable};

#[derive(Clone, Copy)]
pub enum Binding<'a> {
    Register(Register, Type),
    Special(Preset),
    Variable(Space, u64),
    Label(Label),
    BranchTargets(&'a [&'a str]),
}

#[derive(Default)]
pub struct Scope<'a> {
    bindings: FxHashMap<&'a str, Binding<'a>>,
    /// The prefix, count and type of each family of numbered registers.
    families: Vec<(&'a str, u64, Type)>,
}

impl<'a> Scope<'a> {
    pub fn bind(&mut self, name: &'a str, binding: Binding<'a>) {
        self.bindings.insert(name, binding);
    }

    fn family_type(&self, name: &str) -> Option<Type> {
        let has = |prefix, count| {
            name.strip_prefix(prefix)
                .and_then(|n: &str| n.parse().ok())
                .is_some_and(|n: u64| n < count)
        };
        self.families
            .iter()
            .find(|&&(prefix, count, _)| has(prefix, count))
            .map(|family| family.2)
    }
}

impl<'a> Decoder<'a> {
    pub(super) fn open_scope(&mut self, statements: &'a [Statement]) -> Result {
        let mut scope = Scope::default();
        for statement in statements {
            match statement {
                &Statement::Register {
                    name,
                    ty,
                    count: Some(count),
                } => scope.families.push((name, count, ty)),
                &Statement::Register { name, ty, .. } => {
                    scope.bind(name, Binding::Register(self.new_register(), ty))
                }
                Statement::Variable(variable) => {
                    scope.bind(variable.name, self.variable(variable)?)
                }
                Statement::Label(name) => scope.bind(name, Binding::Label(self.new_label())),
                Statement::BranchTargets { name, labels } => {
                    scope.bind(name, Binding::BranchTargets(labels))
                }
                Statement::Instruction(_) | Statement::Block(_) => {}
            }
        }
        self.scopes.push(scope);
        Ok(())
    }

    fn variable(
        &mut self,
        &Variable {
            name,
            space,
            size,
            align,
            ..
        }: &'a Variable,
    ) -> Result<Binding<'a>> {
        Ok(match space {
            // The parameters of calls live in local memory.
            Space::Local | Space::Param => {
                Binding::Variable(Space::Local, self.kernel.local.add(name, size, align))
            }
            Space::Shared => {
                let address = self
                    .shared_addresses
                    .entry(name)
                    .or_insert_with(|| self.kernel.shared.add(name, size, align));
                Binding::Variable(space, *address)
            }
            _ => match self.addresses.get(name) {
                Some(&address) => Binding::Variable(space, address),
                None => bail!(InvalidPtx, "`{name}` must be declared outside functions"),
            },
        })
    }

    pub(super) fn resolve(&mut self, name: &'a str) -> Result<Binding<'a>> {
        for depth in (0..self.scopes.len()).rev() {
            if let Some(&binding) = self.scopes[depth].bindings.get(name) {
                return Ok(binding);
            }
            if let Some(ty) = self.scopes[depth].family_type(name) {
                let binding = Binding::Register(self.new_register(), ty);
                self.scopes[depth].bind(name, binding);
                return Ok(binding);
            }
        }
        if let Some(preset) = special(name) {
            return Ok(Binding::Special(preset));
        }
        match self
            .module
            .variables
            .iter()
            .find(|variable| variable.name == name)
        {
            Some(variable) => self.variable(variable),
            None => bail!(InvalidPtx, "`{name}` is not declared"),
        }
    }

    pub(super) fn label(&mut self, name: &'a str) -> Result<Label> {
        let Binding::Label(label) = self.resolve(name)? else {
            bail!(InvalidPtx, "`{name}` is not a label")
        };
        Ok(label)
    }

    /// A register that holds an operand's value; a variable stands for its address.
    pub(super) fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Register> {
        Ok(match *operand {
            Operand::Literal(literal) => self.constant(literal.bits(ty)),
            Operand::Not(name) => {
                let predicate = self.source(&Operand::Name(name), ty)?;
                self.temporary(unary(|a| !a), &[predicate])
            }
            Operand::Name(name) => match self.resolve(name)? {
                Binding::Register(register, _) => register,
                Binding::Special(preset) => self.preset(preset),
                Binding::Variable(_, address) => self.constant(address),
                Binding::Label(_) | Binding::BranchTargets(_) => {
                    bail!(InvalidPtx, "`{name}` is not a value")
                }
            },
            _ => bail!(InvalidPtx, "expected a value, not {operand:?}"),
        })
    }

    pub(super) fn sources(&mut self, operands: &[Operand<'a>], ty: Type) -> Result<Vec<Register>> {
        operands
            .iter()
            .map(|operand| self.source(operand, ty))
            .collect()
    }

    pub(super) fn result(&mut self, operand: &Operand<'a>) -> Result<Register> {
        match *operand {
            Operand::Name("_") => Ok(SINK),
            Operand::Name(name) if let Binding::Register(register, _) = self.resolve(name)? => {
                Ok(register)
            }
            _ => bail!(InvalidPtx, "expected a register, not {operand:?}"),
        }
    }
}

fn special(name: &str) -> Option<Preset> {
    let Some((name, axis)) = name.split_once('.') else {
        return match name {
            "%laneid" => Some(Preset::Lane),
            "%warpid" => Some(Preset::Warp),
            "WARP_SZ" => Some(Preset::Constant(WARP as u64)),
            _ => None,
        };
    };
    let axis = ["x", "y", "z"].iter().position(|&letter| letter == axis)?;
    match name {
        "%tid" => Some(Preset::ThreadIndex(axis)),
        "%ctaid" => Some(Preset::BlockIndex(axis)),
        "%ntid" => Some(Preset::BlockSize(axis)),
        "%nctaid" => Some(Preset::GridSize(axis)),
        _ => None,
    }
}
