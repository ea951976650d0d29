//! `outboard doctor`.

use std::path::Path;
use std::process::Command;

use outboard_testkit::{Compiler, cuda, succeed};

const PROGRAM: &str =
    "int global;\n#pragma omp declare target(global)\nint main(void) {\n#pragma omp target\nglobal++;\n}";

fn build(compiler: &Compiler, folder: &Path, source: &str, flags: &[&str]) {
    std::fs::write(folder.join("p.c"), source).unwrap();
    succeed(compiler.command(Path::new("p.c")).args(["-O1", "-o", "p"]).args(flags).current_dir(folder))
        .unwrap();
}

fn check(folder: &Path, name: &str, library_path: &Path, is_well: bool, phrases: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outboard"));
    command
        .args(["doctor", name])
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("LD_LIBRARY_PATH", library_path);
    let output = command.current_dir(folder).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.success() == is_well && phrases.iter().all(|phrase| said.contains(phrase)),
        "{phrases:?}\n{said}"
    );
}

#[test]
fn it_names_the_layout_the_devices_and_the_runtime() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    build(&Compiler::cpu22(), folder, PROGRAM, &["-Wl,--disable-new-dtags,-rpath,/usr/lib/llvm-22/lib"]);
    let runtimes = ["Started directly: LLVM's", "Under 'outboard run': Outboard"];
    check(folder, "p", folder, true, &runtimes);
    check(
        folder,
        "p",
        folder,
        true,
        &["clang 20 and later; kernels: 1, global variables: 1", "x86-64 CPUs", "device 0, 1, 2, 3"],
    );
    build(
        &Compiler::cpu19(folder).unwrap(),
        folder,
        &format!("#pragma omp requires unified_shared_memory\n{PROGRAM}"),
        &[],
    );
    check(
        folder,
        "./p",
        folder,
        true,
        &["Built by clang 19", "layout of clang 19; kernels: 1", "Requires unified shared memory"],
    );
}

#[test]
fn it_looks_into_libraries_and_says_why_nothing_would_run() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, driver) = (scratch.path(), cuda::test_driver().unwrap());
    build(&Compiler::nvidia(cuda::Release::Cuda13, &[80, 90]).unwrap(), folder, PROGRAM, &[]);
    check(
        folder,
        "p",
        &driver,
        true,
        &["sm_80 GPUs", "no device here would run it", "sm_90 GPUs", "runs on device 0"],
    );
    build(
        &Compiler::cpu22(),
        folder,
        &PROGRAM.replace("main", "work"),
        &["-shared", "-fPIC", "-o", "libwork.so"],
    );
    std::fs::write(folder.join("q.c"), "int work(void); int main(void) { return work(); }").unwrap();
    succeed(
        Command::new("clang-22")
            .args(["q.c", "-L.", "-lwork", "-Wl,--allow-shlib-undefined", "-o", "q"])
            .current_dir(folder),
    )
    .unwrap();
    check(folder, "q", folder, true, &["libwork.so\n", "runs on device 0"]);
    check(folder, "q", &driver, false, &["libwork.so is not found"]);
    build(&Compiler::nvidia(cuda::Release::Cuda13, &[80]).unwrap(), folder, PROGRAM, &[]);
    check(folder, "p", &driver, false, &["no device can run this program", "sm_90"]);
    check(folder, "true", folder, false, &["holds no device image"]);
    check(folder, "p.c", folder, false, &["not a whole 64-bit ELF file"]);
    check(folder, ".", folder, false, &["not a plain file"]);
    check(folder, "absent", folder, false, &["cannot examine absent: No such file"]);
}
