//! The tests that keep a kernel's accesses within the variables of its image.

use iced_x86::Register;
use outboard_shadow::watch::Purpose;

use super::Block;
use crate::aims::Aim;
use crate::assembler::{JUMP, JUMP_IF_ABOVE, JUMP_IF_NOT_ZERO, JUMP_UNLESS_ABOVE};
use crate::gate::{Site, Slot, Task};
use crate::operands::Decoded;
use crate::walks::Walk;

impl Block<'_> {
    /// The register has the address of the access. It changes the flags.
    pub(super) fn test_aim(
        &mut self,
        Aim { variable, holder }: Aim,
        address: Register,
        bytes: usize,
        origin: usize,
        purpose: Purpose,
    ) {
        let code = &mut self.code;
        let elsewhere = holder.map(|holder| {
            code.compare(holder, variable.start);
            code.hole(JUMP_IF_NOT_ZERO)
        });
        code.compare(address, variable.end - bytes);
        let inside = code.hole(JUMP_UNLESS_ABOVE);
        code.call(
            code.shared.gate,
            address,
            Site::leak(origin, bytes, Task::Overrun(purpose, variable.start)),
        );
        elsewhere.into_iter().chain([inside]).for_each(|hole| code.fill(hole, code.here()));
    }

    /// If the block is a loop, its way back to `entry` tests whether the next round steps out of a variable.
    pub(super) fn test_walks(&mut self, block: &[Decoded], entry: usize, are_flags_live: bool) {
        let start = block[0].instruction.ip() as usize;
        let Some(back) = self.exits.iter().position(|&(_, destination)| destination == start) else { return };
        let is_call = block.last().is_some_and(|last| last.instruction.is_call_near());
        let mut walks = Vec::new();
        for (at, decoded) in block.iter().enumerate().filter(|_| self.aims.is_some() && !is_call) {
            walks.extend(decoded.tests(&block[at + 1..]).filter_map(|test| {
                let walk = Walk::of(&test.memory?, block, at, self.registers)?;
                Some((walk, decoded.instruction.ip() as usize, test.bounded_purpose()?))
            }));
        }
        if walks.is_empty() {
            return;
        }
        self.code.fill(self.exits.remove(back).0, self.code.here());
        are_flags_live.then(|| self.code.save_flags());
        self.code.save(Register::RAX, Slot::Borrowed);
        for (Walk { memory, stride, variable }, origin, purpose) in walks {
            let bytes = memory.memory_size().size();
            self.code.load_address(Register::RAX, &memory);
            // Further on, the last round was not in the variable either.
            self.code.compare(Register::RAX, variable.end - bytes + stride);
            let beyond = self.code.hole(JUMP_IF_ABOVE);
            self.test_aim(Aim { variable, holder: None }, Register::RAX, bytes, origin, purpose);
            self.code.fill(beyond, self.code.here());
            self.code.restore(Register::RAX, Slot::Borrowed);
        }
        are_flags_live.then(|| self.code.restore_flags());
        self.code.relative(JUMP, entry);
    }
}
