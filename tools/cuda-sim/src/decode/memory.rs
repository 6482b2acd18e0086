//! Decodes loads, stores, atomics and address conversions.

use super::names::Binding;
use super::{Decoder, SINK, elements, exactly, unknown};
use crate::alu::{Opcode, float, integer, unary};
use crate::error::{Result, bail, ensure};
use crate::kernel::{Access, Op, Preset};
use crate::ptx::{Operand, Space, Type};

/// Orderings, scopes and cache hints. Memory here is sequentially consistent and has no caches.
const HINTS: &[&str] = &[
    "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "gpu", "gl",
    "sys", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt",
];

fn drop_hints(opcode: &mut Opcode) {
    let is_hint =
        |name: &str| HINTS.contains(&name) || name.starts_with("L1::") || name.starts_with("L2::");
    while opcode.take(|name| is_hint(name).then_some(())).is_some() {}
}

pub(super) fn fence(opcode: &mut Opcode) -> Result {
    drop_hints(opcode);
    Ok(())
}

impl<'a> Decoder<'a> {
    /// An access to `count` elements.
    fn access(
        &mut self,
        opcode: &mut Opcode,
        address: &Operand<'a>,
        count: usize,
    ) -> Result<Access> {
        drop_hints(opcode);
        let ty = opcode
            .ty()
            .filter(|&ty| ty != Type::PRED)
            .ok_or_else(unknown)?;
        let vector_width = |name: &str| match name {
            "v2" => Some(2),
            "v4" => Some(4),
            _ => None,
        };
        let width = opcode.take(vector_width).unwrap_or(1);
        ensure!(
            width == count,
            InvalidPtx,
            "expected {width} elements, not {count}"
        );
        let size = ty.bytes() * count;
        ensure!(size <= 16, InvalidPtx, "an access of {size} bytes");

        let Operand::Address(base, offset) = address else {
            bail!(InvalidPtx, "expected an address, not {address:?}")
        };
        let named = opcode.take(Space::parse).unwrap_or(Space::Generic);
        let binding = if let Operand::Name(name) = **base {
            Some(self.resolve(name)?)
        } else {
            None
        };
        let space = match (named, binding) {
            (Space::Generic | Space::Param, Some(Binding::Variable(space, _))) => space,
            (Space::Param, _) if !self.calls.is_empty() => Space::Local,
            _ => named,
        };
        if matches!(space, Space::Shared | Space::Generic) {
            let least = self.kernel.shared_granule.unwrap_or(size);
            self.kernel.shared_granule = Some(least.min(size));
        }
        let base_mask = if let Some(Binding::Register(_, ty)) = binding {
            ty.mask()
        } else {
            u64::MAX
        };
        let base = self.source(base, Type::U64)?;
        Ok(Access {
            space,
            base,
            base_mask,
            offset: *offset,
            ty,
            size,
            may_be_undefined: named == Space::Param,
        })
    }

    pub(super) fn load(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        let [results, address] = exactly(operands)?;
        let results = elements(results)
            .iter()
            .map(|result| self.result(result))
            .collect::<Result<Vec<_>>>()?;
        let access = self.access(opcode, address, results.len())?;
        let Some(offset) = self.argument_offset(address, access.size)? else {
            self.emit(Op::Load { access, results });
            return Ok(());
        };
        // An argument is the same for every thread, so it is read once a launch.
        let ty = access.ty;
        for (index, result) in results.into_iter().enumerate() {
            let argument = self.preset(Preset::Argument(offset + index * ty.bytes()));
            self.compute(unary(move |a| ty.extend(a)), result, &[argument]);
        }
        Ok(())
    }

    /// Where among the arguments an address lies, if it names a parameter of the kernel.
    fn argument_offset(&mut self, address: &Operand<'a>, size: usize) -> Result<Option<usize>> {
        if let Operand::Address(base, offset) = address
            && let Operand::Name(name) = **base
            && let Binding::Variable(Space::Param, start) = self.resolve(name)?
            && let Some(slot) = self.kernel.parameters.near(start)
        {
            let offset = *offset as usize;
            let fits = offset.saturating_add(size) <= slot.size
                && (start as usize + offset).is_multiple_of(size);
            ensure!(
                fits,
                InvalidPtx,
                "{size} bytes at offset {offset} do not match the {}-byte `{name}`",
                slot.size
            );
            return Ok(Some(slot.offset + offset));
        }
        Ok(None)
    }

    pub(super) fn store(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        let [address, values] = exactly(operands)?;
        let access = self.access(opcode, address, elements(values).len())?;
        let values = self.sources(elements(values), access.ty)?;
        self.emit(Op::Store { access, values });
        Ok(())
    }

    pub(super) fn atomic(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        let (result, operands) = match operands {
            [result, rest @ ..] if opcode.name == "atom" => (self.result(result)?, rest),
            _ => (SINK, operands),
        };
        let (address, first, last) = match operands {
            [address, expected, new] if opcode.clone().flag("cas") => (address, expected, new),
            _ => exactly(operands).map(|[address, value]| (address, value, value))?,
        };
        let access = self.access(opcode, address, 1)?;
        let ty = access.ty;
        let update = if ty.is_float() {
            opcode.flag("noftz");
            opcode.one_of(&["add"]).and_then(|_| float::atomic_add(ty))
        } else {
            opcode.take(|name| integer::combiner(name, ty))
        };
        let operands = [self.source(first, ty)?, self.source(last, ty)?];
        self.emit(Op::Atomic {
            access,
            update: update.ok_or_else(unknown)?,
            result,
            operands,
        });
        Ok(())
    }

    pub(super) fn change_space(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        let space = opcode.take(Space::parse).ok_or_else(unknown)?;
        let operation = if opcode.name == "isspacep" {
            unary(move |address| (Space::containing(address) == space).into())
        } else {
            opcode.one_of(&["u64"]).ok_or_else(unknown)?;
            let shift = if opcode.flag("to") {
                space.window().wrapping_neg()
            } else {
                space.window()
            };
            unary(move |address| address.wrapping_add(shift))
        };
        let [result, address] = exactly(operands)?;
        let result = self.result(result)?;
        let address = self.source(address, Type::U64)?;
        self.compute(operation, result, &[address]);
        Ok(())
    }
}
