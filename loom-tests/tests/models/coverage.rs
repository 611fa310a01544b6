//! loom checks only the atomics that it replaces, which are those of `src/sync/`. These tests keep
//! every ordering that publishes memory there.

use std::path::{Path, PathBuf};

/// The folders whose code runs inside a host.
const SHIPPED: [&str; 4] = ["src", "model", "protocol", "analysis"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn code_of(file: &Path) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// Whether the code names or imports an ordering other than Relaxed. A bare `Release` does not count,
/// since CUPTI's releases have a type of that name, and the ordering would need an import.
fn has_strong_ordering(code: &str) -> bool {
    let is_named = ["Acquire", "AcqRel", "SeqCst"].iter().any(|name| code.contains(name));
    let is_release = |rest: &str| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().is_some_and(|list| list.contains("Release")),
        None => rest.starts_with("Release") || rest.starts_with('*'),
    };
    is_named || code.split("Ordering::").skip(1).any(is_release)
}

#[test]
fn every_way_to_write_an_ordering_is_found() {
    for code in [
        "flag.store(true, Ordering::Release);",
        "use std::sync::atomic::Ordering::{\n    Relaxed, Release,\n};",
        "use std::sync::atomic::Ordering::*;",
        "flag.load(Acquire)",
        "fence(SeqCst)",
    ] {
        assert!(has_strong_ordering(code), "{code}");
    }
    assert!(!has_strong_ordering("Release(version.load(Ordering::Relaxed))"));
}

#[test]
fn no_acquire_or_release_lies_outside_the_files_that_loom_checks() {
    let mut files: Vec<_> =
        SHIPPED.iter().flat_map(|name| rust_files(&root().join(name))).collect();
    files.retain(|file| has_strong_ordering(&code_of(file)));
    assert!(files.contains(&root().join("src/sync/lane.rs")), "the search finds nothing");
    files.retain(|file| !file.starts_with(root().join("src/sync")));
    assert!(files.is_empty(), "put the orderings of {files:?} behind a type in src/sync/");
}

#[test]
fn the_checked_files_take_their_atomics_from_the_facade() {
    let mut files = rust_files(&root().join("src/sync"));
    files.retain(|file| code_of(file).contains("::sync::"));
    assert_eq!(files, [root().join("src/sync/primitives.rs")]);
}
