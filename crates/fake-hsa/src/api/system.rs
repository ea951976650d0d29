//! Starting and stopping, and what the system and its agents say of themselves.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use outboard_device::hsa::api::*;

use super::{Out, call, unknown, visit};
use crate::driver::Driver;
use crate::error::{Code, Result, describe};
use crate::settings::abort_if;
use crate::topology::{COMPUTE_UNITS, CPU, Gpu, MOST_QUEUES, MOST_THREADS, QUEUE_SIZES};

const NANOSECONDS: u64 = 1_000_000_000;
const NAME: i32 = 0;
const VENDOR_NAME: i32 = 1;
const FEATURE: i32 = 2;
const WORKGROUP_MAX_DIM: i32 = 7;
const GRID_MAX_SIZE: i32 = 10;
const NODE: i32 = 16;
const CHIP_ID: i32 = 0xA000;
const MEMORY_PROPERTIES: i32 = 0xA114;

#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> Status {
    call("hsa_init", |_| Driver::initialize())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_status_string(status: Status, text: Out) -> Status {
    call("hsa_status_string", |_| text.put(describe(status).ok_or(Code::InvalidArgument.quietly())?.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_iterate_agents(visitor: Option<Visitor>, data: *mut c_void) -> Status {
    visit("hsa_iterate_agents", visitor, data, |driver| {
        Ok([CPU].into_iter().chain(driver.gpus.iter().map(|gpu| gpu.handle)).collect())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_iterate_isas(agent: Handle, visitor: Option<Visitor>, data: *mut c_void) -> Status {
    visit("hsa_agent_iterate_isas", visitor, data, |driver| {
        Ok((agent + 1..).take(driver.agent(agent)?.map_or(0, |gpu| gpu.isas().len())).collect())
    })
}

fn gpu_attribute(gpu: &Gpu, attribute: i32, value: Out) -> Result<()> {
    match attribute {
        NAME => value.put_text(&gpu.processor, 64),
        VENDOR_NAME => value.put_text("AMD", 64),
        HSA_AMD_AGENT_INFO_PRODUCT_NAME => value.put_text(&format!("Simulated GPU {}", gpu.processor), 64),
        HSA_AMD_AGENT_INFO_UUID => value.put_text(&gpu.uuid(), 21),
        HSA_AGENT_INFO_DEVICE => value.put(HSA_DEVICE_TYPE_GPU),
        FEATURE => value.put(1u32),
        HSA_AGENT_INFO_PROFILE | CHIP_ID => value.put(0u32),
        HSA_AGENT_INFO_WAVEFRONT_SIZE => value.put(gpu.wavefront()),
        WORKGROUP_MAX_DIM => value.put([MOST_THREADS as u16; 3]),
        HSA_AGENT_INFO_WORKGROUP_MAX_SIZE => value.put(MOST_THREADS),
        HSA_AGENT_INFO_GRID_MAX_DIM => value.put([u32::MAX; 3]),
        GRID_MAX_SIZE => value.put(u32::MAX),
        HSA_AGENT_INFO_QUEUES_MAX => value.put(MOST_QUEUES),
        HSA_AGENT_INFO_QUEUE_MIN_SIZE => value.put(*QUEUE_SIZES.start()),
        HSA_AGENT_INFO_QUEUE_MAX_SIZE => value.put(*QUEUE_SIZES.end()),
        HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT => value.put(COMPUTE_UNITS),
        NODE | HSA_AMD_AGENT_INFO_DRIVER_NODE_ID => value.put(gpu.number as u32 + 1),
        HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU => value.put(32u32),
        HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU => value.put(gpu.wavefront() / 16),
        HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY => value.put(NANOSECONDS),
        HSA_AMD_AGENT_INFO_NEAREST_CPU => value.put(CPU),
        MEMORY_PROPERTIES => value.put([0u8; 8]),
        _ => unknown(attribute),
    }
}

export! {
    fn hsa_shut_down(driver) {
        let is_last = driver.references.fetch_sub(1, Relaxed) == 1;
        abort_if!(is_last && driver.flow.unfinished() > 0, "hsa_shut_down is called with work in flight");
        Ok(())
    }

    fn hsa_system_get_info(driver, attribute: i32, value: Out) {
        match attribute {
            HSA_SYSTEM_INFO_TIMESTAMP => value.put(driver.flow.now()),
            HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY => value.put(NANOSECONDS),
            _ => unknown(attribute),
        }
    }

    fn hsa_amd_register_system_event_handler(driver, handler: EventCallback, data: usize) {
        driver.event_handlers.lock().unwrap().push((handler, data));
        Ok(())
    }

    fn hsa_agent_get_info(driver, agent: Handle, attribute: i32, value: Out) {
        match (driver.agent(agent)?, attribute) {
            (Some(gpu), _) => gpu_attribute(gpu, attribute, value),
            (None, HSA_AGENT_INFO_DEVICE) => value.put(HSA_DEVICE_TYPE_CPU),
            (None, FEATURE) => value.put(0u32),
            (None, _) => unknown(attribute),
        }
    }

    fn hsa_isa_get_info_alt(driver, isa: Handle, attribute: i32, value: Out) {
        let name = driver.gpu(isa & !0xff).ok().and_then(|gpu| gpu.isas().get((isa as usize & 0xff).wrapping_sub(1)).cloned());
        let name = format!("amdgcn-amd-amdhsa--{}", name.ok_or_else(|| Code::InvalidIsa.because("it is not one"))?);
        match attribute {
            // The real runtime counts the NUL, though its header says otherwise.
            HSA_ISA_INFO_NAME_LENGTH => value.put(name.len() as u32 + 1),
            HSA_ISA_INFO_NAME => value.put_text(&name, name.len() + 1),
            _ => unknown(attribute),
        }
    }
}
