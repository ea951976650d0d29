//! The driver's rules, through the C API. Each is a `RULE` in `programs`.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use outboard_testkit::{hsa, succeed};

fn check_rules(file: &str) {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    let (folder, driver) = (tempfile::tempdir().unwrap(), hsa::test_driver().unwrap());
    for (source, flags) in [
        ("kernels.c", "--target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -O1 -o kernels.so"),
        (
            "kernels.c",
            "--target=nvptx64-nvidia-cuda -march=sm_90 --cuda-feature=+ptx80 -nogpulib -O1 -S -o kernels.ptx",
        ),
        (file, "-rdynamic -lhsa-runtime64 -o rules"),
    ] {
        let mut compile = Command::new("clang-22");
        succeed(
            compile
                .arg("-L")
                .arg(&driver)
                .arg(sources.join(source))
                .args(flags.split(' '))
                .current_dir(&folder),
        )
        .unwrap();
    }
    let text = std::fs::read_to_string(sources.join(file)).unwrap();
    let headings: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("RULE(")).collect();
    assert!(!headings.is_empty());
    for (heading, seed) in headings.iter().flat_map(|heading| ["1", "2", "3"].map(|seed| (heading, seed))) {
        let [name, settings, _, message, ..] = heading.split('"').collect::<Vec<_>>()[..] else {
            panic!("{heading}")
        };
        let mut command = Command::new(folder.path().join("rules"));
        command
            .arg(name.trim_end_matches([',', ' ']))
            .current_dir(&folder)
            .env_clear()
            .env("LD_LIBRARY_PATH", &driver);
        // Rules look at what has not happened yet, however slow the machine is.
        command.envs([
            ("FAKE_HSA_PATIENCE_MS", "3600000"),
            ("FAKE_HSA_TWIN", "kernels.ptx"),
            ("FAKE_HSA_SEED", seed),
        ]);
        let output = command.envs(settings.split_once('=')).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_right = match message.strip_prefix('!') {
            Some(message) => output.status.signal() == Some(libc::SIGABRT) && said.contains(message),
            None => {
                output.status.success() && said.contains(message) && said.is_empty() == message.is_empty()
            }
        };
        assert!(is_right, "{name}seed {seed}: {}\n{said}", output.status);
    }
}

#[test]
fn packets() {
    check_rules("packets.c");
}

#[test]
fn copies() {
    check_rules("copies.c");
}
