//! How a snapshot's blocks are divided into blobs.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Block;

/// The most bytes in one piece. It stays in a core's cache while it is hashed, packed and written.
pub const PIECE: usize = 256 << 10;
/// A block from this size has pieces of its own, so that an equal block shares them.
const ALONE_FROM: u64 = 4 << 10;
/// More than eight gain nothing on one disk.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(8));

/// Some bytes of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub block: usize,
    pub address: u64,
    pub bytes: usize,
}

/// Each piece is its parts, one after the other.
pub fn pieces(blocks: &[Block]) -> Vec<Vec<Part>> {
    let (mut pieces, mut room) = (Vec::<Vec<Part>>::new(), 0);
    for (index, block) in blocks.iter().enumerate() {
        let part =
            |address| Part { block: index, address, bytes: PIECE.min((block.end() - address) as usize) };
        let is_small = block.bytes < ALONE_FROM;
        match pieces.last_mut().filter(|_| is_small && block.bytes <= room) {
            Some(last) => last.push(part(block.address)),
            None => {
                pieces.extend((block.address..block.end()).step_by(PIECE).map(|address| vec![part(address)]));
                room = PIECE as u64;
            }
        }
        room = if is_small { room - block.bytes } else { 0 };
    }
    pieces
}

/// Gives the results of `work` for all items, in order. Each thread has its own buffers.
pub fn in_parallel<T: Sync, B: Default, R: Send, E: Send>(
    items: &[T],
    work: impl Fn(&T, &mut B) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let next = AtomicUsize::new(0);
    let share = || {
        let mut buffers = B::default();
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&at| at < items.len());
        let done = taken.map(|at| Ok((at, work(&items[at], &mut buffers)?))).collect::<Result<Vec<_>, E>>();
        done.inspect_err(|_| next.store(items.len(), Relaxed))
    };
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..THREADS.min(items.len() / 8))
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, share).ok())
            .collect();
        let mut results = share()?;
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })?;
    results.sort_unstable_by_key(|&(at, _)| at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
