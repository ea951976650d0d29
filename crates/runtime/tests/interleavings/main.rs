//! The table, its loans and its milestones in every order of threads, with the memory model's reorderings.

mod machine;
mod program;

use outboard_device::MemoryKind;
use outboard_runtime::{Item, MapFlags as F, Pause};
use program::{Thread, in_every_order, map};

/// Variables on the host, each of two words.
const A: u64 = 0x100;
const B: u64 = 0x200;
const C: u64 = 0x300;
const TOFROM: F = F::TO.union(F::FROM);

fn increment_a(thread: &mut Thread) {
    thread.target(&[map(A, 1, TOFROM)], A, A, 0);
}

#[test]
fn a_region_waits_for_data_that_another_is_bringing() {
    fn read_a_into<const RESULT: u64>(thread: &mut Thread) {
        thread.target(&[map(A, 1, F::TO), map(RESULT, 1, F::FROM)], RESULT, A, 0);
        assert_eq!(thread.memory.read(RESULT), 8);
    }
    in_every_order(|main| {
        main.memory.write(A, 7);
        main.beside(read_a_into::<B>, read_a_into::<C>);
    });
}

#[test]
fn the_last_region_to_leave_brings_back_both_results() {
    fn increment<const WORD: u64>(thread: &mut Thread) {
        thread.target(&[map(A, 2, TOFROM)], WORD, WORD, 0);
    }
    in_every_order(|main| {
        main.memory.write(A, 10);
        main.memory.write(A + 8, 20);
        main.beside(increment::<A>, increment::<{ A + 8 }>);
        assert_eq!([A, A + 8].map(|word| main.memory.read(word)), [11, 21]);
    });
}

#[test]
fn a_borrowing_region_keeps_its_data_from_the_last_release() {
    in_every_order(|main| {
        main.memory.write(A, 0);
        main.enter(&[map(A, 1, F::TO)]);
        increment_a(main);
        main.beside(|other| other.exit(&[map(A, 1, F::FROM)]), |main| (0..2).for_each(|_| increment_a(main)));
        assert_eq!(main.memory.read(A), 3);
    });
}

#[test]
fn a_recall_for_other_data_leaves_the_counts_true() {
    in_every_order(|main| {
        main.memory.write(A, 0);
        main.enter(&[map(A, 1, F::TO), map(B, 1, F::empty()), map(C, 1, F::empty())]);
        main.target(&[map(B, 1, F::TO)], B, C, 0);
        increment_a(main);
        let releases =
            |other: &mut Thread| [B, C].into_iter().for_each(|data| other.exit(&[map(data, 1, F::empty())]));
        main.beside(releases, |main| (0..2).for_each(|_| increment_a(main)));
        assert_eq!(main.memory.read(A), 0, "it was copied back early");
        main.exit(&[map(A, 1, F::FROM)]);
        assert_eq!(main.memory.read(A), 3);
    });
}

#[test]
fn a_repeated_launch_keeps_its_data_from_the_last_release() {
    fn refresh_and_read(thread: &mut Thread) {
        thread.target(&[map(B, 1, F::ALWAYS | F::TO), map(A, 1, TOFROM)], A, B, 0);
    }
    in_every_order(|main| {
        main.memory.write(A, 0);
        main.enter(&[map(A, 1, F::TO), map(B, 1, F::empty())]);
        refresh_and_read(main);
        main.memory.write(B, 40);
        main.beside(|other| other.exit(&[map(A, 1, F::FROM), map(B, 1, F::empty())]), refresh_and_read);
        assert_eq!(main.memory.read(A), 41);
    });
}

#[test]
fn a_pointer_is_attached_before_any_region_follows_it() {
    fn follow_into<const RESULT: u64>(thread: &mut Thread) {
        let attach = Item { pointer: A as usize, ..map(B, 1, F::ATTACH) };
        thread.target(&[map(A, 1, F::TO), map(B, 1, F::TO), attach, map(RESULT, 1, F::FROM)], RESULT, A, 1);
        assert_eq!(thread.memory.read(RESULT), 6);
    }
    in_every_order(|main| {
        main.memory.write(A, B);
        main.memory.write(B, 5);
        main.enter(&[map(A, 1, F::TO)]);
        main.beside(follow_into::<C>, follow_into::<{ C + 0x100 }>);
        main.exit(&[map(A, 1, F::empty())]);
    });
}

#[test]
fn an_update_waits_for_data_on_its_way() {
    in_every_order(|main| {
        main.memory.write(A, 7);
        main.beside(|other| other.update(&[map(A, 1, F::FROM)]), |main| main.enter(&[map(A, 1, F::TO)]));
        assert_eq!(main.memory.read(A), 7);
        main.exit(&[map(A, 1, F::empty())]);
    });
}

#[test]
fn a_lookup_gives_no_address_before_its_data() {
    in_every_order(|main| {
        main.memory.write(A, 7);
        let looks = |other: &mut Thread| {
            let found = other.runtime.mapped_address(other.context(), A as usize).unwrap();
            assert!(found.is_none_or(|address| other.memory.read(address) == 7));
        };
        main.beside(looks, |main| main.enter(&[map(A, 1, F::TO)]));
        main.exit(&[map(A, 1, F::empty())]);
    });
}

#[test]
fn a_stashed_block_has_one_owner() {
    fn use_a_block(thread: &mut Thread) {
        let Thread { runtime, memory, workspace } = thread;
        let context = runtime.place(0).unwrap().device().unwrap();
        let block = runtime.allocate_near(context, workspace, MemoryKind::Device, 8).unwrap();
        memory.write(block, 1);
        assert!(runtime.free_near(context, workspace, block));
    }
    in_every_order(|main| {
        use_a_block(main);
        let reclaims = |other: &mut Thread| {
            other.runtime.pause(Pause::Soft, None).unwrap();
            use_a_block(other);
        };
        main.beside(reclaims, use_a_block);
    });
}
