//! A ring of packets that the GPU reads.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::api::*;
use super::fault;
use super::gpu::Gpu;
use crate::Result;

/// Any packet, as words. The first holds the header.
pub type Packet = [u32; 16];

/// Every packet sees, and makes seen, what the host and the copy engines do. One that `waits` starts
/// only when the queue's earlier packets are complete.
pub const fn header(kind: c_int, waits: bool) -> u16 {
    (kind
        | (waits as c_int) << HSA_PACKET_HEADER_BARRIER
        | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE
        | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE) as u16
}

impl From<Dispatch> for Packet {
    fn from(packet: Dispatch) -> Self {
        // SAFETY: it is all numbers, with no padding.
        unsafe { std::mem::transmute(packet) }
    }
}

impl From<Barrier> for Packet {
    fn from(packet: Barrier) -> Self {
        // SAFETY: it is all numbers, with no padding.
        unsafe { std::mem::transmute(packet) }
    }
}

pub struct PacketQueue {
    gpu: &'static Gpu,
    pub raw: *mut Queue,
    /// The GPU has read at least this far. The lock also keeps the doorbell's values rising.
    read: Mutex<u64>,
    is_timed: AtomicBool,
}

// SAFETY: the queue is made for many producers, and its descriptor never changes.
unsafe impl Send for PacketQueue {}
// SAFETY: as above.
unsafe impl Sync for PacketQueue {}

impl PacketQueue {
    pub fn new(gpu: &'static Gpu, kind: c_int) -> Result<Self> {
        let (mut raw, unknown) = (std::ptr::null_mut(), u32::MAX);
        let (agent, packets, data) =
            (gpu.agent.handle, gpu.agent.queue_packets, std::ptr::from_ref(gpu).cast());
        // SAFETY: the call fills in the queue, and the callback is given the GPU that it expects.
        unsafe {
            call!(
                gpu.driver,
                hsa_queue_create(
                    agent,
                    packets,
                    kind as u32,
                    fault::on_queue_error,
                    data,
                    unknown,
                    unknown,
                    &mut raw
                )
            )?
        };
        Ok(Self { gpu, raw, read: Mutex::new(0), is_timed: AtomicBool::new(false) })
    }

    /// Has the GPU note when each later packet starts and ends.
    pub fn keep_time(&self) -> Result<()> {
        if !self.is_timed.load(Relaxed) {
            // SAFETY: the queue is alive.
            unsafe { call!(self.gpu.driver, hsa_amd_profiling_set_profiler_enabled(self.raw, 1))? };
            self.is_timed.store(true, Relaxed);
        }
        Ok(())
    }

    /// # Safety
    /// All that the packets name stays valid until they are complete.
    pub unsafe fn push(&self, packets: &[Packet]) -> Result<()> {
        let (driver, mut read) = (self.gpu.driver, self.read.lock().unwrap());
        // SAFETY: the queue is alive, and a slot that the GPU has read is the producer's until it has a header.
        unsafe {
            let Queue { base_address, doorbell_signal, size, .. } = *self.raw;
            let first = (driver.hsa_queue_add_write_index_relaxed)(self.raw, packets.len() as u64);
            let end = first + packets.len() as u64;
            let is_full = |read: u64| end - read > size.into();
            while is_full(*read) {
                *read = (driver.hsa_queue_load_read_index_scacquire)(self.raw);
                if is_full(*read) {
                    self.gpu.check(None)?;
                    std::thread::yield_now();
                }
            }
            for (index, packet) in (first..).zip(packets) {
                let slot =
                    (base_address as *mut Packet).add((index % u64::from(size)) as usize).cast::<u32>();
                slot.add(1).copy_from_nonoverlapping(packet[1..].as_ptr(), packet.len() - 1);
                AtomicU32::from_ptr(slot).store(packet[0], Release);
            }
            (driver.hsa_signal_store_screlease)(doorbell_signal, end as i64 - 1);
        }
        Ok(())
    }
}

impl Drop for PacketQueue {
    fn drop(&mut self) {
        if !self.gpu.is_lost() {
            // SAFETY: each user has waited for its packets.
            unsafe { (self.gpu.driver.hsa_queue_destroy)(self.raw) };
        }
    }
}
