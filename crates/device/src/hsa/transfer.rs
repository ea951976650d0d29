//! Copies and fills, within the limits of the copy engines.

use std::ops::Range;
use std::sync::Mutex;

use super::api::*;
use super::chain::Engine;
use super::gpu::Pointer;
use super::session::Session;
use super::stream::Stream;
use crate::staging::{Queue as _, Rows};
use crate::{DeviceAddress, Result, Route};

const RELAY_BYTES: usize = 4 << 20;
/// Rectangles and fills start at multiples of this, and rows are such multiples apart.
const WORD: u64 = 4;
/// Below this, a copy from the host is as quick as a fill, and does not make the host wait.
const SMALLEST_FILL: u64 = 64 << 10;

/// An address, with the agent whose memory it is.
type Place = (u64, Handle);
pub type Transfer = (Place, Place, usize);

/// One side of a rectangle: the aligned start and the pitch, and the offset of the first byte.
fn side(address: u64, pitch: usize) -> (Pitched, Dim3) {
    (
        Pitched { base: address - address % WORD, pitch, slice: 0 },
        Dim3 { x: (address % WORD) as u32, y: 0, z: 0 },
    )
}

impl Stream {
    pub(super) fn copy_between(&mut self, to: Place, from: Place, bytes: usize) -> Result<()> {
        if let Some(postponed) = &mut self.postponed {
            postponed.push((to, from, bytes));
            return Ok(());
        }
        let driver = self.gpu.driver;
        self.chain.append(Engine::Copier, |link| {
            let (count, after) = link.dependences();
            // SAFETY: the lane vouches for the ranges. They are not empty, or the signal would never come.
            unsafe {
                call!(
                    driver,
                    hsa_amd_memory_async_copy(to.0, to.1, from.0, from.1, bytes, count, after, link.done)
                )
            }
        })
    }

    /// Waits for the kernel, if copies are postponed until then, and issues them.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        let Some(postponed) = self.postponed.take() else { return Ok(()) };
        self.chain.wait(self.chain.end(), self.kernel_name())?;
        postponed.into_iter().try_for_each(|(to, from, bytes)| self.copy_between(to, from, bytes))
    }

    fn relay(&mut self) -> Result<Place> {
        let host = self.gpu.agent.host;
        Ok((self.relay.reserve(self.gpu, host.pool, RELAY_BYTES)?, host.agent))
    }

    /// Opens a direct path to an address if there can be one. If not, gives the GPU that owns it.
    fn out_of_reach(&self, address: DeviceAddress) -> Result<Option<Handle>> {
        // A grant replaces the one before it, so no two may be worked out at once.
        static GRANTS: Mutex<()> = Mutex::new(());
        if self.gpu.allocations.containing(address).is_some() {
            return Ok(None);
        }
        let (_turn, own) = (GRANTS.lock(), self.gpu.agent.handle);
        let Pointer { info, mut agents } = self.gpu.pointer(address)?;
        if info.kind == HSA_EXT_POINTER_TYPE_UNKNOWN || info.owner == own || agents.contains(&own) {
            return Ok(None);
        }
        agents.push(own);
        // An image's variables cannot be granted, and some GPUs have no path between them.
        let allocation = Session::get().gpus.iter().find_map(|gpu| gpu.allocations.containing(address));
        let is_granted =
            allocation.is_some_and(|allocation| self.gpu.allow(&agents, allocation.start).is_ok());
        Ok((!is_granted).then_some(info.owner))
    }

    pub(super) fn copy_from_gpu(
        &mut self,
        to: DeviceAddress,
        from: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        let own = self.gpu.agent.handle;
        let Some(owner) = self.out_of_reach(from)? else {
            return self.copy_between((to, own), (from, own), bytes);
        };
        let relay = self.relay()?;
        (0..bytes).step_by(RELAY_BYTES).try_for_each(|at| {
            let piece = RELAY_BYTES.min(bytes - at);
            self.copy_between(relay, (from + at as u64, owner), piece)?;
            self.copy_between((to + at as u64, own), relay, piece)
        })
    }

    /// Rows that are not aligned are taken as two or four interleaved sets, each of which is.
    pub(super) fn copy_rectangles(
        &mut self,
        route: Route,
        to: u64,
        from: u64,
        Rows { width, rows }: Rows,
    ) -> Result<()> {
        self.catch_up()?;
        let suits = |sets: usize, start: u64, stride: usize| {
            let fits =
                |set: usize| ((start + (set * stride) as u64) % WORD) as usize + width <= sets * stride;
            (sets * stride).is_multiple_of(WORD as usize) && (0..sets).all(fits)
        };
        let sets = [1, 2]
            .into_iter()
            .find(|&sets| suits(sets, to, rows.to_stride) && suits(sets, from, rows.from_stride))
            .unwrap_or(4);
        let (driver, agent) = (self.gpu.driver, self.gpu.agent.handle);
        let (direction, is_direct) = match route {
            Route::HostToDevice => (hsaHostToDevice, true),
            Route::DeviceToHost => (hsaDeviceToHost, true),
            Route::DeviceToDevice => (hsaDeviceToDevice, self.out_of_reach(from)?.is_none()),
        };
        let row =
            |index: usize| (to + (index * rows.to_stride) as u64, from + (index * rows.from_stride) as u64);
        for set in 0..sets.min(rows.count) {
            let indices = (set..rows.count).step_by(sets);
            let (to, from) =
                (side(row(set).0, sets * rows.to_stride), side(row(set).1, sets * rows.from_stride));
            let mut rectangle = |x, y| {
                self.chain.append(Engine::Copier, |link| {
                    let ((count, after), size) = (link.dependences(), Dim3 { x, y, z: 1 });
                    // SAFETY: the lane vouches for the rows.
                    unsafe {
                        call!(
                            driver,
                            hsa_amd_memory_async_copy_rect(
                                &to.0, &to.1, &from.0, &from.1, &size, agent, direction, count, after,
                                link.done
                            )
                        )
                    }
                })
            };
            // The runtime refuses rectangles if its copy engines are turned off, or the pitch is beyond them.
            match (u32::try_from(width), u32::try_from(indices.len())) {
                (Ok(x), Ok(y)) if is_direct && rectangle(x, y).is_ok() => {}
                _ => indices.map(row).try_for_each(|(to, from)| self.copy(route, to, from, width))?,
            }
        }
        Ok(())
    }

    /// The runtime fills only whole words of its own allocations, and only while the host waits.
    /// The rest is copied from the host.
    pub(super) fn fill_range(&mut self, range: Range<DeviceAddress>, value: u8) -> Result<()> {
        self.synchronize()?;
        let mut words = range.start.next_multiple_of(WORD)..range.end - range.end % WORD;
        let is_allocated = self.allocation(range.start).is_some_and(|allocation| range.end <= allocation.end);
        if is_allocated && range.end - range.start >= SMALLEST_FILL {
            let (driver, is_timed) = (self.gpu.driver, self.chain.is_timed());
            let now = || match is_timed {
                true => attribute!(driver, hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP) as u64),
                false => Ok(0),
            };
            let (start, count) = (now()?, (words.end - words.start) / WORD);
            self.gpu.check(None)?;
            // SAFETY: the words lie in one allocation.
            unsafe {
                call!(
                    driver,
                    hsa_amd_memory_fill(words.start, u32::from_ne_bytes([value; 4]), count as usize)
                )?
            };
            self.chain.include(start..now()?);
        } else {
            words = range.end..range.end;
        }
        let rest = [range.start..words.start, words.end..range.end];
        let longest = rest.iter().map(|part| part.end - part.start).max().unwrap_or(0) as usize;
        if longest == 0 {
            return Ok(());
        }
        let relay = self.relay()?;
        // SAFETY: the count is within the buffer, which no command in flight uses.
        unsafe { (relay.0 as *mut u8).write_bytes(value, longest.min(RELAY_BYTES)) };
        for part in rest {
            for at in part.clone().step_by(RELAY_BYTES) {
                self.copy_between(
                    (at, self.gpu.agent.handle),
                    relay,
                    RELAY_BYTES.min((part.end - at) as usize),
                )?;
            }
        }
        Ok(())
    }
}
