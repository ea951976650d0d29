//! Device images, through every reader that a back end has, and on to the packet that a kernel's metadata shapes.

#![no_main]

use outboard_device::hsa::kernel::Entry;
use outboard_device::hsa::metadata;
use outboard_device::image::{self, Target};
use outboard_device::{DeviceInfo, Launch, cpu, cuda};

fn launch(entry: &Entry) {
    let gpu = DeviceInfo {
        compute_units: 104,
        thread_limit: 1024,
        shared_bytes_per_team: 64 << 10,
        ..<_>::default()
    };
    let kernel = entry.info(&gpu);
    assert!(entry.resident_teams(&gpu, 4, kernel.thread_limit, kernel.shared_limit) > 0);
    let bytes = entry.metadata.explicit().map(|argument| argument.offset + argument.bytes).max();
    let words = vec![u64::MAX; bytes.unwrap_or(0).div_ceil(size_of::<u64>())];
    let launch = Launch { kernel, words, teams: [3, 2, 1], threads: [1; 3], ..Launch::default() };
    if entry.packet(&launch, 16 << 10).is_ok() {
        entry.write_arguments(&launch, &mut vec![0; entry.metadata.argument_bytes]);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let target = Target::of(bytes);
    assert!(!target.to_string().is_empty());
    image::clang_version(bytes);
    match target {
        Target::HostCpu => {
            let mut image = bytes.to_vec();
            let _ = cpu::rebind::imports(&mut image, |name| Some(name.count_bytes()));
        }
        Target::Nvidia { .. } => {
            cuda::uses_driver_heap(bytes);
            cuda::constructors::List::both_in(bytes);
        }
        Target::Amd(target) => {
            target.rank("gfx90a:sramecc+:xnack-");
            metadata::kernels(bytes).into_iter().flatten().for_each(|kernel| launch(&Entry::new(kernel)));
        }
        _ => {}
    }
});
