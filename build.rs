fn main() {
    // Our threads and the SDK's outlive a `dlclose`, so the code must too.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
