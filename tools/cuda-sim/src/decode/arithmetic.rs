//! Decodes the instructions that touch only registers. One with several results becomes several
//! ops.

use super::{CARRY, Decoder, exactly, unknown};
use crate::alu::{
    Opcode, Operation, binary, convert, copy, float, integer, lanewise, ternary, unary,
};
use crate::error::{Result, ensure};
use crate::kernel::Register;
use crate::ptx::{Operand, Type};

impl<'a> Decoder<'a> {
    pub(super) fn arithmetic(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Result {
        let ty = opcode.ty().ok_or_else(unknown)?;
        if opcode.flag("cc") {
            return self.carry_chain(opcode, ty, operands, true);
        }
        let (operation, source_type) = match opcode.name {
            "mov" => return self.move_or_pack(ty, operands),
            "setp" => return self.compare(opcode, ty, operands),
            "addc" | "subc" | "madc" => return self.carry_chain(opcode, ty, operands, false),
            "cvt" => {
                let from = opcode.ty().ok_or_else(unknown)?;
                (convert::operation(opcode, ty, from), from)
            }
            "selp" => {
                let select = ternary(|a, b, predicate| if predicate & 1 == 1 { a } else { b });
                (Some(select), ty)
            }
            _ => (typed(opcode, ty), ty),
        };
        let operation = operation.ok_or_else(unknown)?;
        let sources = self.sources_of(&operation, operands, source_type)?;
        let result = self.result(&operands[0])?;
        self.compute(operation, result, &sources);
        Ok(())
    }

    /// The operands after the result.
    fn sources_of(
        &mut self,
        operation: &Operation,
        operands: &[Operand<'a>],
        ty: Type,
    ) -> Result<Vec<Register>> {
        let wanted = operation.arity + 1;
        ensure!(
            operands.len() == wanted,
            InvalidPtx,
            "expected {wanted} operands, not {}",
            operands.len()
        );
        self.sources(&operands[1..], ty)
    }

    fn move_or_pack(&mut self, ty: Type, operands: &[Operand<'a>]) -> Result {
        let part_bits = |parts: &[Operand]| {
            ensure!(
                matches!(parts.len(), 2 | 4) && ty.bits >= 16,
                InvalidPtx,
                "cannot split into {} parts",
                parts.len()
            );
            Ok(ty.bits / parts.len() as u32)
        };
        match exactly(operands)? {
            [Operand::List(parts), whole] => {
                let bits = part_bits(parts)?;
                let whole = self.source(whole, ty)?;
                for (index, part) in (0..).zip(parts) {
                    let part = self.result(part)?;
                    self.compute(unary(move |a| a >> (index * bits)), part, &[whole]);
                }
            }
            [whole, Operand::List(parts)] => {
                let bits = part_bits(parts)?;
                let whole = self.result(whole)?;
                let parts = self.sources(parts, Type::new(ty.kind, bits))?;
                let pack = move |parts: [u64; 4]| {
                    parts
                        .iter()
                        .rfold(0, |high, part| high << bits | part & ((1 << bits) - 1))
                };
                self.compute(lanewise(parts.len(), pack), whole, &parts);
            }
            [result, value] => {
                let result = self.result(result)?;
                let value = self.source(value, ty)?;
                self.compute(copy(), result, &[value]);
            }
        }
        Ok(())
    }

    fn compare(&mut self, opcode: &mut Opcode, ty: Type, operands: &[Operand<'a>]) -> Result {
        let element = Type::new(ty.kind, ty.bits);
        if let [Operand::Pair(low, high), a, b] = operands
            && ty.packed
        {
            let (a, b) = (self.source(a, ty)?, self.source(b, ty)?);
            let upper = [a, b].map(|both| self.temporary(unary(|a| a >> 16), &[both]));
            let low = self.result(&Operand::Name(low))?;
            let high = self.result(&Operand::Name(high))?;
            self.compute(
                typed(&mut opcode.clone(), element).ok_or_else(unknown)?,
                low,
                &[a, b],
            );
            self.compute(typed(opcode, element).ok_or_else(unknown)?, high, &upper);
            return Ok(());
        }
        let comparison = typed(opcode, ty).ok_or_else(unknown)?;
        let Some(combine) = opcode.take(|name| integer::combiner(name, Type::PRED)) else {
            let sources = self.sources_of(&comparison, operands, ty)?;
            let result = self.result(&operands[0])?;
            self.compute(comparison, result, &sources);
            return Ok(());
        };
        let [result, _, _, other] = exactly(operands)?;
        let result = self.result(result)?;
        let other = self.source(other, ty)?;
        let sources = self.sources(&operands[1..3], ty)?;
        let outcome = self.temporary(comparison, &sources);
        self.compute(
            binary(move |a, b| combine(a, b, 0)),
            result,
            &[outcome, other],
        );
        Ok(())
    }

    fn carry_chain(
        &mut self,
        opcode: &mut Opcode,
        ty: Type,
        operands: &[Operand<'a>],
        sets_carry: bool,
    ) -> Result {
        let carry = integer::carrying(&mut opcode.clone(), ty, true).ok_or_else(unknown)?;
        let value = integer::carrying(opcode, ty, false).ok_or_else(unknown)?;
        let mut sources = self.sources_of(&value, operands, ty)?;
        sources.resize(4, self.constant(0));
        if opcode.name.ends_with('c') {
            sources[3] = CARRY;
        }
        // The result may overwrite a source, and the new carry the old one, so the carry waits in a
        // temporary.
        let carry = sets_carry.then(|| self.temporary(carry, &sources));
        let result = self.result(&operands[0])?;
        self.compute(value, result, &sources);
        if let Some(carry) = carry {
            self.compute(copy(), CARRY, &[carry]);
        }
        Ok(())
    }
}

fn typed(opcode: &mut Opcode, ty: Type) -> Option<Operation> {
    if ty.is_float() {
        float::operation(opcode, ty)
    } else {
        integer::operation(opcode, ty)
    }
}
