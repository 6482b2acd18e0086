//! Turns a parsed function into a [`Kernel`]: resolves names, lays out variables and inlines calls.
//!
//! Every instruction that a kernel can reach is decoded when its module is loaded, whether or not
//! it will run.

mod arithmetic;
mod control;
mod memory;
mod names;

use rustc_hash::FxHashMap;

use crate::alu::{Opcode, Operation};
use crate::error::{Error, Result, Status, bail, ensure};
use crate::kernel::{Control, Instruction, Kernel, Label, Op, Preset, Register};
use crate::ptx::{self, Function, Module, Operand, Space, Statement, Type};
use names::{Binding, Scope};

/// `addresses` locates the module's `.global` and `.const` variables.
pub fn decode<'a>(
    module: &'a Module,
    addresses: &'a FxHashMap<&str, u64>,
    entry: &'a Function,
) -> Result<Kernel> {
    let kernel = Kernel {
        name: entry.name.to_owned(),
        max_block: entry.max_block,
        required_block: entry.required_block,
        // The carry flag and the sink.
        registers: 2,
        ..Kernel::default()
    };
    let mut decoder = Decoder {
        module,
        addresses,
        kernel,
        scopes: Vec::new(),
        shared_addresses: FxHashMap::default(),
        presets: FxHashMap::default(),
        calls: Vec::new(),
        line: 0,
        guard: None,
    };
    match decoder.entry(entry) {
        Ok(()) => Ok(decoder.kernel),
        Err(error) => Err(error.within(format_args!(
            "kernel {}, PTX line {}",
            entry.name, decoder.line
        ))),
    }
}

const CARRY: Register = Register(0);
/// Takes the results that nobody reads.
const SINK: Register = Register(1);

struct Decoder<'a> {
    module: &'a Module<'a>,
    addresses: &'a FxHashMap<&'a str, u64>,
    kernel: Kernel,
    /// Of the function being decoded, innermost last.
    scopes: Vec<Scope<'a>>,
    /// A block has one copy of a shared variable, however often its function is inlined.
    shared_addresses: FxHashMap<&'a str, u64>,
    presets: FxHashMap<Preset, Register>,
    /// The functions being inlined, each with the label that it returns to.
    calls: Vec<(&'a str, Label)>,
    /// The line and guard of the instruction being decoded, which all that it expands to share.
    line: u32,
    guard: Option<Register>,
}

impl<'a> Decoder<'a> {
    fn entry(&mut self, entry: &'a Function) -> Result {
        let mut scope = Scope::default();
        for (index, parameter) in entry.parameters.iter().enumerate() {
            let address =
                self.kernel
                    .parameters
                    .add(parameter.name, parameter.size, parameter.align);
            scope.bind(parameter.name, Binding::Variable(Space::Param, address));
            self.kernel
                .pointers
                .extend(parameter.is_pointer.then_some(index));
        }
        self.scopes.push(scope);
        self.block(&entry.body)?;
        self.control(Control::Exit);
        let Kernel {
            parameters,
            shared,
            local,
            ..
        } = &self.kernel;
        for (what, layout, limit) in [
            ("parameters", parameters, 4),
            ("shared memory", shared, 48),
            ("local memory", local, 512),
        ] {
            ensure!(
                layout.size <= limit << 10,
                InvalidPtx,
                "{} bytes of {what} are over {limit} KiB",
                layout.size
            );
        }
        Ok(())
    }

    fn block(&mut self, statements: &'a [Statement]) -> Result {
        self.open_scope(statements)?;
        for statement in statements {
            match statement {
                Statement::Label(name) => {
                    let label = self.label(name)?;
                    self.place(label);
                }
                Statement::Instruction(instruction) => self.instruction(instruction)?,
                Statement::Block(inner) => self.block(inner)?,
                Statement::Register { .. }
                | Statement::Variable(_)
                | Statement::BranchTargets { .. } => {}
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a ptx::Instruction) -> Result {
        self.line = instruction.line;
        self.guard = instruction
            .guard
            .as_ref()
            .map(|guard| self.source(guard, Type::PRED))
            .transpose()?;
        let opcode = &mut Opcode::new(instruction.opcode);
        let operands = &instruction.operands[..];
        let outcome = match opcode.name {
            "call" => return self.call(operands),
            "ld" | "ldu" => self.load(opcode, operands),
            "st" => self.store(opcode, operands),
            "atom" | "red" => self.atomic(opcode, operands),
            "cvta" | "isspacep" => self.change_space(opcode, operands),
            "membar" | "fence" => memory::fence(opcode),
            "bra" | "brx" | "ret" | "exit" | "trap" => self.jump(opcode, operands),
            "bar" | "barrier" => self.barrier(opcode, operands),
            "shfl" => self.shuffle(opcode, operands),
            "vote" => self.vote(opcode, operands),
            "redux" | "activemask" => self.reduce(opcode, operands),
            _ => self.arithmetic(opcode, operands),
        };
        self.guard = None;
        outcome
            .and_then(|()| {
                if opcode.is_spent() {
                    Ok(())
                } else {
                    Err(unknown())
                }
            })
            .map_err(|error| error.within(format_args!("`{}`", instruction.opcode)))
    }

    fn emit(&mut self, op: Op) {
        self.kernel.code.push(Instruction {
            line: self.line,
            guard: self.guard,
            op,
        });
    }

    /// The operands that are not given read as zero.
    fn compute(&mut self, operation: Operation, result: Register, given: &[Register]) {
        let mut operands = [self.constant(0); 4];
        operands[..given.len()].copy_from_slice(given);
        self.emit(Op::Compute {
            function: operation.function,
            result,
            operands,
        });
    }

    /// Computes into a new register.
    fn temporary(&mut self, operation: Operation, operands: &[Register]) -> Register {
        let result = self.new_register();
        self.compute(operation, result, operands);
        result
    }

    fn new_register(&mut self) -> Register {
        self.kernel.registers += 1;
        Register(self.kernel.registers as u32 - 1)
    }

    fn preset(&mut self, preset: Preset) -> Register {
        if let Some(&register) = self.presets.get(&preset) {
            return register;
        }
        let register = self.new_register();
        self.presets.insert(preset, register);
        self.kernel.presets.push((register, preset));
        register
    }

    fn constant(&mut self, bits: u64) -> Register {
        self.preset(Preset::Constant(bits))
    }

    fn new_label(&mut self) -> Label {
        self.kernel.labels.push(0);
        Label(self.kernel.labels.len() as u32 - 1)
    }

    fn place(&mut self, label: Label) {
        self.kernel.labels[label.0 as usize] = self.kernel.code.len();
    }
}

fn unknown() -> Error {
    Status::InvalidPtx.because("unknown instruction")
}

fn exactly<'a, 'b, const N: usize>(operands: &'a [Operand<'b>]) -> Result<&'a [Operand<'b>; N]> {
    let Ok(operands) = operands.try_into() else {
        bail!(InvalidPtx, "expected {N} operands, not {}", operands.len())
    };
    Ok(operands)
}

/// The elements of a list, or else the operand alone.
fn elements<'a, 'b>(operand: &'a Operand<'b>) -> &'a [Operand<'b>] {
    match operand {
        Operand::List(elements) => elements,
        single => std::slice::from_ref(single),
    }
}
