fn main() {
    // Programs import from version VERS1.0, and the dynamic loader complains if a library lacks it.
    let versions = concat!(env!("CARGO_MANIFEST_DIR"), "/versions.map");
    println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={versions}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libomptarget.so");
    // Threads and loaded images keep pointers into the library after the last user is closed.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=versions.map");
}
