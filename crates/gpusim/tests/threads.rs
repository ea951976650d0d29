//! Threads that work together, linking, and the faults that a kernel can cause.

mod common;

use common::{run, unit};
use outboard_gpusim::FaultKind;

const HEAP: &str =
    ".extern .func (.param .b64 block) malloc(.param .b64 size); .extern .func free(.param .b64 block);";
const ALLOCATE: &str = ".param .b64 size, block; st.param.b64 [size], 600; call (block), malloc, (size); ld.param.b64 %x1, [block];";

fn results(declarations: &str, body: &str, blocks: u32, threads: u32) -> Vec<u64> {
    run(&[unit(declarations, body)], blocks, threads).unwrap()
}

#[test]
fn a_barrier_orders_warps_and_ignores_those_that_ended() {
    let body = "setp.ge.u32 %p0, %thread, 64; @%p0 bra done;
        st.shared.u8 [%thread], %thread;
        bar.sync 0;
        sub.u32 %r1, 63, %thread; ld.shared.u8 %x0, [%r1];
        done:";
    let due: Vec<u64> = (0..64).rev().chain([0; 32]).collect();
    assert_eq!(results(".extern .shared .b8 dynamic[];", body, 1, 96), due);
}

#[test]
fn lanes_on_different_paths_meet_in_a_shuffle() {
    let body = "and.b32 %r1, %thread, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra even;
        shfl.sync.bfly.b32 %r2, %thread, 1, 31, -1; bra done;
        even: shfl.sync.bfly.b32 %r2, %thread, 1, 31, -1;
        done: cvt.u64.u32 %x0, %r2;";
    assert_eq!(results("", body, 1, 6), [1, 0, 3, 2, 5, 4]);
}

#[test]
fn warp_wide_instructions_see_every_lane() {
    let of_four = |code: &str| results("", &format!("{code}; cvt.u64.u32 %x0, %r1;"), 1, 4);
    assert_eq!(of_four("shfl.sync.up.b32 %r1, %thread, 1, 0, 15"), [0, 0, 1, 2]);
    assert_eq!(of_four("shfl.sync.idx.b32 %r1, %thread, 1, 0x1E1F, 15"), [1, 1, 3, 3]);
    assert_eq!(of_four("setp.gt.u32 %p0, %thread, 1; vote.sync.ballot.b32 %r1, !%p0, 15"), [3; 4]);
    assert_eq!(of_four("shr.u32 %r1, %thread, 1; match.any.sync.b32 %r1, %r1, 15"), [3, 3, 12, 12]);
    assert_eq!(of_four("redux.sync.add.u32 %r1, %thread, 15"), [6; 4]);
}

#[test]
fn a_lane_that_holds_a_lock_is_not_starved_by_those_that_spin() {
    let body = "spin: atom.cas.b32 %r1, [lock], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra spin;
        ld.u64 %x0, [count]; add.u64 %x1, %x0, 1; st.u64 [count], %x1; atom.exch.b32 %r1, [lock], 0;";
    let mut tickets = results(".global .u32 lock; .global .u64 count;", body, 2, 40);
    tickets.sort_unstable();
    assert_eq!(tickets, (0..80).collect::<Vec<_>>());
}

#[test]
fn blocks_that_wait_for_later_ones_get_them() {
    let body = "red.add.u64 [arrived], 1;
        wait: ld.volatile.u64 %x0, [arrived]; setp.lt.u64 %p0, %x0, 5; @%p0 bra wait;";
    assert_eq!(results(".global .u64 arrived;", body, 5, 1), [5; 5]);
}

#[test]
fn lanes_branch_and_call_through_tables() {
    let functions = ".func (.param .b64 r) ten() { st.param.b64 [r], 10; ret; }
        .func (.param .b64 r) twenty() { st.param.b64 [r], 20; ret; }
        .global .u64 table[2] = {ten, twenty};";
    let body = "mov.u64 %x1, table; mad.wide.u32 %x1, %thread, 8, %x1; ld.global.u64 %x1, [%x1];
        .param .b64 result; prototype: .callprototype (.param .b64 _) _ ();
        call (result), %x1, (), prototype; ld.param.b64 %x0, [result];
        targets: .branchtargets more, done; brx.idx %thread, targets;
        more: add.u64 %x0, %x0, 1; done:";
    assert_eq!(results(functions, body, 1, 2), [11, 20]);
}

#[test]
fn a_strong_definition_beats_a_weak_one_and_internal_names_stay_apart() {
    let first = unit(
        ".weak .global .u64 shared_name = 1; .global .u64 own = 10; .extern .global .u64 pointer;",
        "ld.u64 %x0, [shared_name]; ld.u64 %x1, [own]; ld.u64 %x2, [pointer]; ld.u64 %x2, [%x2];
         add.u64 %x0, %x0, %x1; add.u64 %x0, %x0, %x2;",
    );
    let second = ".version 8.0 .visible .global .u64 shared_name = 2; .global .u64 own[2] = {0, 300};
        .visible .global .u64 pointer = generic(own)+8;";
    assert_eq!(run(&[first, second.into()], 1, 1).unwrap(), [312]);
}

#[test]
fn the_heap_runs_out() {
    let blocks = results(HEAP, &format!("{ALLOCATE} mov.u64 %x0, %x1;"), 1, 2);
    assert!(blocks[0] != 0 && blocks[1] == 0, "{blocks:?}");
}

#[test]
fn each_misuse_is_a_fault_that_says_what_and_where() {
    let declarations = format!(
        "{HEAP} .const .u32 fixed; .func again() {{ call again, (); }}
        .extern .func __assertfail(); .global .b8 word[3] = {{110, 111}};"
    );
    let use_after_free = format!("{ALLOCATE} st.u8 [%x1], 1; call free, (block); st.u8 [%x1], 1;");
    let assertion =
        ".param .b64 text, line; mov.u64 %x1, word; st.param.b64 [text], %x1; st.param.b64 [line], 12;
        call __assertfail, (text, text, line, text, line);";
    let rows = [
        (
            1,
            "ld.global.u64 %x0, [%out+8];",
            FaultKind::IllegalAddress,
            "beyond the end of the device allocation",
        ),
        (1, "ld.u32 %r0, [0];", FaultKind::IllegalAddress, "ld.u32 %r0, [0];"),
        (1, "ld.shared.u8 %r0, [64];", FaultKind::IllegalAddress, "64 bytes of shared memory"),
        (1, "ld.local.u8 %r0, [4096];", FaultKind::IllegalAddress, "local memory"),
        (1, "st.u32 [fixed], 1;", FaultKind::IllegalAddress, "read-only"),
        (1, &use_after_free, FaultKind::IllegalAddress, "freed"),
        (2, "ld.v2.u64 {%x0, %x1}, [%out];", FaultKind::Misaligned, "thread [1, 0, 0]"),
        (1, ".local .u32 own; red.add.u32 [own], 1;", FaultKind::AddressSpace, "local"),
        (1, "call %out, (), prototype;", FaultKind::InvalidTarget, "no function"),
        (1, "call again, ();", FaultKind::StackOverflow, "`again`"),
        (2, "vote.sync.any.pred %p0, %p0, 1;", FaultKind::IllegalInstruction, "mask"),
        (64, "shr.u32 %r1, %thread, 5; bar.sync %r1;", FaultKind::Deadlock, "warp 1"),
        (1, "trap;", FaultKind::Trap, "kernel `kernel`"),
        (1, assertion, FaultKind::Assertion, "no:12: no: block"),
        (1, "frobnicate.u32 %r0, 1;", FaultKind::Unsupported, "`frobnicate.u32`"),
        (1, "add.relu.s32 %r0, 1, 1;", FaultKind::Unsupported, "`add.relu.s32`"),
    ];
    for (threads, body, kind, words) in rows {
        let fault = run(&[unit(&declarations, body)], 1, threads).unwrap_err();
        assert!(fault.kind == kind && fault.message.contains(words), "{body}: {fault:?}");
    }
}
