//! The functions that a driver supplies to kernels.

use super::access::{Cell, Place};
use super::printf;
use super::step::Stepper;
use super::warp::Frame;
use crate::code::{Call, Service, Storage};
use crate::memory::{Kind, Request};
use crate::{Fault, FaultKind};

/// `malloc` and `free` are slow on hardware, and LLVM's dynamic loop schedule relies on that: all warps must
/// read a shared pointer before the first thread has filled or cleared it.
const ALLOCATION_DELAY_TURNS: u32 = 8;

impl Stepper<'_> {
    pub fn serve(&mut self, service: Service, call: &Call, frame: Frame, lane: usize) -> Result<(), Fault> {
        let stack = &mut self.warp.stacks[lane];
        let arguments: Vec<u64> = call
            .arguments
            .iter()
            .map(|slot| Cell::Private(&mut stack[slot.range(frame.locals)]).load())
            .collect();
        let (block, thread) = (self.block, self.thread(lane));
        let mut read = |address, size| {
            Ok(self.cell(frame, lane, Place::new(Storage::Generic, address, size)?, size, false)?.load())
        };
        let result = match service {
            Service::Print if arguments[0] == 0 => u64::MAX,
            Service::Print => {
                let (text, count) = printf::format(&mut read, arguments[0], arguments[1])?;
                self.grid.output.extend(text);
                count
            }
            Service::FailAssertion => {
                let mut text = |index: usize| {
                    printf::string(&mut read, arguments[index])
                        .map(|text| String::from_utf8_lossy(&text).into_owned())
                };
                let (condition, file, line, function) = (text(0)?, text(1)?, arguments[2], text(3)?);
                let message = format!(
                    "{file}:{line}: {function}: block {block:?}, thread {thread:?}: assertion `{condition}` failed"
                );
                return Err(Fault::new(FaultKind::Assertion, message));
            }
            Service::Allocate => self.allocate(arguments[0]),
            Service::Free => self.free(arguments[0]).map(|()| 0)?,
        };
        if let Some(slot) = call.results.first() {
            Cell::Private(&mut self.warp.stacks[lane][slot.range(frame.locals)]).store(result);
        }
        Ok(())
    }

    fn allocate(&mut self, len: u64) -> u64 {
        self.warp.delay = ALLOCATION_DELAY_TURNS;
        let reach = &self.grid.reach;
        let request = Request {
            kind: Kind::Heap,
            owner: reach.rights.owner(),
            len,
            align: 1,
            budget: &self.launch.heap,
        };
        reach.space.allocate(request).map_or(0, |block| block.start)
    }

    fn free(&mut self, address: u64) -> Result<(), Fault> {
        self.warp.delay = ALLOCATION_DELAY_TURNS;
        let space = &self.grid.reach.space;
        match space.find(address).filter(|block| block.kind == Kind::Heap && block.start == address) {
            Some(block) => space.free(&block),
            None if address == 0 => {}
            None => {
                let message = format!("free of {address:#x}, which is not a live block from malloc");
                return Err(Fault::new(FaultKind::IllegalAddress, message));
            }
        }
        Ok(())
    }
}
