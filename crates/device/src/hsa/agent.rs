//! What the runtime says of a GPU, and of the memory pools that it works with.

use std::ffi::{CStr, c_int};

use super::api::*;
use super::{HsaBackend, KIND};
use crate::{DeviceError, DeviceInfo, GpuInfo, Result};

pub struct Agent {
    pub handle: Handle,
    pub info: DeviceInfo,
    /// The instruction sets that it runs, its own first, each like `gfx90a:sramecc+:xnack-`.
    pub isas: Vec<String>,
    pub profile: c_int,
    pub simds_per_unit: u32,
    /// How many queues lanes share, and the packets in each.
    pub queues: usize,
    pub queue_packets: u32,
    pub device_pool: Handle,
    pub host: Host,
}

/// A CPU, with its pools of memory that GPUs can reach.
#[derive(Clone, Copy)]
pub struct Host {
    pub agent: Handle,
    pub pool: Handle,
    pub argument_pool: Handle,
}

struct Pool {
    handle: Handle,
    segment: c_int,
    bytes: usize,
    /// 0 unless it is global memory that can be allocated.
    flags: c_int,
}

fn pools(driver: &Driver, agent: Handle) -> Result<Vec<Pool>> {
    let describe = |handle| {
        macro_rules! get {
            ($name:ident as $type:ty) => {
                attribute!(driver, hsa_amd_memory_pool_get_info(handle, $name) as $type)?
            };
        }
        let segment = get!(HSA_AMD_MEMORY_POOL_INFO_SEGMENT as c_int);
        let is_usable =
            segment == HSA_AMD_SEGMENT_GLOBAL && get!(HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED as bool);
        let flags = if is_usable { get!(HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS as c_int) } else { 0 };
        Ok(Pool { handle, segment, bytes: get!(HSA_AMD_MEMORY_POOL_INFO_SIZE as usize), flags })
    };
    list!(driver, hsa_amd_agent_iterate_memory_pools(agent))?.into_iter().map(describe).collect()
}

impl Host {
    /// `None` for a NUMA node that has no memory.
    pub fn describe(driver: &Driver, agent: Handle) -> Result<Option<Self>> {
        let pools = pools(driver, agent)?;
        let with = |flag: c_int| pools.iter().filter(move |pool| pool.flags & flag != 0);
        // Memory for arguments is uncached, so any other is better for data.
        let pool = with(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED)
            .min_by_key(|pool| pool.flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT);
        let both = pool.zip(with(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT).next());
        Ok(both.map(|(pool, arguments)| Self { agent, pool: pool.handle, argument_pool: arguments.handle }))
    }
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().trim().to_owned()
}

fn isa_name(driver: &Driver, isa: Handle) -> Result<String> {
    let length = attribute!(driver, hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME_LENGTH) as u32)?;
    let mut name = vec![0u8; length as usize + 1];
    // SAFETY: there is room for the name and a NUL.
    unsafe { call!(driver, hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name.as_mut_ptr().cast()))? };
    Ok(text(&name).trim_start_matches("amdgcn-amd-amdhsa--").to_owned())
}

impl Agent {
    pub fn describe(driver: &Driver, handle: Handle, hosts: &[Host], settings: &HsaBackend) -> Result<Self> {
        macro_rules! get {
            ($name:ident as $type:ty) => {
                attribute!(driver, hsa_agent_get_info(handle, $name) as $type)
            };
        }
        let lacks = |what| DeviceError::Failed(format!("the runtime shows no {what}"));
        let isas = list!(driver, hsa_agent_iterate_isas(handle))?;
        let isas = isas.into_iter().map(|isa| isa_name(driver, isa)).collect::<Result<Vec<_>>>()?;
        let architecture = isas.first().ok_or_else(|| lacks("instruction set for it"))?.clone();

        let pools = pools(driver, handle)?;
        let memory =
            pools.iter().find(|pool| pool.flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED != 0);
        let memory = memory.ok_or_else(|| lacks("memory on it"))?;
        let shared = pools.iter().find(|pool| pool.segment == HSA_AMD_SEGMENT_GROUP);
        let nearest = get!(HSA_AMD_AGENT_INFO_NEAREST_CPU as Handle).ok();
        let host = hosts.iter().find(|host| Some(host.agent) == nearest).or(hosts.first());

        let compute_units = get!(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT as u32)?;
        let thread_limit = get!(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE as u32)?.max(1);
        let (name, uid) = (
            text(&get!(HSA_AMD_AGENT_INFO_PRODUCT_NAME as [u8; 64])?),
            text(&get!(HSA_AMD_AGENT_INFO_UUID as [u8; 24])?),
        );
        let info = DeviceInfo {
            kind: KIND,
            name: if name.is_empty() { "AMD GPU".into() } else { name },
            uid: match &*uid {
                "GPU-XX" => format!("GPU-node-{}", get!(HSA_AMD_AGENT_INFO_DRIVER_NODE_ID as u32)?),
                _ => uid,
            },
            reaches_host_memory: architecture.contains(":xnack+"),
            architecture,
            compute_units,
            memory_bytes: memory.bytes as u64,
            thread_limit,
            shared_bytes_per_team: shared.map_or(0, |pool| pool.bytes as u32),
            fabric: 3,
            gpu: Some(GpuInfo {
                warp: get!(HSA_AGENT_INFO_WAVEFRONT_SIZE as u32)?,
                // A packet counts the grid in threads.
                team_limit: get!(HSA_AGENT_INFO_GRID_MAX_DIM as Dim3)?.x / thread_limit,
                default_teams: compute_units.saturating_mul(settings.teams_per_unit),
                default_threads: 256,
                resident_warps: compute_units * get!(HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU as u32)?,
                clock_hertz: get!(HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY as u64).unwrap_or(0),
            }),
        };
        let (fewest, most) =
            (get!(HSA_AGENT_INFO_QUEUE_MIN_SIZE as u32)?, get!(HSA_AGENT_INFO_QUEUE_MAX_SIZE as u32)?);
        Ok(Self {
            handle,
            info,
            isas,
            profile: get!(HSA_AGENT_INFO_PROFILE as c_int)?,
            simds_per_unit: get!(HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU as u32)?,
            queues: settings.queues.min(get!(HSA_AGENT_INFO_QUEUES_MAX as u32)?).max(1) as usize,
            queue_packets: settings.queue_packets.max(fewest).min(most).next_power_of_two(),
            device_pool: memory.handle,
            host: *host.ok_or_else(|| lacks("host memory that it can reach"))?,
        })
    }
}
