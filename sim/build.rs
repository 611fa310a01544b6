fn main() {
    // The libraries that the program loads are to find its `clock_gettime`. See src/clock.rs.
    println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=clock_gettime");
}
