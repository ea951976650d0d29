//! Queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use outboard_device::hsa::api::*;

use super::Out;
use crate::error::require;
use crate::queue::PacketQueue;
use crate::settings::abort_if;
use crate::topology::{MOST_QUEUES, QUEUE_SIZES};

export! {
    fn hsa_queue_create(
        driver, agent: Handle, size: u32, kind: u32, on_error: Option<QueueCallback>, data: usize, _private: u32, _group: u32, out: Out,
    ) {
        let gpu = driver.gpu(agent)?;
        require!(size.is_power_of_two() && QUEUE_SIZES.contains(&size), InvalidArgument, "a queue cannot have {size} packets");
        require!(kind <= HSA_QUEUE_TYPE_COOPERATIVE as u32, InvalidArgument, "there are no queues of type {kind}");
        require!(driver.queues.count() < MOST_QUEUES.into(), OutOfResources, "there are too many queues");
        let queue = Arc::new(PacketQueue::new(gpu, kind, size, on_error.map(|callback| (callback, data))));
        driver.doorbells.insert(queue.descriptor.doorbell_signal, Arc::clone(&queue));
        out.put(driver.queues.insert(queue.address(), queue))
    }

    fn hsa_queue_destroy(driver, queue: u64) {
        let queue = driver.queues.remove(queue)?;
        abort_if!(!queue.is_idle() && !queue.is_stopped(driver), "a queue is destroyed with packets in flight");
        driver.doorbells.remove(queue.descriptor.doorbell_signal).map(drop)
    }

    fn hsa_amd_profiling_set_profiler_enabled(driver, queue: u64, is_on: i32) {
        driver.queues.get(queue).map(|queue| queue.is_timed.store(is_on != 0, SeqCst))
    }
}

export_unfailing! {
    fn hsa_queue_add_write_index_relaxed(driver, queue: u64, count: u64) -> u64 {
        Ok(driver.queues.get(queue)?.write.fetch_add(count, SeqCst))
    }

    fn hsa_queue_load_read_index_scacquire(driver, queue: u64) -> u64 {
        let queue = driver.queues.get(queue)?;
        if queue.is_full() {
            driver.flow.poll();
        }
        Ok(queue.read.load(SeqCst))
    }
}
