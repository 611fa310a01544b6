use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    // Our threads and the SDK's outlive a `dlclose`, so the code must too.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // See `src/host/environment.rs`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=getenv");
    // See `src/sinks/sdk_guards.rs`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=poll,--wrap=mmap,--wrap=_Znwm");
    // See `src/runtime/destructors.rs`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=__cxa_thread_atexit_impl");
    println!("cargo::rerun-if-changed=build.rs");
    link_libstdcxx_statically();
}

/// A host may have loaded a libstdc++ older than Perfetto's SDK needs, as conda's often is. The SDK's
/// crate asks for `-lstdc++`, and the linker takes the archive from a directory that holds only that.
fn link_libstdcxx_statically() {
    let Some(archive) = find_archive() else {
        println!("cargo::warning=libstdc++.a was not found, so the library needs libstdc++.so");
        return;
    };
    let directory = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::copy(&archive, directory.join("libstdc++.a")).expect("libstdc++.a can be copied");
    println!("cargo::rustc-link-search=native={}", directory.display());
    println!("cargo::rerun-if-changed={}", archive.display());
}

fn find_archive() -> Option<PathBuf> {
    let linker = std::env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let answer = Command::new(linker).arg("-print-file-name=libstdc++.a").output().ok()?;
    // For a file that it lacks, the compiler gives the bare name back.
    let path = Path::new(str::from_utf8(&answer.stdout).ok()?.trim());
    path.is_absolute().then(|| path.to_owned())
}
