//! Shows the hook each memory fault before the program's own handler gets it.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use outboard_shadow::watch::{Access, Purpose};

use crate::cache::CACHE;

const HOOK_STACK: usize = 8 << 20;

/// The handler and the flags that the program has asked for.
static HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static FLAGS: AtomicUsize = AtomicUsize::new(0);
/// A child of `vfork` shares these variables, but not the handlers.
static PROCESS: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    forked();
    stay_in_front(0);
}

pub fn forked() {
    PROCESS.store(std::process::id(), Relaxed);
}

/// The program has set or read the action. `told` is the record that got the old one, or 0.
pub fn stay_in_front(told: usize) {
    let own = handle as *const () as usize;
    // SAFETY: the kernel has just written the record, which starts with the handler and the flags.
    if let Some(told) = unsafe { (told as *mut [usize; 2]).as_mut() }.filter(|told| told[0] == own) {
        *told = [HANDLER.load(Relaxed), FLAGS.load(Relaxed)];
    }
    // SAFETY: the calls fill and read a record of the right type.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, null(), &mut action);
        if action.sa_sigaction != own && PROCESS.load(Relaxed) == std::process::id() {
            HANDLER.store(std::mem::replace(&mut action.sa_sigaction, own), Relaxed);
            FLAGS.store(action.sa_flags as u32 as usize, Relaxed);
            action.sa_flags |= libc::SA_SIGINFO;
            libc::sigaction(libc::SIGSEGV, &action, null_mut());
        }
    }
}

unsafe extern "C" fn handle(signal: c_int, info: &mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    let is_fault = info.si_code > 0;
    if is_fault {
        // SAFETY: a fault's record holds an address.
        crate::keeping_errno(|| show(unsafe { info.si_addr() } as usize, context));
    }
    // SAFETY: this does what the kernel would have done with the program's action.
    unsafe {
        match HANDLER.load(Relaxed) {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler => {
                let handler: unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) =
                    std::mem::transmute(handler);
                handler(signal, info, std::ptr::from_mut(context).cast());
            }
        }
    }
}

fn show(address: usize, context: &mut libc::ucontext_t) {
    const WRITE: i64 = 1 << 1;
    const FETCH: i64 = 1 << 4;
    let registers = &mut context.uc_mcontext.gregs;
    let purpose = match registers[libc::REG_ERR as usize] {
        cause if cause & FETCH != 0 => Purpose::Execute,
        cause if cause & WRITE != 0 => Purpose::Write,
        _ => Purpose::Compute,
    };
    let interrupted = [libc::REG_RIP, libc::REG_RSP]
        .map(|register| (&raw mut registers[register as usize], registers[register as usize]));
    let [(counter, at), (stack, top)] = interrupted;
    // This thread holds the lock itself if it has run out of stack while translating.
    let cache = (0..1000).find_map(|_| CACHE.try_lock().map_err(|_| std::thread::yield_now()).ok());
    let origin = cache.and_then(|cache| cache.as_ref()?.origin(at as usize));
    // SAFETY: an unwinder reads these two registers, so they show the program's own code meanwhile.
    // After a call to nowhere, the return address is on top of the stack.
    unsafe {
        if purpose == Purpose::Execute {
            counter.write_volatile(*(top as *const i64) - 1);
            stack.write_volatile(top + 8);
        } else if let Some(origin) = origin {
            counter.write_volatile(origin as i64);
        }
        let access = Access { address, bytes: 1, purpose };
        // The program may have given its handler a stack that is too small for the hook.
        let spare = crate::heap::pages(HOOK_STACK, libc::PROT_READ | libc::PROT_WRITE);
        if !spare.is_null() {
            call_on_stack(&access, crate::hooks().fault, spare.add(HOOK_STACK));
            libc::munmap(spare.cast(), HOOK_STACK);
        }
        interrupted.into_iter().for_each(|(register, value)| register.write_volatile(value));
    }
}

#[unsafe(naked)]
unsafe extern "C" fn call_on_stack(access: &Access, hook: extern "C" fn(&Access), top: *mut u8) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp; mov rbp, rsp",
        ".cfi_def_cfa rbp, 16; .cfi_offset rbp, -16",
        "mov rsp, rdx; call rsi",
        "leave; ret",
        ".cfi_endproc",
    )
}
