//! A worker's device, with what kernels would otherwise get from the program's process.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, RwLock};

use outboard_device::image::Target;
use outboard_device::*;
use outboard_libomp::{Libomp, OWN_LOCATION};
use outboard_runtime::Mail;

use super::faults::Title;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// The program's.
static DEVICE_COUNT: AtomicI32 = AtomicI32::new(0);

extern "C" fn device_count() -> c_int {
    DEVICE_COUNT.load(Relaxed)
}

pub struct Hosted {
    inner: Box<dyn Device>,
    /// By module. Kernels write to these, so they must be in the worker's memory.
    mailboxes: RwLock<BTreeMap<u64, Mail>>,
    titles: Mutex<BTreeMap<u64, Title>>,
}

impl Hosted {
    pub fn new(inner: Box<dyn Device>) -> Self {
        Self { inner, mailboxes: RwLock::default(), titles: Mutex::default() }
    }

    fn is_cpu(&self) -> bool {
        self.info().gpu.is_none()
    }

    /// Completes what the runtime has just written to a new image.
    fn introduce(&self, module: Module) -> Result<()> {
        let (mut batch, mut first_word) = (Batch::default(), [0; 2]);
        if let Some(record) = self.variable(module, ENVIRONMENT_SYMBOL)? {
            batch.copy(
                Route::DeviceToHost,
                &raw mut first_word as u64,
                record.address,
                size_of_val(&first_word),
            );
        }
        let mailbox = self.mailboxes.read().unwrap().get(&module.0).map(|mail| mail.address);
        if let Some((value, record)) = mailbox.zip(self.variable(module, Mail::SLOT.0)?) {
            batch.ops.push(Op::Write { to: record.address + Mail::SLOT.1, value });
        }
        // SAFETY: these are parts of the image's variables.
        unsafe { self.inner.run(&batch)? };
        DEVICE_COUNT.fetch_max(first_word[1], Relaxed);
        Ok(())
    }

    /// Lets out what kernels have printed, before the program hears of their end.
    fn print(&self) {
        self.mailboxes.read().unwrap().values().for_each(Mail::deliver);
        // SAFETY: it is the C library's stream.
        unsafe { libc::fflush(stdout) };
    }

    fn carry_out<T>(&self, batch: &Batch, run: impl FnOnce(&Batch) -> T) -> T {
        if !batch.ops.iter().any(|op| matches!(op, Op::Launch)) {
            return run(batch);
        }
        self.titles.lock().unwrap().get(&batch.launch.kernel.handle.0).inspect(|title| title.note_launch());
        if self.is_cpu() {
            limit_threads(batch.launch.threads[0]);
        }
        let outcome = match self.is_cpu() && batch.launch.is_deferred {
            // Here it competes with no host code, and runs on none of libomp's helper threads.
            true => {
                run(&Batch { launch: Launch { is_deferred: false, ..batch.launch.clone() }, ..batch.clone() })
            }
            false => run(batch),
        };
        self.print();
        outcome
    }
}

/// The compiler hands a `thread_limit` clause to the host's libomp, where the worker's cannot see it.
fn limit_threads(asked: u32) {
    thread_local!(static ASKED_AND_USUAL: Cell<(u32, Option<i32>)> = const { Cell::new((0, None)) });
    let (last, usual) = ASKED_AND_USUAL.get();
    if let Some(omp) = (asked != last).then(Libomp::find).and_then(std::result::Result::ok) {
        let usual = usual.unwrap_or_else(|| (omp.omp_get_thread_limit)());
        let limit =
            i32::try_from(asked).ok().filter(|&asked| asked > 0).map_or(usual, |asked| asked.min(usual));
        (omp.__kmpc_set_thread_limit)(&OWN_LOCATION, (omp.__kmpc_global_thread_num)(&OWN_LOCATION), limit);
        ASKED_AND_USUAL.set((asked, Some(usual)));
    }
}

impl Device for Hosted {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        self.inner.suitability(target)
    }

    fn load(&self, mut image: Load) -> Result<Module> {
        let (wants_mail, number) = (Mail::is_wanted_by(&image.bytes), image.device_number as usize);
        if self.is_cpu() {
            // The inner device says what is wrong with a damaged image.
            let _ = cpu::rebind::imports(&mut image.bytes, |name| {
                let name = name.to_bytes().strip_suffix(b"_").unwrap_or(name.to_bytes());
                matches!(name, b"omp_get_num_devices" | b"omp_get_initial_device")
                    .then_some(device_count as *const () as usize)
            });
        }
        let module = self.inner.load(image)?;
        if wants_mail {
            // SAFETY: nothing has used the module.
            let address = self
                .allocate(MemoryKind::Host, Mail::BYTES)
                .inspect_err(|_| unsafe { self.unload(module) })?;
            // SAFETY: it is new host memory of that size, which stays until the module goes.
            let mail = unsafe { Mail::at(address, number) };
            self.mailboxes.write().unwrap().insert(module.0, mail);
        }
        Ok(module)
    }

    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        if matches!(phase, Phase::Constructors) {
            self.introduce(module)?;
        }
        let outcome = self.inner.run_phase(module, phase);
        self.print();
        outcome
    }

    unsafe fn unload(&self, module: Module) {
        let mail = self.mailboxes.write().unwrap().remove(&module.0);
        // SAFETY: passed on from the caller; only the module used the mailbox.
        unsafe {
            self.inner.unload(module);
            mail.iter().for_each(|mail| self.free(MemoryKind::Host, mail.address, Mail::BYTES));
        }
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        self.inner.variable(module, name)
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        let found = self.inner.kernel(module, name)?;
        self.titles.lock().unwrap().extend(found.map(|kernel| (kernel.handle.0, Title::of(name))));
        Ok(found)
    }

    fn resident_teams(&self, kernel: Kernel, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.inner.resident_teams(kernel, threads, shared_bytes)
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        self.inner.allocate(kind, bytes)
    }

    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe { self.inner.free(kind, address, bytes) }
    }

    fn allocate_at(&self, range: Range<DeviceAddress>) -> Result<bool> {
        self.inner.allocate_at(range)
    }

    unsafe fn free_at(&self, range: Range<DeviceAddress>) {
        // SAFETY: passed on from the caller.
        unsafe { self.inner.free_at(range) }
    }

    unsafe fn discard(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe { self.inner.discard(kind, address, bytes) }
    }

    fn trim(&self) {
        self.inner.trim();
    }

    fn pin(&self, address: usize, bytes: Option<usize>) -> Result<()> {
        self.inner.pin(address, bytes)
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        // SAFETY: passed on from the caller.
        self.carry_out(batch, |batch| unsafe { self.inner.run(batch) }).map(|()| None)
    }

    fn wait(&self, ticket: Ticket) -> Result<()> {
        self.inner.wait(ticket)
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        // SAFETY: passed on from the caller.
        self.carry_out(batch, |batch| unsafe { self.inner.run_measured(batch) })
    }
}
