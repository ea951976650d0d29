//! Executes a warp's instructions.

use std::sync::LazyLock;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use super::warp::{Barrier, State, Strand, Warp};
use super::{Grid, Launch, coordinates};
use crate::code::{
    Call, Callee, Mask, Op, Register, Row, Slot, Source, Special, WARP_SIZE, lanes, lanes_where,
};
use crate::{Fault, FaultKind};

const INSTRUCTIONS_IN_A_TURN: u32 = 64;

/// A warp, with all that its instructions can touch.
pub struct Stepper<'a> {
    pub launch: &'a Launch,
    pub grid: &'a mut Grid,
    pub block: [u64; 3],
    pub shared: &'a mut [u8],
    pub warp: &'a mut Warp,
}

/// Where a strand goes after an instruction.
enum Flow {
    Next,
    Jump(usize),
    /// It waits or has ended.
    Stop,
}

impl Stepper<'_> {
    pub fn take_turn(&mut self) -> Result<(), Fault> {
        if self.warp.delay > 0 {
            self.warp.delay -= 1;
            return Ok(());
        }
        let module = &self.launch.module;
        let mut budget = INSTRUCTIONS_IN_A_TURN;
        while budget > 0
            && self.warp.delay == 0
            && let Some(mut strand) = self.warp.choose()
        {
            self.run(&mut strand, &mut budget).map_err(|fault| {
                fault.followed_by(format_args!("\n  {}", module.describe(strand.position)))
            })?;
            self.warp.put_back(strand);
            self.warp.hold_meetings(&module.code);
        }
        super::INSTRUCTIONS.fetch_add((INSTRUCTIONS_IN_A_TURN - budget).into(), Ordering::Relaxed);
        Ok(())
    }

    /// Runs a strand until it stops, or until another may be due or could join it.
    fn run(&mut self, strand: &mut Strand, budget: &mut u32) -> Result<(), Fault> {
        let code = &self.launch.module.code[..];
        let later = self.warp.running().map(|(_, other)| other.position).filter(|&at| at > strand.position);
        let junction = later.min();
        while *budget > 0 && Some(strand.position) != junction && self.warp.delay == 0 {
            *budget -= 1;
            let instruction = &code[strand.position];
            let active = match instruction.guard {
                Some(guard) => self.lanes_with(strand, strand.lanes, guard, |value| value & 1 != 0),
                None => strand.lanes,
            };
            let flow = if active == 0 { Flow::Next } else { self.execute(&instruction.op, strand, active)? };
            match flow {
                Flow::Next => strand.position += 1,
                Flow::Jump(position) => {
                    strand.position = position;
                    if self.warp.can_run() {
                        break;
                    }
                }
                Flow::Stop => break,
            }
        }
        Ok(())
    }

    #[inline]
    fn execute(&mut self, op: &Op, strand: &mut Strand, active: Mask) -> Result<Flow, Fault> {
        let frame = strand.frame;
        match op {
            Op::Compute(compute) => compute(&mut self.warp.rows[frame.registers..], active),
            Op::ReadSpecial(target, special) => {
                for lane in lanes(active) {
                    let value = self.special(*special, lane, active);
                    target.set(self.rows(strand), lane, value);
                }
            }
            Op::FrameAddress(target, offset) => {
                self.broadcast(strand, active, *target, offset.wrapping_add(frame.locals as u64));
            }
            Op::Load { address, ty, targets } => self.load(frame, active, address, *ty, targets)?,
            Op::Store { address, size, values } => self.store(frame, active, address, *size, values)?,
            Op::Atomic { address, size, target, operands, update } => {
                for lane in lanes(active) {
                    let operands = operands.map(|operand| operand.get(self.rows(strand), lane));
                    let old = self.update(frame, lane, address, *size, |old| update(old, operands))?;
                    target.set(self.rows(strand), lane, old);
                }
            }
            Op::GrowStack { target, size, align } => {
                let rows = self.rows(strand);
                let most = lanes(active).map(|lane| size.get(rows, lane) as usize).max().unwrap_or(0);
                let start = frame.locals_end.next_multiple_of(*align as usize);
                strand.frame.locals_end = start.saturating_add(most);
                self.warp.reserve_stack(strand.lanes, strand.frame.locals_end)?;
                self.broadcast(strand, active, *target, start as u64);
            }
            Op::Fence => fence(Ordering::SeqCst),
            _ => {
                self.detach(strand, strand.lanes & !active, strand.position + 1);
                return self.transfer(op, strand);
            }
        }
        Ok(Flow::Next)
    }

    /// Executes an instruction that moves or stops the whole strand.
    fn transfer(&mut self, op: &Op, strand: &mut Strand) -> Result<Flow, Fault> {
        match op {
            Op::Branch(target) => return Ok(Flow::Jump(*target)),
            Op::BranchTable { index, targets } => {
                let index = self.agree_on(strand, *index) as u32;
                let outside = || Fault::new(FaultKind::InvalidTarget, format!("no branch target {index}"));
                return targets.get(index as usize).map(|&target| Flow::Jump(target)).ok_or_else(outside);
            }
            Op::Call(call) => return self.call(strand, call),
            Op::Return if !strand.callers.is_empty() => return Ok(self.leave(strand)),
            Op::Return | Op::Exit => strand.lanes = 0,
            Op::Barrier { number, threads } => {
                let number = self.agree_on(strand, *number) as u32 as usize;
                let threads = threads.map(|threads| self.agree_on(strand, threads) as u32 as usize);
                if number >= Barrier::COUNT || threads.is_some_and(|threads| threads % WARP_SIZE != 0) {
                    let message = "a barrier needs a number below 16, and a count of whole warps";
                    return Err(Fault::new(FaultKind::IllegalInstruction, message));
                }
                let warps = threads.filter(|&threads| threads != 0).map(|threads| threads / WARP_SIZE);
                strand.state = State::AtBarrier(Barrier { number, warps });
            }
            Op::Collective(collective) => {
                let members = self.agree_on(strand, collective.members) as Mask;
                if strand.lanes & !members != 0 {
                    let message =
                        format!("lanes {:#010x} are not all in the mask {members:#010x}", strand.lanes);
                    return Err(Fault::new(FaultKind::IllegalInstruction, message));
                }
                for lane in lanes(strand.lanes) {
                    self.warp.offered[lane] = collective.offer.get(self.rows(strand), lane);
                }
                strand.state = State::Meeting(members);
            }
            Op::Trap => return Err(self.in_thread(Fault::new(FaultKind::Trap, "trap"), first_lane(strand))),
            Op::Unsupported(reason) => return Err(Fault::new(FaultKind::Unsupported, reason.as_str())),
            _ => unreachable!("`execute` runs the other instructions"),
        }
        Ok(Flow::Stop)
    }

    #[inline]
    fn rows(&mut self, strand: &Strand) -> &mut [Row] {
        &mut self.warp.rows[strand.frame.registers..]
    }

    fn broadcast(&mut self, strand: &Strand, active: Mask, target: Register, value: u64) {
        let rows = self.rows(strand);
        lanes(active).for_each(|lane| target.set(rows, lane, value));
    }

    #[inline]
    fn lanes_with(
        &mut self,
        strand: &Strand,
        among: Mask,
        source: Source,
        test: impl Fn(u64) -> bool,
    ) -> Mask {
        let rows = self.rows(strand);
        lanes_where(among, |lane| test(source.get(rows, lane)))
    }

    /// Lets some lanes go on from `position` as a strand of their own.
    #[inline]
    fn detach(&mut self, strand: &mut Strand, lanes: Mask, position: usize) {
        if lanes != 0 {
            strand.lanes &= !lanes;
            self.warp.put_back(Strand { lanes, position, ..strand.clone() });
        }
    }

    /// The first lane's value. Lanes with another will repeat the instruction later.
    fn agree_on(&mut self, strand: &mut Strand, source: Source) -> u64 {
        let agreed = source.get(self.rows(strand), first_lane(strand));
        let dissenting = self.lanes_with(strand, strand.lanes, source, |value| value != agreed);
        self.detach(strand, dissenting, strand.position);
        agreed
    }

    fn call(&mut self, strand: &mut Strand, call: &Call) -> Result<Flow, Fault> {
        let module = &self.launch.module;
        let index = match call.callee {
            Callee::Function(index) => index,
            Callee::Pointer(pointer) => {
                let address = self.agree_on(strand, pointer);
                module.function_at(address).ok_or_else(|| {
                    let message = format!("a call to {address:#x}, which is no function of this module");
                    self.in_thread(Fault::new(FaultKind::InvalidTarget, message), first_lane(strand))
                })?
            }
            Callee::Service(service) => {
                for lane in lanes(strand.lanes) {
                    self.serve(service, call, strand.frame, lane)
                        .map_err(|fault| self.in_thread(fault, lane))?;
                }
                return Ok(Flow::Jump(strand.position + 1));
            }
        };
        let (callee, caller) = (&module.functions[index], strand.frame);
        strand.frame = self.warp.open_frame(caller, strand.lanes, index, callee)?;
        strand.callers.push((strand.position, caller));
        self.pass(strand.lanes, (&call.arguments, caller.locals), (&callee.parameters, strand.frame.locals));
        Ok(Flow::Jump(callee.entry))
    }

    fn leave(&mut self, strand: &mut Strand) -> Flow {
        let module = &self.launch.module;
        let (position, caller) = strand.callers.pop().expect("the strand is inside a call");
        let Op::Call(call) = &module.code[position].op else { unreachable!("only a call opens a frame") };
        let results = &module.functions[strand.frame.function].results;
        self.pass(strand.lanes, (results, strand.frame.locals), (&call.results, caller.locals));
        strand.frame = caller;
        Flow::Jump(position + 1)
    }

    /// Copies slots between two frames. As on hardware, a mismatch of signatures leaves junk.
    fn pass(&mut self, mask: Mask, (from, from_base): (&[Slot], usize), (to, to_base): (&[Slot], usize)) {
        for (from, to) in from.iter().zip(to) {
            let source = Slot { size: from.size.min(to.size), ..*from }.range(from_base);
            for lane in lanes(mask) {
                self.warp.stacks[lane].copy_within(source.clone(), to_base + to.offset);
            }
        }
    }

    pub fn thread(&self, lane: usize) -> [u64; 3] {
        coordinates((self.warp.number * WARP_SIZE + lane) as u64, self.launch.block)
    }

    #[cold]
    pub fn in_thread(&self, fault: Fault, lane: usize) -> Fault {
        fault.followed_by(format_args!("\n  in thread {:?} of block {:?}", self.thread(lane), self.block))
    }

    fn special(&self, special: Special, lane: usize, active: Mask) -> u64 {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        match special {
            Special::Thread(axis) => self.thread(lane)[axis],
            Special::BlockSize(axis) => self.launch.block[axis].into(),
            Special::Block(axis) => self.block[axis],
            Special::GridSize(axis) => self.launch.grid[axis].into(),
            Special::Lane => lane as u64,
            Special::Warp => self.warp.number as u64,
            Special::LaneMask([below, at, above]) => {
                let own = 1u64 << lane;
                u64::from(below) * (own - 1) + u64::from(at) * own + u64::from(above) * !(2 * own - 1)
            }
            Special::ActiveLanes => active.into(),
            Special::DynamicSharedSize => self.launch.dynamic_shared_size.into(),
            Special::Clock(shift) => EPOCH.elapsed().as_nanos() as u64 >> shift,
        }
    }
}

fn first_lane(strand: &Strand) -> usize {
    strand.lanes.trailing_zeros() as usize
}
