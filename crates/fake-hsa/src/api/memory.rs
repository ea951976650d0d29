//! Pools, allocations, grants of access and locks.

use std::ffi::c_void;

use outboard_device::hsa::api::*;
use outboard_gpusim::memory::{Kind, Owner, Request};

use super::{Out, handles, unknown, visit};
use crate::error::{Code, require};
use crate::settings::{HARNESS, abort_if};
use crate::topology::{CPU, GROUP_BYTES, Pool};

const GRANULE: i32 = 6;
const ALIGNMENT: i32 = 7;
const ACCESS: i32 = 0;
const NEVER_ALLOWED: u32 = 0;
const ALLOWED_BY_DEFAULT: u32 = 1;
const DISALLOWED_BY_DEFAULT: u32 = 2;

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_iterate_memory_pools(
    agent: Handle,
    visitor: Option<Visitor>,
    data: *mut c_void,
) -> Status {
    visit("hsa_amd_agent_iterate_memory_pools", visitor, data, |driver| {
        driver.agent(agent).map(|_| Pool::all_of(agent).iter().map(|&pool| agent + pool as u64).collect())
    })
}

fn access(agent: Handle, owner: Handle) -> u32 {
    match owner {
        _ if agent == owner => ALLOWED_BY_DEFAULT,
        CPU => DISALLOWED_BY_DEFAULT,
        _ if agent != CPU && HARNESS.peer_access => DISALLOWED_BY_DEFAULT,
        _ => NEVER_ALLOWED,
    }
}

export! {
    fn hsa_amd_memory_pool_get_info(driver, pool: Handle, attribute: i32, value: Out) {
        let (pool, gpu) = driver.pool(pool)?;
        match (attribute, pool) {
            (HSA_AMD_MEMORY_POOL_INFO_SEGMENT, Pool::Group) => value.put(HSA_AMD_SEGMENT_GROUP),
            (HSA_AMD_MEMORY_POOL_INFO_SEGMENT, _) => value.put(HSA_AMD_SEGMENT_GLOBAL),
            (HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, _) => value.put(match pool {
                Pool::Arguments => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
                Pool::Fine => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
                Pool::Coarse => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
                Pool::Group => 0,
            }),
            (HSA_AMD_MEMORY_POOL_INFO_SIZE, Pool::Group) => value.put(u64::from(GROUP_BYTES)),
            (HSA_AMD_MEMORY_POOL_INFO_SIZE, _) => value.put(gpu.map_or(&driver.host_memory, |gpu| &gpu.memory).limit()),
            (HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED, _) => value.put(pool != Pool::Group),
            (GRANULE | ALIGNMENT, _) => value.put(256usize),
            _ => unknown(attribute),
        }
    }

    fn hsa_amd_agent_memory_pool_get_info(driver, agent: Handle, pool: Handle, attribute: i32, value: Out) {
        let (_, (_, gpu)) = (driver.agent(agent)?, driver.pool(pool)?);
        if attribute == ACCESS { value.put(access(agent, gpu.map_or(CPU, |gpu| gpu.handle))) } else { unknown(attribute) }
    }

    fn hsa_amd_memory_pool_allocate(driver, pool: Handle, len: u64, flags: u32, address: Out) {
        let (pool, gpu) = driver.pool(pool)?;
        require!(len > 0 && flags == 0, InvalidArgument, "the size is 0, or a flag is set");
        require!(pool != Pool::Group, InvalidAllocation, "group memory cannot be allocated");
        let (kind, owner, budget) = gpu.map_or((Kind::Pinned, CPU, &driver.host_memory), |gpu| (Kind::Device, gpu.handle, &gpu.memory));
        let shortage = if len > budget.limit() { Code::InvalidAllocation } else { Code::OutOfResources };
        let allocation = driver.space.allocate(Request { kind, owner: Owner(owner), len, align: 1, budget }).ok_or(shortage.quietly())?;
        allocation.admit(Vec::new());
        address.put(driver.allocations.insert(allocation.start, pool))
    }

    fn hsa_amd_memory_pool_free(driver, address: u64) {
        if address != 0 {
            driver.allocations.remove(address)?;
            driver.space.find(address).into_iter().for_each(|allocation| driver.space.free(&allocation));
        }
        Ok(())
    }

    fn hsa_amd_agents_allow_access(driver, count: u32, agents: *const Handle, flags: usize, address: u64) {
        // SAFETY: the caller vouches for the list.
        let agents = unsafe { handles(count, agents)? };
        require!(count > 0 && flags == 0, InvalidArgument, "there must be agents, and no flags");
        let allocation = driver.allocations.get(address).ok().and_then(|_| driver.space.find(address));
        let allocation = allocation.ok_or_else(|| Code::InvalidAllocation.because("it is not the start of an allocation from a pool"))?;
        for &agent in &agents {
            driver.agent(agent)?;
            if access(agent, allocation.owner.0) == NEVER_ALLOWED {
                return Err(Code::InvalidArgument.quietly());
            }
        }
        allocation.admit(agents.into_iter().map(Owner).collect());
        Ok(())
    }

    fn hsa_amd_memory_lock(driver, host: u64, len: u64, agents: *const Handle, count: u32, alias: Out) {
        require!(host != 0 && len > 0, InvalidArgument, "the range is empty");
        // SAFETY: the caller vouches for the list.
        let mut agents = unsafe { handles(count, agents)? };
        agents.iter().try_for_each(|&agent| driver.agent(agent).map(drop))?;
        agents.extend(driver.gpus.iter().map(|gpu| gpu.handle).filter(|_| count == 0));
        // SAFETY: the caller keeps the range while it is locked.
        let allocation = unsafe { driver.space.alias(host, len, Owner(CPU)) }.ok_or(Code::OutOfResources.quietly())?;
        allocation.admit(agents.into_iter().map(Owner).collect());
        alias.put(driver.locks.lock().unwrap().push_mut((host, allocation)).1.start)
    }

    fn hsa_amd_memory_unlock(driver, host: u64) {
        let mut locks = driver.locks.lock().unwrap();
        let index = locks.iter().position(|(start, _)| *start == host);
        abort_if!(index.is_none(), "hsa_amd_memory_unlock is given {host:#x}, where no lock starts");
        index.into_iter().for_each(|index| driver.space.free(&locks.remove(index).1));
        Ok(())
    }

    fn hsa_amd_pointer_info(driver, address: u64, info: *mut u32, allocator: Option<Allocator>, count: Out, list: Out) {
        // SAFETY: the structure starts with its size, which the caller sets.
        let size = unsafe { info.as_ref() }.map_or(0, |&size| size.min(size_of::<PointerInfo>() as u32));
        require!(size > 0 && address != 0, InvalidArgument, "a pointer is null, or the size is not set");
        let is_in = |start: u64, len| address.wrapping_sub(start) < len;
        let locks = driver.locks.lock().unwrap();
        let lock = locks.iter().find(|(host, alias)| is_in(*host, alias.len) || is_in(alias.start, alias.len));
        let found = match lock {
            Some((host, alias)) => Some((HSA_EXT_POINTER_TYPE_LOCKED, *host, alias.clone())),
            None => driver.space.find(address).map(|allocation| (HSA_EXT_POINTER_TYPE_HSA, allocation.start, allocation)),
        };
        let (mut answer, mut agents) = (PointerInfo { size, ..PointerInfo::default() }, Vec::new());
        if let Some((kind, host_base, allocation)) = found {
            let (agent_base, bytes, Owner(owner)) = (allocation.start, allocation.len, allocation.owner);
            answer = PointerInfo { kind, agent_base, host_base, bytes, owner, ..answer };
            agents.extend(allocation.guests().into_iter().flatten().map(|Owner(agent)| agent).filter(|&agent| agent != owner));
            agents.extend((owner != CPU).then_some(owner));
        }
        // SAFETY: the caller has made room for `size` bytes, and its allocator gives room for the list.
        unsafe {
            info.cast::<u8>().copy_from_nonoverlapping((&raw const answer).cast(), size as usize);
            let Some(allocate) = allocator else { return Ok(()) };
            let room = allocate(size_of_val(&*agents)).cast::<Handle>();
            agents.iter().enumerate().for_each(|(index, &agent)| room.add(index).write(agent));
            count.put(agents.len() as u32).and(list.put(room))
        }
    }
}
