//! One interop object, and how the task of an `interop` directive takes its turn among foreign work.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use outboard_device::{Fence, ForeignQueue, Native};

use crate::context::Context;
use crate::error::Result;
use crate::runtime::Runtime;

type Callback = Box<dyn FnOnce() + Send>;

/// Whether an object has a queue for foreign work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queueing {
    No,
    /// Made if it is asked for. Clang passes `init(target, targetsync: x)` as a plain `target`.
    OnRequest,
    Yes,
}

pub struct Object {
    pub handle: usize,
    pub context: &'static Context,
    runtime: &'static Runtime,
    pub(super) native: Option<Native>,
    pub(super) queueing: Queueing,
    pub(super) owner: Option<i32>,
    queue: OnceLock<Option<Box<dyn ForeignQueue>>>,
    callbacks: Mutex<Vec<Callback>>,
    /// Whether it was handed out since its work was last waited for.
    is_dirty: AtomicBool,
    /// The turns that are not complete, and those of them that have begun.
    turns: AtomicUsize,
    begun: AtomicUsize,
    /// The registry's epoch for which all kernels are loaded.
    loaded_epoch: AtomicU64,
}

/// The place of a deferred task among an object's foreign work.
pub struct Turn {
    object: Arc<Object>,
    fence: Option<Box<dyn Fence>>,
    callbacks: Vec<Callback>,
}

impl Object {
    pub(super) fn new(
        handle: usize,
        runtime: &'static Runtime,
        context: &'static Context,
        native: Option<Native>,
        queueing: Queueing,
        owner: Option<i32>,
    ) -> Self {
        let (queue, callbacks, is_dirty, turns, begun, loaded_epoch) = Default::default();
        Self {
            handle,
            context,
            runtime,
            native,
            queueing,
            owner,
            queue,
            callbacks,
            is_dirty,
            turns,
            begun,
            loaded_epoch,
        }
    }

    pub(super) fn hand_out(&self) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        if self.queueing == Queueing::Yes { self.queue().map(drop) } else { Ok(()) }
    }

    /// Makes the queue, if there is to be one.
    pub(super) fn queue(&self) -> Result<Option<&dyn ForeignQueue>> {
        if self.queue.get().is_none() && self.queueing != Queueing::No {
            let _ = self.queue.set(self.context.with_room(|| self.context.device.foreign_queue())?);
        }
        Ok(self.made_queue())
    }

    fn made_queue(&self) -> Option<&dyn ForeignQueue> {
        self.queue.get()?.as_deref()
    }

    /// The callback runs once, when the work that is queued by the next directive is complete.
    pub fn add_callback(&self, callback: impl FnOnce() + Send + 'static) {
        self.callbacks.lock().unwrap().push(Box::new(callback));
        self.is_dirty.store(true, Relaxed);
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty.load(Relaxed)
    }

    pub fn has_turns(&self) -> bool {
        self.turns.load(Acquire) > 0
    }

    pub(super) fn is_in_turn(&self) -> bool {
        self.begun.load(Relaxed) > 0
    }

    fn take_callbacks(&self) -> Vec<Callback> {
        self.is_dirty.store(false, Relaxed);
        std::mem::take(&mut self.callbacks.lock().unwrap())
    }

    /// Waits for the foreign work so far, and runs the callbacks.
    pub fn synchronize(&self) -> Result<()> {
        let callbacks = self.take_callbacks();
        self.made_queue().map(ForeignQueue::synchronize).transpose()?;
        callbacks.into_iter().for_each(|callback| callback());
        Ok(())
    }

    /// Takes the next turn, without waiting. With `holds`, later foreign work waits for its completion.
    pub fn take_turn(self: &Arc<Self>, holds: bool) -> Result<Turn> {
        if holds && self.queue()?.is_some() {
            self.load_kernels()?;
        }
        let fence = self.made_queue().map(|queue| queue.fence(holds)).transpose()?;
        self.turns.fetch_add(1, Relaxed);
        Ok(Turn { object: Arc::clone(self), fence, callbacks: self.take_callbacks() })
    }

    /// A driver may wait for every queue as it loads a kernel, and a held queue may await that kernel.
    fn load_kernels(&self) -> Result<()> {
        let epoch = self.runtime.epoch.load(Acquire);
        if self.loaded_epoch.swap(epoch, Relaxed) != epoch {
            self.runtime.load_images(self.context)?;
            for library in self.runtime.libraries() {
                // A kernel that is missing is an error only when it is launched.
                library.kernels.keys().for_each(|&token| _ = self.runtime.find_kernel(self.context, token));
            }
        }
        Ok(())
    }
}

impl Turn {
    /// Waits for the foreign work before the turn, runs its callbacks, and lets later work start.
    pub fn complete(self) -> Result<()> {
        let Self { object, fence, callbacks } = self;
        object.begun.fetch_add(1, Relaxed);
        let waited = fence.as_deref().map(Fence::wait).transpose();
        if waited.is_ok() {
            callbacks.into_iter().for_each(|callback| callback());
        }
        drop(fence);
        object.begun.fetch_sub(1, Relaxed);
        object.turns.fetch_sub(1, Release);
        Ok(waited.map(drop)?)
    }
}
