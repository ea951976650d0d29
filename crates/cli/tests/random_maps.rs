//! Random, valid mapping programs, compiled by clang and held against the model of the specification.

#[path = "../../runtime/tests/rules/model.rs"]
mod model;

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use model::{Clause, Model, SIZE, Step, VARIABLES};
use outboard_runtime::MapFlags as F;
use outboard_testkit::{Compiler, succeed, workspace};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

const STEPS: usize = 30;
/// In one file. clang's time grows with the square of this.
const PROGRAMS: usize = 50;

/// The two things that LLVM 22's runtime gets wrong, each of which a program may use or leave out.
#[derive(Clone, Copy, Debug)]
struct Uses {
    data_listed_twice: bool,
    strides_with_offsets: bool,
}

const EVERYTHING: Uses = Uses { data_listed_twice: true, strides_with_offsets: true };

fn map_clauses(clauses: &[Clause], otherwise: &str) -> String {
    let listed = clauses.iter().flat_map(|clause| clause.types.iter().map(move |listed| (clause, *listed)));
    let texts = listed.map(|(Clause { variable, bytes, .. }, listed)| {
        let modifiers = [(F::ALWAYS, "always, "), (F::PRESENT, "present, "), (F::HOLD, "ompx_hold, ")];
        let kinds = [
            (F::TO | F::FROM, "tofrom"),
            (F::TO, "to"),
            (F::FROM, "from"),
            (F::DELETE, "delete"),
            (F::empty(), otherwise),
        ];
        let words = |(flags, word): (F, &str)| listed.contains(flags).then(|| word.to_owned());
        let (modifiers, kind) = (
            String::from_iter(modifiers.into_iter().filter_map(words)),
            kinds.into_iter().find_map(words).unwrap(),
        );
        format!(" map({modifiers}{kind}: v{variable}[{}:{}])", bytes.start % SIZE, bytes.len())
    });
    texts.collect()
}

/// Takes the step in the model and gives its C text, or nothing if OpenMP does not allow it here.
fn translate(mut step: Step, model: &mut Model, uses: Uses) -> Option<String> {
    let is_region = matches!(step, Step::Kernel(..));
    if let Step::Enter(clauses) | Step::Exit(clauses) | Step::Kernel(clauses, _) = &mut step {
        clauses.first()?;
        for clause in clauses {
            // Compilers differ in what they map of a pointer, and only a region can hold its data.
            clause.through_pointer = false;
            clause.types.truncate(if uses.data_listed_twice { usize::MAX } else { 1 });
            clause.types.iter_mut().filter(|_| !is_region).for_each(|listed| listed.remove(F::HOLD));
        }
    }
    Some(match step {
        Step::Enter(clauses) => model
            .enter(&clauses)
            .map(|()| format!("#pragma omp target enter data{}", map_clauses(&clauses, "alloc")))
            .ok()?,
        Step::Exit(clauses) => model
            .exit(&clauses)
            .map(|()| format!("#pragma omp target exit data{}", map_clauses(&clauses, "release")))
            .ok()?,
        Step::Kernel(clauses, times) => {
            (0..times).try_for_each(|_| model.kernel(&clauses)).ok()?;
            let flips = clauses
                .iter()
                .map(|clause| format!("v{}[{}] ^= 255; ", clause.variable, (clause.bytes.end - 1) % SIZE));
            format!(
                "for (int i = 0; i < {times}; i++)\n#pragma omp target{}\n{{ {}}}",
                map_clauses(&clauses, "alloc"),
                String::from_iter(flips)
            )
        }
        Step::Update(bytes, way, is_strided) => {
            let is_strided = is_strided && (uses.strides_with_offsets || bytes.start % SIZE == 0);
            let (variable, stride) = (bytes.start / SIZE, if is_strided { 3 } else { 1 });
            let bytes = bytes.start..bytes.end.min((variable + 1) * SIZE);
            model.holder(&bytes).ok()?;
            model.copy(bytes.clone().step_by(stride), way);
            let (way, step) = (if way == F::TO { "to" } else { "from" }, if is_strided { ":3" } else { "" });
            format!(
                "#pragma omp target update {way}(v{variable}[{}:{}{step}])",
                bytes.start % SIZE,
                bytes.len().div_ceil(stride)
            )
        }
        Step::HostWrite(byte, value) => {
            model.host[byte] = Some(value);
            format!("v{}[{}] = {value};", byte / SIZE, byte % SIZE)
        }
    })
}

fn source(runner: &mut TestRunner, uses: Uses) -> String {
    let mut text = String::from("#include \"random_maps.h\"\n");
    for program in 0..PROGRAMS {
        let mut model = Model::new(vec![Some(0); VARIABLES * SIZE]);
        writeln!(text, "static void p{program}(void) {{").unwrap();
        for step in prop::collection::vec(model::step(), STEPS).new_tree(runner).unwrap().current() {
            let mut next = model.clone();
            let Some(code) = translate(step, &mut next, uses) else { continue };
            model = next;
            let hex = |byte: &Option<u8>| byte.map_or("??".into(), |byte| format!("{byte:02x}"));
            let device = model
                .device
                .iter()
                .enumerate()
                .map(|(at, byte)| model.find(at).map_or("--".into(), |_| hex(byte)));
            let (host, device) = (String::from_iter(model.host.iter().map(hex)), String::from_iter(device));
            writeln!(
                text,
                "{code}\nexpect({:?}, {host:?}, {device:?});",
                format!("p{program}: {}", code.replace('\n', " "))
            )
            .unwrap();
        }
        text += "}\n";
    }
    let names: String = (0..PROGRAMS).map(|program| format!("p{program}, ")).collect();
    text + &format!("int main(void) {{ return run_all((void (*const[])(void)){{{names}0}}); }}\n")
}

fn build(runner: &mut TestRunner, uses: Uses, folder: &Path) {
    std::fs::write(folder.join("maps.c"), source(runner, uses)).unwrap();
    let mut clang = Compiler::cpu22().command(Path::new("maps.c"));
    clang
        .args(["-w", "-g", "-fopenmp-version=52", "-o", "maps", "-I"])
        .arg(workspace().join("crates/cli/tests/programs"));
    succeed(clang.current_dir(folder)).unwrap();
}

fn run_on_outboard(folder: &Path) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outboard"));
    command
        .args(["run", "./maps"])
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("OMP_TARGET_OFFLOAD", "mandatory");
    succeed(command.current_dir(folder)).unwrap();
}

#[test]
fn compiled_programs_agree_with_the_model() {
    let folder = tempfile::tempdir().unwrap();
    build(&mut TestRunner::deterministic(), EVERYTHING, folder.path());
    run_on_outboard(folder.path());
}

#[test]
#[ignore = "takes half a minute, and prints how often LLVM's runtime departs from the model"]
fn llvm_departs_from_the_model_in_two_ways() {
    const FILES: usize = 6;
    let (folder, mut runner) = (tempfile::tempdir().unwrap(), TestRunner::deterministic());
    for (data_listed_twice, strides_with_offsets) in [(false, false), (true, false), (false, true)] {
        let (uses, mut departures) = (Uses { data_listed_twice, strides_with_offsets }, String::new());
        for _ in 0..FILES {
            build(&mut runner, uses, folder.path());
            run_on_outboard(folder.path());
            let on_llvm =
                Command::new("./maps").env("OMP_TARGET_OFFLOAD", "mandatory").current_dir(&folder).output();
            departures += &String::from_utf8(on_llvm.unwrap().stdout).unwrap();
        }
        println!("{uses:?}: {} of {} programs", departures.lines().count(), FILES * PROGRAMS);
        assert_eq!(departures.is_empty(), !data_listed_twice && !strides_with_offsets, "{departures}");
    }
}
