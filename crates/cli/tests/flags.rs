//! `outboard flags`, as a user types it, and what the device library costs beside LLVM's.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use outboard_testkit::cuda::{self, Release, Toolkit};
use outboard_testkit::{Compiler, succeed, workspace};
use tempfile::TempDir;

const OUTBOARD: &str = env!("CARGO_BIN_EXE_outboard");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

fn toolkit() -> PathBuf {
    Toolkit::provision(Release::Cuda13).unwrap().cuda_path().into()
}

/// A shell in a folder of its own, with `$outboard` and `$cases` set.
fn shell(folder: &TempDir, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).env("outboard", OUTBOARD);
    command.env("cases", workspace().join("tests/cases")).env("XDG_CACHE_HOME", CACHE);
    command.env("OMP_TARGET_OFFLOAD", "mandatory").env("LD_LIBRARY_PATH", cuda::test_driver().unwrap());
    command
}

fn said(command: &mut Command) -> String {
    let output = succeed(command).unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn one_set_of_flags_suits_both_compilers_whatever_the_cache_is_called() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("count.c"),
        "#include <omp.h>\nint main() {\n#pragma omp target\n;\nreturn omp_get_num_devices() != 7; }",
    )
    .unwrap();
    let script = r#"
        flang-22 -Werror $($outboard flags) "$cases/fortran/allocatable.f90" && ./a.out
        clang-22 -Werror $($outboard flags) -c count.c && clang-22 -Werror $($outboard flags) count.o
        OUTBOARD_CPU_DEVICES=7 ./a.out
        ! $outboard flags --compiler clang"#;
    let cache = folder.path().join("my \"cache\", *");
    let text = said(shell(&folder, script).env("XDG_CACHE_HOME", cache).env("TMPDIR", folder.path()));
    assert!(text.starts_with("outboard: error: a shell would split"), "{text}");
}

#[test]
fn a_missing_part_is_named_with_the_way_to_get_it() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, cause) in [
        ("--arch sm_90 --cuda-path .", "has no bin/ptxas\n  Install the CUDA toolkit"),
        ("--arch gfx90a --rocm-path .", "device libraries for gfx90a were not found"),
        ("--clang clang-19", "is not clang 22 or later"),
        ("--arch h100", "such as sm_90"),
    ] {
        let text = said(&mut shell(&folder, &format!("! $outboard flags {arguments}")));
        assert!(text.contains(cause), "{text}");
    }
    let text = said(&mut shell(&folder, "! PATH=/nowhere $outboard flags"));
    assert!(text.contains("apt-get install clang-22"), "{text}");
}

#[test]
fn several_files_and_a_static_library_build_for_three_devices_unoptimised() {
    let folder = tempfile::tempdir().unwrap();
    let library = "
        #include <math.h>
        int scale = 3;
        double scaled(double x) { return scale * pow(x, 2); }
        #pragma omp declare target(scale)
        #pragma omp declare target enter(scaled) indirect
        void spread(double *all, double (*each)(double)) {
        #pragma omp parallel for
          for (int i = 0; i < 50; i++) all[i] = each(i);
        }
        #pragma omp declare target(spread)";
    let program = "
        #include <omp.h>
        #include <stdio.h>
        double scaled(double);
        void spread(double *, double (*)(double));
        int main(void) {
          for (int device = 0; device < omp_get_num_devices(); device++) {
            double sum = 0, (*each)(double) = scaled;
        #pragma omp target device(device) map(sum)
            {
              double all[50];
              spread(all, each);
              for (int i = 0; i < 50; i++) sum += all[i];
            }
            printf(\"%.0f \", sum);
          }
        }";
    fs::write(folder.path().join("library.c"), library).unwrap();
    fs::write(folder.path().join("program.c"), program).unwrap();
    let script = "
        flags=\"$($outboard flags --compiler clang --arch sm_90 --arch gfx942,cpu) -fopenmp-version=52 -g -w\"
        clang-22 $flags -c library.c && ar rc libspread.a library.o
        clang-22 $flags program.c -L. -lspread -lm 2>warnings
        llvm-objdump-22 --offloading a.out | grep -c ^arch && OUTBOARD_CPU_DEVICES=1 ./a.out";
    assert_eq!(said(shell(&folder, script).env("CUDA_PATH", toolkit())), "3\n121275 121275 ");
}

#[test]
fn flang_builds_for_gpus() {
    // flang cannot ask ptxas to keep the PTX that the test driver runs.
    let (folder, toolkit) = (tempfile::tempdir().unwrap(), toolkit());
    fs::create_dir(folder.path().join("bin")).unwrap();
    ["include", "nvvm", "bin/nvlink"]
        .iter()
        .for_each(|part| symlink(toolkit.join(part), folder.path().join(part)).unwrap());
    let ptxas = folder.path().join("bin/ptxas");
    fs::write(&ptxas, "#!/bin/sh\nexec \"$toolkit/bin/ptxas\" -lineinfo \"$@\"\n").unwrap();
    fs::set_permissions(&ptxas, fs::Permissions::from_mode(0o755)).unwrap();
    let script = r#"
        export PATH="$PWD/bin:$PATH" CUDA_PATH="$PWD"
        flang-22 -O2 $($outboard flags --arch sm_90 --arch gfx90a) "$cases/fortran/collapse_reduction.f90"
        LIBOMPTARGET_INFO=16 ./a.out"#;
    assert_eq!(said(shell(&folder, script).env("toolkit", toolkit)).matches("Launching kernel").count(), 3);
}

/// For each kernel of `bench/kernels.c`: its registers, stack, shared memory and instructions.
fn costs(compiler: &Compiler, extra: &[&str]) -> [[u64; 4]; 3] {
    let folder = tempfile::tempdir().unwrap();
    let mut build = compiler.command(&workspace().join("bench/kernels.c"));
    let account = said(build.args(["-O2", "-v"]).args(extra).current_dir(&folder));
    let number_before = |text: &str, label: &str| -> u64 {
        text.split_once(label).unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
    };
    ["kernel_triad", "kernel_reduction", "kernel_generic"].map(|kernel| {
        // The linker's figures are the assembler's, with those of the functions that the kernel calls.
        let mut lines =
            account.lines().skip_while(|line| !(line.starts_with("nvlink info") && line.contains(kernel)));
        let used = lines.nth(1).unwrap();
        let script = format!(
            "WORKLOAD_DIVISOR=25 FAKE_CUDA_REPORT={kernel} $outboard run ./a.out {kernel}; cat {kernel}"
        );
        let report = said(&mut shell(&folder, &script));
        let count = report.split_once("instructions").unwrap().1[1..].split_whitespace().next().unwrap();
        let [registers, stack, shared] =
            [" registers", " stack", " bytes smem"].map(|label| number_before(used, label));
        [registers, stack, shared, count.parse().unwrap()]
    })
}

#[test]
fn kernels_cost_no_more_than_with_llvms_library() {
    let ours = costs(&Compiler::with_devlib(Path::new(OUTBOARD), Path::new(CACHE), &["sm_90"]).unwrap(), &[]);
    println!("Outboard: {ours:?}");
    for extra in [&[][..], &["-foffload-lto"]] {
        let theirs = costs(&Compiler::nvidia(Release::Cuda13, &[90]).unwrap(), extra);
        println!("LLVM 19 {extra:?}: {theirs:?}");
        assert!(ours.as_flattened().iter().zip(theirs.as_flattened()).all(|(ours, theirs)| ours <= theirs));
    }
}
