//! What the back end says when it cannot work.

use std::process::Command;

use crate::*;

#[test]
fn the_real_runtime_without_a_gpu_gives_a_line_and_leaves_the_cpu() {
    let real = [("ROCR_VISIBLE_DEVICES", ""), ("LD_LIBRARY_PATH", "")];
    let (passed, listed) = outboard(&["devices"], &real);
    let line = listed.lines().find(|line| line.starts_with("Unavailable: hsa: ROCm's HSA runtime"));
    assert!(
        passed && line.is_some_and(|line| line.contains("/dev/kfd")) && listed.contains("CPU-0"),
        "{listed}"
    );

    let program = NamedTempFile::new().unwrap().into_temp_path();
    let compiler = Compiler::with_devlib(OUTBOARD.as_ref(), CACHE.as_ref(), &["gfx90a", "cpu"]).unwrap();
    succeed(compiler.command(&workspace().join("examples/heat.c")).args(["-O2", "-lm", "-o"]).arg(&program))
        .unwrap();
    let (passed, said) = outcome(&mut Command::new(&program), &real);
    assert!(passed && !said.contains("outboard:"), "{said}");
}

#[test]
fn the_runtime_is_opened_only_for_an_amd_image() {
    let program = NamedTempFile::new().unwrap().into_temp_path();
    succeed(
        Compiler::cpu22()
            .command(&workspace().join("examples/heat.c"))
            .args(["-O2", "-lm", "-o"])
            .arg(&program),
    )
    .unwrap();
    let (passed, said) = outboard(&["run", text(&program)], &[("LD_DEBUG", "files")]);
    assert!(passed && said.contains("libomptarget") && !said.contains("libhsa"));
}

#[test]
fn each_reason_for_having_no_gpu_has_its_message() {
    let no_runtime = tempfile::tempdir().unwrap();
    std::fs::write(no_runtime.path().join("libhsa-runtime64.so.1"), "").unwrap();
    let (_, listed) = outboard(&["devices"], &[("LD_LIBRARY_PATH", text(no_runtime.path()))]);
    assert!(listed.contains("Unavailable: hsa: ROCm's HSA runtime is not installed"), "{listed}");

    let small = "tests/cases/runtime/delete_clears_count.c";
    let old = build(small, &["gfx90a"], &["-mcode-object-version=4"]);
    let paging = build(small, &["gfx90a:xnack+"], &[]);
    let shared = build("tests/cases/hsa/shared_memory_needs_no_copy.c", &["gfx90a"], &[]);
    assert!(run(&paging, "", &[("HSA_XNACK", "1")]).0);
    for (program, setting, expected) in [
        (&**REGIONS, ("ROCR_VISIBLE_DEVICES", ""), "finds no GPU"),
        (&**REGIONS, ("FAKE_HSA_PROCESSOR", "gfx942"), "an image for AMD gfx90a GPUs"),
        (&**REGIONS, ("FAKE_HSA_MEMORY", "32K"), "out of memory"),
        (&**REGIONS, ("FAKE_HSA_BAD_COPY", "9"), "a copy failed on the GPU"),
        (&*old, ("HSA_XNACK", "0"), "version 4\n  Build it with -mcode-object-version=5 or 6"),
        (&*paging, ("HSA_XNACK", "0"), "found Simulated GPU gfx90a (gfx90a:sramecc+:xnack-)"),
        (&*shared, ("HSA_XNACK", "0"), "unified shared memory only with HSA_XNACK=1"),
    ] {
        let (passed, said) = run(program, "hsa", &[setting]);
        assert!(!passed && said.contains(expected), "{setting:?}: {said}");
    }
}
