//! A device, set up as it was for a recorded launch.

use std::ffi::CString;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context as _, Result, anyhow};
use outboard_device::cpu;
use outboard_device::image::Target;
use outboard_runtime::event::{Activity, Event, Observer, Timing};
use outboard_runtime::*;

use super::scene::Scene;
use super::{Clauses as Asked, steer};
use crate::format::{DeviceHeap, Launch, Piece, Position, Reader};
use crate::heap;
use crate::image::Layout;

/// Stands for the kernel's target region.
const TOKEN: usize = 1;

/// Keeps the timing of the last launch.
struct Stopwatch(Mutex<Timing>);

impl Observer for Stopwatch {
    fn after(&self, _: &Activity, _: &Context, event: &Event, timing: Timing) {
        if let Event::Launched(_) = event {
            *self.0.lock().unwrap() = timing;
        }
    }
}

pub struct Stage<'a> {
    pub scene: Scene<'a>,
    context: &'static Context,
    asked: Asked,
    runtime: &'static Runtime,
    stopwatch: &'static Stopwatch,
}

impl<'a> Stage<'a> {
    /// # Safety
    /// The process has only this thread, and makes no other stage. It may run the recording's code.
    pub unsafe fn new(
        reader: &'a Reader,
        launch: &'a Launch,
        mut settings: Settings,
        asked: Asked,
    ) -> Result<Self> {
        let mut image = Piece::default();
        reader.load(launch.image, &mut image)?;
        let (image, target) = (&image.contents, Target::of(&image.contents));
        let mut bound = image.clone();
        if let Some(host) = &launch.host {
            // SAFETY: passed on from the caller.
            settings.cpu_thread_limit = Some(unsafe { steer::prepare(launch, host, asked)? });
            cpu::rebind::imports(&mut bound, |name| {
                heap::replacement(name).or_else(|| steer::replacement(name))
            })?;
        }
        launch.limits.apply(&mut settings);
        // The recorded heap takes the place of the one that the runtime makes.
        settings.heap_bytes = Some(0);
        let backends = backends(&settings);
        let runtime: &Runtime = Box::leak(Box::new(Runtime::new(settings, backends, || Policy::Mandatory)));
        let stopwatch = Box::leak(Box::new(Stopwatch(Mutex::default())));
        runtime.add_observer(stopwatch);
        let name = CString::new(&*launch.kernel)?.into();
        let kernel =
            Entry { kind: EntryKind::Kernel, address: TOKEN, size: 0, name, source: SourceText::default() };
        let module = HostModule { path: "the recording".into(), ..HostModule::default() };
        runtime.register(Library::new(0, module, vec![bound.leak()], vec![kernel]))?;

        // The same number if there is such a device, since a kernel can ask for it.
        let number =
            Some(launch.device.number).filter(|&number| number < runtime.device_count()).unwrap_or(0);
        let place = runtime.place_construct(number as i64).map_err(|error| match *error {
            Error::NoDevice(facts) => anyhow!("no device here can run it: {facts}"),
            error => error.into(),
        })?;
        let context = place.device().with_context(|| format!("no device here can run {target}"))?;
        let mut scene = Scene::new(reader, launch, context.device())?;
        // SAFETY: it is given no clauses. Making it loads the image.
        unsafe { Construct::new(runtime, context, SourceText::default())? };
        let module = runtime.loaded_images(context).first().context("the image was not loaded")?.module;
        let layout = Layout::of(context.device(), module, image).map_err(|cause| anyhow!(cause))?;
        scene.relocation.add_image(launch, &layout.landmarks)?;
        Ok(Self { scene, context, asked, runtime, stopwatch })
    }

    pub fn restore(&self) -> Result<()> {
        let Scene { launch, .. } = self.scene;
        self.scene.restore()?;
        let in_device_heap = |address| launch.heap.as_ref().is_some_and(|heap| heap.whole.contains(&address));
        let from_libc = launch.before.heap_blocks().filter(|block| !in_device_heap(block.start));
        heap::adopt(from_libc.map(|block| self.scene.now(block)));
        Ok(())
    }

    /// The blocks that kernels have allocated and not freed, in order.
    pub fn heap_blocks(&self) -> Result<Vec<Range<u64>>> {
        let (scene, mut blocks) = (&self.scene, heap::blocks());
        if let Some(DeviceHeap { whole, bookkeeping }) = scene.launch.heap.clone() {
            let heap = HeapView { whole: scene.now(whole), bookkeeping: scene.now(bookkeeping) };
            blocks.extend(heap.blocks(scene.device)?);
        }
        blocks.sort_by_key(|block| block.start);
        Ok(blocks)
    }

    /// # Safety
    /// The process may run the recording's code.
    pub unsafe fn run(&self) -> Result<Timing> {
        let Launch { arguments, geometry, host, .. } = self.scene.launch;
        let (mut teams, mut threads) = (geometry.teams, geometry.threads);
        (teams[0], threads[0]) =
            (self.asked.teams.unwrap_or(teams[0]), self.asked.threads.unwrap_or(threads[0]));
        let (environment, skipped) = match arguments.environment {
            Some(Position::First) => (Environment::First, 1),
            Some(Position::Last) => (Environment::Last, 0),
            None => (Environment::Absent { padding: arguments.padding }, 0),
        };
        let region = Region {
            token: TOKEN,
            environment,
            // A number of threads is taken as its clause would be, which the kernel's own bounds limit.
            request: Request {
                teams,
                threads,
                trip_count: geometry.trip_count,
                is_exact: self.asked.threads.is_none(),
            },
            shared_bytes: geometry.shared_bytes,
            is_cooperative: geometry.is_cooperative,
            is_nowait: geometry.is_nowait && self.asked == Asked::default(),
            ..Region::default()
        };
        let literal = |&word: &u64| Item {
            base: self.scene.relocation.word(word) as usize,
            flags: MapFlags::LITERAL | MapFlags::ARGUMENT,
            ..Item::default()
        };
        if host.is_some() {
            steer::warm_up();
        }
        // SAFETY: literals name no host memory.
        let construct = unsafe { Construct::new(self.runtime, self.context, SourceText::default())? };
        Workspace::with(|workspace| {
            workspace.clauses.items = arguments.words.iter().skip(skipped).map(literal).collect();
            heap::while_clearing(|| construct.launch(&region, workspace))
        })?;
        Ok(*self.stopwatch.0.lock().unwrap())
    }
}
