//! Facts about this machine, as far as this process may use it.

use std::arch::x86_64::__cpuid;
use std::os::unix::thread::JoinHandleExt;
use std::sync::OnceLock;
use std::thread::JoinHandle;

/// The processors that the process had when this was first called. libomp may since have bound each of
/// its threads to one.
fn processors() -> &'static [libc::cpu_set_t; 8] {
    static PROCESSORS: OnceLock<[libc::cpu_set_t; 8]> = OnceLock::new();
    // SAFETY: the call fills the set that it is given.
    PROCESSORS.get_or_init(|| unsafe {
        let mut set: [libc::cpu_set_t; 8] = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), set.as_mut_ptr());
        set
    })
}

pub fn cores() -> u32 {
    static CORES: OnceLock<u32> = OnceLock::new();
    // SAFETY: it only counts bits.
    let count = |part| unsafe { libc::CPU_COUNT(part) } as u32;
    *CORES.get_or_init(|| processors().iter().map(count).sum::<u32>().max(1))
}

/// Lets a new thread run on any of the process's processors, and not only on its parent's.
pub fn unbind(thread: &JoinHandle<()>) {
    // SAFETY: the handle keeps the thread's id valid.
    unsafe {
        libc::pthread_setaffinity_np(thread.as_pthread_t(), size_of_val(processors()), processors().as_ptr())
    };
}

/// How many page faults the calling thread has taken without reading from a disk.
pub fn page_faults() -> i64 {
    // SAFETY: the call fills the record that it is given.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_minflt
    }
}

pub fn processor_name() -> String {
    let brand: Vec<u8> = (0x8000_0002..=0x8000_0004)
        .map(__cpuid)
        .flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx])
        .flat_map(u32::to_le_bytes)
        .take_while(|&byte| byte != 0)
        .collect();
    String::from_utf8_lossy(&brand).trim().to_owned()
}

pub fn memory_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let installed = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    (installed as u64).min(soft_limit(libc::RLIMIT_AS))
}

/// Enough for programs that expect a few dozen threads on a small machine, and few enough to leave
/// most of the user's process ids alone.
pub fn default_thread_limit(cores: u32) -> u32 {
    u64::from(cores.max(64)).min(soft_limit(libc::RLIMIT_NPROC) / 4).max(1) as u32
}

fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call fills the record that it is given.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit.rlim_cur
}
