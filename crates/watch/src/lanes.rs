//! Instructions whose reach depends on a count, a mask or a vector of indices.

use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use outboard_shadow::watch::Purpose;

use crate::accesses::check_range;
use crate::gate::{Frame, VECTOR_BYTES};

const DIRECTION_FLAG: usize = 1 << 10;

/// Whether the second operand is a vector whose signs pick the lanes.
pub fn has_vector_mask(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
}

pub fn check(instruction: &Instruction, purpose: Purpose, frame: &Frame, vectors: &[u8; VECTOR_BYTES]) {
    let registers = Registers { frame, vectors };
    let lane_bytes = instruction.memory_size().element_size();
    if instruction.is_string_instruction() {
        let [count, source, destination] = [1, 6, 7].map(|number| frame.registers[number]);
        let bytes = count.saturating_mul(lane_bytes);
        let back = if frame.flags & DIRECTION_FLAG == 0 { 0 } else { bytes.saturating_sub(lane_bytes) };
        let first = if purpose == Purpose::Write { destination } else { source };
        return check_range(first.wrapping_sub(back), bytes, purpose);
    }
    let Some(operand) = instruction.op_kinds().position(|kind| kind == OpKind::Memory) else { return };
    let address = |lane| {
        let value = |register, lane, bytes| Some(registers.value(register, lane, bytes));
        instruction.virtual_address(operand as u32, lane, value).unwrap_or(0) as usize
    };
    let is_on = |&lane: &usize| match has_vector_mask(instruction) {
        true => registers.value(instruction.op1_register(), lane, lane_bytes) >> (8 * lane_bytes - 1) == 1,
        false => registers.value(instruction.op_mask(), 0, 8) >> lane & 1 == 1,
    };
    if let Some(has_long_indices) = instruction.vsib() {
        let indices = instruction.memory_index().size() / if has_long_indices { 8 } else { 4 };
        let lanes = indices.min(instruction.op1_register().size() / lane_bytes);
        return (0..lanes).filter(is_on).for_each(|lane| check_range(address(lane), lane_bytes, purpose));
    }
    use Mnemonic::*;
    let is_packed = matches!(
        instruction.mnemonic(),
        Vcompressps | Vcompresspd | Vpcompressb | Vpcompressw | Vpcompressd | Vpcompressq
    );
    for (rank, lane) in (0..instruction.memory_size().element_count()).filter(is_on).enumerate() {
        check_range(
            address(0).wrapping_add(if is_packed { rank } else { lane } * lane_bytes),
            lane_bytes,
            purpose,
        );
    }
}

struct Registers<'a> {
    frame: &'a Frame,
    /// As `xsave` leaves them.
    vectors: &'a [u8; VECTOR_BYTES],
}

impl Registers<'_> {
    fn value(&self, register: Register, lane: usize, bytes: usize) -> u64 {
        let (number, at) = (register.number(), lane * bytes);
        match at {
            _ if register.is_gpr() => self.frame.registers[number] as u64,
            _ if register.is_k() => self.saved(5, 8 * number, 8),
            _ if !register.is_vector_register() => 0,
            _ if number >= 16 => self.saved(7, 64 * (number - 16) + at, bytes),
            ..16 => self.saved(1, 16 * number + at, bytes),
            16..32 => self.saved(2, 16 * number + at - 16, bytes),
            _ => self.saved(6, 32 * number + at - 32, bytes),
        }
    }

    /// A component that holds only zeros may not have been written.
    fn saved(&self, component: usize, offset: usize, bytes: usize) -> u64 {
        const XMM: usize = 160;
        const WRITTEN_COMPONENTS: usize = 512;
        static STARTS: LazyLock<[usize; 8]> = LazyLock::new(|| {
            std::array::from_fn(|component| {
                if component < 2 { XMM } else { __cpuid_count(0xd, component as u32).ebx as usize }
            })
        });
        let mut value = [0; 8];
        if self.vectors[WRITTEN_COMPONENTS] >> component & 1 == 1 {
            value[..bytes].copy_from_slice(&self.vectors[STARTS[component] + offset..][..bytes]);
        }
        u64::from_le_bytes(value)
    }
}
