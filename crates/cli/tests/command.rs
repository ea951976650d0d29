//! The `outboard` command, as a user runs it.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use outboard_testkit::{Compiler, succeed};

fn outboard(cache: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outboard"));
    command.args(arguments).env("XDG_CACHE_HOME", cache).current_dir(cache);
    command
}

fn text(output: Output) -> String {
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn build(folder: &Path, source: &str, flags: &[&str]) {
    std::fs::write(folder.join("p.c"), source).unwrap();
    succeed(Compiler::cpu22().command(Path::new("p.c")).args(flags).args(["-o", "p"]).current_dir(folder))
        .unwrap();
}

#[test]
fn run_passes_on_arguments_status_and_signals() {
    let cache = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| outboard(cache.path(), arguments).output().unwrap();
    assert_eq!(text(run(&["run", "--", "printf", "%s|", "--help", "a b", "--", ""])), "--help|a b|--||");
    assert_eq!(text(run(&["run", "printf", "%s|", "--help", "-V"])), "--help|-V|");
    assert_eq!(run(&["run", "--", "sh", "-c", "exit 42"]).status.code(), Some(42));
    assert_eq!(run(&["run", "--", "sh", "-c", "kill -TERM $$"]).status.signal(), Some(15));
    let missing = run(&["run", "--", "./absent"]);
    assert_eq!(missing.status.code(), Some(127));
    assert!(text(missing).contains("cannot run ./absent"));
}

#[test]
fn a_watched_program_gets_its_signals_and_keeps_those_that_are_ignored() {
    let cache = tempfile::tempdir().unwrap();
    let script = r#"trap '' HUP
        exec "$0" profile sh -c 'kill -HUP $$ $PPID; trap "exit 7" USR1; kill -USR1 $PPID; for _ in $(seq 600); do sleep .1; done'"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_outboard")]).env("XDG_CACHE_HOME", cache.path());
    assert_eq!(shell.status().unwrap().code(), Some(7));
}

#[test]
fn without_a_cache_that_the_loader_can_search_a_private_folder_serves() {
    let scratch = tempfile::tempdir().unwrap();
    let libdir = |cache: &Path, temporary: &Path| {
        outboard(scratch.path(), &["libdir"])
            .env("XDG_CACHE_HOME", cache)
            .env("TMPDIR", temporary)
            .output()
            .unwrap()
    };
    for cache in ["/dev/null/none", "a:b", "a;b", "$LIB"] {
        let said = text(libdir(&scratch.path().join(cache), scratch.path()));
        let folder = Path::new(said.lines().next().unwrap());
        assert!(folder.join("libomptarget.so").is_file() && said.contains("may not last"), "{said}");
        assert_eq!(folder.ancestors().nth(3), Some(scratch.path()));
    }
    let refused = libdir("/dev/null/none".as_ref(), "/dev/null/none".as_ref());
    assert!(!refused.status.success() && text(refused).contains("set XDG_CACHE_HOME"));
}

#[test]
fn many_ranks_get_one_file_from_a_cold_cache_and_a_damaged_folder_is_mended() {
    let cache = tempfile::tempdir().unwrap();
    let script = r#"stat --printf '%i ' "${LD_LIBRARY_PATH%%:*}/libomptarget.so""#;
    let start =
        |()| outboard(cache.path(), &["run", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let inodes = [(); 64].map(start).map(|rank| text(rank.wait_with_output().unwrap()));
    assert!(!inodes[0].is_empty() && inodes.iter().all(|inode| *inode == inodes[0]), "{inodes:?}");
    let libdir = || text(succeed(&mut outboard(cache.path(), &["libdir"])).unwrap());
    let folder = PathBuf::from(libdir().trim_end());
    std::fs::remove_file(folder.join("libomptarget.so.21.1")).unwrap();
    libdir();
    assert_eq!([&folder, &folder.join("..")].map(|folder| folder.read_dir().unwrap().count()), [7, 1]);
    for version in 19..=23 {
        assert!(
            std::fs::read(folder.join(format!("libomptarget.so.{version}.1")))
                .unwrap()
                .starts_with(b"\x7fELF")
        );
    }
}

#[test]
fn the_library_exports_what_llvm_s_does_or_the_manual_says_why_not() {
    let cache = tempfile::tempdir().unwrap();
    let ours = text(succeed(&mut outboard(cache.path(), &["libdir"])).unwrap()).trim_end().to_owned()
        + "/libomptarget.so";
    let exports = |library: &str| -> Vec<String> {
        let listed = text(succeed(Command::new("nm").args(["-D", "--defined-only", "-j", library])).unwrap());
        listed.lines().map(|name| name.split('@').next().unwrap().to_owned()).collect()
    };
    let (own, manual) = (exports(&ours), include_str!("../../../docs/compatibility.md"));
    let missing =
        exports("/usr/lib/llvm-22/lib/libomptarget.so").into_iter().filter(|name| !own.contains(name));
    assert_eq!(missing.filter(|name| !manual.contains(&format!("`{name}`"))).collect::<Vec<_>>(), [""; 0]);
    let dynamic = text(succeed(Command::new("readelf").args(["-d", &ours])).unwrap());
    for needed in dynamic.lines().filter(|line| line.contains("NEEDED")) {
        assert!(
            ["[libc.so", "[libgcc_s.so", "[ld-linux"].iter().any(|name| needed.contains(name)),
            "{needed}"
        );
    }
}

#[test]
fn devices_agrees_with_what_a_program_sees() {
    let cache = tempfile::tempdir().unwrap();
    let program = "int omp_get_num_devices(void), __tgt_print_device_info(int);
        int main(void) {
        #pragma omp parallel
        #pragma omp target
          {}
          for (int i = 0; i < omp_get_num_devices(); i++) __tgt_print_device_info(i);
        }";
    build(cache.path(), program, &[]);
    let said = |count, arguments: &[&str]| {
        text(
            succeed(
                outboard(cache.path(), arguments)
                    .env("OUTBOARD_CPU_DEVICES", count)
                    .env("OMP_PROC_BIND", "true"),
            )
            .unwrap(),
        )
    };
    let printed = said("2", &["run", "./p"]);
    assert!(printed.contains("Device 1: ") && said("2", &["devices"]).contains(&printed));
    assert!(said("0", &["devices"]).contains("Unavailable: cpu: the number of CPU devices is set to 0"));
    let json: serde_json::Value = serde_json::from_str(&said(" 3 ", &["devices", "--json"])).unwrap();
    assert_eq!(json["devices"][2]["uid"], "CPU-2");
    assert_eq!(
        json["devices"][2]["compute_units"].to_string(),
        text(succeed(&mut Command::new("nproc")).unwrap()).trim()
    );
}

#[test]
fn a_program_whose_rpath_names_llvm_s_folder_still_runs_on_outboard_and_leaves_no_file() {
    let (cache, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let program = "int omp_get_device_num(void);
        int main(void) {
          int number;
        #pragma omp target map(from : number) device(2)
          number = omp_get_device_num();
          return number;
        }";
    build(cache.path(), program, &["-Wl,--disable-new-dtags,-rpath,/usr/lib/llvm-22/lib"]);
    let output = outboard(cache.path(), &["run", "./p"]).env("TMPDIR", scratch.path()).output().unwrap();
    assert_eq!((output.status.code(), text(output)), (Some(2), String::new()));
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
