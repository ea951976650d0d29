//! Holds a dispatch packet and its arguments against the code object, and runs the kernel.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};

use outboard_device::hsa::api::*;
use outboard_device::hsa::metadata::{Argument, KernelMetadata};
use outboard_gpusim::memory::Allocation;
use outboard_gpusim::{Execution, Fault, FaultKind, Launch, host};

use crate::code::Kernel;
use crate::driver::Driver;
use crate::error::{Code, Result, require};
use crate::flow::Outcome;
use crate::queue::PacketQueue;
use crate::settings::{HARNESS, abort_if};
use crate::topology::{GROUP_BYTES, Gpu, MOST_THREADS, Pool};

/// What the scratch memory of one wavefront can hold.
const MOST_WAVE_BYTES: u64 = 8_387_584;

struct Shape {
    teams: [u32; 3],
    threads: [u32; 3],
    dimensions: u16,
    dynamic_bytes: u32,
}

fn check_shape(packet: &Dispatch, kernel: &Kernel) -> Result<Shape> {
    let threads = [packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z].map(u32::from);
    let (grid, dimensions) = ([packet.grid_size_x, packet.grid_size_y, packet.grid_size_z], packet.setup);
    require!(
        (1..=3).contains(&dimensions) && packet.reserved0 == 0,
        InvalidPacket,
        "`setup` is not 1, 2 or 3, or reserved bits are set"
    );
    for axis in 0..3 {
        require!(threads[axis] > 0 && grid[axis] > 0, InvalidArgument, "the grid or the work-group is empty");
        require!(
            grid[axis].is_multiple_of(threads[axis]),
            Incompatible,
            "the grid is not made of whole work-groups"
        );
        require!(
            axis < dimensions.into() || grid[axis] == 1,
            Incompatible,
            "the grid has more dimensions than `setup` says"
        );
    }
    let (count, limit) =
        (threads.into_iter().fold(1, u32::saturating_mul), kernel.metadata.thread_limit.min(MOST_THREADS));
    require!(count <= limit, InvalidArgument, "the work-group has {count} threads, and may have {limit}");
    let (group, private, fixed) =
        (packet.group_segment_size, packet.private_segment_size, &kernel.descriptor);
    require!(
        (fixed.group_bytes..=GROUP_BYTES).contains(&group),
        InvalidAllocation,
        "the group segment cannot have {group} bytes"
    );
    let least = fixed.private_bytes + u32::from(fixed.has_dynamic_stack);
    require!(
        private >= least,
        InvalidAllocation,
        "a private segment of {private} bytes leaves no room for the stack"
    );
    let per_wave = u64::from(private) * u64::from(kernel.metadata.wavefront);
    require!(per_wave <= MOST_WAVE_BYTES, OutOfResources, "the private segment cannot have {private} bytes");
    let teams = [0, 1, 2].map(|axis| grid[axis] / threads[axis]);
    Ok(Shape { teams, threads, dimensions, dynamic_bytes: group - fixed.group_bytes })
}

/// A kernel's block of arguments, as it was when the doorbell rang.
struct Arguments {
    allocation: Option<Arc<Allocation>>,
    address: u64,
    bytes: Vec<u8>,
}

impl Arguments {
    fn read(driver: &Driver, gpu: &Gpu, address: u64, kernel: &KernelMetadata) -> Result<Self> {
        if kernel.argument_bytes == 0 {
            return Ok(Self { allocation: None, address, bytes: Vec::new() });
        }
        let allocation = driver.space.find_range(address, kernel.argument_bytes as u64);
        let allocation =
            allocation.map_err(|fault| Code::InvalidArgument.because(format!("the arguments' {fault}")))?;
        let is_in_pool = driver.allocations.get(allocation.start).is_ok_and(|pool| *pool == Pool::Arguments);
        require!(is_in_pool, InvalidArgument, "the arguments are not in the pool for arguments");
        require!(
            gpu.rights().allow(&allocation),
            InvalidArgument,
            "the GPU has not been given access to the arguments"
        );
        require!(
            address.is_multiple_of(kernel.argument_alignment.max(16)),
            InvalidArgument,
            "the arguments are not aligned"
        );
        // SAFETY: the range is in an allocation of host memory.
        let bytes =
            unsafe { std::slice::from_raw_parts(address as *const u8, kernel.argument_bytes) }.to_vec();
        Ok(Self { allocation: Some(allocation), address, bytes })
    }

    fn are_intact(&self) -> bool {
        // SAFETY: an allocation's bytes last as long as its value.
        let now = || unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes.len()) };
        self.allocation.as_ref().is_none_or(|allocation| allocation.is_live() && now() == self.bytes)
    }

    fn of(&self, argument: &Argument) -> &[u8] {
        &self.bytes[argument.offset..][..argument.bytes]
    }

    /// `None` for an address, since those differ from run to run.
    fn number(&self, driver: &Driver, argument: &Argument) -> Option<u64> {
        let value = self.of(argument).iter().take(8).rfold(0, |value, &byte| value << 8 | u64::from(byte));
        let is_address = value > u32::MAX.into()
            && (driver.space.is_device_address(value) || driver.space.find(value).is_some());
        (!is_address).then_some(value)
    }

    fn check_hidden(&self, driver: &Driver, kernel: &KernelMetadata, shape: &Shape) -> Result<()> {
        for argument in &kernel.arguments {
            let Some(name) = argument.kind.strip_prefix("hidden_").filter(|&name| name != "none") else {
                continue;
            };
            let (value, axis) = (
                self.number(driver, argument),
                usize::from(name.ends_with('y')) + 2 * usize::from(name.ends_with('z')),
            );
            let due = match name {
                _ if name.starts_with("block_count_") => shape.teams[axis],
                _ if name.starts_with("group_size_") => shape.threads[axis],
                "grid_dims" => shape.dimensions.into(),
                "dynamic_lds_size" => shape.dynamic_bytes,
                // The buffer of some service.
                _ if value.is_none() => continue,
                _ => 0,
            };
            require!(value == Some(due.into()), InvalidArgument, "hidden_{name} should be {due}");
        }
        Ok(())
    }

    fn describe(&self, driver: &Driver, kernel: &KernelMetadata) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            kernel.arguments.iter().try_for_each(|argument| match self.number(driver, argument) {
                Some(value) => write!(f, " {}={value:#x}", argument.kind),
                None => write!(f, " {}=address", argument.kind),
            })
        })
    }
}

fn launch(
    driver: &Driver,
    queue: &PacketQueue,
    kernel: &Kernel,
    shape: &Shape,
    given: &Arguments,
) -> Result<Launch> {
    let twin = kernel.twin.as_ref().ok_or_else(|| {
        Code::IllegalInstruction
            .because("there is no PTX to run for it; build the program for sm_90 too, with line tables")
    })?;
    let (mut arguments, slots) = (vec![0; twin.kernel.arguments_size()], &twin.kernel.parameters);
    let is_alike =
        kernel.metadata.explicit().map(|argument| argument.bytes).eq(slots.iter().map(|slot| slot.size));
    require!(is_alike, IllegalInstruction, "its PTX takes other arguments");
    for (slot, argument) in slots.iter().zip(kernel.metadata.explicit()) {
        arguments[slot.offset..][..slot.size].copy_from_slice(given.of(argument));
    }
    Ok(Launch {
        module: Arc::clone(&twin.module),
        kernel: Arc::clone(&twin.kernel),
        arguments,
        grid: shape.teams,
        block: twin.block(shape.threads, kernel.mode, kernel.metadata.wavefront),
        dynamic_shared_size: shape.dynamic_bytes,
        cooperative: queue.descriptor.kind == HSA_QUEUE_TYPE_COOPERATIVE as u32,
        rights: queue.gpu.rights(),
        heap: Arc::clone(&queue.gpu.heap),
        seed: driver.random.lock().unwrap().u64(..),
    })
}

fn report(driver: &Driver, queue: &PacketQueue, fault: Fault) -> Outcome {
    let code = match fault.kind {
        FaultKind::IllegalAddress | FaultKind::StackOverflow => {
            driver.memory_fault(queue.gpu, &fault);
            return Outcome::Halted;
        }
        FaultKind::Misaligned | FaultKind::AddressSpace | FaultKind::InvalidTarget => Code::ApertureViolation,
        FaultKind::IllegalInstruction | FaultKind::Unsupported => Code::IllegalInstruction,
        FaultKind::Trap | FaultKind::Assertion => Code::Exception,
        FaultKind::Deadlock => Code::Error,
    };
    queue.fail(driver, code.because(fault))
}

pub fn prepare(
    driver: &'static Driver,
    queue: Arc<PacketQueue>,
    packet: Dispatch,
) -> Result<impl FnMut() -> Poll<Outcome> + Send> {
    let symbol =
        driver.symbols.get(packet.kernel_object).ok().filter(|symbol| symbol.agent == queue.gpu.handle);
    let kernel = symbol.and_then(|symbol| symbol.kernel.clone());
    let kernel = kernel
        .ok_or_else(|| Code::InvalidCodeObject.because("the kernel object is not one of this GPU's"))?;
    let checked = || {
        let shape = check_shape(&packet, &kernel)?;
        let arguments = Arguments::read(driver, queue.gpu, packet.kernarg_address, &kernel.metadata)?;
        let (
            Dispatch { header, setup, private_segment_size, group_segment_size, .. },
            Shape { teams, threads, .. },
        ) = (packet, &shape);
        arguments.check_hidden(driver, &kernel.metadata, &shape)?;
        HARNESS.log(format_args!(
            "# dispatch {} teams={teams:?} threads={threads:?} header={header:#x} setup={setup} private={private_segment_size} group={group_segment_size}{}",
            kernel.metadata.name,
            arguments.describe(driver, &kernel.metadata)
        ));
        Result::Ok((launch(driver, &queue, &kernel, &shape, &arguments)?, arguments))
    };
    let (launch, arguments) = checked().map_err(|error| {
        error.0.because(format!("{}\n  in kernel `{}`", error.1.unwrap_or_default(), kernel.metadata.name))
    })?;
    let mut execution = Execution::new(Arc::clone(&driver.space), launch);
    Ok(move || {
        if queue.is_stopped(driver) {
            return Poll::Ready(Outcome::Halted);
        }
        let name = &kernel.metadata.name;
        abort_if!(
            !arguments.are_intact(),
            "the arguments of `{name}` were changed or freed before it was complete"
        );
        abort_if!(
            driver.symbols.get(packet.kernel_object).is_err(),
            "`{name}` was unloaded before it was complete"
        );
        let progress = execution.advance();
        host::print(&execution.take_output());
        Poll::Ready(ready!(progress).map_or_else(|fault| report(driver, &queue, fault), |()| Outcome::Done))
    })
}
