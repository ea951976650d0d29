//! A CPU device whose work is done by a worker, which starts when the device is first used.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use outboard_device::cpu::CpuBackend;
use outboard_device::image::Target;
use outboard_device::{
    Backend, Batch, Device, DeviceAddress, DeviceError, DeviceInfo, KernelInfo, Load, MemoryKind, Module, Op,
    Phase, Result, Route, Ticket, Unavailable, Variable,
};
use outboard_shadow::{COMMON, PAGE};
use rangemap::RangeSet;

use super::link::Link;
use super::{Checker, batches, explain};
use crate::process;
use crate::talk::PIECE;

/// The parts of the common memory that are allocated.
static COMMON_IN_USE: LazyLock<Mutex<RangeSet<usize>>> = LazyLock::new(Mutex::default);

pub struct Workers {
    pub checker: &'static Checker,
    pub cpu: CpuBackend,
}

impl Backend for Workers {
    fn serves(&self, target: &Target) -> bool {
        self.cpu.serves(target)
    }

    fn start(&self) -> Vec<std::result::Result<Box<dyn Device>, Unavailable>> {
        let (checker, found) = (self.checker, self.cpu.start());
        if (checker.surroundings.has_unified_memory)() {
            checker.hold().report(explain::unified_memory(), 1);
            (checker.watch.stop)();
            return found;
        }
        let devices = found.len();
        let checked = |(index, local): (usize, std::result::Result<Box<dyn Device>, _>)| {
            let info = DeviceInfo { reaches_host_memory: false, fabric: 0, ..local?.info().clone() };
            Ok(Box::new(Checked { checker, index, devices, info, link: OnceLock::new() }) as _)
        };
        found.into_iter().enumerate().map(checked).collect()
    }
}

struct Checked {
    checker: &'static Checker,
    /// Also its number, since there are no other devices.
    index: usize,
    devices: usize,
    info: DeviceInfo,
    link: OnceLock<Result<Arc<Link>>>,
}

/// The path of the memory that the program and all its workers have.
fn common_memory() -> Result<OsString> {
    static FILE: OnceLock<io::Result<File>> = OnceLock::new();
    let create = || {
        let file = outboard_device::cpu::memory_file(c"outboard-common")?;
        file.set_len(COMMON.len() as u64).and_then(|()| process::map_common(&file)).map(|()| file)
    };
    match FILE.get_or_init(create) {
        Ok(file) => Ok(process::own_path(file).into()),
        Err(cause) => {
            Err(DeviceError::Failed(format!("the checker cannot share memory with its worker: {cause}")))
        }
    }
}

impl Checked {
    fn link(&self) -> Result<&Link> {
        if self.checker.is_forked() {
            let cause = "a forked child cannot use the devices that its parent has started, as on a GPU\nFork before the first construct, or run another program.";
            return Err(DeviceError::Failed(cause.into()));
        }
        let open = || {
            let Self { checker, index: device, devices, .. } = *self;
            checker.has_workers.store(true, Relaxed);
            let link = Arc::new(Link::open(device, devices, self.info.thread_limit, common_memory()?)?);
            checker.hold().add_device(device, Arc::clone(&link));
            Ok(link)
        };
        self.link.get_or_init(open).as_deref().map_err(Clone::clone)
    }

    /// If the worker ends meanwhile, the program ends in the way that it would have with a kernel of its own.
    fn on_worker<T>(&self, work: impl FnOnce(&Link) -> Result<T>) -> Result<T> {
        let link = self.link()?;
        let outcome = work(link);
        let Some(status) = outcome.is_err().then(|| link.status()).flatten() else {
            return outcome;
        };
        link.pass_on_output();
        let mut ledger = self.checker.hold();
        link.last_faults()
            .into_iter()
            .for_each(|(fault, count)| ledger.report_fault(self.index, &fault, count));
        if let Some(signal) = status.signal() {
            process::flush();
            // SAFETY: they have no preconditions.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        process::end(status.code().unwrap_or(1))
    }

    /// For work that runs the program's code.
    fn running<T>(&self, work: impl FnOnce(&Link) -> Result<T>) -> Result<T> {
        self.on_worker(|link| {
            let outcome = work(link)?;
            let collections = link.collections.load(SeqCst);
            link.pass_on_output();
            // A thread that has asked since then has got this work's news too.
            let (mut ledger, next) = (self.checker.hold(), collections + 1);
            if link.collections.compare_exchange(collections, next, SeqCst, SeqCst).is_ok() {
                ledger.collect(self.index)?;
            }
            Ok(outcome)
        })
    }
}

impl Device for Checked {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        (*target == Target::HostCpu).then_some(0)
    }

    fn load(&self, image: Load) -> Result<Module> {
        self.running(|link| link.open_libraries(&image.bytes).and_then(|()| link.device.load(image)))
    }

    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        if self.checker.is_forked() || matches!(phase, Phase::Constructors) {
            return Ok(());
        }
        self.checker.hold().forget_globals(self.index, module);
        self.running(|link| link.device.run_phase(module, phase))
    }

    unsafe fn unload(&self, module: Module) {
        // SAFETY: passed on from the caller.
        self.link().into_iter().for_each(|link| unsafe { link.device.unload(module) });
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        self.on_worker(|link| link.device.variable(module, name))
    }

    fn variables(&self, module: Module, names: &[&CStr]) -> Result<Vec<Option<Variable>>> {
        self.on_worker(|link| link.device.variables(module, names))
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        self.on_worker(|link| link.device.kernel(module, name))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        if kind == MemoryKind::Device {
            let address = self.on_worker(|link| link.allocate(bytes))?;
            self.checker.hold().reuse(self.index, address as usize..address as usize + bytes);
            return Ok(address);
        }
        self.link()?;
        let mut in_use = COMMON_IN_USE.lock().unwrap();
        let gap =
            in_use.gaps(&COMMON).find(|gap| gap.len() >= bytes && bytes as u64 <= self.info.memory_bytes);
        let start = gap.ok_or(DeviceError::OutOfMemory)?.start;
        in_use.insert(start..start + bytes.max(1).next_multiple_of(PAGE));
        Ok(start as DeviceAddress)
    }

    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize) {
        let (Ok(link), start) = (self.link(), address as usize) else { return };
        if kind == MemoryKind::Device {
            self.checker.hold().freed(self.index, start..start + bytes);
            // SAFETY: passed on from the caller.
            unsafe { link.device.free(kind, address, bytes) };
            // The host may be about to need that much memory itself.
            return if bytes >= PIECE {
                link.device.connection().flush()
            };
        }
        let length = bytes.max(1).next_multiple_of(PAGE);
        // SAFETY: nothing uses these pages.
        unsafe { libc::madvise(start as _, length, libc::MADV_REMOVE) };
        COMMON_IN_USE.lock().unwrap().remove(start..start + length);
    }

    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        let changes_device_alone = |op: &Op| match *op {
            Op::Copy { route, .. } | Op::StridedCopy { route, .. } => route == Route::DeviceToDevice,
            _ => matches!(op, Op::Launch | Op::Fill { .. }),
        };
        // SAFETY: passed on from the caller.
        let run = |link: &Link| unsafe { batches::run(self.index, link, batch) }.map(|()| None);
        if batch.ops.iter().any(changes_device_alone) { self.running(run) } else { self.on_worker(run) }
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        unreachable!("the checked device issues no tickets")
    }
}
