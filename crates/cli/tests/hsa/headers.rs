//! The back end's declarations, against ROCm's headers and LLVM's code objects.

use std::process::Command;

use outboard_device::hsa::api::{CONSTANTS, FUNCTIONS, NEWER_CONSTANTS, RESULTS, STRUCTURES};
use outboard_device::hsa::target::PROCESSORS;
use outboard_device::image::Target;
use outboard_testkit::succeed;

/// A folder with the headers of ROCm 6 or later, in place of the system's.
const NEWER_HEADERS: &str = "TEST_HSA_HEADERS";

const PRELUDE: &str = "#include <hsa_ext_amd.h>
#include <stddef.h>
template <class T> constexpr size_t bytes = sizeof(T);
template <> constexpr size_t bytes<void> = 0;
template <size_t...> struct sizes {};
template <class R, class... P> sizes<bytes<R>, sizeof(P)...> shape(R (*)(P...));
";

#[test]
fn the_bindings_agree_with_rocm_s_headers() {
    let newer = std::env::var_os(NEWER_HEADERS);
    let constants = CONSTANTS.iter().chain(NEWER_CONSTANTS.iter().filter(|_| newer.is_some()));
    let mut claims: Vec<String> = constants.map(|(name, value)| format!("{name} == {value}")).collect();
    for ((name, parameters), result) in FUNCTIONS.iter().zip(RESULTS) {
        let parameters: String = parameters.iter().map(|bytes| format!(", {bytes}")).collect();
        claims.push(format!("__is_same(decltype(shape({name})), sizes<{result}{parameters}>)"));
    }
    for (name, bytes, fields) in STRUCTURES {
        claims.push(format!("sizeof({name}) == {bytes}"));
        claims.extend(fields.iter().map(|(field, offset, bytes)| {
            format!("offsetof({name}, {field}) == {offset} && sizeof({name}{{}}.{field}) == {bytes}")
        }));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let source =
        claims.iter().fold(PRELUDE.to_owned(), |source, claim| source + "static_assert(" + claim + ");\n");
    std::fs::write(&file, source).unwrap();
    let mut compile = Command::new("clang-22");
    compile.args(["-xc++", "-fsyntax-only", "-I"]).arg(newer.unwrap_or("/usr/include/hsa".into()));
    succeed(compile.arg(file.path())).unwrap();
}

#[test]
fn each_processor_and_feature_is_read_as_clang_writes_it() {
    let features = ["gfx90a:xnack+", "gfx90a:sramecc-", "gfx942:sramecc+:xnack-"];
    for name in PROCESSORS.iter().map(|&(_, name)| name).chain(features) {
        // Later releases dropped these two.
        let (clang, version) =
            if ["gfx940", "gfx941"].contains(&name) { ("clang-19", 5) } else { ("clang-22", 6) };
        let flags =
            format!("--target=amdgcn-amd-amdhsa -mcpu={name} -nogpulib -c -xassembler /dev/null -o -");
        let object = succeed(Command::new(clang).args(flags.split(' '))).unwrap().stdout;
        let Target::Amd(target) = Target::of(&object) else { panic!("{name}") };
        assert_eq!((&*target.to_string(), target.version), (name, version));
    }
}
