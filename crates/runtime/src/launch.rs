//! The `target` construct.

use std::sync::Arc;

use outboard_device::{Arguments, Batch, DeviceAddress, GpuInfo, Op};

use crate::construct::Construct;
use crate::early::Early;
use crate::error::{Error, Result};
use crate::event::{Event, Kind, Launched};
use crate::geometry::{self, Geometry, Request};
use crate::item::MapFlags;
use crate::mapping::Repayment;
use crate::modules::LoadedKernel;
use crate::private::Privates;
use crate::workspace::{View, Workspace};

/// The word that tells a kernel that it has no launch environment.
const NO_LAUNCH_ENVIRONMENT: u64 = u64::MAX;
/// Room for the record, such that the buffers after it are aligned for any type.
const RECORD_BYTES: usize = 256;

/// Where a kernel takes the address of its launch environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Environment {
    /// Before the items' arguments.
    #[default]
    First,
    /// In place of the last item's argument. On a CPU, such a kernel takes its arguments by pointer.
    Last,
    /// The items' words are the kernel's packed parameters, and this many bytes more.
    Absent { padding: usize },
}

/// What a kernel gets if it asks for more dynamic shared memory than the device has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    #[default]
    Abort = 0,
    Null = 1,
    GlobalMemory = 2,
}

/// A launch, as the compiler asks for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    pub token: usize,
    pub environment: Environment,
    pub request: Request,
    pub shared_bytes: u32,
    pub fallback: Fallback,
    pub is_nowait: bool,
    /// Whether all teams must be running at once.
    pub is_cooperative: bool,
}

/// The device memory that a launch needs beside its arguments: a record, and the buffers that it names.
#[derive(Default)]
struct LaunchEnvironment {
    reduction_bytes: usize,
    fallback_bytes: usize,
    /// From clang 23, the size of each team's dynamic memory, with the fallback that was taken above it.
    dynamic: u64,
}

impl LaunchEnvironment {
    #[inline]
    fn bytes(&self) -> usize {
        match self.reduction_bytes.saturating_add(self.fallback_bytes) {
            0 if self.dynamic == 0 => 0,
            buffers => buffers.saturating_add(RECORD_BYTES),
        }
    }

    /// Writes the record afresh, with its counters at zero.
    fn write(&self, record: DeviceAddress, layout: Environment, batch: &mut Batch) {
        let reduction = record + RECORD_BYTES as u64;
        let fallback = if self.fallback_bytes > 0 { reduction + self.reduction_bytes as u64 } else { 0 };
        let words = match layout {
            Environment::Last => [reduction, fallback, self.dynamic << 32, self.dynamic >> 32],
            _ => [0, reduction, 0, 0],
        };
        batch.ops.extend(
            (record..).step_by(size_of::<u64>()).zip(words).map(|(to, value)| Op::Write { to, value }),
        );
    }
}

impl Construct<'_> {
    #[inline]
    pub fn launch(self, region: &Region, workspace: &mut Workspace) -> Result<()> {
        let Workspace { clauses, plan, views, early } = workspace;
        let View { loans, scratch, kernels, .. } = views.of(self.context);
        let kernel = kernels.get(self.runtime, self.context, region.token)?;
        clauses.is_nowait = region.is_nowait;
        // SAFETY: the kernel's library holds its name.
        self.begin_at(|| unsafe { self.source.or_kernel(&kernel.name) }, Kind::Target, clauses, plan);
        let items = &clauses.items[..];
        let mut environment = LaunchEnvironment::default();
        if let Some(gpu) = &self.context.gpu {
            environment = self.configure(region, kernel, gpu, &mut plan.batch)?;
        } else {
            let launch = &mut plan.batch.launch;
            (launch.teams[0], launch.threads[0]) = (region.request.teams[0], region.request.threads[0]);
        }

        early.forget();
        // An observer must see true counts.
        if plan.recorder.is_on || !loans.borrow(items, plan) {
            let mut memory = self.enter(clauses, plan)?;
            memory.table.lend(loans, items, self.runtime.rules(), plan);
            if (self.context.gpu.is_some() || !self.context.info().reaches_host_memory)
                && !plan.recorder.is_on
            {
                early.expect(memory.table.small_results(items, plan, Early::LIMIT), memory.table.step());
            }
        }

        let (mut privates, mut record) = (Privates::default(), NO_LAUNCH_ENVIRONMENT);
        if environment.bytes() > 0 || items.iter().any(|item| item.has(MapFlags::PRIVATE)) {
            privates = scratch.reserve(self, items, environment.bytes(), &mut plan.batch)?;
        }
        plan.batch.launch.words.clear();
        if region.environment == Environment::First {
            plan.batch.launch.words.push(record);
        }
        for (item, found) in items.iter().zip(&plan.found) {
            let word = match item.has(MapFlags::PRIVATE) {
                true => privates.initialize(item, found, &mut plan.batch, &mut plan.recorder),
                false => found.translate(item.base),
            };
            if item.has(MapFlags::ARGUMENT) {
                plan.batch.launch.words.push(word);
            }
        }
        if environment.bytes() > 0 {
            record = privates.rest();
            // Until clang 23 it holds only its buffer's address and counters, which a reduction leaves at zero.
            scratch.record = (region.environment == Environment::First).then_some(record);
            if scratch.record.is_none() || scratch.record != privates.old_record {
                environment.write(record, region.environment, &mut plan.batch);
            } else if let Some(room) = plan.batch.unset.iter_mut().find(|room| room.contains(&record)) {
                room.end = record;
            }
        }
        let launch = &mut plan.batch.launch;
        (launch.kernel, launch.arguments, launch.padding) = (kernel.info, Arguments::Direct, 0);
        (launch.is_deferred, launch.trip_count) = (region.is_nowait, region.request.trip_count);
        match (region.environment, &mut launch.words[..]) {
            (Environment::First, [first, ..]) => *first = record,
            (Environment::Last, [.., last]) => (*last, launch.arguments) = (record, Arguments::ByPointer),
            (Environment::Absent { padding }, _) => launch.padding = padding,
            _ => {}
        }
        plan.recorder.record_step(&plan.batch, || {
            let launch = &plan.batch.launch;
            Event::Launched(Launched {
                name: Arc::clone(&kernel.name),
                asked: [region.request.teams, region.request.threads],
                grid: self.context.gpu.map(|_| ([launch.teams, launch.threads], kernel.environment.mode)),
            })
        });
        plan.batch.ops.push(Op::Launch);
        early.fetch(&mut plan.batch);
        let outcome = self.run(plan);
        kernel.mail.iter().for_each(|mail| mail.deliver());
        outcome.map_err(|error| error.in_kernel(&kernel.name))?;

        if loans.end() == Repayment::Release {
            let memory = self.context.memory();
            early.confirm(memory.table.step());
            self.exit(memory, clauses, plan, early)?;
        }
        scratch.shrink(self.context);
        self.end(plan);
        Ok(())
    }

    /// Chooses the grid and the shared memory of a launch on a GPU.
    #[inline(never)]
    fn configure(
        self,
        region: &Region,
        kernel: &LoadedKernel,
        gpu: &GpuInfo,
        batch: &mut Batch,
    ) -> Result<LaunchEnvironment> {
        let settings = &self.runtime.settings;
        let gpu = &GpuInfo { warp: kernel.info.warp.unwrap_or(gpu.warp), ..*gpu };
        let refuse =
            |cause: String| Error::misuse(format!("kernel {} {cause}", kernel.name.to_string_lossy()));
        let Geometry { mut teams, threads } = geometry::choose(&region.request, &kernel.environment, kernel.info.thread_limit, gpu, &settings.tuning)
            .ok_or_else(|| refuse("has more iterations than the device can have threads\nBuild it without the oversubscription flags.".into()))?;
        let wanted = if region.shared_bytes > 0 { region.shared_bytes } else { settings.shared_bytes };
        let (limit, has_fallbacks) = (kernel.info.shared_limit, region.environment == Environment::Last);
        let fallback =
            (wanted > limit).then_some(if has_fallbacks { region.fallback } else { Fallback::Abort });
        if fallback == Some(Fallback::Abort) {
            return Err(refuse(format!(
                "asks for {wanted} bytes of dynamic shared memory, and can have {limit}\nAsk for less."
            )));
        }
        let shared_bytes = if fallback.is_some() { 0 } else { wanted };
        if region.is_cooperative
            && !region.request.is_exact
            && kernel.environment.mode != geometry::Mode::Bare
        {
            teams[0] = teams[0].min(self.context.device.resident_teams(
                kernel.info.handle,
                threads[0],
                shared_bytes,
            )?);
        }
        let launch = &mut batch.launch;
        (launch.teams, launch.threads, launch.shared_bytes, launch.is_cooperative) =
            (teams, threads, shared_bytes, region.is_cooperative);

        let team_count = teams.iter().fold(1usize, |count, &size| count.saturating_mul(size as usize));
        let parts =
            kernel.environment.reduction_parts.map_or(team_count, |parts| team_count.min(parts as usize));
        let dynamic_bytes = if has_fallbacks && fallback != Some(Fallback::Null) { wanted } else { 0 };
        Ok(LaunchEnvironment {
            reduction_bytes: parts
                .saturating_mul(kernel.environment.reduction_bytes as usize)
                .checked_next_multiple_of(RECORD_BYTES)
                .unwrap_or(usize::MAX),
            fallback_bytes: if fallback == Some(Fallback::GlobalMemory) {
                team_count.saturating_mul(wanted as usize)
            } else {
                0
            },
            dynamic: (fallback.unwrap_or_default() as u64) << 32 | u64::from(dynamic_bytes),
        })
    }
}
