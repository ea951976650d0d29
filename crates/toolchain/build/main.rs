//! Compiles the device library to LLVM IR for each kind of device.
//!
//! Stable Rust cannot build for a GPU without parts that a plain installation lacks. But the library
//! uses nothing of the host except 64-bit pointers, so it is compiled for the host, unoptimised, and
//! its IR is then given to the device.

mod retarget;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use retarget::Device;

const DEVICES: [Device; 3] = [
    Device { name: "cpu", glue: "", gpu: None },
    Device {
        name: "nvptx",
        glue: concat!(include_str!("nvptx.ll"), include_str!("gpu.ll")),
        gpu: Some(retarget::Gpu { atomic_scope: "device", drops_orderings: true, stack_space: None }),
    },
    Device {
        name: "amdgpu",
        glue: concat!(include_str!("amdgpu.ll"), include_str!("gpu.ll")),
        gpu: Some(retarget::Gpu { atomic_scope: "agent", drops_orderings: false, stack_space: Some(5) }),
    },
];

fn main() {
    let library = Path::new(env!("CARGO_MANIFEST_DIR")).join("../devlib");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for device in &DEVICES {
        let host_ir = out.join(format!("{}.host.ll", device.name));
        let status = Command::new(env::var_os("RUSTC").expect("cargo sets it"))
            .args([
                "src/lib.rs",
                "--edition=2024",
                "--crate-type=lib",
                "--crate-name=devlib",
                "--emit=llvm-ir",
            ])
            .args(["--cfg=device", &format!("--cfg=device=\"{}\"", device.name)])
            // LLVM's passes must wait until the barriers are marked, or they would be moved and copied.
            .args(["-Copt-level=3", "-Cno-prepopulate-passes", "-Ccodegen-units=1", "-Cpanic=abort", "-o"])
            .arg(&host_ir)
            .current_dir(&library)
            .status()
            .expect("rustc runs");
        assert!(status.success(), "the device library did not build for {}", device.name);
        let ir = device.retarget(&fs::read_to_string(host_ir).expect("rustc wrote it"));
        if device.gpu.is_none() {
            let loops = retarget::exporting_only(&ir, "_static_loop_");
            fs::write(out.join("cpu_loops.ll"), loops).expect("OUT_DIR is writable");
        }
        fs::write(out.join(format!("{}.ll", device.name)), ir).expect("OUT_DIR is writable");
    }
    println!("cargo::rerun-if-changed={}", library.join("src").display());
}
