//! A signal that goes from 1 to 0 when something is complete.

use std::ptr::null;

use super::api::*;
use super::gpu::Gpu;
use super::session::Session;
use crate::Result;

/// A waiting thread spins for one period and then sleeps, and looks for a fault after each.
const PERIODS_IN_A_SECOND: u64 = 10;

/// Its owner keeps it until the commands that name it are complete.
pub struct Signal {
    gpu: &'static Gpu,
    pub handle: Handle,
}

impl Signal {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the call fills in the handle.
        unsafe { call!(gpu.driver, hsa_signal_create(1, 0, null(), &mut handle))? };
        Ok(Self { gpu, handle })
    }

    pub fn reset(&self) {
        // SAFETY: the signal is alive.
        unsafe { (self.gpu.driver.hsa_signal_silent_store_relaxed)(self.handle, 1) }
    }

    pub fn clear(&self) {
        // SAFETY: the signal is alive.
        unsafe { (self.gpu.driver.hsa_signal_store_screlease)(self.handle, 0) }
    }

    pub fn value(&self) -> i64 {
        // SAFETY: the signal is alive.
        unsafe { (self.gpu.driver.hsa_signal_load_scacquire)(self.handle) }
    }

    /// A fault leaves signals as they are, so `check` is asked first, and again whenever the wait is long.
    pub fn wait(&self, check: impl Fn(bool) -> Result<()>) -> Result<()> {
        let (period, mut is_long) = (Session::get().ticks_per_second / PERIODS_IN_A_SECOND, false);
        loop {
            check(is_long)?;
            let state = if is_long { HSA_WAIT_STATE_BLOCKED } else { HSA_WAIT_STATE_ACTIVE };
            // SAFETY: the signal is alive.
            if unsafe {
                (self.gpu.driver.hsa_signal_wait_scacquire)(
                    self.handle,
                    HSA_SIGNAL_CONDITION_LT,
                    1,
                    period,
                    state,
                )
            } == 0
            {
                return Ok(());
            }
            is_long = true;
        }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if !self.gpu.is_lost() {
            // SAFETY: no command names it any more.
            unsafe { (self.gpu.driver.hsa_signal_destroy)(self.handle) };
        }
    }
}
