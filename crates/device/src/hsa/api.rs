//! The part of ROCm's HSA runtime that the back end uses. A test holds it against ROCm's headers.

#![allow(non_upper_case_globals)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;

pub(crate) use crate::binding::call;
use crate::binding::{constants, functions};
use crate::{DeviceError, Result};

/// An agent, pool, signal, executable or symbol: in C, a structure of one such number.
pub type Handle = u64;
/// Not an enum: a newer runtime may return a code that is unknown here.
pub type Status = c_int;
pub type Visitor = unsafe extern "C" fn(Handle, *mut c_void) -> Status;
pub type QueueCallback = unsafe extern "C" fn(Status, *mut Queue, *const c_void);
pub type EventCallback = unsafe extern "C" fn(*const Event, *const c_void) -> Status;
pub type Allocator = unsafe extern "C" fn(usize) -> *mut c_void;

constants! { CONSTANTS:
    HSA_STATUS_SUCCESS = 0,
    HSA_STATUS_ERROR = 0x1000,
    HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003,
    HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
    HSA_STATUS_ERROR_INVALID_SYMBOL_NAME = 0x1013,
    HSA_STATUS_ERROR_EXCEPTION = 0x1016,
    HSA_SYSTEM_INFO_TIMESTAMP = 2,
    HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY = 3,
    HSA_DEVICE_TYPE_CPU = 0,
    HSA_DEVICE_TYPE_GPU = 1,
    HSA_AGENT_INFO_PROFILE = 4,
    HSA_AGENT_INFO_WAVEFRONT_SIZE = 6,
    HSA_AGENT_INFO_WORKGROUP_MAX_SIZE = 8,
    HSA_AGENT_INFO_GRID_MAX_DIM = 9,
    HSA_AGENT_INFO_QUEUES_MAX = 12,
    HSA_AGENT_INFO_QUEUE_MIN_SIZE = 13,
    HSA_AGENT_INFO_QUEUE_MAX_SIZE = 14,
    HSA_AGENT_INFO_DEVICE = 17,
    HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xA002,
    HSA_AMD_AGENT_INFO_DRIVER_NODE_ID = 0xA004,
    HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xA009,
    HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU = 0xA00A,
    HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU = 0xA00B,
    HSA_AMD_AGENT_INFO_UUID = 0xA011,
    HSA_ISA_INFO_NAME_LENGTH = 0,
    HSA_ISA_INFO_NAME = 1,
    HSA_AMD_SEGMENT_GLOBAL = 0,
    HSA_AMD_SEGMENT_GROUP = 3,
    HSA_AMD_MEMORY_POOL_INFO_SEGMENT = 0,
    HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS = 1,
    HSA_AMD_MEMORY_POOL_INFO_SIZE = 2,
    HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED = 5,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED = 2,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4,
    HSA_EXT_POINTER_TYPE_UNKNOWN = 0,
    HSA_EXT_POINTER_TYPE_HSA = 1,
    HSA_EXT_POINTER_TYPE_LOCKED = 2,
    hsaHostToDevice = 1,
    hsaDeviceToHost = 2,
    hsaDeviceToDevice = 3,
    HSA_SIGNAL_CONDITION_LT = 2,
    HSA_WAIT_STATE_BLOCKED = 0,
    HSA_WAIT_STATE_ACTIVE = 1,
    HSA_QUEUE_TYPE_MULTI = 0,
    HSA_QUEUE_TYPE_COOPERATIVE = 2,
    HSA_PACKET_TYPE_KERNEL_DISPATCH = 2,
    HSA_PACKET_TYPE_BARRIER_AND = 3,
    HSA_PACKET_HEADER_BARRIER = 8,
    HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
    HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11,
    HSA_FENCE_SCOPE_SYSTEM = 2,
    HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT = 0,
    HSA_SYMBOL_KIND_VARIABLE = 0,
    HSA_EXECUTABLE_SYMBOL_INFO_TYPE = 0,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE = 9,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS = 21,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT = 22,
    HSA_AMD_GPU_MEMORY_FAULT_EVENT = 0,
    HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT = 1,
    HSA_AMD_MEMORY_FAULT_READ_ONLY = 2,
    HSA_AMD_MEMORY_FAULT_NX = 4,
    HSA_AMD_MEMORY_FAULT_HOST_ONLY = 8,
    HSA_AMD_MEMORY_FAULT_DRAMECC = 16,
    HSA_AMD_MEMORY_FAULT_SRAMECC = 64,
}

// ROCm 5.2 lacks these.
constants! { NEWER_CONSTANTS:
    HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY = 0xA016,
    HSA_AMD_AGENT_INFO_NEAREST_CPU = 0xA113,
    HSA_AMD_GPU_HW_EXCEPTION_EVENT = 1,
}

/// A structure's name in C and its size, with the name, offset and size of each field.
pub type Layout = (&'static str, usize, &'static [(&'static str, usize, usize)]);

macro_rules! structures {
    ($($name:ident = $c_name:literal { $($field:ident $(= $c_field:literal)?: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default, PartialEq)]
            pub struct $name { $(pub $field: $type,)* }
        )*
        pub const STRUCTURES: &[Layout] = &[$(($c_name, size_of::<$name>(), &[$(
            ([$($c_field,)? stringify!($field)][0], std::mem::offset_of!($name, $field), size_of::<$type>())
        ),*])),*];
    };
}

structures! {
    Queue = "hsa_queue_t" {
        kind = "type": u32,
        features: u32,
        base_address: u64,
        doorbell_signal: Handle,
        size: u32,
        reserved1: u32,
        id: u64,
    }
    Dispatch = "hsa_kernel_dispatch_packet_t" {
        header: u16,
        setup: u16,
        workgroup_size_x: u16,
        workgroup_size_y: u16,
        workgroup_size_z: u16,
        reserved0: u16,
        grid_size_x: u32,
        grid_size_y: u32,
        grid_size_z: u32,
        private_segment_size: u32,
        group_segment_size: u32,
        kernel_object: u64,
        kernarg_address: u64,
        reserved2: u64,
        completion_signal: Handle,
    }
    Barrier = "hsa_barrier_and_packet_t" {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [Handle; 5],
        reserved2: u64,
        completion_signal: Handle,
    }
    Dim3 = "hsa_dim3_t" { x: u32, y: u32, z: u32, }
    Pitched = "hsa_pitched_ptr_t" { base: u64, pitch: usize, slice: usize, }
    PointerInfo = "hsa_amd_pointer_info_t" {
        size: u32,
        kind = "type": c_int,
        agent_base = "agentBaseAddress": u64,
        host_base = "hostBaseAddress": u64,
        bytes = "sizeInBytes": u64,
        user_data = "userData": u64,
        owner = "agentOwner": Handle,
        global_flags: u32,
    }
    Event = "hsa_amd_event_t" {
        event_type: c_int,
        agent = "memory_fault.agent": Handle,
        address = "memory_fault.virtual_address": u64,
        reasons = "memory_fault.fault_reason_mask": u32,
    }
    DispatchTime = "hsa_amd_profiling_dispatch_time_t" { start: u64, end: u64, }
    CopyTime = "hsa_amd_profiling_async_copy_time_t" { start: u64, end: u64, }
}

functions! {
    hsa_init();
    hsa_shut_down();
    hsa_status_string(Status, *mut *const c_char);
    hsa_system_get_info(c_int, *mut c_void);
    hsa_amd_register_system_event_handler(EventCallback, *const c_void);
    hsa_iterate_agents(Visitor, *mut c_void);
    hsa_agent_get_info(Handle, c_int, *mut c_void);
    hsa_agent_iterate_isas(Handle, Visitor, *mut c_void);
    hsa_isa_get_info_alt(Handle, c_int, *mut c_void);
    hsa_amd_agent_iterate_memory_pools(Handle, Visitor, *mut c_void);
    hsa_amd_memory_pool_get_info(Handle, c_int, *mut c_void);
    hsa_amd_memory_pool_allocate(Handle, usize, u32, *mut u64);
    hsa_amd_memory_pool_free(u64);
    hsa_amd_agents_allow_access(u32, *const Handle, *const u32, u64);
    hsa_amd_memory_lock(u64, usize, *const Handle, c_int, *mut u64);
    hsa_amd_memory_unlock(u64);
    hsa_amd_pointer_info(u64, *mut PointerInfo, Allocator, *mut u32, *mut *mut Handle);
    hsa_amd_memory_async_copy(u64, Handle, u64, Handle, usize, u32, *const Handle, Handle);
    hsa_amd_memory_async_copy_rect(
        *const Pitched, *const Dim3, *const Pitched, *const Dim3, *const Dim3, Handle, c_int, u32, *const Handle, Handle
    );
    hsa_amd_memory_fill(u64, u32, usize);
    hsa_signal_create(i64, u32, *const Handle, *mut Handle);
    hsa_signal_destroy(Handle);
    hsa_signal_load_scacquire(Handle) -> i64;
    hsa_signal_silent_store_relaxed(Handle, i64) -> ();
    hsa_signal_store_screlease(Handle, i64) -> ();
    hsa_signal_wait_scacquire(Handle, c_int, i64, u64, c_int) -> i64;
    hsa_queue_create(Handle, u32, u32, QueueCallback, *const c_void, u32, u32, *mut *mut Queue);
    hsa_queue_destroy(*mut Queue);
    hsa_queue_add_write_index_relaxed(*const Queue, u64) -> u64;
    hsa_queue_load_read_index_scacquire(*const Queue) -> u64;
    hsa_code_object_reader_create_from_memory(*const u8, usize, *mut Handle);
    hsa_code_object_reader_destroy(Handle);
    hsa_executable_create_alt(c_int, c_int, *const c_char, *mut Handle);
    hsa_executable_load_agent_code_object(Handle, Handle, Handle, *const c_char, *mut Handle);
    hsa_executable_freeze(Handle, *const c_char);
    hsa_executable_destroy(Handle);
    hsa_executable_get_symbol_by_name(Handle, *const c_char, *const Handle, *mut Handle);
    hsa_executable_symbol_get_info(Handle, c_int, *mut c_void);
    hsa_amd_profiling_set_profiler_enabled(*mut Queue, c_int);
    hsa_amd_profiling_async_copy_enable(bool);
    hsa_amd_profiling_get_dispatch_time(Handle, Handle, *mut DispatchTime);
    hsa_amd_profiling_get_async_copy_time(Handle, *mut CopyTime);
}

/// Reads an attribute of the stated type, which must be the one in the header.
macro_rules! attribute {
    ($driver:expr, $name:ident($($argument:expr),*) as $type:ty) => {{
        let mut value = std::mem::MaybeUninit::<$type>::zeroed();
        // SAFETY: the call fills in a value of this type, for which zeros are valid too.
        unsafe { call!($driver, $name($($argument),*, value.as_mut_ptr().cast())).map(|()| value.assume_init()) }
    }};
}

/// Lists what an iterating call visits.
macro_rules! list {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let mut found = Vec::<Handle>::new();
        // SAFETY: the visitor is given the list that it expects.
        unsafe { call!($driver, $name($($argument,)* append, (&raw mut found).cast())) }.map(|()| found)
    }};
}
pub(crate) use {attribute, list};

pub(crate) unsafe extern "C" fn append(handle: Handle, list: *mut c_void) -> Status {
    // SAFETY: `list!` passes its vector.
    unsafe { &mut *list.cast::<Vec<Handle>>() }.push(handle);
    HSA_STATUS_SUCCESS
}

impl Driver {
    pub fn open() -> std::result::Result<&'static Self, String> {
        Self::load("libhsa-runtime64.so.1", "ROCm's HSA runtime")
    }

    #[inline]
    pub fn check(&self, function: &str, status: Status) -> Result<()> {
        match status {
            HSA_STATUS_SUCCESS => Ok(()),
            HSA_STATUS_ERROR_OUT_OF_RESOURCES => Err(DeviceError::OutOfMemory),
            _ => Err(DeviceError::Failed(format!("{} (from {function})", self.describe(status)))),
        }
    }

    #[cold]
    pub fn describe(&self, status: Status) -> String {
        let mut text = null();
        // SAFETY: the runtime gives a constant C string, unless it does not know the code.
        unsafe {
            if (self.hsa_status_string)(status, &mut text) != HSA_STATUS_SUCCESS || text.is_null() {
                return format!("HSA error {status:#x}");
            }
            CStr::from_ptr(text).to_string_lossy().trim_end_matches('.').to_owned()
        }
    }
}
