//! Signals, their handlers, and the times that they keep.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use outboard_device::hsa::api::*;
use outboard_gpusim::scheduler::Class;

use super::{Out, handles};
use crate::driver::Driver;
use crate::error::{Code, Result};
use crate::flow::{Condition, Operation, Outcome, Signal};
use crate::settings::{SETTINGS, abort_if};

type Handler = unsafe extern "C" fn(i64, usize) -> bool;

fn create(driver: &Driver, value: i64, signal: Out) -> Result<()> {
    let new = Signal::new(value);
    signal.put(driver.signals.insert(new.handle, new))
}

fn store(driver: &'static Driver, handle: Handle, value: i64) -> Result<()> {
    if let Ok(queue) = driver.doorbells.get(handle) {
        queue.ring(driver, value as u64);
        return Ok(());
    }
    let signal = driver.signals.get(handle)?;
    abort_if!(
        driver.flow.is_to_be_completed(&signal),
        "signal {handle:#x} is set while work is to complete it"
    );
    driver.flow.update(&signal, |_| value);
    Ok(())
}

/// A handler that answers true is called again.
fn watch(driver: &'static Driver, signal: Arc<Signal>, due: Condition, handler: Handler, data: usize) {
    let after = vec![(Arc::clone(&signal), due)];
    let work = move || {
        // SAFETY: the handler was given with this data.
        if unsafe { handler(signal.value(), data) } {
            watch(driver, Arc::clone(&signal), due, handler, data);
        }
        Poll::Ready(Outcome::Done)
    };
    driver.flow.add(Operation {
        class: Class::Other,
        after,
        completes: Vec::new(),
        is_timed: false,
        work: Box::new(work),
    });
}

fn times(driver: &Driver, signal: Handle, class: Class, out: Out) -> Result<()> {
    let signal = driver.signals.get(signal)?;
    let times =
        signal.times.lock().unwrap().clone().filter(|(done_by, _)| *done_by == class && signal.value() == 0);
    let (_, ticks) = times
        .ok_or_else(|| Code::Error.because("no such work has completed the signal while times were kept"))?;
    out.put([ticks.start, ticks.end])
}

export! {
    fn hsa_signal_create(driver, value: i64, count: u32, consumers: *const Handle, signal: Out) {
        // SAFETY: the caller vouches for the list.
        unsafe { handles(count, consumers) }.and_then(|_| create(driver, value, signal))
    }

    fn hsa_amd_signal_create(driver, value: i64, _count: u32, _consumers: usize, _attributes: u64, signal: Out) {
        create(driver, value, signal)
    }

    fn hsa_signal_destroy(driver, handle: Handle) {
        let signal = driver.signals.remove(handle)?;
        abort_if!(driver.flow.is_to_be_completed(&signal) || driver.flow.is_watched(&signal), "signal {handle:#x} is destroyed while work needs it");
        Ok(())
    }

    fn hsa_amd_signal_async_handler(driver, signal: Handle, condition: i32, value: i64, handler: Handler, data: usize) {
        driver.signals.get(signal).map(|signal| watch(driver, signal, Condition(condition, value), handler, data))
    }

    fn hsa_amd_profiling_get_dispatch_time(driver, agent: Handle, signal: Handle, out: Out) {
        driver.gpu(agent).and_then(|_| times(driver, signal, Class::Kernel, out))
    }

    fn hsa_amd_profiling_get_async_copy_time(driver, signal: Handle, out: Out) {
        times(driver, signal, Class::Transfer, out)
    }
}

export_unfailing! {
    fn hsa_signal_store_relaxed(driver, signal: Handle, value: i64) -> () { store(driver, signal, value) }
    fn hsa_signal_store_screlease(driver, signal: Handle, value: i64) -> () { store(driver, signal, value) }

    fn hsa_signal_silent_store_relaxed(driver, signal: Handle, value: i64) -> () {
        abort_if!(driver.flow.is_watched(&*driver.signals.get(signal)?), "signal {signal:#x} is set silently while work waits for it");
        store(driver, signal, value)
    }

    fn hsa_signal_subtract_screlease(driver, signal: Handle, amount: i64) -> () {
        driver.signals.get(signal).map(|signal| driver.flow.update(&signal, |value| value.wrapping_sub(amount)))
    }

    fn hsa_signal_load_scacquire(driver, signal: Handle) -> i64 {
        let signal = driver.signals.get(signal)?;
        if signal.value() > 0 {
            driver.flow.poll();
        }
        Ok(signal.value())
    }

    fn hsa_signal_wait_scacquire(driver, signal: Handle, condition: i32, value: i64, ticks: u64, _state: i32) -> i64 {
        let is_early = SETTINGS.early_wakes && driver.random.lock().unwrap().bool();
        let limit = Duration::from_nanos(if is_early { 0 } else { ticks.max(1) });
        Ok(driver.flow.wait(&*driver.signals.get(signal)?, Condition(condition, value), limit))
    }
}
