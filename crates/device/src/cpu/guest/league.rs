//! The `teams` construct inside a kernel.
//!
//! Unless the program asks for more, a league has one team, and that team is the launching thread.
//! Going through libomp for it takes longer than the parallel loop inside, and libomp 19 crashes if
//! a thread that was once part of a league later starts one. So such a league is run here.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use outboard_libomp::{Ident, Libomp};
use smallvec::SmallVec;

use super::region;
use crate::cpu::call;

static LIBOMP_FORK_TEAMS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether libomp has been given clauses for this thread's next league.
    static HAS_CLAUSES: Cell<bool> = const { Cell::new(false) };
}

fn ask_libomp(location: &Ident, thread: i32, teams: i32, threads: i32) {
    let limit = region::device_thread_limit();
    // SAFETY: as the kernel's own call, with numbers no larger.
    unsafe {
        (region::libomp().__kmpc_push_num_teams)(location, thread, teams.min(limit), threads.min(limit))
    }
}

extern "C" fn push_num_teams(location: &Ident, thread: i32, teams: i32, threads: i32) {
    HAS_CLAUSES.set(true);
    ask_libomp(location, thread, teams, threads);
}

/// Runs the body if the league has one team. The variadic arguments are the first three in
/// `registers` and the rest on the `stack`.
unsafe extern "C" fn run_single_team(
    location: &Ident,
    count: u32,
    body: u64,
    registers: &[u64; 3],
    stack: *const u64,
) -> bool {
    region::prepare();
    let omp = region::libomp();
    if HAS_CLAUSES.take() {
        return false;
    }
    if (omp.omp_get_max_teams)() > 0 || (omp.omp_get_teams_thread_limit)() > 0 {
        ask_libomp(location, region::thread(omp), 0, 0);
        return false;
    }
    let (thread, team_member) = (region::thread(omp), 0i32);
    let mut words =
        SmallVec::<[u64; 32]>::from_slice(&[&raw const thread as u64, &raw const team_member as u64]);
    // SAFETY: the kernel passed `count` words, which the body takes after two thread numbers.
    unsafe {
        words.extend(
            (0..count as usize)
                .map(|index| registers.get(index).copied().unwrap_or_else(|| *stack.add(index - 3))),
        );
        region::as_only_team(|| call::with_words(body, words.as_ptr(), words.len()));
    }
    true
}

#[unsafe(naked)]
unsafe extern "C" fn fork_teams() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push r9; push r8; push rcx; push rdx; push rsi; push rdi; push rax",
        ".cfi_adjust_cfa_offset 56",
        "lea rcx, [rsp + 32]",
        "lea r8, [rsp + 64]",
        "call {run_single_team}",
        "test al, al",
        "pop rax; pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9",
        ".cfi_adjust_cfa_offset -56",
        "jz 2f",
        "ret",
        "2:",
        "jmp [rip + {libomp}]",
        ".cfi_endproc",
        run_single_team = sym run_single_team,
        libomp = sym LIBOMP_FORK_TEAMS,
    )
}

pub fn replacement(omp: &Libomp, name: &CStr) -> Option<usize> {
    match name.to_bytes() {
        b"__kmpc_push_num_teams" => Some(push_num_teams as *const () as usize),
        b"__kmpc_fork_teams" => {
            LIBOMP_FORK_TEAMS.store(omp.address(name)?, Relaxed);
            Some(fork_teams as *const () as usize)
        }
        _ => None,
    }
}
