//! Opens vendor libraries. None is ever closed: vendors keep threads and callbacks alive.

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};
pub use libloading::{Error, Library};
use std::ffi::OsStr;

const RTLD_NOLOAD: i32 = 0x4;
const RTLD_NODELETE: i32 = 0x1000;

/// The copy with this soname or path that the process has already mapped.
pub fn mapped(name: impl AsRef<OsStr>) -> Option<Library> {
    // SAFETY: nothing is loaded, so no initialiser runs.
    unsafe { open(name.as_ref(), RTLD_NOLOAD) }.ok()
}

/// # Safety
/// The library's initialisers run, so `name` must be one that is fit to load.
pub unsafe fn load(name: impl AsRef<OsStr>) -> Result<Library, Error> {
    // SAFETY: the caller vouches for the library.
    unsafe { open(name.as_ref(), 0) }
}

unsafe fn open(name: &OsStr, flags: i32) -> Result<Library, Error> {
    let flags = flags | RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE;
    // SAFETY: the caller vouches for the initialisers, and RTLD_NODELETE rules out finalisers.
    unsafe { unix::Library::open(Some(name), flags) }.map(Library::from)
}

/// The dynamic loader's own words for a failure.
pub fn reason(error: &Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
