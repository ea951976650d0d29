//! Copies and fills.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;

use outboard_device::hsa::api::*;
use outboard_gpusim::Fault;
use outboard_gpusim::memory::{Extent, Pitch, Region};
use outboard_gpusim::scheduler::Class;

use super::handles;
use crate::driver::Driver;
use crate::error::{Code, Result, require};
use crate::flow::{Condition, Operation, Outcome, Signal};
use crate::settings::{SETTINGS, abort_if};
use crate::topology::{CPU, Gpu};

/// The engines' limit on the distance between rows.
const LARGEST_PITCH: usize = 1 << 28;

struct Transfer {
    gpu: &'static Gpu,
    direction: i32,
    extent: Extent,
    to: (u64, Pitch),
    from: (u64, Pitch),
}

impl Transfer {
    /// One side, as the GPU can reach it now.
    fn region(&self, driver: &Driver, (address, pitch): (u64, Pitch)) -> std::result::Result<Region, Fault> {
        if self.gpu.reaches_host_memory() && !driver.space.is_device_address(address) {
            // SAFETY: `HSA_XNACK` asks for the program's pointers to be trusted.
            return Ok(unsafe { Region::pageable(address, self.extent, pitch) });
        }
        let region = Region::allocated(&driver.space, address, self.extent, pitch)?;
        match region.allocation().filter(|allocation| !self.gpu.rights().allow(allocation)) {
            Some(allocation) => Err(Fault::illegal_address(
                address,
                format!("a copy has not been given access to {allocation}"),
            )),
            None => Ok(region),
        }
    }

    fn run(&self, driver: &Driver) -> Outcome {
        let copy = || self.region(driver, self.to)?.copy_from(&self.region(driver, self.from)?);
        if driver.is_stopped.load(SeqCst)
            || copy().inspect_err(|fault| driver.memory_fault(self.gpu, fault)).is_err()
        {
            return Outcome::Halted;
        }
        Outcome::Done
    }

    fn submit(self, driver: &'static Driver, after: Vec<Handle>, done: Handle) -> Result<()> {
        let mut after =
            after.into_iter().map(|handle| driver.signals.get(handle)).collect::<Result<Vec<_>>>()?;
        let mut completes = vec![driver.signals.get(done)?];
        // As with the real runtime, an empty copy succeeds and never touches its signal.
        if self.extent.is_empty() {
            return Ok(());
        }
        if SETTINGS.ordered_copies {
            let own = completes.push_mut(Signal::new(1));
            after.extend(
                driver.engines.lock().unwrap().insert((self.gpu.handle, self.direction), Arc::clone(own)),
            );
        }
        let is_bad = SETTINGS.bad_copy == Some(driver.copies.fetch_add(1, Relaxed) + 1);
        driver.flow.add(Operation {
            class: Class::Transfer,
            after: after.into_iter().map(|signal| (signal, Condition::ZERO)).collect(),
            completes,
            is_timed: driver.copies_are_timed.load(SeqCst),
            work: Box::new(move || Poll::Ready(if is_bad { Outcome::Failed } else { self.run(driver) })),
        });
        Ok(())
    }
}

/// One side of a rectangle, held to the rules of the copy engines.
fn corner(side: Option<&Pitched>, offset: Option<&Dim3>, size: &Dim3) -> Result<(u64, Pitch)> {
    let (&Pitched { base, pitch, slice }, at) =
        side.zip(offset).ok_or_else(|| Code::InvalidArgument.because("a pointer is null"))?;
    require!(
        (base | pitch as u64 | slice as u64).is_multiple_of(4),
        InvalidArgument,
        "bases and pitches must be multiples of 4"
    );
    require!(at.x as usize + size.x as usize <= pitch, InvalidArgument, "a row runs past its pitch");
    let fits = if slice == 0 { size.z <= 1 } else { (at.y as usize + size.y as usize) * pitch <= slice };
    require!(fits, InvalidArgument, "the rows run past their slice");
    if pitch > LARGEST_PITCH {
        return Err(Code::InvalidArgument.quietly());
    }
    let pitch = Pitch { row: pitch as u64, layer: slice as u64 };
    Ok((base + u64::from(at.z) * pitch.layer + u64::from(at.y) * pitch.row + u64::from(at.x), pitch))
}

export! {
    fn hsa_amd_memory_async_copy(
        driver, to: u64, to_agent: Handle, from: u64, from_agent: Handle, bytes: u64, count: u32, after: *const Handle, done: Handle,
    ) {
        require!(to != 0 && from != 0, InvalidArgument, "a pointer is null");
        abort_if!(to.abs_diff(from) < bytes, "the two sides of a copy overlap");
        // The source's agent does the work, unless that is the CPU.
        let gpu = driver.agent(from_agent)?.or(driver.agent(to_agent)?);
        let gpu = gpu.ok_or_else(|| Code::InvalidAgent.because("the test driver copies only with a GPU"))?;
        let direction = match (from_agent, to_agent) {
            (CPU, _) => hsaHostToDevice,
            (_, CPU) => hsaDeviceToHost,
            _ => hsaDeviceToDevice,
        };
        let [to, from] = [to, from].map(|address| (address, Pitch::default()));
        // SAFETY: the caller vouches for the list.
        Transfer { gpu, direction, extent: Extent::linear(bytes), to, from }.submit(driver, unsafe { handles(count, after)? }, done)
    }

    fn hsa_amd_memory_async_copy_rect(
        driver, to: Option<&Pitched>, to_offset: Option<&Dim3>, from: Option<&Pitched>, from_offset: Option<&Dim3>,
        size: &Dim3, agent: Handle, direction: i32, count: u32, after: *const Handle, done: Handle,
    ) {
        require!((hsaHostToDevice..=hsaDeviceToDevice).contains(&direction), InvalidArgument, "a GPU must be on one side");
        if !SETTINGS.has_copy_engines {
            return Err(Code::OutOfResources.quietly());
        }
        let (gpu, to, from) = (driver.gpu(agent)?, corner(to, to_offset, size)?, corner(from, from_offset, size)?);
        let extent = Extent { width: size.x.into(), rows: size.y.into(), layers: size.z.into() };
        // SAFETY: the caller vouches for the list.
        Transfer { gpu, direction, extent, to, from }.submit(driver, unsafe { handles(count, after)? }, done)
    }

    // It waits for nothing that is in flight.
    fn hsa_amd_memory_fill(driver, address: u64, value: u32, count: u64) {
        require!(address != 0 && address.is_multiple_of(4), InvalidArgument, "the address must be a multiple of 4");
        let region = Region::allocated(&driver.space, address, Extent::linear(count.saturating_mul(4)), Pitch::default());
        region.and_then(|region| region.fill(&value.to_le_bytes())).map_err(|fault| Code::InvalidAllocation.because(fault))
    }

    fn hsa_amd_profiling_async_copy_enable(driver, is_on: bool) {
        driver.copies_are_timed.store(is_on, SeqCst);
        Ok(())
    }
}
