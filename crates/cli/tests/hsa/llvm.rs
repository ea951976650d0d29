//! LLVM 22's runtime was written against the real HSA runtime, so it checks the driver, and we are held to it.

use std::path::Path;
use std::process::Command;

use outboard_testkit::Compiler;

use crate::*;

fn on_llvm(program: &Path, argument: Option<&str>, settings: Settings) -> (bool, String) {
    let path = std::env::join_paths([&**DRIVER, Path::new("/usr/lib/llvm-22/lib")]).unwrap();
    outcome(Command::new(program).args(argument).env("LD_LIBRARY_PATH", path), settings)
}

#[test]
fn llvm_s_runtime_computes_real_answers() {
    let cases = [
        "gpu/reductions_run_side_by_side",
        "runtime/memcpy_between_devices",
        "runtime/nowait_chain_keeps_order",
    ];
    for (case, seed) in cases.into_iter().zip(["1", "2", "3"]) {
        let program = build(&format!("tests/cases/{case}.c"), &["gfx90a"], &["-fopenmp-version=52"]);
        let settings = [("FAKE_HSA_SEED", seed), ("FAKE_HSA_GPUS", "2"), ("FAKE_HSA_QUIET", "0")];
        assert_eq!(on_llvm(&program, None, &settings), (true, String::new()), "{case}");
    }
}

#[test]
fn packets_and_arguments_agree_with_llvm_s() {
    for flags in [["-O0", "-mcode-object-version=5"], ["-O2", "-mcode-object-version=6"]] {
        let program = build("crates/cli/tests/programs/packets.cpp", &["gfx90a"], &flags);
        let [theirs, ours] = [
            written("FAKE_HSA_LOG", |log| on_llvm(&program, None, &[log])),
            written("FAKE_HSA_LOG", |log| outboard(&["run", text(&program)], &[log])),
        ]
        .map(|log| {
            log.lines()
                .filter_map(|line| Some(line.split_once("# dispatch ")?.1.to_owned()))
                .collect::<Vec<_>>()
        });
        assert_eq!(ours, theirs);
        assert_eq!(ours.len(), 6);
        assert!(ours[3].contains("setup=3") && ours[4].contains("private=16384"), "{ours:#?}");
    }
}

#[test]
fn workloads_make_fewer_calls_than_on_llvm() {
    let counting = ["-Domp_get_wtime=calls_as_time", "crates/cli/tests/programs/calls_as_time.c"];
    let [overhead, shapes] =
        ["bench/overhead.c", "bench/shapes.c"].map(|source| build(source, &["gfx90a"], &counting));
    for (program, workload, divisor, factor) in [
        (&overhead, "launch_empty", "1000", 1.0),
        (&overhead, "launch_present", "1000", 1.0),
        (&overhead, "launch_firstprivate", "1000", 1.0),
        (&overhead, "launch_teams", "200", 1.0),
        (&overhead, "update_small", "1000", 1.0),
        (&shapes, "map_rewritten_64m", "5", 1.0),
        (&overhead, "launch_small_maps", "1000", 2.0),
        (&shapes, "teams_reduction", "500", 2.0),
        (&shapes, "update_columns", "50", 20.0),
    ] {
        let settings = [("WORKLOAD_DIVISOR", divisor)];
        let [theirs, ours] = [on_llvm(program, Some(workload), &settings), run(program, workload, &settings)]
            .map(|(_, said)| {
                said.strip_prefix(workload).and_then(|calls| calls.trim().parse::<f64>().ok()).expect(&said)
            });
        assert!(ours > 0.0 && ours * factor <= theirs, "{workload}: {ours} calls, against {theirs}");
    }
    let (_, said) = on_llvm(&REGIONS, Some("hsa"), &[]);
    assert!(
        said.rsplit_once("mapper ").is_some_and(|(_, calls)| calls.trim().parse::<u32>().unwrap() > 20 * 8),
        "{said}"
    );
}

#[test]
fn llvm_19_s_device_library_gets_its_heap() {
    let program = NamedTempFile::new().unwrap().into_temp_path();
    let source = workspace().join("crates/cli/tests/programs/device_heap.c");
    succeed(Compiler::amd19(&["gfx90a"]).unwrap().command(&source).args(["-O2", "-o"]).arg(&program))
        .unwrap();
    assert_eq!(run(&program, "", &[("LIBOMPTARGET_HEAP_SIZE", "3M")]), (true, "3145728\n".into()));
    let (passed, said) = run(&program, "", &[("FAKE_HSA_MEMORY", "64M")]);
    assert!(
        !passed && said.contains("out of memory for its heap") && said.contains("LIBOMPTARGET_HEAP_SIZE"),
        "{said}"
    );
}
