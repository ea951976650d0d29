//! Runs a kernel, a slice at a time.
//!
//! The lanes of a warp execute each instruction together. Lanes that branch apart form separate
//! *strands*, which join again when they reach the same place. Warps take short turns, and a few
//! blocks are resident at once, so threads can wait for each other as they do on hardware.

mod access;
mod block;
mod printf;
mod services;
mod step;
mod warp;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;

use crate::memory::{AddressSpace, Budget, Reach, Rights};
use crate::{Fault, Kernel, Module};
use block::Block;

/// Turns of a warp in one call of [`Execution::advance`], give or take a round.
const TURNS_IN_A_SLICE: usize = 512;
/// Enough for blocks to race with each other.
const FIRST_RESIDENT_BLOCKS: usize = 2;
/// If no block ends for this many rounds, they may be waiting for later ones, so more are let in.
const ROUNDS_BEFORE_GROWTH: u32 = 4096;
const MOST_RESIDENT_BLOCKS: usize = 128;

static INSTRUCTIONS: AtomicU64 = AtomicU64::new(0);

pub struct Launch {
    pub module: Arc<Module>,
    /// One of the module's kernels.
    pub kernel: Arc<Kernel>,
    /// Laid out as [`Kernel::parameters`] says.
    pub arguments: Vec<u8>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_size: u32,
    /// Whether all blocks must be resident together.
    pub cooperative: bool,
    pub rights: Rights,
    /// What `malloc` draws on.
    pub heap: Arc<Budget>,
    /// Picks the order in which warps take their turns.
    pub seed: u64,
}

/// What all the threads of a launch share.
struct Grid {
    reach: Reach,
    output: Vec<u8>,
}

/// The coordinates of the item with this index; x varies fastest.
fn coordinates(index: u64, shape: [u32; 3]) -> [u64; 3] {
    let [width, height, _] = shape.map(u64::from);
    [index % width, index / width % height, index / width / height]
}

fn volume(shape: [u32; 3]) -> u64 {
    shape.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

pub struct Execution {
    launch: Launch,
    grid: Grid,
    resident: Vec<Block>,
    /// Finished blocks, kept for their buffers.
    spare: Vec<Block>,
    capacity: usize,
    unstarted: std::ops::Range<u64>,
    rounds_without_end: u32,
    random: fastrand::Rng,
}

impl Execution {
    pub fn new(space: Arc<AddressSpace>, launch: Launch) -> Self {
        assert_eq!(launch.arguments.len(), launch.kernel.arguments_size());
        Self {
            grid: Grid { reach: Reach::new(space, launch.rights.clone()), output: Vec::new() },
            resident: Vec::new(),
            spare: Vec::new(),
            capacity: if launch.cooperative { usize::MAX } else { FIRST_RESIDENT_BLOCKS },
            unstarted: 0..volume(launch.grid),
            rounds_without_end: 0,
            random: fastrand::Rng::with_seed(launch.seed),
            launch,
        }
    }

    /// Runs for a bounded time. It must not be called again once it is ready.
    pub fn advance(&mut self) -> Poll<Result<(), Fault>> {
        let mut turns = 0;
        while turns < TURNS_IN_A_SLICE {
            let name_kernel = |fault: Fault, kernel: &Kernel| {
                fault.followed_by(format_args!("\n  in kernel `{}`", kernel.name))
            };
            turns += self.round().map_err(|fault| name_kernel(fault, &self.launch.kernel))?;
            if self.resident.is_empty() && self.unstarted.is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Pending
    }

    /// How many PTX instructions all kernels have issued. One for a whole warp counts once.
    pub fn instructions_so_far() -> u64 {
        INSTRUCTIONS.load(Relaxed)
    }

    /// What the kernel has printed since the last call.
    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.grid.output)
    }

    /// Gives each resident warp a turn, and tells how many took it.
    fn round(&mut self) -> Result<usize, Fault> {
        // Blocks start in order, as on hardware. LLVM's reduction across teams relies on it.
        while self.resident.len() < self.capacity
            && let Some(index) = self.unstarted.next()
        {
            let mut block = self.spare.pop().unwrap_or_default();
            block.start(&self.launch, index, &mut self.random)?;
            self.resident.push(block);
        }
        let mut turns = 0;
        for block in &mut self.resident {
            turns += block.round(&self.launch, &mut self.grid)?;
        }
        self.rounds_without_end += 1;
        for block in self.resident.extract_if(.., |block| block.is_finished()) {
            self.spare.push(block);
            self.rounds_without_end = 0;
        }
        if self.rounds_without_end == ROUNDS_BEFORE_GROWTH {
            self.rounds_without_end = 0;
            self.capacity = self.capacity.max(self.capacity.saturating_mul(2).min(MOST_RESIDENT_BLOCKS));
        }
        Ok(turns)
    }
}
