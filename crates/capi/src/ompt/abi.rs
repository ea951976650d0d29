//! The types and numbers of `omp-tools.h`.

use std::ffi::{c_char, c_int, c_uint};

pub type Id = u64;
/// `ompt_data_t`.
pub type Data = u64;
pub type Lookup = unsafe extern "C" fn(name: *const c_char) -> usize;

pub const BEGIN: c_int = 1;
pub const END: c_int = 2;

pub const TARGET: c_int = 8;
pub const DATA_OP: c_int = 9;
pub const SUBMIT: c_int = 10;
pub const DEVICE_INITIALIZE: c_int = 12;
pub const DEVICE_FINALIZE: c_int = 13;
pub const DEVICE_LOAD: c_int = 14;
pub const DEVICE_UNLOAD: c_int = 15;
pub const MAP: c_int = 22;
pub const TARGET_EMI: c_int = 33;
pub const DATA_OP_EMI: c_int = 34;
pub const SUBMIT_EMI: c_int = 35;
pub const MAP_EMI: c_int = 36;

/// Each event that can be traced, in its plain and its extended form.
pub const TRACED: [[c_int; 2]; 4] =
    [[TARGET, TARGET_EMI], [DATA_OP, DATA_OP_EMI], [SUBMIT, SUBMIT_EMI], [MAP, MAP_EMI]];

pub mod target {
    pub const REGION: i32 = 1;
    pub const ENTER_DATA: i32 = 2;
    pub const EXIT_DATA: i32 = 3;
    pub const UPDATE: i32 = 4;
    /// Added to any of the others.
    pub const NOWAIT: i32 = 8;
}

pub mod operation {
    pub const ALLOCATE: i32 = 1;
    pub const TO_DEVICE: i32 = 2;
    pub const FROM_DEVICE: i32 = 3;
    pub const DELETE: i32 = 4;
    pub const ASSOCIATE: i32 = 5;
    pub const DISASSOCIATE: i32 = 6;
    /// Added to any of the first four.
    pub const ASYNC: i32 = 16;
}

pub mod map {
    pub const TO: u32 = 0x1;
    pub const FROM: u32 = 0x2;
    pub const ALLOC: u32 = 0x4;
    pub const RELEASE: u32 = 0x8;
    pub const DELETE: u32 = 0x10;
    pub const IMPLICIT: u32 = 0x20;
}

/// `ompt_start_tool_result_t`.
#[repr(C)]
pub struct Connection {
    pub initialize: unsafe extern "C" fn(Lookup, c_int, *mut Data) -> c_int,
    pub finalize: extern "C" fn(*mut Data),
    pub data: Data,
}

/// `ompt_record_ompt_t`, with the kinds that devices make. None of the others is larger.
#[repr(C)]
pub struct Record {
    pub kind: c_int,
    pub time: u64,
    pub thread: Id,
    pub target: Id,
    pub body: Body,
}

#[repr(C)]
pub union Body {
    pub target: TargetRecord,
    pub operation: OperationRecord,
    pub map: MapRecord,
    pub kernel: KernelRecord,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TargetRecord {
    pub kind: c_int,
    pub endpoint: c_int,
    pub device: c_int,
    pub task: Id,
    pub target: Id,
    pub caller: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct OperationRecord {
    pub id: Id,
    pub kind: c_int,
    pub from: u64,
    pub from_device: c_int,
    pub to: u64,
    pub to_device: c_int,
    pub bytes: usize,
    pub end: u64,
    pub caller: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct MapRecord {
    pub target: Id,
    pub count: c_uint,
    pub host: *const u64,
    pub device: *const u64,
    pub bytes: *const usize,
    pub flags: *const c_uint,
    pub caller: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelRecord {
    pub id: Id,
    pub requested_teams: c_uint,
    pub granted_teams: c_uint,
    pub end: u64,
}
