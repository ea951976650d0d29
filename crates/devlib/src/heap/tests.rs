use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;

fn with_heap<R>(capacity: u64, test: impl FnOnce(u64) -> R) -> R {
    let mut memory = vec![0u64; Layout::total_bytes(capacity).div_ceil(8) as usize];
    let start = memory.as_mut_ptr();
    // SAFETY: the layout is the header's first field.
    unsafe { start.cast::<Layout>().write(Layout::new(start as u64, capacity, true)) };
    test(start as u64)
}

fn heap(address: u64) -> Heap {
    // SAFETY: the tests take the address from `with_heap`.
    unsafe { Heap::at(address) }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn blocks_never_overlap_and_all_memory_comes_back(
        steps in prop::collection::vec((any::<bool>(), 0u32..18, any::<u64>(), 4u32..14, 0u32..100), 0..300),
    ) {
        with_heap(1 << 20, |address| {
            let (heap, mut live) = (heap(address), BTreeMap::<u64, u64>::new());
            for (frees, scale, draw, align, thread) in steps {
                if frees && let Some(&start) = live.keys().nth(draw as usize % live.len().max(1)) {
                    assert!(!heap.free(start + 8, thread) && heap.free(start, thread) && !heap.free(start, thread));
                    live.remove(&start);
                } else if let Some(start) = heap.allocate(draw % (1 << scale), 1 << align, thread) {
                    let end = start + heap.size_of(start).unwrap();
                    assert!(start % (1 << align) == 0 && end - start >= draw % (1 << scale) && heap.contains(end - 1));
                    assert!(live.range(..end).next_back().is_none_or(|(_, &before)| before <= start));
                    live.insert(start, end);
                }
            }
            assert!(heap.blocks().eq(live.iter().map(|(&start, &end)| start..end)));
            assert!(live.into_keys().all(|start| heap.free(start, 0)));
            assert_eq!(heap.header().statistics.live_bytes.load(Relaxed), 0);
            assert!(heap.allocate(1 << 20, 16, 0).is_some() && heap.allocate(1, 16, 0).is_none());
        });
    }
}

#[test]
fn scattered_slots_are_found_when_no_page_is_left() {
    with_heap(16 * PAGE, |address| {
        let heap = heap(address);
        let blocks: Vec<u64> = std::iter::from_fn(|| heap.allocate(64, 16, 0)).collect();
        assert_eq!(blocks.len(), 16 * 32);
        assert!(blocks.iter().step_by(2).all(|&block| heap.free(block, 1)));
        assert_eq!(std::iter::from_fn(|| heap.allocate(64, 16, 2)).count(), 16 * 16);
        assert_eq!(heap.allocate(u64::MAX, 16, 0), None);
    });
}

#[test]
fn threads_keep_their_blocks_to_themselves() {
    let churn = |heap: Heap, thread: u32| {
        for round in 0..20_000u64 {
            let bytes = [24, 100, 700, 5000][(round % 4) as usize];
            let blocks = [(); 3].map(|()| heap.allocate(bytes, 16, thread % 2).unwrap() as *mut u8);
            // SAFETY: the blocks are this thread's, and have that size.
            unsafe {
                blocks.iter().for_each(|block| block.write_bytes(thread as u8, bytes as usize));
                assert!(
                    blocks.iter().all(|block| [**block, *block.add(bytes as usize - 1)] == [thread as u8; 2])
                );
            }
            assert!(blocks.iter().all(|&block| heap.free(block as u64, thread)));
        }
    };
    with_heap(1 << 20, |address| {
        std::thread::scope(|scope| {
            (0..4).for_each(|thread| _ = scope.spawn(move || churn(heap(address), thread)))
        });
        assert!(heap(address).allocate(1 << 20, 16, 0).is_some());
    });
}
