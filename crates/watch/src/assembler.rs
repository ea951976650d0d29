//! Writes the few instructions that translations are made of. Only those that say so change the flags.

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, Register, UsedMemory};
use outboard_shadow::Plane;

use crate::gate::{RED_ZONE, Site, Slot, Task};

pub const JUMP: &[u8] = &[0xe9];
pub const JUMP_IF_NOT_ZERO: &[u8] = &[0x0f, 0x85];
pub const JUMP_IF_ABOVE: &[u8] = &[0x0f, 0x87];
pub const JUMP_UNLESS_ABOVE: &[u8] = &[0x0f, 0x86];
/// These two go through a word at a relative address.
pub const CALL_THROUGH: &[u8] = &[0xff, 0x15];
const PUSH_FROM: &[u8] = &[0xff, 0x35];

/// Where the code that all translations share is.
#[derive(Clone, Copy, Default)]
pub struct Shared {
    /// Words that hold the addresses of these functions, which are out of a call's reach.
    pub gate: usize,
    pub probe_read: usize,
    pub probe_write: usize,
    pub stand_in: usize,
    /// The first translation for each value of the low 16 bits of an address.
    pub table: usize,
    /// Takes over from a search of the table that has failed.
    pub not_found: usize,
    /// Comes after a call of the gate that has found a translation, and jumps there.
    pub resume: usize,
}

pub struct Assembler {
    start: usize,
    bytes: Vec<u8>,
    /// Words to put after the code, each with the offset that leads to it.
    constants: Vec<(Hole, usize)>,
    pub shared: Shared,
}

/// The address of a 32-bit offset that is yet to be filled in.
#[derive(Clone, Copy)]
pub struct Hole(pub usize);

impl Hole {
    pub fn offset_to(self, address: usize) -> i32 {
        address.wrapping_sub(self.0 + 4) as i32
    }
}

impl Assembler {
    pub fn new(start: usize, shared: Shared) -> Self {
        Self { start, bytes: Vec::with_capacity(1024), constants: Vec::new(), shared }
    }

    pub fn finish(mut self) -> Vec<u8> {
        for (hole, value) in std::mem::take(&mut self.constants) {
            self.fill(hole, self.here());
            self.raw(&value.to_le_bytes());
        }
        self.bytes
    }

    pub fn here(&self) -> usize {
        self.start + self.bytes.len()
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn encode(&mut self, instruction: &Instruction) {
        let (mut encoder, here) = (Encoder::new(64), self.here());
        encoder.set_buffer(std::mem::take(&mut self.bytes));
        encoder.encode(instruction, here as u64).expect("its parts come from a valid instruction");
        self.bytes = encoder.take_buffer();
    }

    pub fn hole(&mut self, opcode: &[u8]) -> Hole {
        self.raw(opcode);
        self.raw(&[0; 4]);
        Hole(self.here() - 4)
    }

    /// A hole that one store can fill while other threads run the code.
    pub fn changeable_hole(&mut self, opcode: &[u8]) -> Hole {
        const NO_OPERATIONS: [&[u8]; 4] = [&[], &[0x90], &[0x66, 0x90], &[0x0f, 0x1f, 0x00]];
        self.raw(NO_OPERATIONS[(self.here() + opcode.len()).wrapping_neg() % 4]);
        self.hole(opcode)
    }

    pub fn fill(&mut self, hole: Hole, address: usize) {
        self.bytes[hole.0 - self.start..][..4].copy_from_slice(&hole.offset_to(address).to_le_bytes());
    }

    pub fn relative(&mut self, opcode: &[u8], address: usize) {
        let hole = self.hole(opcode);
        self.fill(hole, address);
    }

    fn with_slot(&mut self, opcode: &[u8], register_field: usize, slot: Slot) {
        self.raw(&[0x64, 0x48 | (register_field as u8 >> 3) << 2]);
        self.raw(opcode);
        self.raw(&[(register_field as u8 & 7) << 3 | 4, 0x25]);
        self.raw(&slot.offset().to_le_bytes());
    }

    pub fn save(&mut self, register: Register, slot: Slot) {
        self.with_slot(&[0x89], register.number(), slot);
    }

    pub fn restore(&mut self, register: Register, slot: Slot) {
        self.with_slot(&[0x8b], register.number(), slot);
    }

    fn with_register(&mut self, opcode: &[u8], register: Register) {
        let (last, first) = opcode.split_last().expect("an opcode has a byte");
        self.raw(&[0x48 | register.number() as u8 >> 3]);
        self.raw(first);
        self.raw(&[last | register.number() as u8 & 7]);
    }

    pub fn set(&mut self, register: Register, value: usize) {
        self.with_register(&[0xb8], register);
        self.raw(&value.to_le_bytes());
    }

    pub fn push(&mut self, register: Register) {
        self.with_register(&[0x50], register);
    }

    pub fn push_constant(&mut self, value: usize) {
        let hole = self.hole(PUSH_FROM);
        self.constants.push((hole, value));
    }

    /// It changes the flags.
    pub fn compare(&mut self, register: Register, value: usize) {
        let number = register.number() as u8;
        let hole = self.hole(&[0x48 | (number >> 3) << 2, 0x3b, (number & 7) << 3 | 5]);
        self.constants.push((hole, value));
    }

    pub fn move_stack(&mut self, bytes: i32) {
        self.raw(&[0x48, 0x8d, 0xa4, 0x24]);
        self.raw(&bytes.to_le_bytes());
    }

    pub fn load_address(&mut self, register: Register, memory: &UsedMemory) {
        if (memory.base(), memory.index()) == (Register::None, Register::None) {
            return self.set(register, memory.displacement() as usize);
        }
        let displacement = memory.displacement() as i64;
        let operand = MemoryOperand::new(
            memory.base(),
            memory.index(),
            memory.scale(),
            displacement,
            (displacement != 0).into(),
            false,
            Register::None,
        );
        self.encode(&Instruction::with2(Code::Lea_r64_m, register, operand).expect("the operands suit it"));
    }

    /// Jumps to the hole if the plane has a bit set at or near the bytes whose address is in the register.
    /// It changes the register and the flags.
    pub fn test_plane(&mut self, register: Register, bytes: usize, plane: Plane) -> Vec<Hole> {
        self.with_register(&[0xc1, 0xe8], register);
        self.raw(&[3]);
        self.with_register(&[0x0f, 0xba, 0xe8], register);
        self.raw(&[plane.base().ilog2() as u8]);
        let comparisons: &[_] = match (bytes + 7).div_ceil(8) {
            1 => &[(Code::Cmp_rm8_imm8, 0)],
            2 => &[(Code::Cmp_rm16_imm8, 0)],
            3..=4 => &[(Code::Cmp_rm32_imm8, 0)],
            5..=8 => &[(Code::Cmp_rm64_imm8, 0)],
            _ => &[(Code::Cmp_rm64_imm8, 0), (Code::Cmp_rm8_imm8, 8)],
        };
        let compare = |&(code, offset): &(Code, i64)| {
            let bits = MemoryOperand::with_base_displ_size(register, offset, (offset != 0).into());
            self.encode(&Instruction::with2(code, bits, 0).expect("the operands suit it"));
            self.hole(JUMP_IF_NOT_ZERO)
        };
        comparisons.iter().map(compare).collect()
    }

    pub fn save_flags(&mut self) {
        self.save(Register::RAX, Slot::Rax);
        self.raw(&[0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al
        self.save(Register::RAX, Slot::Flags);
        self.restore(Register::RAX, Slot::Rax);
    }

    pub fn restore_flags(&mut self) {
        self.save(Register::RAX, Slot::Rax);
        self.restore(Register::RAX, Slot::Flags);
        self.raw(&[0x04, 0x7f, 0x9e]); // add al, 127; sahf
        self.restore(Register::RAX, Slot::Rax);
    }

    /// Calls the gate or a probe, with the address that is in a register, and leaves both on the stack.
    pub fn enter(&mut self, function: usize, address: Register, site: usize) {
        self.move_stack(-RED_ZONE);
        self.push(address);
        self.push_constant(site);
        self.relative(CALL_THROUGH, function);
    }

    pub fn call(&mut self, function: usize, address: Register, site: usize) {
        self.enter(function, address, site);
        self.move_stack(RED_ZONE + 16);
    }

    pub fn call_gate(&mut self, origin: usize, task: Task) {
        self.call(self.shared.gate, Register::RAX, Site::leak(origin, 0, task));
    }

    pub fn leave_function(&mut self, argument_bytes: i32) {
        self.save(Register::RCX, Slot::Rcx);
        self.raw(&[0x59]); // pop rcx
        if argument_bytes > 0 {
            self.move_stack(argument_bytes);
        }
        self.dispatch();
    }

    /// Jumps to the translation of the address in `rcx`, whose own value is in its slot. The two words before
    /// a translation are the next one with the same place in the table, and its origin's negative.
    pub fn dispatch(&mut self) {
        self.save(Register::RAX, Slot::Rax);
        self.save(Register::RDX, Slot::Rdx);
        self.raw(&[0x48, 0x89, 0xc8, 0x0f, 0xb7, 0xc9]); // mov rax, rcx; movzx ecx, cx
        self.relative(&[0x48, 0x8d, 0x15], self.shared.table); // lea rdx, [table]
        self.raw(&[0x48, 0x8b, 0x0c, 0xca]); // mov rcx, [rdx + rcx * 8]
        self.raw(&[0xe3, 19]); // again: jrcxz not_found
        self.raw(&[0x48, 0x89, 0xca, 0x48, 0x8b, 0x4a, 0xf8]); // mov rdx, rcx; mov rcx, [rdx - 8]
        self.raw(&[0x48, 0x8d, 0x0c, 0x01, 0xe3, 11]); // lea rcx, [rcx + rax]; jrcxz found
        self.raw(&[0x48, 0x8b, 0x4a, 0xf0, 0xeb, -21i8 as u8]); // mov rcx, [rdx - 16]; jmp again
        self.relative(JUMP, self.shared.not_found);
        self.save(Register::RDX, Slot::Destination);
        self.restore_after_search();
        self.jump_to_destination();
    }

    fn restore_after_search(&mut self) {
        self.restore(Register::RAX, Slot::Rax);
        self.restore(Register::RCX, Slot::Rcx);
        self.restore(Register::RDX, Slot::Rdx);
    }

    fn jump_to_destination(&mut self) {
        self.with_slot(&[0xff], 4, Slot::Destination);
    }

    /// Writes the shared code, and notes where it is.
    pub fn write_shared(&mut self) {
        self.shared.not_found = self.here();
        self.move_stack(-RED_ZONE);
        self.push(Register::RAX);
        self.push_constant(Site::leak(0, 0, Task::Find));
        self.restore_after_search();
        self.relative(CALL_THROUGH, self.shared.gate);
        self.shared.resume = self.here();
        self.move_stack(8);
        self.with_slot(&[0x8f], 0, Slot::Destination); // pop
        self.move_stack(RED_ZONE);
        self.jump_to_destination();
    }
}
