//! Records one launch.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use outboard_device::{Batch, Measured, Op, Result};
use outboard_libomp::Libomp;
use outboard_runtime::{Context, HeapView, report};

use super::choice::Watched;
use super::gate::{self, PATIENCE, Pass};
use super::live::Live;
use super::wrapper::{Image, RecordingDevice};
use crate::format::*;
use crate::image::library_at;
use crate::{heap, memory};

impl RecordingDevice {
    /// Carries out a batch whose operation `at` is the chosen launch.
    ///
    /// # Safety
    /// Every range in the batch is valid.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn record(
        &self,
        pass: Pass,
        watched: &Watched,
        batch: &Batch,
        at: usize,
    ) -> Result<Measured> {
        let part =
            |ops: &[Op], unset: &[_]| Batch { ops: ops.to_vec(), unset: unset.to_vec(), ..batch.clone() };
        // SAFETY: passed on from the caller.
        unsafe {
            self.inner.run(&part(&batch.ops[..at], &batch.unset))?;
            drop(pass);
            let measured = self.capture(watched, &part(&[Op::Launch], &batch.unset))?;
            let _pass = gate::pass();
            self.inner.run(&part(&batch.ops[at + 1..], &[])).map(|()| measured)
        }
    }

    unsafe fn capture(&self, watched: &Watched, batch: &Batch) -> Result<Measured> {
        let (recorder, title) = (self.recorder, outboard_symbols::kernel_title(&watched.name));
        let runtime = (recorder.runtime)();
        if runtime.has_unified_memory() {
            recorder
                .fail("the program requires unified_shared_memory, so its kernels may use any of its memory");
        }
        let image = Arc::clone(&self.images.lock().unwrap()[&watched.module.0]);
        let context = runtime.started().nth(image.device_number).expect("it has loaded an image");
        // These take locks whose holders may have to wait at the gate, so they come before it closes.
        let mut launch = self.describe(watched, batch, &image, context);
        let (device_heap, mailboxes) = (context.heap(), context.mailboxes());
        launch.heap =
            device_heap.clone().map(|HeapView { whole, bookkeeping }| DeviceHeap { whole, bookkeeping });
        let fail =
            |cause: io::Error| -> ! { recorder.fail(format_args!("kernel {title} was not saved: {cause}")) };

        let closed = gate::close();
        let writer = recorder.writer();
        let environment = launch.arguments.environment.and_then(|position| match position {
            Position::First => batch.launch.words.first(),
            Position::Last => batch.launch.words.last(),
        });
        let scratch: Vec<u64> =
            batch.unset.iter().map(|range| range.start).chain(environment.copied()).collect();
        let words = &batch.launch.words;
        let live = Live { runtime, context, layout: &image.layout, device_heap, mailboxes, scratch, words };
        let blocks = || live.blocks(self.inner).map_err(io::Error::other);
        let snapshot = |blocks| {
            writer.snapshot(blocks, |parts, contents| {
                let ranges = parts.iter().map(|part| (part.address, part.bytes));
                // SAFETY: the blocks are live, and no other thread can free them behind the closed gate.
                unsafe { memory::read(self.inner, ranges, contents) }.map_err(io::Error::other)
            })
        };
        let save_launch = || {
            launch.image = writer.put(&image.bytes)?;
            launch.unaligned_pointers = context.unaligned_pointers();
            launch.unaligned_pointers.sort_unstable();
            launch.before = snapshot(blocks()?)?;
            if let Some(heap) = launch.heap.as_ref().filter(|_| closed.is_alone()) {
                // SAFETY: nothing uses the heap's free space.
                unsafe { self.inner.run(&heap.clearing(&launch.before.blocks, 0)) }
                    .map_err(io::Error::other)?;
            }
            Ok((writer.commit_launch(&launch, recorder.choice.ordinal.get())?, launch.before.blocks))
        };
        let (entry, before) = save_launch().unwrap_or_else(|cause| fail(cause));

        let start = Instant::now();
        // SAFETY: passed on from the caller.
        let mut measured =
            closed.run_kernel(|| heap::while_clearing(|| unsafe { self.inner.run_measured(batch) }))?;
        let nanoseconds = measured.busy.get_or_insert_with(|| start.elapsed()).as_nanos() as u64;

        let save_outcome = || {
            // What other threads have mapped meanwhile is no result of this kernel's.
            let is_result = |block: &Block| match block.role {
                Role::Heap => true,
                Role::Scratch | Role::Setting => false,
                _ => before
                    .binary_search_by_key(&(block.address, block.bytes), |old| (old.address, old.bytes))
                    .is_ok(),
            };
            let after = recorder
                .options
                .saves_results
                .then(|| snapshot(blocks()?.into_iter().filter(is_result).collect()));
            let outcome = Outcome { nanoseconds, after: after.transpose()?, was_alone: closed.is_alone() };
            writer.commit_outcome(entry, &outcome)
        };
        save_outcome().unwrap_or_else(|cause| fail(cause));
        if !closed.is_alone() {
            report::warn(format_args!(
                "kernel {title} was recorded beside other work, after {} s of waiting\nIts replay may differ.",
                PATIENCE.as_secs()
            ));
        }
        Ok(measured)
    }

    fn describe(&self, watched: &Watched, batch: &Batch, image: &Image, context: &Context) -> Launch {
        let (launch, info) = (&batch.launch, self.inner.info());
        let mut described = Launch {
            program: super::program_name(),
            kernel: watched.name.clone(),
            device: DeviceName {
                number: context.number(),
                kind: info.kind.into(),
                name: info.name.clone(),
                architecture: info.architecture.clone(),
            },
            landmarks: image.layout.landmarks.clone(),
            arguments: Arguments {
                words: launch.words.clone(),
                padding: launch.padding,
                environment: environment(&watched.name, launch, image),
            },
            geometry: Geometry {
                teams: launch.teams,
                threads: launch.threads,
                trip_count: launch.trip_count,
                shared_bytes: launch.shared_bytes,
                is_cooperative: launch.is_cooperative,
                is_nowait: launch.is_deferred,
            },
            limits: Limits { threads: info.thread_limit, ..self.recorder.options.limits.clone() },
            uses_driver_heap: outboard_device::cuda::uses_driver_heap(&image.bytes),
            ..Launch::default()
        };
        if let (None, Ok(omp)) = (info.gpu, Libomp::find()) {
            let may_fork = (omp.omp_get_active_level)() < (omp.omp_get_max_active_levels)();
            described.limits.stack_bytes = Some((omp.kmp_get_stacksize_s)());
            described.host = Some(HostSettings {
                threads: if may_fork || launch.is_deferred { (omp.omp_get_max_threads)() as u32 } else { 1 },
                teams: (omp.omp_get_max_teams)() as u32,
                thread_limit: (omp.omp_get_thread_limit)() as u32,
                threads_per_team: (omp.omp_get_teams_thread_limit)() as u32,
            });
            described.libraries.extend(library_at(omp.omp_get_level as usize));
            described.libraries.extend(image.layout.libraries.iter().cloned());
        }
        described
    }
}

/// Only a GPU kernel that the compiler has described can need a launch environment.
fn environment(kernel: &str, launch: &outboard_device::Launch, image: &Image) -> Option<Position> {
    if launch.arguments == outboard_device::Arguments::ByPointer {
        return Some(Position::Last);
    }
    let description = format!("{kernel}_kernel_environment");
    image.layout.landmarks.iter().any(|landmark| landmark.name == description).then_some(Position::First)
}
