//! What the linker knows of each instruction set: its stub, and the relocations of its small
//! position-independent code model.
//!
//! Addresses are offsets into the image. That is as good as the real ones, since every relocation
//! here depends only on a distance or on an offset within a page.

use irc_ir::Result;
use object::elf::*;

use super::failure;

pub(super) const STUB_BYTES: usize = 16;
/// Where in a stub the function's address goes.
pub(super) const STUB_SLOT: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Isa {
    X86_64,
    Aarch64,
}

impl Isa {
    pub fn of(machine: u16) -> Result<Self> {
        match machine {
            EM_X86_64 => Ok(Self::X86_64),
            EM_AARCH64 => Ok(Self::Aarch64),
            _ => Err(failure(format_args!("ELF machine {machine} is unknown"))),
        }
    }

    /// A jump to the address in the stub's slot.
    pub fn stub(self) -> [u8; STUB_BYTES] {
        let jump = match self {
            // jmp *2(%rip); ud2
            Self::X86_64 => [0xff, 0x25, 2, 0, 0, 0, 0x0f, 0x0b],
            // ldr x16, .+8; br x16
            Self::Aarch64 => [0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6],
        };
        let mut stub = [0; STUB_BYTES];
        stub[..STUB_SLOT].copy_from_slice(&jump);
        stub
    }

    /// What `word`, which lies at `place`, must be to refer to `target`.
    pub fn relocate(self, kind: u32, word: u32, place: i64, target: i64) -> Result<u32> {
        let distance = target - place;
        // A load or store counts its offset in units of its own size.
        let in_page = |scale: u32| Ok(word | (target as u32 & 0xfff) >> scale << 10);
        match (self, kind) {
            (Self::X86_64, R_X86_64_PC32 | R_X86_64_PLT32) | (Self::Aarch64, R_AARCH64_PREL32) => {
                signed(distance, 32)
            }
            (Self::Aarch64, R_AARCH64_CALL26 | R_AARCH64_JUMP26) => {
                Ok(word | signed(distance >> 2, 26)?)
            }
            (Self::Aarch64, R_AARCH64_ADR_PREL_PG_HI21) => {
                let pages = signed((target >> 12) - (place >> 12), 21)?;
                Ok(word | (pages & 3) << 29 | (pages >> 2) << 5)
            }
            (Self::Aarch64, R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC) => in_page(0),
            (Self::Aarch64, R_AARCH64_LDST16_ABS_LO12_NC) => in_page(1),
            (Self::Aarch64, R_AARCH64_LDST32_ABS_LO12_NC) => in_page(2),
            (Self::Aarch64, R_AARCH64_LDST64_ABS_LO12_NC) => in_page(3),
            (Self::Aarch64, R_AARCH64_LDST128_ABS_LO12_NC) => in_page(4),
            _ => Err(failure(format_args!(
                "relocation {kind} of {self:?} is unknown"
            ))),
        }
    }
}

/// `value` as a two's-complement field of that many bits.
fn signed(value: i64, bits: u32) -> Result<u32> {
    let limit = 1 << (bits - 1);
    if !(-limit..limit).contains(&value) {
        return Err(failure("the code is too large for its relocations"));
    }
    Ok((value & (2 * limit - 1)) as u32)
}
