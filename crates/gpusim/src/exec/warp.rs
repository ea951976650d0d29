//! One warp: its registers and stacks, and the strands into which its lanes have divided.

use super::Launch;
use crate::code::{Function, Instruction, Mask, Meeting, Op, Row, WARP_SIZE, lanes};
use crate::memory::POISON;
use crate::{Fault, FaultKind};

/// The most local memory that hardware gives a thread.
const MOST_STACK_BYTES: usize = 512 << 10;
const MOST_REGISTER_ROWS: usize = 1 << 21;
/// One choice in this many ignores the order of strands, so that a spinning one cannot starve the rest.
const FAIR_CHOICE_PERIOD: usize = 16;

/// A call's share of the warp's registers and of each lane's stack. Lanes never share a cell, so
/// strands at different depths do not disturb each other.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Frame {
    pub function: usize,
    pub registers: usize,
    registers_end: usize,
    pub locals: usize,
    pub locals_end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Barrier {
    pub number: usize,
    /// `None` for all the warps of the block.
    pub warps: Option<usize>,
}

impl Barrier {
    pub const COUNT: usize = 16;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    AtBarrier(Barrier),
    /// At a warp-wide instruction with these members.
    Meeting(Mask),
}

/// Lanes that are at the same instruction by the same calls.
#[derive(Clone)]
pub struct Strand {
    pub lanes: Mask,
    pub position: usize,
    pub frame: Frame,
    /// The position of each unfinished call, with the frame that made it.
    pub callers: Vec<(usize, Frame)>,
    pub state: State,
}

impl Strand {
    /// Running the earliest strand first lets it catch up with the others.
    fn progress(&self) -> impl Iterator<Item = usize> {
        self.callers.iter().map(|&(position, _)| position).chain([self.position])
    }

    fn coincides_with(&self, other: &Self) -> bool {
        (self.position, self.state, self.frame) == (other.position, other.state, other.frame)
            && self.callers == other.callers
    }

    fn resume(&mut self) {
        self.position += 1;
        self.state = State::Running;
    }
}

#[derive(Default)]
pub struct Warp {
    pub number: usize,
    pub rows: Vec<Row>,
    pub stacks: [Vec<u8>; WARP_SIZE],
    /// Without the one that is running.
    pub strands: Vec<Strand>,
    /// What each lane brought to the warp-wide instruction at which it waits.
    pub offered: Row,
    /// Turns to sit out.
    pub delay: u32,
    choices: usize,
}

impl Warp {
    pub fn start(&mut self, launch: &Launch, number: usize, threads: usize) -> Result<(), Fault> {
        let all = Mask::MAX >> (WARP_SIZE - threads);
        let function = launch.kernel.function;
        let frame = self.open_frame(Frame::default(), all, function, &launch.module.functions[function])?;
        for lane in lanes(all) {
            self.stacks[lane][..launch.arguments.len()].copy_from_slice(&launch.arguments);
        }
        self.number = number;
        let position = launch.module.functions[function].entry;
        self.strands.push(Strand { lanes: all, position, frame, callers: Vec::new(), state: State::Running });
        Ok(())
    }

    pub fn open_frame(
        &mut self,
        caller: Frame,
        mask: Mask,
        index: usize,
        callee: &Function,
    ) -> Result<Frame, Fault> {
        // Even an empty frame takes room, so that endless recursion overflows.
        let locals = caller.locals_end.next_multiple_of(callee.frame_align);
        let locals_end = locals + callee.frame_size.max(16);
        let registers_end = caller.registers_end + callee.registers;
        if registers_end > MOST_REGISTER_ROWS {
            return Err(stack_overflow());
        }
        self.reserve_stack(mask, locals_end)?;
        if self.rows.len() < registers_end {
            self.rows.resize(registers_end, [u64::from_ne_bytes([POISON; 8]); WARP_SIZE]);
        }
        Ok(Frame { function: index, registers: caller.registers_end, registers_end, locals, locals_end })
    }

    pub fn reserve_stack(&mut self, mask: Mask, size: usize) -> Result<(), Fault> {
        if size > MOST_STACK_BYTES {
            return Err(stack_overflow());
        }
        for lane in lanes(mask) {
            if self.stacks[lane].len() < size {
                self.stacks[lane].resize(size, POISON);
            }
        }
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.strands.is_empty()
    }

    pub fn can_run(&self) -> bool {
        self.running().next().is_some()
    }

    pub fn running(&self) -> impl Iterator<Item = (usize, &Strand)> {
        self.strands.iter().enumerate().filter(|(_, strand)| strand.state == State::Running)
    }

    /// Takes out the strand that should run next.
    pub fn choose(&mut self) -> Option<Strand> {
        self.choices += 1;
        let (index, _) = match self.choices % FAIR_CHOICE_PERIOD {
            // Strands are put back at the end, so the first has waited longest.
            0 => self.running().next()?,
            _ => self.running().min_by(|(_, a), (_, b)| a.progress().cmp(b.progress()))?,
        };
        Some(self.strands.remove(index))
    }

    pub fn put_back(&mut self, strand: Strand) {
        match self.strands.iter_mut().find(|other| other.coincides_with(&strand)) {
            Some(other) => other.lanes |= strand.lanes,
            None if strand.lanes != 0 => self.strands.push(strand),
            None => {}
        }
    }

    /// The barrier at which all the remaining lanes wait.
    pub fn barrier(&self) -> Option<Barrier> {
        let state = self.strands.first()?.state;
        let State::AtBarrier(barrier) = state else { return None };
        self.strands.iter().all(|strand| strand.state == state).then_some(barrier)
    }

    pub fn leave_barrier(&mut self) {
        self.strands.iter_mut().for_each(Strand::resume);
    }

    fn lanes_in(&self, test: impl Fn(State) -> bool) -> Mask {
        self.strands.iter().filter(|strand| test(strand.state)).fold(0, |mask, strand| mask | strand.lanes)
    }

    /// Completes each warp-wide instruction whose members have all arrived or ended.
    pub fn hold_meetings(&mut self, code: &[Instruction]) {
        for index in 0..self.strands.len() {
            let meeting @ State::Meeting(members) = self.strands[index].state else { continue };
            let present = self.lanes_in(|state| state == meeting);
            if members & self.lanes_in(|state| state != meeting) != 0 {
                continue;
            }
            for strand in self.strands.iter_mut().filter(|strand| strand.state == meeting) {
                let Op::Collective(collective) = &code[strand.position].op else {
                    unreachable!("a strand meets only at a warp-wide instruction")
                };
                let rows = &mut self.rows[strand.frame.registers..];
                for lane in lanes(strand.lanes) {
                    let controls = collective.controls.map(|control| control.get(rows, lane));
                    let results =
                        (collective.outcome)(Meeting { lane, present, offered: &self.offered, controls });
                    for (target, result) in collective.targets.iter().zip(results) {
                        target.set(rows, lane, result);
                    }
                }
                strand.resume();
            }
        }
    }
}

fn stack_overflow() -> Fault {
    Fault::new(FaultKind::StackOverflow, "the stack overflowed")
}
