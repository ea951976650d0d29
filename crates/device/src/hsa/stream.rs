//! A chain of copies and packets as a lane's queue.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use super::api::*;
use super::chain::{Chain, Engine, Link};
use super::gpu::Gpu;
use super::kernel::Entry;
use super::queue::{Packet, PacketQueue, header};
use super::session::Session;
use super::transfer::Transfer;
use crate::staging::marks::Probe;
use crate::staging::{self, Marker, Rows};
use crate::{DeviceAddress, Launch, Result, Route};

/// Host memory that a stream keeps from batch to batch.
#[derive(Default)]
pub struct Buffer {
    address: u64,
    bytes: usize,
}

impl Buffer {
    /// No command that is in flight may use the buffer, unless it has this size already.
    pub fn reserve(&mut self, gpu: &Gpu, pool: Handle, bytes: usize) -> Result<u64> {
        if bytes > self.bytes {
            let bytes = bytes.next_multiple_of(4096);
            let address = gpu.allocate(pool, bytes)?;
            std::mem::replace(self, Self { address, bytes }).release(gpu);
        }
        Ok(self.address)
    }

    fn release(&self, gpu: &Gpu) {
        if self.bytes > 0 {
            // SAFETY: the stream has waited for the commands that use it.
            unsafe { gpu.free(self.address) };
        }
    }
}

pub struct Stream {
    pub(super) gpu: &'static Gpu,
    pub(super) chain: Chain,
    /// For what cannot be done directly: see `transfer`.
    pub(super) relay: Buffer,
    /// Copies that follow the kernel, which are not issued until it is complete.
    pub(super) postponed: Option<SmallVec<[Transfer; 1]>>,
    arguments: Buffer,
    /// The usual queue and the cooperative one, each taken on first use.
    queues: [Option<Arc<PacketQueue>>; 2],
    /// The kernel in flight.
    kernel: Option<&'static Entry>,
    /// The place in the chain of each half's marker.
    markers: [usize; 2],
    /// Where the GPU sees the range that `is_pinned` has just accepted.
    alias: Option<u64>,
    /// Host addresses whose locks the commands in flight need.
    locked: Vec<u64>,
}

impl Stream {
    pub fn new(gpu: &'static Gpu) -> Self {
        let (relay, arguments, queues, kernel, markers, alias, locked) = Default::default();
        Self {
            gpu,
            chain: Chain::new(gpu),
            relay,
            postponed: None,
            arguments,
            queues,
            kernel,
            markers,
            alias,
            locked,
        }
    }

    fn queue(&mut self, is_cooperative: bool) -> Result<()> {
        if self.queues[usize::from(is_cooperative)].is_none() {
            self.queues[usize::from(is_cooperative)] = Some(match is_cooperative {
                true => Arc::new(PacketQueue::new(self.gpu, HSA_QUEUE_TYPE_COOPERATIVE)?),
                false => self.gpu.queue()?,
            });
        }
        Ok(())
    }

    pub(super) fn kernel_name(&self) -> Option<&'static str> {
        self.kernel.map(|entry| &*entry.metadata.name)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // The lane has waited for all commands.
        self.relay.release(self.gpu);
        self.arguments.release(self.gpu);
    }
}

impl staging::Queue for Stream {
    fn allocate_pinned(&mut self, bytes: usize) -> Result<usize> {
        self.gpu.allocate(self.gpu.agent.host.pool, bytes).map(|address| address as usize)
    }

    fn free_pinned(&mut self, address: usize) {
        // SAFETY: the lane frees its own memory, which no work uses.
        unsafe { self.gpu.free(address as u64) }
    }

    fn is_pinned(&mut self, host: Range<usize>) -> bool {
        let host = host.start as u64..host.end as u64;
        let Some(alias) = Session::get().locks.acquire(self.gpu, host.clone()) else { return false };
        self.locked.extend(alias.is_held.then_some(host.start));
        self.alias = Some(alias.address);
        true
    }

    fn allocation(&self, address: DeviceAddress) -> Option<Range<DeviceAddress>> {
        self.gpu.allocations.containing(address)
    }

    fn copy(&mut self, route: Route, to: u64, from: u64, bytes: usize) -> Result<()> {
        let (own, host, alias) = (self.gpu.agent.handle, self.gpu.agent.host.agent, self.alias.take());
        match route {
            Route::HostToDevice => self.copy_between((to, own), (alias.unwrap_or(from), host), bytes),
            Route::DeviceToHost => self.copy_between((alias.unwrap_or(to), host), (from, own), bytes),
            Route::DeviceToDevice => self.copy_from_gpu(to, from, bytes),
        }
    }

    fn copy_rows(&mut self, route: Route, to: u64, from: u64, rows: Rows) -> Result<()> {
        self.copy_rectangles(route, to, from, rows)
    }

    fn fill(&mut self, to: DeviceAddress, value: u8, bytes: usize) -> Result<()> {
        self.fill_range(to..to + bytes as u64, value)
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        // SAFETY: a batch's kernel stays loaded until the batch is complete.
        let entry = unsafe { Entry::of(launch.kernel.handle) };
        let packet = entry.packet(launch, self.gpu.settings.stack_bytes)?;
        if self.kernel.is_some() {
            // It reads its arguments for as long as it runs.
            self.synchronize()?;
        }
        let bytes = entry.metadata.argument_bytes;
        let kernarg_address =
            self.arguments.reserve(self.gpu, self.gpu.agent.host.argument_pool, bytes.max(1))?;
        // SAFETY: the buffer has room, and no kernel is reading it.
        entry.write_arguments(launch, unsafe {
            std::slice::from_raw_parts_mut(kernarg_address as *mut u8, bytes)
        });

        self.queue(launch.is_cooperative)?;
        let queue = self.queues[usize::from(launch.is_cooperative)].as_ref().expect("just taken");
        if self.chain.is_timed() {
            queue.keep_time()?;
        }
        entry.running.fetch_add(1, Relaxed);
        self.kernel = Some(entry);
        // A copy engine works in order, so a copy that waited in it would hold up those of other threads.
        self.postponed = Some(SmallVec::new());
        self.chain.append(Engine::Queue, |Link { after, done }| {
            let barrier = Barrier {
                header: header(HSA_PACKET_TYPE_BARRIER_AND, false),
                dep_signal: [after.unwrap_or(0), 0, 0, 0, 0],
                ..Barrier::default()
            };
            let packets: [Packet; 2] =
                [barrier.into(), Dispatch { kernarg_address, completion_signal: done, ..packet }.into()];
            // SAFETY: the arguments and the signals are kept until the chain is drained.
            unsafe { queue.push(&packets[usize::from(after.is_none())..]) }
        })
    }

    fn mark(&mut self, marker: Marker) -> Result<()> {
        match marker {
            Marker::Start => self.chain.start_timing()?,
            Marker::Stop => {}
            Marker::Half(half) => {
                self.catch_up()?;
                self.markers[half] = self.chain.end();
            }
        }
        Ok(())
    }

    fn wait_for(&mut self, marker: Marker) -> Result<()> {
        let place = if let Marker::Half(half) = marker { self.markers[half] } else { self.chain.end() };
        self.chain.wait(place, self.kernel_name())
    }

    fn probe(&mut self) -> Result<Probe> {
        unsafe fn is_passed(gpu: usize, signal: u64) -> bool {
            // SAFETY: the GPU is static, and the chain keeps its signals. It reuses one only after the kernel.
            signal == 0 || unsafe { ((*(gpu as *const Gpu)).driver.hsa_signal_load_scacquire)(signal) } == 0
        }
        Ok(Probe {
            gpu: std::ptr::from_ref(self.gpu) as usize,
            marker: self.chain.last().unwrap_or(0),
            is_passed,
        })
    }

    fn synchronize(&mut self) -> Result<()> {
        // Whatever fails, no command is left in flight unless the GPU is lost.
        let outcome = self.catch_up().and(self.chain.drain(self.kernel_name()));
        self.gpu.check(self.kernel_name())?;
        self.markers = [0; 2];
        if let Some(entry) = self.kernel.take() {
            entry.running.fetch_sub(1, Relaxed);
        }
        let locks = &Session::get().locks;
        self.locked
            .drain(..)
            .map(|address| locks.release(self.gpu.driver, address))
            .fold(outcome, Result::and)
    }

    fn elapsed(&mut self) -> Result<Duration> {
        Ok(self.chain.stop_timing())
    }
}
