//! Primary contexts, the current context, limits and peers.

use outboard_gpusim::memory::Budget;

use super::{Out, Status, call, check_flags, put, put_if_wanted, required};
use crate::context::{Context, with_stack};
use crate::driver::Handle;
use crate::error::{Code, Result};

const SCHEDULING_FLAGS: u32 = 0x07;
const CONTEXT_FLAGS: u32 = 0xFF;

const STACK_SIZE: usize = 0;
const PRINTF_FIFO_SIZE: usize = 1;
const HEAP_SIZE: usize = 2;
const SYNC_DEPTH: usize = 3;
const MOST_STACK_BYTES: u64 = 512 << 10;

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> Status {
    call("cuDevicePrimaryCtxRetain", |driver| {
        let primary = driver.primary(device)?;
        put(context, primary.handle).map(|()| primary.retain())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status {
    call("cuDevicePrimaryCtxRelease", |driver| {
        let mut state = driver.primary(device)?.state();
        Code::InvalidContext.unless(state.retains > 0, "the context is not retained")?;
        state.retains -= 1;
        let ended = if state.retains == 0 { state.active.take() } else { None };
        drop(state);
        ended.inspect(|context| driver.destroy(context));
        Ok(())
    })
}
older_name!(cuDevicePrimaryCtxRelease = cuDevicePrimaryCtxRelease_v2(device: i32));

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: i32) -> Status {
    call("cuDevicePrimaryCtxReset", |driver| {
        let ended = driver.primary(device)?.state().active.take();
        ended.inspect(|context| driver.destroy(context));
        Ok(())
    })
}
older_name!(cuDevicePrimaryCtxReset = cuDevicePrimaryCtxReset_v2(device: i32));

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) -> Status {
    call("cuDevicePrimaryCtxSetFlags", |driver| {
        check_flags(flags, CONTEXT_FLAGS)?;
        Code::InvalidValue.unless((flags & SCHEDULING_FLAGS).count_ones() <= 1, "pick one way of waiting")?;
        driver.primary(device)?.state().flags = flags;
        Ok(())
    })
}
older_name!(cuDevicePrimaryCtxSetFlags = cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32));

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) -> Status {
    call("cuDevicePrimaryCtxGetState", |driver| {
        let state = driver.primary(device)?.state();
        put(flags, state.flags)?;
        put(active, state.active.is_some().into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    call("cuCtxGetCurrent", |_| {
        put(context, with_stack(|stack| stack.last().copied()).unwrap_or(Handle::NULL))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    call("cuCtxSetCurrent", |driver| {
        let replacement = (context != Handle::NULL).then(|| driver.primary_of(context)).transpose()?;
        with_stack(|stack| {
            stack.pop();
            stack.extend(replacement.map(|primary| primary.handle));
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    call("cuCtxPushCurrent", |driver| {
        Code::InvalidValue.unless(context != Handle::NULL, "the context is null")?;
        driver.primary_of(context).map(|_| with_stack(|stack| stack.push(context)))
    })
}
older_name!(cuCtxPushCurrent = cuCtxPushCurrent_v2(context: Handle));

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Status {
    call("cuCtxPopCurrent", |driver| {
        put_if_wanted(context, driver.current_primary()?.handle);
        with_stack(Vec::pop);
        Ok(())
    })
}
older_name!(cuCtxPopCurrent = cuCtxPopCurrent_v2(context: Out<Handle>));

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<i32>) -> Status {
    call("cuCtxGetDevice", |driver| put(device, driver.current()?.device as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    call("cuCtxSynchronize", |driver| {
        let context = driver.current()?;
        driver.wait(&context, &context.tails(driver, false))
    })
}

fn known_limit(context: &Context, limit: u32) -> Result<usize> {
    match limit as usize {
        SYNC_DEPTH if context.gpu.sm >= 90 => Err(Code::UnsupportedLimit.into()),
        limit if limit < context.state().limits.len() => Ok(limit),
        _ => Err(Code::UnsupportedLimit.into()),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetLimit(value: Out<u64>, limit: u32) -> Status {
    call("cuCtxGetLimit", |driver| {
        let (value, context) = (required(value)?, driver.current()?);
        let (limit, state) = (known_limit(&context, limit)?, context.state());
        value.write(if limit == HEAP_SIZE { state.heap.limit() } else { state.limits[limit] });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetLimit(limit: u32, value: u64) -> Status {
    call("cuCtxSetLimit", |driver| {
        let context = driver.current()?;
        let (limit, mut state) = (known_limit(&context, limit)?, context.state());
        match limit {
            STACK_SIZE => Code::InvalidValue.unless(value <= MOST_STACK_BYTES, "a stack may have 512 KiB")?,
            PRINTF_FIFO_SIZE => {
                Code::InvalidValue
                    .unless(!state.has_printed, "set it before launching a kernel that prints")?;
            }
            HEAP_SIZE => {
                Code::InvalidValue
                    .unless(!state.has_used_heap, "set it before launching a kernel that allocates")?;
                Code::OutOfMemory.unless(value <= context.gpu.memory.available(), "the heap does not fit")?;
                state.heap = Budget::new(value);
            }
            _ => {}
        }
        state.limits[limit] = value;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) -> Status {
    call("cuCtxEnablePeerAccess", |driver| {
        let (context, peer) = (driver.current()?, driver.context(peer)?);
        check_flags(flags, 0)?;
        Code::InvalidContext.unless(context.owner != peer.owner, "a context is not its own peer")?;
        if !context.gpu.can_access(&peer.gpu) {
            return Err(Code::PeerAccessUnsupported.into());
        }
        let peers = &mut context.state().peers;
        if peers.contains(&peer.owner) {
            return Err(Code::PeerAccessAlreadyEnabled.into());
        }
        peers.push(peer.owner);
        Ok(())
    })
}
