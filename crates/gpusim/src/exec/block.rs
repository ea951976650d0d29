//! One block: its warps, shared memory and barriers.

use super::step::Stepper;
use super::warp::{Barrier, Warp};
use super::{Grid, Launch, coordinates, volume};
use crate::code::WARP_SIZE;
use crate::memory::POISON;
use crate::{Fault, FaultKind};

#[derive(Default)]
pub struct Block {
    position: [u64; 3],
    shared: Vec<u8>,
    /// In the order of their turns.
    warps: Vec<Warp>,
}

impl Block {
    pub fn start(&mut self, launch: &Launch, index: u64, random: &mut fastrand::Rng) -> Result<(), Fault> {
        self.position = coordinates(index, launch.grid);
        self.shared.clear();
        self.shared.resize(launch.module.static_shared_size + launch.dynamic_shared_size as usize, POISON);
        let threads = volume(launch.block) as usize;
        self.warps.resize_with(threads.div_ceil(WARP_SIZE), Warp::default);
        for (number, warp) in self.warps.iter_mut().enumerate() {
            warp.start(launch, number, (threads - number * WARP_SIZE).min(WARP_SIZE))?;
        }
        random.shuffle(&mut self.warps);
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.warps.iter().all(Warp::is_finished)
    }

    /// Gives a turn to each warp that can run, and tells how many did.
    pub fn round(&mut self, launch: &Launch, grid: &mut Grid) -> Result<usize, Fault> {
        let mut turns = 0;
        for index in 0..self.warps.len() {
            let warp = &mut self.warps[index];
            if !warp.can_run() {
                continue;
            }
            turns += 1;
            Stepper { launch, grid, block: self.position, shared: &mut self.shared, warp }.take_turn()?;
            if !warp.can_run() {
                self.open_barriers();
            }
        }
        if turns == 0 && !self.is_finished() {
            return Err(self.deadlock(launch));
        }
        Ok(turns)
    }

    /// Barriers count whole warps, and one without a count does not wait for warps that have ended.
    fn open_barriers(&mut self) {
        let live = self.warps.iter().filter(|warp| !warp.is_finished()).count();
        let mut arrived = [0; Barrier::COUNT];
        let full = self.warps.iter().filter_map(Warp::barrier).find(|barrier| {
            arrived[barrier.number] += 1;
            arrived[barrier.number] >= barrier.warps.unwrap_or(live)
        });
        let Some(full) = full else { return };
        for warp in &mut self.warps {
            if warp.barrier().is_some_and(|barrier| barrier.number == full.number) {
                warp.leave_barrier();
            }
        }
    }

    fn deadlock(&self, launch: &Launch) -> Fault {
        let mut message = format!("every thread of block {:?} waits for another", self.position);
        for warp in &self.warps {
            for strand in &warp.strands {
                let place = launch.module.describe(strand.position);
                message += &format!("\n  warp {}, lanes {:#010x}, {place}", warp.number, strand.lanes);
            }
        }
        Fault::new(FaultKind::Deadlock, message)
    }
}
