//! Faults, of which the runtime tells on a thread of its own. Whoever waits for the GPU reports them.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::api::*;
use super::gpu::Gpu;
use super::session::Session;
use crate::{DeviceError, Result};

/// Why a GPU is lost, and the kernels that may be to blame.
pub struct Fault {
    cause: String,
    kernels: Vec<String>,
}

const REASONS: [(i32, &str); 6] = [
    (HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT, "no page is there"),
    (HSA_AMD_MEMORY_FAULT_READ_ONLY, "the page is read-only"),
    (HSA_AMD_MEMORY_FAULT_NX, "the page holds no code"),
    (HSA_AMD_MEMORY_FAULT_HOST_ONLY, "only the host can reach the page"),
    (HSA_AMD_MEMORY_FAULT_DRAMECC, "ECC error in memory"),
    (HSA_AMD_MEMORY_FAULT_SRAMECC, "ECC error on the chip"),
];

impl Gpu {
    pub fn is_lost(&self) -> bool {
        self.fault.get().is_some()
    }

    pub fn lose(&self, cause: String) {
        self.fault.get_or_init(|| Fault { cause, kernels: self.running_kernels() });
    }

    /// `own` is the kernel that the caller is going to name.
    #[inline]
    pub fn check(&self, own: Option<&str>) -> Result<()> {
        let Some(Fault { cause, kernels }) = self.fault.get() else { return Ok(()) };
        Err(DeviceError::Failed(match &kernels[..] {
            [] => cause.clone(),
            [only] if Some(&**only) == own => cause.clone(),
            _ => format!("{cause}, in kernel {}", kernels.join(" or ")),
        }))
    }
}

pub unsafe extern "C" fn on_queue_error(status: Status, _: *mut Queue, gpu: *const c_void) {
    // SAFETY: each queue is made with its GPU, which is static.
    let gpu = unsafe { &*gpu.cast::<Gpu>() };
    let meaning = match status {
        HSA_STATUS_ERROR_EXCEPTION => "the kernel trapped, as a failed assertion does",
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => {
            "there is no room for the threads' stacks; lower LIBOMPTARGET_STACK_SIZE"
        }
        _ => "the GPU's queue stopped",
    };
    gpu.lose(format!("{meaning} ({})", gpu.driver.describe(status)));
}

/// Unless some handler answers with success, the runtime describes the event and aborts. That is
/// left to happen if the work was another library's.
pub unsafe extern "C" fn on_event(event: *const Event, _: *const c_void) -> Status {
    // SAFETY: the runtime passes a whole event.
    let Event { event_type, agent, address, reasons } = unsafe { *event };
    let gpus = Session::started().map_or(&[][..], |session| &session.gpus);
    let Some(culprit) = gpus.iter().find(|gpu| gpu.agent.handle == agent && gpu.waiters.load(Relaxed) > 0)
    else {
        return HSA_STATUS_ERROR;
    };
    let cause = match event_type {
        HSA_AMD_GPU_MEMORY_FAULT_EVENT => {
            let found = REASONS.iter().filter(|(bit, _)| reasons & *bit as u32 != 0);
            found.fold(format!("memory fault at address {address:#x}"), |cause, (_, reason)| {
                cause + ": " + reason
            })
        }
        HSA_AMD_GPU_HW_EXCEPTION_EVENT => "the GPU hung or met a hardware error, and was reset".into(),
        _ => return HSA_STATUS_ERROR,
    };
    // The kernel's driver stops the process's queues on every GPU.
    for gpu in gpus {
        let place = if std::ptr::eq(gpu, culprit) {
            String::new()
        } else {
            format!(", on {}", culprit.agent.info.uid)
        };
        gpu.fault.get_or_init(|| Fault { cause: cause.clone() + &place, kernels: culprit.running_kernels() });
    }
    HSA_STATUS_SUCCESS
}
