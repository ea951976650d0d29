//! Streams, events and host functions.

use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use outboard_gpusim::memory::{Allocation, Kind};
use outboard_gpusim::scheduler::{Class, Queue};

use super::{IN_HOST_FUNCTION, Out, Status, call, check_flags, detailed_call, required};
use crate::driver::{Driver, Handle};
use crate::error::{Code, Result};
use crate::stream::{Event, Stream};

const NON_BLOCKING: u32 = 1;
const EVENT_FLAGS: u32 = 7;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

fn stream_call(
    name: &'static str,
    stream: Handle,
    body: impl FnOnce(&Driver, Stream) -> Result<()>,
) -> Status {
    detailed_call(name, format_args!(" stream={stream}"), |driver| body(driver, driver.stream(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
    call("cuStreamCreate", |driver| {
        let (context, stream, handle) = (driver.current()?, required(stream)?, Handle::new());
        check_flags(flags, NON_BLOCKING)?;
        let created = Stream::new(context.clone(), Queue(handle.0), flags != NON_BLOCKING);
        stream.write(driver.streams.insert(handle, &context, created));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    call("cuStreamDestroy", |driver| {
        let stream = driver.streams.remove(stream)?;
        // Work that is left still runs, and the context must still wait for it.
        if stream.outstanding(driver).is_empty() {
            stream.context.state().queues.remove(&stream.queue);
        }
        Ok(())
    })
}
older_name!(cuStreamDestroy = cuStreamDestroy_v2(stream: Handle));

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    stream_call("cuStreamSynchronize", stream, |driver, stream| {
        driver.wait(&stream.context, &stream.outstanding(driver))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    stream_call("cuStreamQuery", stream, |driver, stream| {
        driver.query(&stream.context, &stream.outstanding(driver))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
    stream_call("cuStreamWaitEvent", stream, |driver, stream| {
        check_flags(flags, 0)?;
        stream.mark(driver, driver.events.get(event)?.tickets());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
    call("cuEventCreate", |driver| {
        let (context, event) = (driver.current()?, required(event)?);
        check_flags(flags, EVENT_FLAGS)?;
        let is_allowed = flags & (INTERPROCESS | DISABLE_TIMING) != INTERPROCESS;
        Code::InvalidValue.unless(is_allowed, "an event for other processes cannot keep time")?;
        let reached = (flags & DISABLE_TIMING == 0).then(Mutex::default);
        let created = Event { context: context.clone(), captured: Mutex::default(), reached };
        event.write(driver.events.insert(Handle::new(), &context, created));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    call("cuEventDestroy", |driver| driver.events.remove(event).map(drop))
}
older_name!(cuEventDestroy = cuEventDestroy_v2(event: Handle));

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    stream_call("cuEventRecord", stream, |driver, stream| {
        let event = driver.events.get(event)?;
        let is_at_home = Arc::ptr_eq(&event.context, &stream.context);
        Code::InvalidHandle.unless(is_at_home, "the event and the stream must be from one context")?;
        let stamped = Arc::clone(&event);
        let stamp = move || {
            stamped.reached.iter().for_each(|reached| *reached.lock().unwrap() = Some(Instant::now()));
            Poll::Ready(())
        };
        *event.captured.lock().unwrap() =
            Some(stream.append(driver, Vec::new(), Class::Other, Box::new(stamp)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    call("cuEventSynchronize", |driver| {
        driver.events.get(event).and_then(|event| driver.wait(&event.context, &event.tickets()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Status {
    call("cuEventQuery", |driver| {
        driver.events.get(event).and_then(|event| driver.query(&event.context, &event.tickets()))
    })
}

/// The time is the simulation's, and says nothing of a GPU.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    call("cuEventElapsedTime", |driver| {
        let reached = |event| -> Result<Instant> {
            let event = driver.events.get(event)?;
            let is_usable = event.reached.is_some() && !event.tickets().is_empty();
            Code::InvalidHandle.unless(is_usable, "both events must keep time and have been recorded")?;
            driver.query(&event.context, &event.tickets())?;
            Ok(event.reached.as_ref().and_then(|reached| *reached.lock().unwrap()).expect("it was reached"))
        };
        required(milliseconds)?.write(reached(end)?.duration_since(reached(start)?).as_secs_f32() * 1e3);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitValue32_v2(stream: Handle, address: u64, value: u32, flags: u32) -> Status {
    stream_call("cuStreamWaitValue32", stream, |driver, stream| {
        Code::NotSupported.unless(flags == 0, "the test driver waits only for a value to be reached")?;
        let is_word = |found: &Arc<Allocation>| found.kind == Kind::Pinned && address.is_multiple_of(4);
        let memory = driver.space.find_range(address, 4).ok().filter(is_word);
        let memory =
            memory.ok_or_else(|| Code::InvalidValue.because("it must be a word of pinned memory"))?;
        let context = stream.context.clone();
        let job = move || {
            let _kept = &memory;
            // SAFETY: the word is aligned host memory, which lasts as long as its allocation's value.
            let current = unsafe { AtomicU32::from_ptr(address as *mut u32) }.load(Acquire);
            if current.wrapping_sub(value) as i32 >= 0 || context.error().is_some() {
                return Poll::Ready(());
            }
            std::thread::sleep(Duration::from_micros(100));
            Poll::Pending
        };
        stream.append(driver, Vec::new(), Class::Other, Box::new(job));
        Ok(())
    })
}

/// Runs `function` on a thread of its own when the stream gets there, with the context's status.
fn append_host_function(driver: &Driver, stream: &Stream, function: impl FnOnce(Code) + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let context = stream.context.clone();
    let mut unstarted = Some(move || {
        let _alive = alive;
        IN_HOST_FUNCTION.set(true);
        function(context.error().unwrap_or(Code::Success));
    });
    let job = move || {
        unstarted.take().map(std::thread::spawn);
        match ended.recv_timeout(Duration::from_millis(1)) {
            Err(RecvTimeoutError::Timeout) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    };
    stream.append(driver, Vec::new(), Class::Other, Box::new(job));
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: Option<extern "C" fn(usize)>,
    data: usize,
) -> Status {
    stream_call("cuLaunchHostFunc", stream, |driver, stream| {
        let function = required(function)?;
        append_host_function(driver, &stream, move |status| {
            if status == Code::Success {
                function(data);
            }
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamAddCallback(
    handle: Handle,
    callback: Option<extern "C" fn(Handle, Status, usize)>,
    data: usize,
    flags: u32,
) -> Status {
    stream_call("cuStreamAddCallback", handle, |driver, stream| {
        let callback = check_flags(flags, 0).and(required(callback))?;
        append_host_function(driver, &stream, move |status| callback(handle, status as Status, data));
        Ok(())
    })
}
