//! Starts back ends when images need them, and gives their devices numbers.

use std::sync::atomic::Ordering;

use outboard_device::cpu::CpuBackend;
use outboard_device::image::Target;
use outboard_device::{Backend, Device, Unavailable};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::report;
use crate::runtime::{Policy, Registry, Runtime};
use crate::settings::Settings;

pub(crate) const MAX_DEVICES: usize = 2048;

/// `omp_initial_device`.
const INITIAL_DEVICE: i64 = -1;

/// Every back end, in the order in which their devices are numbered.
pub fn backends(settings: &Settings) -> Vec<Box<dyn Backend>> {
    let cpu = CpuBackend::new(settings.cpu_devices, settings.cpu_thread_limit);
    vec![Box::new(settings.cuda), Box::new(settings.hsa), Box::new(cpu)]
}

#[derive(Default)]
pub(crate) struct Discovery {
    /// The indices of the back ends that have been started.
    started: Vec<usize>,
    /// Working devices that no image suits so far.
    unsuited: Vec<Box<dyn Device>>,
    unavailable: Vec<Unavailable>,
    /// Start every device, whether or not an image suits it.
    wants_all: bool,
    has_warned: bool,
}

/// What a device number names.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Host,
    Device(&'a Context),
}

impl<'a> Place<'a> {
    pub fn device(self) -> Option<&'a Context> {
        if let Self::Device(context) = self { Some(context) } else { None }
    }
}

impl Runtime {
    /// The number of devices, which is also the host's number.
    #[inline]
    pub fn device_count(&self) -> usize {
        if self.started_epoch.load(Ordering::Acquire) != self.epoch.load(Ordering::Acquire) {
            self.start();
        }
        self.device_count.load(Ordering::Acquire)
    }

    /// The devices that have a number already.
    pub fn started(&self) -> impl Iterator<Item = &Context> {
        self.devices.iter().map_while(|slot| slot.get().map(Box::as_ref))
    }

    pub fn start_all(&self) {
        let mut registry = self.registry.lock().unwrap();
        registry.discovery.wants_all = true;
        self.epoch.fetch_add(1, Ordering::Release);
        drop(registry);
        self.start();
    }

    #[cold]
    fn start(&self) {
        let is_enabled = (self.policy)() != Policy::Disabled;
        let mut registry = self.registry.lock().unwrap();
        // A driver may load libraries as it starts, and they may register images.
        while let Some(index) = self.next_backend(&registry).filter(|_| is_enabled) {
            drop(registry);
            let found = self.backends[index].start();
            registry = self.registry.lock().unwrap();
            let discovery = &mut registry.discovery;
            if discovery.started.contains(&index) {
                continue;
            }
            discovery.started.push(index);
            for device in found {
                match device {
                    Ok(device) => discovery.unsuited.push(device),
                    Err(unavailable) => discovery.unavailable.push(unavailable),
                }
            }
        }
        for device in std::mem::take(&mut registry.discovery.unsuited) {
            let number = self.device_count.load(Ordering::Relaxed);
            let has_image = registry.libraries.iter().any(|library| library.image_for(&*device).is_some());
            if (has_image || registry.discovery.wants_all)
                && self.meets_requirements(&*device)
                && number < MAX_DEVICES
            {
                self.devices[number].get_or_init(|| Box::new(Context::new(number, device, &self.settings)));
                self.device_count.store(number + 1, Ordering::Release);
            } else {
                registry.discovery.unsuited.push(device);
            }
        }
        self.started_epoch.store(self.epoch.load(Ordering::Relaxed), Ordering::Release);
    }

    fn next_backend(&self, registry: &Registry) -> Option<usize> {
        let targets = || registry.libraries.iter().flat_map(|library| &library.targets);
        (0..self.backends.len()).filter(|index| !registry.discovery.started.contains(index)).find(|&index| {
            registry.discovery.wants_all || targets().any(|target| self.backends[index].serves(target))
        })
    }

    fn meets_requirements(&self, device: &dyn Device) -> bool {
        device.info().reaches_host_memory || !self.rules().unified_memory
    }

    /// The device or host that a routine's argument names.
    #[inline]
    pub fn place(&self, number: i64) -> Result<Place<'_>> {
        let count = self.device_count();
        match self.devices.get(number as usize).and_then(|slot| slot.get()) {
            Some(context) => Ok(Place::Device(context)),
            None if number == count as i64 || number == INITIAL_DEVICE => Ok(Place::Host),
            None => Err(Box::new(Error::BadDevice { number, count })),
        }
    }

    /// Where a construct runs. Unlike a routine, it falls back on the host if there is no device.
    #[inline]
    pub fn place_construct(&self, number: i64) -> Result<Place<'_>> {
        if self.device_count() == 0 && number != INITIAL_DEVICE {
            return self.fall_back().map(|()| Place::Host);
        }
        self.place(number)
    }

    #[cold]
    fn fall_back(&self) -> Result<()> {
        let policy = (self.policy)();
        let mut registry = self.registry.lock().unwrap();
        if policy == Policy::Disabled || registry.discovery.has_warned {
            return Ok(());
        }
        let error = Error::NoDevice(self.explain_no_device(&registry));
        let mut targets = registry.libraries.iter().flat_map(|library| &library.targets);
        if policy == Policy::Mandatory || targets.any(|target| matches!(target, Target::Damaged { .. })) {
            return Err(Box::new(error));
        }
        registry.discovery.has_warned = true;
        report::warn(format!(
            "{error}\nIts target regions run on the host. OMP_TARGET_OFFLOAD=mandatory makes that an error, \
             and OMP_TARGET_OFFLOAD=disabled silences this."
        ));
        Ok(())
    }

    fn explain_no_device(&self, registry: &Registry) -> String {
        let mut facts: Vec<String> = (registry.libraries.iter())
            .map(|library| format!("{} holds {}", library.module.path, library.describe_images()))
            .collect();
        if facts.is_empty() {
            facts.push("it holds no device image".into());
        }
        for device in &registry.discovery.unsuited {
            let (info, meets) = (device.info(), self.meets_requirements(&**device));
            let lack = match meets {
                true => "",
                false if info.is_remote() => {
                    ", which is remote, and the program requires unified shared memory"
                }
                false if info.architecture.contains("xnack-") => {
                    ", which has unified shared memory only with HSA_XNACK=1"
                }
                false => ", which lacks unified shared memory",
            };
            facts.push(format!("found {} ({}){lack}", info.name, info.architecture));
        }
        let unavailable = registry.discovery.unavailable.iter();
        facts.extend(
            unavailable.map(|Unavailable { kind, reason }| format!("{kind} is unavailable: {reason}")),
        );
        facts.dedup();
        facts.join("; ")
    }
}
