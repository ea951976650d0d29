//! NVIDIA GPUs, through the CUDA driver API. The driver is opened at run time; no toolkit is needed.

pub mod api;
pub mod constructors;
mod device;
mod foreign;
mod gpu;
mod placed;
mod stream;

use std::ffi::{CStr, c_int};

use api::*;
use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};

use crate::image::{self, Target};
use crate::{Backend, Device, DeviceError, DeviceInfo, GpuInfo, Result, Unavailable, exit};

const KIND: &str = "cuda";
const OLDEST_DRIVER: c_int = 12000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CudaBackend {
    /// For each thread, if not the driver's default.
    pub stack_bytes: Option<usize>,
    /// For `malloc` in kernels, if not the driver's default.
    pub heap_bytes: Option<usize>,
}

/// Whether an image is a cubin that calls the driver's `malloc`.
pub fn uses_driver_heap(image: &[u8]) -> bool {
    let symbols = image::sections(image).and_then(|sections| sections.symbols(LE, image, elf::SHT_SYMTAB));
    matches!(Target::of(image), Target::Nvidia { .. })
        && symbols.is_ok_and(|symbols| {
            let mut imports = symbols.iter().filter(|symbol| symbol.is_undefined(LE));
            imports.any(|symbol| symbols.symbol_name(LE, symbol) == Ok(b"malloc"))
        })
}

fn version_name(version: c_int) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Gives the driver with its version and its number of GPUs.
fn start_driver() -> Result<(&'static Driver, c_int, c_int)> {
    let driver = Driver::open().map_err(DeviceError::Failed)?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: each call fills in the number that it is given.
    unsafe {
        call!(driver, cuDriverGetVersion(&mut version))?;
        if version < OLDEST_DRIVER {
            let (found, needed) = (version_name(version), version_name(OLDEST_DRIVER));
            return Err(DeviceError::Failed(format!(
                "NVIDIA's driver is too old: it has CUDA {found}, and {needed} is needed"
            )));
        }
        match (driver.cuInit)(0) {
            CUDA_ERROR_NO_DEVICE => {}
            status => {
                driver.check("cuInit", status).and_then(|()| call!(driver, cuDeviceGetCount(&mut count)))?
            }
        }
    }
    match count {
        0 => Err(DeviceError::Failed(
            "NVIDIA's driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES".into(),
        )),
        _ => Ok((driver, version, count)),
    }
}

/// Gives the device's handle, its description and its compute capability, such as 90.
fn describe(driver: &Driver, index: c_int) -> Result<(c_int, DeviceInfo, u32)> {
    let (mut ordinal, mut name, mut uuid, mut memory) = (0, [0u8; 256], [0; 16], 0);
    // SAFETY: each call fills in what it is given.
    unsafe {
        call!(driver, cuDeviceGet(&mut ordinal, index))?;
        call!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, ordinal))?;
        call!(driver, cuDeviceGetUuid_v2(&mut uuid, ordinal))?;
        call!(driver, cuDeviceTotalMem_v2(&mut memory, ordinal))?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: as above.
        unsafe { call!(driver, cuDeviceGetAttribute(&mut value, attribute, ordinal)) }.map(|()| value as u32)
    };
    if attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)? == CU_COMPUTEMODE_PROHIBITED as u32 {
        return Err(DeviceError::Failed("its compute mode is 'prohibited'".into()));
    }
    let sm = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let (compute_units, warp) =
        (attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?, attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?);
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    let info = DeviceInfo {
        kind: KIND,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        uid: format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")),
        architecture: format!("sm_{sm}"),
        compute_units,
        memory_bytes: memory as u64,
        thread_limit: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        shared_bytes_per_team: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        reaches_host_memory: attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
        fabric: 2,
        gpu: Some(GpuInfo {
            warp,
            team_limit: attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            default_teams: 3200,
            default_threads: 128,
            resident_warps: compute_units * attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?
                / warp.max(1),
            clock_hertz: 1_000_000_000,
        }),
    };
    Ok((ordinal, info, sm))
}

impl Backend for CudaBackend {
    fn serves(&self, target: &Target) -> bool {
        matches!(target, Target::Nvidia { .. })
    }

    fn start(&self) -> Vec<std::result::Result<Box<dyn Device>, Unavailable>> {
        let unavailable = |reason: String| Unavailable { kind: KIND, reason };
        let (driver, version, count) = match start_driver() {
            Ok(started) => started,
            Err(error) => return vec![Err(unavailable(error.to_string()))],
        };
        exit::watch(None);
        let device = |index| {
            let (ordinal, info, sm) =
                describe(driver, index).map_err(|error| unavailable(format!("GPU {index}: {error}")))?;
            Ok(Box::new(device::CudaDevice::new(gpu::Gpu::new(driver, ordinal, *self), info, sm, version))
                as _)
        };
        (0..count).map(device).collect()
    }
}
