//! Translates one basic block.

mod overruns;

use iced_x86::{
    Code, ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    Register, UsedMemory,
};
use outboard_shadow::watch::Purpose;
use outboard_shadow::{ARMED, FLAGGED};

use crate::aims::Aims;
use crate::assembler::{Assembler, CALL_THROUGH, Hole, JUMP};
use crate::gate::{self, Site, Slot, Task};
use crate::operands::{ARITHMETIC_FLAGS, Decoded, Test, live_before};
use crate::regions::Region;
use crate::{routines, system_calls};

const LONGEST_BLOCK: usize = 256;
/// How many instructions past a block's end may show that it leaves no flags that matter.
const LOOKAHEAD: usize = 12;
/// The registers that a test may borrow. An unwinder needs the two that are left out.
const BORROWABLE: [Register; 14] = {
    use Register::*;
    [RBX, R12, R13, R14, R15, RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11]
};

pub struct Block<'a> {
    pub code: Assembler,
    region: &'a Region,
    /// Where the translation of each instruction starts, and the instruction's address.
    pub places: Vec<(usize, usize)>,
    /// The jumps out of the block, each with the program's address that it is to lead to.
    pub exits: Vec<(Hole, usize)>,
    borrowed: Option<Register>,
    detours: Vec<Detour>,
    /// `None` for code that is no kernel's.
    aims: Option<Aims>,
    /// As they were when the block was first entered.
    registers: &'a [usize; 16],
}

/// What happens, out of line, if a test finds a bit.
struct Detour {
    entries: Vec<Hole>,
    register: Register,
    memory: UsedMemory,
    /// Each function with its site.
    calls: Vec<(usize, usize)>,
    back: usize,
}

fn decode(region: &Region, address: usize) -> Instruction {
    // SAFETY: the region is readable, and the program is about to run this code.
    let bytes =
        unsafe { std::slice::from_raw_parts(address as *const u8, (region.range.end - address).min(15)) };
    Decoder::with_ip(64, bytes, address as u64, DecoderOptions::NONE).decode()
}

fn has_translation(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::Next | FlowControl::Interrupt => true,
        FlowControl::Exception => !instruction.is_invalid(),
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            instruction.near_branch_target() != 0
        }
        FlowControl::Call => instruction.is_call_near() || instruction.code() == Code::Syscall,
        FlowControl::IndirectBranch | FlowControl::IndirectCall => {
            matches!(instruction.code(), Code::Jmp_rm64 | Code::Call_rm64)
        }
        FlowControl::Return => matches!(instruction.code(), Code::Retnq | Code::Retnq_imm16),
        FlowControl::XbeginXabortXend => false,
    }
}

/// The flags that code from this address on may read before it writes them.
fn live_flags(region: &Region, address: usize, steps: usize) -> u32 {
    if steps == 0 || !region.range.contains(&address) || region.is_writable {
        return ARITHMETIC_FLAGS;
    }
    let instruction = decode(region, address);
    if live_before(&instruction, 0) == live_before(&instruction, ARITHMETIC_FLAGS) {
        return live_before(&instruction, 0);
    }
    live_before(&instruction, live_after(region, &instruction, steps - 1))
}

fn live_after(region: &Region, instruction: &Instruction, steps: usize) -> u32 {
    let from = |address: u64, steps| live_flags(region, address as usize, steps);
    match instruction.flow_control() {
        FlowControl::Next => from(instruction.next_ip(), steps),
        FlowControl::UnconditionalBranch => from(instruction.near_branch_target(), steps),
        FlowControl::ConditionalBranch => {
            from(instruction.next_ip(), steps / 2) | from(instruction.near_branch_target(), steps / 2)
        }
        _ => ARITHMETIC_FLAGS,
    }
}

impl<'a> Block<'a> {
    pub fn new(code: Assembler, region: &'a Region, registers: &'a [usize; 16]) -> Self {
        let aims =
            (crate::hooks().is_worker && region.has_watched_reads()).then(|| Aims::at_entry(registers));
        Self {
            code,
            region,
            places: Vec::new(),
            exits: Vec::new(),
            borrowed: None,
            detours: Vec::new(),
            aims,
            registers,
        }
    }

    /// Gives the end of the program's block, or `None` if its first instruction cannot be translated.
    pub fn translate(&mut self, start: usize) -> Option<usize> {
        if let Some(replacement) = routines::replacement(start) {
            self.code.set(Register::R11, replacement);
            self.code.relative(CALL_THROUGH, self.code.shared.stand_in);
            self.code.leave_function(0);
            return Some(start);
        }
        if start == gate::leave as *const () as usize {
            self.code.raw(&[0xc3]);
            return Some(start);
        }
        let (block, entry) = (self.read(start), self.code.here());
        let last = &block.last()?.instruction;
        let mut live = live_after(self.region, last, 2 * LOOKAHEAD);
        let mut are_flags_live = vec![false; block.len()];
        for (decoded, is_live) in block.iter().zip(&mut are_flags_live).rev() {
            live = live_before(&decoded.instruction, live);
            *is_live = live != 0;
        }
        for (index, decoded) in block.iter().enumerate() {
            self.places.push((self.code.here(), decoded.instruction.ip() as usize));
            if self.borrowed.is_some_and(|register| decoded.uses(register)) {
                self.give_back();
            }
            decoded
                .tests(&block[index + 1..])
                .for_each(|test| self.test(test, &block[index..], are_flags_live[index]));
            self.aims.iter_mut().for_each(|aims| aims.pass(decoded));
            match decoded.instruction.flow_control() {
                FlowControl::Next => self.copy(&block[index..]),
                _ => self.transfer(&block),
            }
        }
        if last.flow_control() == FlowControl::Next {
            self.give_back();
            self.exit(JUMP, last.next_ip());
        }
        self.test_walks(&block, entry, are_flags_live[0]);
        self.write_detours();
        Some(last.next_ip() as usize)
    }

    fn read(&self, mut address: usize) -> Vec<Decoded> {
        let (mut block, mut factory) = (Vec::new(), InstructionInfoFactory::new());
        loop {
            let instruction = decode(self.region, address);
            if !has_translation(&instruction) {
                return block;
            }
            block.push(Decoded::new(instruction, &mut factory));
            address = instruction.next_ip() as usize;
            let is_last = block.len() == LONGEST_BLOCK || address == self.region.range.end;
            if is_last
                || instruction.flow_control() != FlowControl::Next
                || routines::replacement(address).is_some()
            {
                return block;
            }
        }
    }

    /// A register that the first instruction does not use, and the others as late as can be.
    fn borrow(&mut self, rest: &[Decoded]) -> Register {
        *self.borrowed.get_or_insert_with(|| {
            let first_use =
                |&register: &Register| rest.iter().take_while(|decoded| !decoded.uses(register)).count();
            let register = BORROWABLE.into_iter().max_by_key(first_use).expect("there are some");
            self.code.save(register, Slot::Borrowed);
            register
        })
    }

    fn give_back(&mut self) {
        if let Some(register) = self.borrowed.take() {
            self.code.restore(register, Slot::Borrowed);
        }
    }

    fn test(&mut self, test: Test, rest: &[Decoded], are_flags_live: bool) {
        let (instruction, shared) = (rest[0].instruction, self.code.shared);
        let origin = instruction.ip() as usize;
        let read = test.read.filter(|_| self.region.has_watched_reads());
        let write = test.writes.then_some(Purpose::Write);
        let purposes = read.into_iter().chain(write);
        let lanes = |purpose| Task::Lanes(Box::new(instruction), purpose);
        let Some(memory) = test.memory else {
            return purposes.for_each(|purpose| self.code.call_gate(origin, lanes(purpose)));
        };
        if read.or(write).is_none() || (crate::hooks().is_worker && memory.base() == Register::RSP) {
            return;
        }
        let (register, bytes) = (self.borrow(rest), memory.memory_size().size());
        let calls = purposes.map(|purpose| match purpose {
            _ if test.is_masked => (shared.gate, Site::leak(origin, bytes, lanes(purpose))),
            Purpose::Write => (shared.probe_write, Site::leak(origin, bytes, Task::Access(purpose))),
            _ => (shared.probe_read, Site::leak(origin, bytes, Task::Access(purpose))),
        });
        if are_flags_live {
            self.code.save_flags();
        }
        self.code.load_address(register, &memory);
        if let Some((aims, purpose)) = self.aims.as_ref().zip(test.bounded_purpose())
            && let Some(aim) = aims.of(&memory)
        {
            self.test_aim(aim, register, bytes, origin, purpose);
        }
        let entries = self.code.test_plane(register, bytes, if write.is_some() { ARMED } else { FLAGGED });
        self.detours.push(Detour {
            entries,
            register,
            memory,
            calls: calls.collect(),
            back: self.code.here(),
        });
        if are_flags_live {
            self.code.restore_flags();
        }
    }

    fn write_detours(&mut self) {
        for Detour { entries, register, memory, calls, back } in std::mem::take(&mut self.detours) {
            entries.into_iter().for_each(|entry| self.code.fill(entry, self.code.here()));
            self.code.load_address(register, &memory);
            calls.into_iter().for_each(|(function, site)| self.code.call(function, register, site));
            self.code.relative(JUMP, back);
        }
    }

    /// Writes the first instruction so that it works at its new address.
    fn copy(&mut self, rest: &[Decoded]) {
        let instruction = rest[0].instruction;
        if !instruction.is_ip_rel_memory_operand() {
            // SAFETY: these bytes have just been decoded.
            return self
                .code
                .raw(unsafe { std::slice::from_raw_parts(instruction.ip() as _, instruction.len()) });
        }
        if instruction.code() == Code::Lea_r64_m {
            return self.code.set(instruction.op0_register(), instruction.ip_rel_memory_address() as usize);
        }
        // An instruction on `ah` and its like cannot name the higher registers.
        let names_high_byte = (0..instruction.op_count())
            .any(|operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand)));
        if names_high_byte {
            self.give_back();
            self.code.save(*self.borrowed.insert(Register::RSI), Slot::Borrowed);
        }
        let register = self.borrow(rest);
        self.through(register, instruction);
    }

    /// Writes an instruction whose operand is relative to its own address, with that in a register.
    fn through(&mut self, register: Register, mut instruction: Instruction) {
        self.code.set(register, instruction.ip_rel_memory_address() as usize);
        instruction.set_memory_base(register);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(0);
        self.code.encode(&instruction);
    }

    fn exit(&mut self, opcode: &[u8], destination: u64) {
        self.exits.push((self.code.changeable_hole(opcode), destination as usize));
    }

    /// Writes the block's last instruction, which is a jump of some kind.
    fn transfer(&mut self, block: &[Decoded]) {
        let rest = &block[block.len() - 1..];
        let instruction = rest[0].instruction;
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        self.give_back();
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => self.exit(JUMP, target),
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                let condition = instruction.condition_code() as u8 - ConditionCode::o as u8;
                self.exit(&[0x0f, 0x80 | condition], target);
                self.exit(JUMP, next);
            }
            // `loop` and `jrcxz` have only short forms.
            FlowControl::ConditionalBranch => {
                let mut over = instruction;
                over.set_near_branch64((self.code.here() + instruction.len() + 5) as u64);
                self.code.encode(&over);
                let not_taken = self.code.hole(JUMP);
                self.exit(JUMP, target);
                self.code.fill(not_taken, self.code.here());
                self.exit(JUMP, next);
            }
            FlowControl::Call if instruction.is_call_near() => {
                self.code.push_constant(next as usize);
                self.exit(JUMP, target);
            }
            FlowControl::IndirectBranch | FlowControl::IndirectCall => self.jump_indirectly(instruction),
            FlowControl::Return => {
                let has_count = instruction.code() == Code::Retnq_imm16;
                self.code.leave_function(if has_count { instruction.immediate16().into() } else { 0 });
            }
            _ => {
                let is_heard = instruction.mnemonic() == Mnemonic::Syscall && system_calls::may_matter(block);
                if is_heard {
                    self.code.call_gate(instruction.ip() as usize, Task::BeforeSystemCall);
                }
                self.copy(rest);
                self.give_back();
                if is_heard {
                    self.code.call_gate(instruction.ip() as usize, Task::AfterSystemCall);
                }
                self.exit(JUMP, next);
            }
        }
    }

    fn jump_indirectly(&mut self, instruction: Instruction) {
        let mut load = instruction;
        load.set_code(Code::Mov_r64_rm64);
        load.set_op1_kind(instruction.op0_kind());
        load.set_op1_register(instruction.op0_register());
        load.set_op0_kind(iced_x86::OpKind::Register);
        load.set_op0_register(Register::RCX);
        load.set_has_repne_prefix(false);
        self.code.save(Register::RCX, Slot::Rcx);
        match instruction.is_ip_rel_memory_operand() {
            true => self.through(Register::RCX, load),
            false => self.code.encode(&load),
        }
        if instruction.flow_control() == FlowControl::IndirectCall {
            self.code.push_constant(instruction.next_ip() as usize);
        }
        self.code.dispatch();
    }
}
