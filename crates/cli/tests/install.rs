//! `outboard install`, and what it gives a user's build.

use std::process::Command;

use outboard_testkit::{succeed, workspace};
use tempfile::TempDir;

const ON_OUTBOARD: &str = concat!(env!("CARGO_PKG_VERSION"), " 0\n");

/// An installation that has been moved to `prefix`.
fn installed() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        succeed(Command::new(env!("CARGO_BIN_EXE_outboard")).args(["install", "first"]).current_dir(&folder))
            .unwrap();
    }
    std::fs::rename(folder.path().join("first"), folder.path().join("prefix")).unwrap();
    folder
}

fn shell(folder: &TempDir, script: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-ec", script]).env("PROJECT", workspace().join("crates/cli/tests/programs/cmake"));
    command.env("XDG_CACHE_HOME", folder.path().join("cache")).env("OMP_TARGET_OFFLOAD", "mandatory");
    String::from_utf8(succeed(command.current_dir(folder)).unwrap().stdout).unwrap()
}

#[test]
fn it_builds_and_runs_programs_with_no_home() {
    let script = r#"clang-22 -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu -Iprefix/include "$PROJECT/main.c"
        ./a.out
        XDG_CACHE_HOME=/dev/null/none prefix/bin/outboard run ./a.out
        export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
        clang-22 -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu "$PROJECT/main.c" $(pkgconf --cflags --libs outboard)
        ./a.out
        export HOME=/dev/null/none XDG_CACHE_HOME= TMPDIR=$PWD
        flang-22 $(prefix/bin/outboard flags) "$PROJECT/main.f90"
        rm -r outboard-*
        ./a.out"#;
    assert_eq!(shell(&installed(), script), format!("LLVM 0\n{ON_OUTBOARD}{ON_OUTBOARD}385\n"));
}

#[test]
fn cmake_builds_c_and_fortran_with_it() {
    let script = r#"CC=clang-22 FC=flang-22 cmake -S "$PROJECT" -B build -DCMAKE_PREFIX_PATH="$PWD/prefix" >&2
        cmake --build build >&2
        rm -r cache
        build/in_c
        build/in_fortran"#;
    assert_eq!(shell(&installed(), script), format!("{ON_OUTBOARD}385\n"));
}

#[test]
fn it_has_completions_and_a_page_for_each_command() {
    let script = "source prefix/share/bash-completion/completions/outboard
        COMP_WORDS=(outboard prof) COMP_CWORD=1; _outboard outboard prof outboard; echo $COMPREPLY
        grep -c 'self.*contained' prefix/share/man/man1/outboard-profile.1";
    assert_eq!(shell(&installed(), script), "profile\n1\n");
}
