//! System calls that move the program's data, change its code, or copy the process.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_long;
use std::sync::MutexGuard;

use iced_x86::{Code, Register};
use libc::*;
use outboard_shadow::watch::Purpose;
use outboard_shadow::{ADDRESS_LIMIT, FLAGGED};

use crate::accesses::check_range;
use crate::gate::{Frame, Slot};
use crate::operands::Decoded;
use crate::{cache, faults, heap, routines};

/// This library's locks, while a thread forks. The child must not find one taken.
struct Locks(UnsafeCell<Option<Guards>>);

type Guards = (
    MutexGuard<'static, Option<cache::Cache>>,
    MutexGuard<'static, BTreeMap<usize, usize>>,
    MutexGuard<'static, heap::Lists>,
);

// SAFETY: only the thread that holds the locks uses the cell.
unsafe impl Sync for Locks {}

static HELD_FOR_FORK: Locks = Locks(UnsafeCell::new(None));

/// False if the block's last instruction is known to be one of the calls that waiting threads make.
pub fn may_matter(block: &[Decoded]) -> bool {
    let mut setters = block.iter().rev().skip(1).filter(|decoded| decoded.writes.contains(&Register::RAX));
    let number = setters.next().filter(|set| set.instruction.code() == Code::Mov_r32_imm32);
    !number.is_some_and(|set| [SYS_futex, SYS_sched_yield].contains(&set.instruction.immediate32().into()))
}

fn arguments(frame: &Frame) -> [usize; 4] {
    [7, 6, 2, 10].map(|number| frame.registers[number])
}

fn is_fork(number: c_long, frame: &Frame) -> bool {
    number == SYS_fork || (number == SYS_clone && arguments(frame)[0] & CLONE_VM as usize == 0)
}

pub fn before(frame: &Frame) {
    let number = frame.registers[0];
    Slot::SystemCall.replace(number.wrapping_add(1));
    if is_fork(number as c_long, frame) {
        let locks =
            (cache::CACHE.lock().unwrap(), routines::HEAP_BLOCKS.lock().unwrap(), heap::FREE.lock().unwrap());
        // SAFETY: this thread holds the locks.
        unsafe { *HELD_FOR_FORK.0.get() = Some(locks) };
    }
}

#[expect(non_upper_case_globals, reason = "the C library's names")]
pub fn after(frame: &Frame) {
    // A new thread comes here with no call of its own.
    let Some(number) = Slot::SystemCall.replace(0).checked_sub(1) else { return };
    let (result, [first, second, third, _]) = (frame.registers[0], arguments(frame));
    if is_fork(number as c_long, frame) {
        // SAFETY: this thread holds the locks.
        drop(unsafe { (*HELD_FOR_FORK.0.get()).take() });
        faults::forked();
    }
    if result >= ADDRESS_LIMIT {
        return;
    }
    // SAFETY: the call has succeeded, so the records that it was given can be read.
    let (vector, message) = unsafe {
        let vector = |first: usize, count: usize, purpose| {
            (0..count).fold(result, |left, index| {
                let part = *(first as *const iovec).add(index);
                check_range(part.iov_base as usize, part.iov_len.min(left), purpose);
                left.saturating_sub(part.iov_len)
            });
        };
        (vector, || *(second as *const msghdr))
    };
    match number as c_long {
        SYS_read | SYS_pread64 | SYS_recvfrom => check_range(second, result.min(third), Purpose::Write),
        SYS_getrandom => check_range(first, result, Purpose::Write),
        SYS_readv | SYS_preadv | SYS_preadv2 | SYS_process_vm_readv => vector(second, third, Purpose::Write),
        SYS_recvmsg => vector(message().msg_iov as usize, message().msg_iovlen, Purpose::Write),
        SYS_write | SYS_pwrite64 | SYS_sendto => check_range(second, result, Purpose::Copy),
        SYS_writev | SYS_pwritev | SYS_pwritev2 => vector(second, third, Purpose::Copy),
        SYS_sendmsg => vector(message().msg_iov as usize, message().msg_iovlen, Purpose::Copy),
        SYS_mmap => replaced(result, second),
        SYS_munmap | SYS_mremap => replaced(first, second),
        SYS_mprotect => cache::with(|cache| cache.forget(first..first + second)),
        SYS_rt_sigaction if first == SIGSEGV as usize => faults::stay_in_front(third),
        _ => {}
    }
}

fn replaced(start: usize, bytes: usize) {
    cache::with(|cache| cache.forget(start..start + bytes));
    // A worker sets the bits of its memory itself.
    if !crate::hooks().is_worker {
        FLAGGED.fill(start..start + bytes, false);
        routines::evict(&mut routines::HEAP_BLOCKS.lock().unwrap(), start..start + bytes);
    }
}
