//! What a block's instructions do with memory, registers and flags.

use iced_x86::{
    CodeSize, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
    RflagsBits, UsedMemory,
};
use outboard_shadow::watch::Purpose;

use crate::lanes::has_vector_mask;

pub const ARITHMETIC_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
const LONGEST_ACCESS: usize = 64;

pub struct Decoded {
    pub instruction: Instruction,
    /// Each is the whole register that the instruction reads or writes a part of.
    pub reads: Vec<Register>,
    pub writes: Vec<Register>,
    pub memory: Vec<UsedMemory>,
}

/// One test before an instruction.
pub struct Test {
    /// `None` if only the gate can tell the addresses.
    pub memory: Option<UsedMemory>,
    pub read: Option<Purpose>,
    pub writes: bool,
    pub is_masked: bool,
}

impl Test {
    /// `None` if the access may well reach past a variable's end, and use nothing from there.
    pub fn bounded_purpose(&self) -> Option<Purpose> {
        let purpose = if self.writes { Some(Purpose::Write) } else { self.read };
        purpose.filter(|&purpose| purpose != Purpose::Pick && !self.is_masked)
    }
}

fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn is_written(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

impl Decoded {
    pub fn new(instruction: Instruction, factory: &mut InstructionInfoFactory) -> Self {
        let info = factory.info(&instruction);
        let registers = |wanted: fn(OpAccess) -> bool| {
            let used = info.used_registers().iter().filter(|used| wanted(used.access()));
            used.map(|used| used.register().full_register()).collect()
        };
        Self {
            instruction,
            reads: registers(is_read),
            writes: registers(is_written),
            memory: info.used_memory().into(),
        }
    }

    pub fn uses(&self, register: Register) -> bool {
        self.reads.contains(&register) || self.writes.contains(&register)
    }

    /// The instruction's accesses that can reach mapped data. `later` is the rest of its block.
    pub fn tests(&self, later: &[Self]) -> impl Iterator<Item = Test> {
        let instruction = &self.instruction;
        let is_repeated = instruction.is_string_instruction()
            && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
        let is_masked = instruction.op_mask() != Register::None || has_vector_mask(instruction);
        self.memory.iter().filter_map(move |memory| {
            // Return addresses and saved registers are no data. An argument that is pushed is.
            let is_linkage = instruction.is_stack_instruction()
                && matches!(memory.base(), Register::RSP | Register::RBP)
                && instruction.mnemonic() != Mnemonic::Push;
            if is_linkage
                || matches!(memory.segment(), Register::FS | Register::GS)
                || memory.address_size() != CodeSize::Code64
            {
                return None;
            }
            let (reads, writes) = (is_read(memory.access()), is_written(memory.access()));
            if is_repeated || instruction.is_vsib() {
                // A comparison may stop early, and a gather is too common to go through the gate.
                let read = (reads && self.memory.iter().any(|other| is_written(other.access())))
                    .then_some(Purpose::Copy);
                return Some(Test { memory: None, read, writes, is_masked });
            }
            // The mask of most other instructions picks lanes of the result, and not of memory.
            let read = (reads && (!is_masked || is_move(instruction))).then(|| self.purpose(later)).flatten();
            let is_plain =
                memory.index() != Register::AL && (1..=LONGEST_ACCESS).contains(&memory.memory_size().size());
            is_plain.then_some(Test { memory: Some(*memory), read, writes, is_masked })
        })
    }

    /// What becomes of the value that the instruction reads. `None` if it may well go unused.
    fn purpose(&self, later: &[Self]) -> Option<Purpose> {
        let instruction = &self.instruction;
        let is_vector = instruction.memory_size().size() >= 16;
        if is_conditional_move(instruction)
            || (is_masking(instruction) && instruction.op0_kind() == OpKind::Memory)
        {
            return None;
        }
        if is_vector && sets_bit_fields(instruction, later) {
            return None;
        }
        let mut is_masked = is_masking(instruction);
        if !(is_move(instruction) || is_masked) || instruction.op0_kind() != OpKind::Register {
            return Some(match instruction.mnemonic() {
                Mnemonic::Push => Purpose::Copy,
                _ if instruction.is_string_instruction() => Purpose::Copy,
                _ if is_vector && is_shuffle(instruction) => Purpose::Pick,
                _ => Purpose::Compute,
            });
        }
        let mut holder = instruction.op0_register().full_register();
        for Self { instruction: next, reads, writes, .. } in later {
            let is_address =
                [next.memory_base(), next.memory_index()].map(Register::full_register).contains(&holder);
            if !reads.contains(&holder) {
                if writes.contains(&holder) {
                    break;
                }
            } else if is_masked
                && matches!(next.mnemonic(), Mnemonic::Add | Mnemonic::Lea)
                && next.op0_kind() == OpKind::Register
            {
                holder = next.op0_register().full_register();
            } else if is_address {
                return Some(Purpose::Compute);
            } else if is_move(next) && next.op0_kind() == OpKind::Memory {
                // A bit-field is set by a load, masking and a store to the same place.
                return (!is_masked || !is_same_place(instruction, next)).then_some(Purpose::Copy);
            } else if is_move(next) && next.op1_register().size() >= instruction.memory_size().size() {
                holder = next.op0_register().full_register();
            } else if is_masking(next) && !is_vector {
                (holder, is_masked) = (next.op0_register().full_register(), true);
            } else if is_conditional_move(next) {
                return None;
            } else {
                let is_part = is_move(next) || matches!(next.mnemonic(), Mnemonic::Shr | Mnemonic::Sar);
                let picks = if is_vector { is_part || is_shuffle(next) } else { is_part && holder.is_gpr() };
                return Some(if picks { Purpose::Pick } else { Purpose::Compute });
            }
        }
        Some(Purpose::Copy)
    }
}

/// The flags that are still to be read before an instruction, given those after it.
pub fn live_before(instruction: &Instruction, after: u32) -> u32 {
    use Mnemonic::*;
    // With a count of 0, these leave the flags as they were.
    let has_count =
        matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
            && (0..instruction.op_count()).any(|operand| instruction.op_register(operand) == Register::CL);
    let overwritten =
        if has_count || instruction.is_string_instruction() { 0 } else { instruction.rflags_modified() };
    match instruction.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Return
            if instruction.mnemonic() != Syscall =>
        {
            0
        }
        _ if instruction.mnemonic() == Syscall => after,
        _ => (after & !overwritten | instruction.rflags_read()) & ARITHMETIC_FLAGS,
    }
}

/// Whether the rest of a block masks vectors of integers, and stores to the array that a load is from.
fn sets_bit_fields(load: &Instruction, later: &[Decoded]) -> bool {
    use Mnemonic::*;
    let array = |of: &Instruction| (of.memory_base(), of.memory_index());
    let mut later = later.iter().map(|decoded| &decoded.instruction);
    let masks = |next: &Instruction| {
        matches!(next.mnemonic(), Pand | Vpand | Vpandd | Vpandq | Vpternlogd | Vpternlogq)
    };
    (masks(load) || later.any(masks))
        && later.any(|next| next.op0_kind() == OpKind::Memory && array(next) == array(load))
}

fn is_same_place(a: &Instruction, b: &Instruction) -> bool {
    let place = |of: &Instruction| (of.memory_base(), of.memory_index(), of.memory_displacement64());
    place(a) == place(b)
}

fn is_masking(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::And | Mnemonic::Or) && !instruction.has_lock_prefix()
}

fn is_conditional_move(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Cmova
            | Cmovae
            | Cmovb
            | Cmovbe
            | Cmove
            | Cmovg
            | Cmovge
            | Cmovl
            | Cmovle
            | Cmovne
            | Cmovno
            | Cmovnp
            | Cmovns
            | Cmovo
            | Cmovp
            | Cmovs
    )
}

#[rustfmt::skip]
fn is_move(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    has_vector_mask(instruction) || matches!(
        instruction.mnemonic(),
        Mov | Movzx | Movd | Movq | Movss | Movsd | Movlps | Movlpd | Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu
            | Vmovd | Vmovq | Vmovss | Vmovsd | Vmovlps | Vmovlpd | Vmovaps | Vmovapd | Vmovups | Vmovupd
            | Vmovdqa | Vmovdqu | Vmovdqa32 | Vmovdqa64 | Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64
    )
}

/// Whether the instruction can leave some lanes of an operand out of its result.
#[rustfmt::skip]
fn is_shuffle(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Shufps | Shufpd | Pshufb | Pshufd | Pshuflw | Pshufhw | Palignr | Movhlps | Movlhps | Movshdup | Movsldup
            | Unpcklps | Unpckhps | Unpcklpd | Unpckhpd | Punpckldq | Punpckhdq | Punpcklqdq | Punpckhqdq
            | Pand | Pandn | Andps | Andnps | Andpd | Andnpd | Pslld | Psllq | Psrlw | Psrld | Psrlq | Psrldq | Pmuludq
            | Blendps | Blendpd | Pblendw | Blendvps | Blendvpd | Pblendvb | Insertps
            | Vshufps | Vshufpd | Vpshufb | Vpshufd | Vpshuflw | Vpshufhw | Vpalignr | Vmovshdup | Vmovsldup | Vmovddup
            | Vunpcklps | Vunpckhps | Vunpcklpd | Vunpckhpd | Vpunpckldq | Vpunpckhdq | Vpunpcklqdq | Vpunpckhqdq
            | Vpand | Vpandd | Vpandq | Vpandn | Vandps | Vandnps | Vandpd | Vandnpd | Vpsrlw | Vpsrld | Vpsrlq | Vmovhlps | Vmovlhps
            | Vblendps | Vblendpd | Vpblendw | Vpblendd | Vblendvps | Vblendvpd | Vpblendvb | Vinsertps
            | Vperm2f128 | Vperm2i128 | Vinsertf128 | Vinserti128 | Vextractf128 | Vextracti128 | Vpermilps | Vpermilpd
            | Vpermb | Vpermw | Vpermd | Vpermq | Vpermps | Vpermpd | Vpmovqd | Vpmovdw | Vpmovwb | Vpmovdb
            | Vpermt2b | Vpermt2w | Vpermt2d | Vpermt2q | Vpermt2ps | Vpermt2pd | Vshuff64x2 | Vshufi64x2
            | Vpermi2b | Vpermi2w | Vpermi2d | Vpermi2q | Vpermi2ps | Vpermi2pd
    )
}
