fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhsa-runtime64.so.1");
    // The scheduler's thread must not outlive its code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
