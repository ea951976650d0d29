//! Holds devices to the contract of `Device`: random batches against plain arrays.

use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use libtest_mimic::Trial;
use outboard_device::cpu::CpuBackend;
use outboard_device::{
    ALLOCATION_ALIGNMENT, Backend, Batch, Device, DeviceError, Dimension, MemoryKind, Op, Route, Shape,
    Timeline,
};
use outboard_mpi::{Job, RemoteBackend, Role};
use outboard_testkit::mpi::{Medium, Mpi};
use outboard_testkit::{Runner, cuda, hsa, succeed};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{OUTBOARD, runner, trial};

/// The argument that makes this test the program of a job.
pub const IN_JOB: &str = "--conform-in-job";

/// Each block has two halves, and a copy goes from one half to the other.
const HALF: usize = 4 << 20;

#[derive(Clone, Debug)]
struct Step {
    action: u8,
    /// Among the devices, for a copy between two.
    source: usize,
    is_upward: bool,
    offsets: [usize; 2],
    shape: Shape,
}

/// Sizes lie on both sides of each limit at which the transport changes its ways.
fn step() -> impl Strategy<Value = Step> {
    let bytes = prop_oneof![1..300usize, 200_000..300_000usize, 1_000_000..2_500_000usize];
    let rows = prop_oneof![Just(1usize), 2..500usize];
    let shape = (bytes, rows, 0..3usize, 0..3usize).prop_map(|(bytes, count, to_gap, from_gap)| {
        let run = bytes.div_ceil(count);
        Shape::new(run, [Dimension { count, to_stride: run + to_gap, from_stride: run + from_gap }]).unwrap()
    });
    (0..6u8, any::<usize>(), any::<bool>(), [0..1usize << 20, 0..1usize << 20], shape).prop_map(
        |(action, source, is_upward, offsets, shape)| Step { action, source, is_upward, offsets, shape },
    )
}

fn copy(memories: &mut [Vec<u8>], to: (usize, usize), from: (usize, usize), shape: &Shape) {
    shape.for_each(0, |to_offset, from_offset| {
        let run = memories[from.0][from.1 + from_offset..][..shape.run()].to_vec();
        memories[to.0][to.1 + to_offset..][..run.len()].copy_from_slice(&run);
    });
}

fn conform(backend: &dyn Backend) -> Result<()> {
    static TIMELINE: std::sync::LazyLock<Timeline> = std::sync::LazyLock::new(Timeline::default);
    let devices: Vec<Box<dyn Device>> = backend.start().into_iter().flatten().collect();
    ensure!(devices.len() >= 2, "there are too few devices");
    // Each device's memory, and then the host's.
    let noise = |seed: usize| (0..2 * HALF).map(|at| ((at + seed * 97) % 251) as u8).collect::<Vec<u8>>();
    let (on_host, mut blocks) = (devices.len(), Vec::new());
    let mut model: Vec<Vec<u8>> = (0..=on_host).map(noise).collect();
    let mut host = model[on_host].clone();
    for (device, contents) in devices.iter().zip(&model) {
        ensure!(
            device.allocate(MemoryKind::Device, 1 << 60) == Err(DeviceError::OutOfMemory),
            "it has no limit"
        );
        let (block, mut batch) = (device.allocate(MemoryKind::Device, 2 * HALF)?, Batch::default());
        ensure!(block % ALLOCATION_ALIGNMENT as u64 == 0, "it is not aligned");
        batch.copy(Route::HostToDevice, block, contents.as_ptr() as u64, 2 * HALF);
        // SAFETY: both have that size.
        unsafe { device.run(&batch)? };
        blocks.push(block);
    }
    blocks.push(host.as_mut_ptr() as u64);

    let mut random = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    for round in 0..40 {
        let steps = prop::collection::vec(step(), 1..6)
            .new_tree(&mut random)
            .map_err(|why| anyhow!("{why}"))?
            .current();
        let (own, source) = (round % devices.len(), steps[0].source % devices.len());
        let mut batch = Batch { source_fabric: devices[source].info().fabric, ..Batch::default() };
        for Step { action, is_upward, offsets, shape, .. } in &steps {
            let [to, from] =
                [offsets[0] + HALF * usize::from(*is_upward), offsets[1] + HALF * usize::from(!is_upward)];
            let (route, to_memory, from_memory) = match action {
                0 => {
                    batch.ops.push(Op::Fill {
                        to: blocks[own] + to as u64,
                        value: from as u8,
                        bytes: shape.bytes(),
                    });
                    model[own][to..][..shape.bytes()].fill(from as u8);
                    continue;
                }
                1 => {
                    batch.ops.push(Op::Write { to: blocks[own] + to as u64, value: from as u64 });
                    model[own][to..][..8].copy_from_slice(&from.to_le_bytes());
                    continue;
                }
                2 => (Route::HostToDevice, own, on_host),
                3 => (Route::DeviceToHost, on_host, own),
                _ => (Route::DeviceToDevice, own, source),
            };
            batch.strided_copy(
                route,
                blocks[to_memory] + to as u64,
                blocks[from_memory] + from as u64,
                shape.clone(),
            );
            copy(&mut model, (to_memory, to), (from_memory, from), shape);
        }
        let (milestone, mut seen) = (TIMELINE.next(), vec![0u8; 2 * HALF]);
        batch.ops.push(Op::Signal(milestone));
        batch.copy(Route::DeviceToHost, seen.as_mut_ptr() as u64, blocks[own], 2 * HALF);
        // SAFETY: every step stays within a half.
        unsafe { devices[own].run(&batch) }.with_context(|| format!("{steps:?}"))?;
        ensure!(
            milestone.is_reached() && seen == model[own] && host == model[on_host],
            "round {round}: {steps:?}"
        );
    }
    // SAFETY: they were allocated so.
    devices
        .iter()
        .zip(blocks)
        .for_each(|(device, block)| unsafe { device.free(MemoryKind::Device, block, 2 * HALF) });
    Ok(())
}

pub fn in_job() -> Result<()> {
    let job = Job::join(Role::Program, &Default::default()).map_err(|fault| anyhow!("{fault:?}"))?;
    conform(&RemoteBackend::new(job)?).inspect(|()| job.leave())
}

pub fn trials() -> Result<Vec<Trial>> {
    let in_memory = runner(Mpi::Mpich, Medium::SharedMemory, &[], 0);
    let remote = |name: &str, mpi: Mpi, Runner { environment, .. }: Runner| {
        trial(format!("conformance::{name}"), move |_| {
            let mut command = Command::new("timeout");
            command.args(["120", &mpi.launcher(), "-n", "1"]).arg(std::env::current_exe()?).envs(environment);
            succeed(
                command.args([IN_JOB, ":", "-n", "2", OUTBOARD, "serve"]).env("OUTBOARD_CPU_DEVICES", "2"),
            )
            .map(drop)
        })
    };
    Ok(vec![
        trial("conformance::cpu".into(), |_| conform(&CpuBackend::new(2, None))),
        remote("openmpi", Mpi::Open, runner(Mpi::Open, Medium::Loopback, &[], 0)),
        remote("mpich", Mpi::Mpich, in_memory.clone()),
        remote("cuda", Mpi::Mpich, in_memory.clone().with("LD_LIBRARY_PATH", cuda::test_driver()?)),
        remote("hsa", Mpi::Mpich, in_memory.with("LD_LIBRARY_PATH", hsa::test_driver()?)),
    ])
}
