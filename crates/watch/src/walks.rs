//! Loops of one block that step through a variable of an image. Optimised code has lost the variable's
//! address by then, but no correct loop steps from one variable into the next.

use std::ops::Range;

use iced_x86::{Code, Register, UsedMemory};

use crate::aims::variable_at;
use crate::operands::Decoded;

pub struct Walk {
    /// The access, in terms of the registers at the start of a round.
    pub memory: UsedMemory,
    pub stride: usize,
    pub variable: Range<usize>,
}

/// What the instructions add to a register, unless they do anything else to it.
fn added(register: Register, instructions: &[Decoded]) -> Option<u64> {
    let mut writers = instructions.iter().filter(|decoded| decoded.writes.contains(&register));
    writers.try_fold(0u64, |sum, Decoded { instruction, .. }| {
        let step = match instruction.code() {
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Add_RAX_imm32 => instruction.immediate(1),
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 | Code::Sub_RAX_imm32 => {
                instruction.immediate(1).wrapping_neg()
            }
            Code::Inc_rm64 => 1,
            _ => return None,
        };
        Some(sum.wrapping_add(step))
    })
}

impl Walk {
    /// For an access of instruction `at` of a loop that was first entered with these registers.
    pub fn of(memory: &UsedMemory, block: &[Decoded], at: usize, registers: &[usize; 16]) -> Option<Self> {
        let (base, index, scale, size) =
            (memory.base(), memory.index(), memory.scale(), memory.memory_size());
        let moved = |by| Some(added(base, by)?.wrapping_add(added(index, by)?.wrapping_mul(scale.into())));
        let (stride, offset) =
            (moved(block)? as usize, memory.displacement().wrapping_add(moved(&block[..at])?));
        i32::try_from(offset as i64).ok()?;
        let memory = UsedMemory::new2(
            memory.segment(),
            base,
            index,
            scale,
            offset,
            size,
            memory.access(),
            memory.address_size(),
            0,
        );
        let value = |register: Register, _, _| {
            Some(if register.is_gpr64() { registers[register.number()] as u64 } else { 0 })
        };
        let variable = variable_at(memory.virtual_address(0, value)? as usize)?;
        (1..=variable.len().saturating_sub(size.size())).contains(&stride).then_some(Self {
            memory,
            stride,
            variable,
        })
    }
}
