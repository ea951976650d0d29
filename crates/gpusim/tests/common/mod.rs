//! Runs a kernel that is written as PTX text.

use std::sync::Arc;
use std::task::Poll;

use outboard_gpusim::memory::{AddressSpace, Budget, Extent, Kind, Owner, Pitch, Region, Request, Rights};
use outboard_gpusim::{Execution, Fault, Launch, Module, ptx};

/// A unit whose kernel has registers to spare, `%thread` and `%block` set, and `%out` pointing to the
/// thread's own 64-bit result. `%x0` is stored there at the end.
pub fn unit(declarations: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{declarations}
        .visible .entry kernel(.param .u64 results) {{
          .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>, %thread, %block; .reg .b64 %x<8>, %out;
          mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %r0, %ntid.x;
          mad.lo.u32 %r0, %block, %r0, %thread;
          ld.param.u64 %out, [results]; mad.wide.u32 %out, %r0, 8, %out; mov.u64 %x0, 0;
          {body}
          st.global.u64 [%out], %x0;
        }}"
    )
}

/// Each thread's result.
pub fn run(texts: &[String], blocks: u32, threads: u32) -> Result<Vec<u64>, Fault> {
    let (space, budget, owner) = (AddressSpace::new().unwrap(), Budget::new(1 << 20), Owner(1));
    let units: Vec<_> = texts.iter().map(|text| ptx::parse(text).unwrap()).collect();
    let module = Arc::new(Module::link(&units, &space, owner, &budget).unwrap());
    let mut results = vec![0u64; (blocks * threads) as usize];
    let len = size_of_val(&results[..]) as u64;
    let on_device =
        space.allocate(Request { kind: Kind::Device, owner, len, align: 1, budget: &budget }).unwrap();
    let launch = Launch {
        kernel: module.kernels()[0].clone(),
        module,
        arguments: on_device.start.to_le_bytes().into(),
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        dynamic_shared_size: 64,
        cooperative: false,
        rights: Rights::new(owner, Vec::new()),
        heap: Budget::new(1024),
        seed: 7,
    };
    let mut execution = Execution::new(space.clone(), launch);
    loop {
        if let Poll::Ready(outcome) = execution.advance() {
            break outcome?;
        }
    }
    let (extent, pitch) = (Extent::linear(len), Pitch::default());
    // SAFETY: `results` has `len` bytes.
    let on_host = unsafe { Region::pageable(results.as_mut_ptr() as u64, extent, pitch) };
    on_host.copy_from(&Region::allocated(&space, on_device.start, extent, pitch)?)?;
    Ok(results)
}
