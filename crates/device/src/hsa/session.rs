//! The process's one hold on the HSA runtime, from `hsa_init` to `hsa_shut_down`.

use std::ffi::c_int;
use std::ptr::null;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::agent::{Agent, Host};
use super::api::*;
use super::gpu::Gpu;
use super::locks::Locks;
use super::{HsaBackend, fault};
use crate::{DeviceError, Result, exit};

const NO_GPU: &str = "check rocminfo, the permissions of /dev/kfd, and ROCR_VISIBLE_DEVICES";
const CLOSED: usize = 1 << (usize::BITS - 1);

static SESSION: OnceLock<Result<Session>> = OnceLock::new();
/// The number of [`Use`]s, with [`CLOSED`] once there can be no more.
static USES: AtomicUsize = AtomicUsize::new(0);

pub struct Session {
    pub driver: &'static Driver,
    pub gpus: Vec<Gpu>,
    /// Why each other GPU cannot be used.
    pub unusable: Vec<String>,
    pub locks: Locks,
    /// The rate of the clock for time limits and profiles.
    pub ticks_per_second: u64,
    process: u32,
}

/// Keeps the runtime from being shut down.
pub struct Use(());

impl Use {
    #[inline]
    pub fn begin() -> Result<Self> {
        if USES.fetch_add(1, Acquire) & CLOSED != 0 {
            return Err(exit::too_late());
        }
        Ok(Self(()))
    }

    /// Takes up a use that was forgotten to keep it going.
    pub fn resume() -> Self {
        Self(())
    }
}

impl Drop for Use {
    #[inline]
    fn drop(&mut self) {
        USES.fetch_sub(1, Release);
    }
}

impl Session {
    /// For code that has been given a GPU.
    #[inline]
    pub fn get() -> &'static Self {
        Self::started().expect("a GPU belongs to the session")
    }

    #[inline]
    pub fn started() -> Option<&'static Self> {
        SESSION.get()?.as_ref().ok()
    }

    /// `hsa_init` loads libraries, so no lock is held. It counts its callers, and only one's count is kept.
    pub fn start(settings: HsaBackend) -> Result<&'static Self> {
        let _use = Use::begin()?;
        if SESSION.get().is_none() {
            match SESSION.set(Self::open(settings)) {
                Ok(()) => exit::watch(Some(Self::shut_down)),
                // SAFETY: it undoes this thread's `hsa_init`.
                Err(Ok(spare)) => _ = unsafe { (spare.driver.hsa_shut_down)() },
                Err(Err(_)) => {}
            }
        }
        SESSION.wait().as_ref().map_err(Clone::clone)
    }

    fn open(settings: HsaBackend) -> Result<Self> {
        let driver = Driver::open().map_err(DeviceError::Failed)?;
        // SAFETY: it takes nothing.
        match unsafe { (driver.hsa_init)() } {
            // That is all it says when the kernel's driver is absent.
            HSA_STATUS_ERROR_OUT_OF_RESOURCES => {
                return Err(DeviceError::Failed(format!(
                    "ROCm's HSA runtime cannot open the GPU driver; {NO_GPU}"
                )));
            }
            status => driver.check("hsa_init", status)?,
        }
        // SAFETY: it undoes the `hsa_init` above.
        Self::survey(driver, settings).inspect_err(|_| _ = unsafe { (driver.hsa_shut_down)() })
    }

    fn survey(driver: &'static Driver, settings: HsaBackend) -> Result<Self> {
        let (mut hosts, mut agents) = (Vec::new(), Vec::new());
        for agent in list!(driver, hsa_iterate_agents())? {
            match attribute!(driver, hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE) as c_int)? {
                HSA_DEVICE_TYPE_CPU => hosts.extend(Host::describe(driver, agent)?),
                HSA_DEVICE_TYPE_GPU => agents.push(agent),
                _ => {}
            }
        }
        if agents.is_empty() {
            return Err(DeviceError::Failed(format!("ROCm's HSA runtime finds no GPU; {NO_GPU}")));
        }
        let (mut gpus, mut unusable) = (Vec::new(), Vec::new());
        for (index, agent) in agents.into_iter().enumerate() {
            match Agent::describe(driver, agent, &hosts, &settings) {
                Ok(agent) => gpus.push(Gpu::new(driver, agent, settings)),
                Err(error) => unusable.push(format!("GPU {index}: {error}")),
            }
        }
        let ticks_per_second =
            attribute!(driver, hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY) as u64)?;
        // SAFETY: the handler has the runtime's signature.
        unsafe { call!(driver, hsa_amd_register_system_event_handler(fault::on_event, null()))? };
        Ok(Self {
            driver,
            gpus,
            unusable,
            locks: Locks::default(),
            ticks_per_second,
            process: std::process::id(),
        })
    }

    /// Gives everything back, users before what they use. If anything is in use, work is lost, or this is a
    /// forked child, it is all left to the operating system instead.
    extern "C" fn shut_down() {
        let Some(session) = Self::started().filter(|session| session.process == std::process::id()) else {
            return;
        };
        if USES.fetch_or(CLOSED, Acquire) != 0 || session.gpus.iter().any(Gpu::is_lost) {
            return;
        }
        session.gpus.iter().for_each(Gpu::tear_down);
        session.locks.release_all(session.driver);
        // SAFETY: nothing is left, and no use can begin.
        unsafe { (session.driver.hsa_shut_down)() };
    }
}
