//! A GPU's lanes. Each batch in flight has one of its own, so those of different threads overlap.

use std::sync::Mutex;

use super::{Lane, Queue};
use crate::{Batch, Measured, Result, Ticket};

/// A lane that has failed is dropped, and never used again.
pub struct Lanes<Q: Queue> {
    /// Boxed, since a lane in flight is a ticket, by its address.
    idle: Mutex<Vec<Box<Lane<Q>>>>,
}

impl<Q: Queue> Default for Lanes<Q> {
    fn default() -> Self {
        Self { idle: Mutex::default() }
    }
}

impl<Q: Queue> Lanes<Q> {
    #[inline]
    fn take(&self, new: impl FnOnce() -> Result<Q>) -> Result<Box<Lane<Q>>> {
        let idle = self.idle.lock().unwrap().pop();
        idle.map_or_else(|| Ok(Box::new(Lane::new(new()?))), Ok)
    }

    /// `new` makes a queue if no lane is idle.
    ///
    /// # Safety
    /// As for [`crate::Device::submit`].
    pub unsafe fn submit(&self, batch: &Batch, new: impl FnOnce() -> Result<Q>) -> Result<Option<Ticket>> {
        let mut lane = self.take(new)?;
        // SAFETY: passed on from the caller.
        unsafe { lane.start(batch) }.map_err(|error| lane.explain(error))?;
        Ok(Some(Ticket(Box::into_raw(lane) as u64)))
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        // SAFETY: a ticket is a lane from `submit`, whose batch's ranges stay valid until this returns.
        let lane = unsafe {
            let mut lane = Box::from_raw(ticket.0 as *mut Lane<Q>);
            lane.finish().map_err(|error| lane.explain(error))?;
            lane
        };
        self.idle.lock().unwrap().push(lane);
        Ok(())
    }

    /// # Safety
    /// As for [`crate::Device::run`].
    pub unsafe fn run_measured(&self, batch: &Batch, new: impl FnOnce() -> Result<Q>) -> Result<Measured> {
        let mut lane = self.take(new)?;
        // SAFETY: passed on from the caller.
        let measured = unsafe { lane.run_measured(batch) }.map_err(|error| lane.explain(error))?;
        self.idle.lock().unwrap().push(lane);
        Ok(measured)
    }

    pub fn trim(&self) {
        let lanes = std::mem::take(&mut *self.idle.lock().unwrap());
        drop(lanes);
    }
}
