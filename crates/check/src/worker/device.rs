//! The CPU device, with the arena for its memory and a record of what its operations write.

use std::ffi::CStr;
use std::ops::Range;

use outboard_device::image::Target;
use outboard_device::{
    Batch, Device, DeviceAddress, DeviceError, DeviceInfo, KernelInfo, Load, Measured, MemoryKind, Module,
    Op, Phase, Result, Route, Ticket, Variable,
};
use outboard_shadow::{ARENA, GUARD, disarm, rearm, set_unwritten, unwritten_runs};

use super::{faults, globals, state, watched};
use crate::copies::{FETCHED_UNWRITTEN, for_each_copy, moved};
use crate::talk::Action;

pub struct Guarded(pub Box<dyn Device>);

/// Ends the worker unless the range is within a block or a variable. Elsewhere, a bad address faults by itself.
fn require_inside(range: Range<usize>, action: Action) {
    if ARENA.contains(&range.start) {
        let end = state().arena.holding(range.start).map_or(range.start, |block| block.range.end);
        if let Some(outside) =
            GUARD.find(range.start..range.end.min(end), true).or((range.end > end).then_some(end))
        {
            faults::end_with(outside, action, None);
        }
    } else if let Some(variable) = globals::holding(range.start).filter(|variable| range.end > variable.end) {
        faults::end_with(variable.end, action, Some(variable));
    }
}

impl Device for Guarded {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        self.0.suitability(target)
    }

    fn load(&self, image: Load) -> Result<Module> {
        watched(|| self.0.load(image))
    }

    /// This process never exits in the usual way, so unloading an image is what runs its destructors.
    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        if matches!(phase, Phase::Destructors) {
            // SAFETY: none of the image's kernels runs, now or later, and a second unloading does nothing.
            unsafe { self.unload(module) };
        }
        Ok(())
    }

    unsafe fn unload(&self, module: Module) {
        // SAFETY: passed on from the caller.
        watched(|| unsafe { self.0.unload(module) })
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        self.0.variable(module, name)
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        self.0.kernel(module, name)
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let address =
            (bytes as u64 <= self.info().memory_bytes).then(|| state().arena.allocate(bytes)).flatten();
        address.map(|address| address as DeviceAddress).ok_or(DeviceError::OutOfMemory)
    }

    unsafe fn free(&self, _: MemoryKind, address: DeviceAddress, _: usize) {
        let mut state = state();
        state.arena.free(address as usize).into_iter().for_each(|span| state.forget(span));
    }

    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        // SAFETY: passed on from the caller.
        unsafe { self.run_measured(batch) }.map(|_| None)
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        let mut measured = Measured::default();
        for op in &batch.ops {
            for_each_copy(batch, op, |route, to, from| {
                if route != Route::HostToDevice {
                    require_inside(from.clone(), Action::Read);
                }
                if route != Route::DeviceToHost {
                    require_inside(to.clone(), Action::Write);
                }
                match route {
                    Route::HostToDevice => rearm(to),
                    Route::DeviceToHost if unwritten_runs(from.clone()).next().is_none() => {}
                    Route::DeviceToHost => measured.grid = FETCHED_UNWRITTEN,
                    Route::DeviceToDevice => {
                        let unwritten: Vec<_> = unwritten_runs(from.clone()).collect();
                        disarm(to.clone());
                        unwritten.into_iter().for_each(|run| set_unwritten(moved(run, from.start, to.start)));
                    }
                }
            });
            match *op {
                Op::Fill { to, bytes, .. } => {
                    let range = to as usize..(to as usize).saturating_add(bytes);
                    require_inside(range.clone(), Action::Write);
                    disarm(range);
                }
                Op::Write { to, .. } => {
                    state().attached.insert(to as usize);
                    rearm(to as usize..to as usize + size_of::<u64>());
                }
                _ => {}
            }
        }
        let kernel =
            batch.ops.iter().any(|op| matches!(op, Op::Launch)).then_some(batch.launch.kernel.handle.0);
        // SAFETY: passed on from the caller.
        let submit = || unsafe { self.0.run(batch) }.map(|()| measured);
        let Some(kernel) = kernel else { return submit() };
        state().running.push(kernel);
        let outcome = watched(|| crate::team::adopt(&batch.launch, submit));
        let mut state = state();
        let index = state.running.iter().position(|&running| running == kernel).expect("it was added");
        state.running.remove(index);
        outcome
    }

    fn wait(&self, ticket: Ticket) -> Result<()> {
        self.0.wait(ticket)
    }
}
