//! A copy of the environment. A program's `setenv` frees what `getenv` on another thread is reading,
//! and Python's `os.environ` takes no lock that we could share.
//!
//! The linker sends every `getenv` of the library here, the standard library's and Perfetto's too.

use crate::sync::Published;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStringExt;

type Variables = Vec<(Vec<u8>, CString)>;

/// Earlier copies are leaked, since `getenv` has handed out pointers into them.
static COPY: Published<Variables> = Published::empty();

/// Makes the copy. Only for a program's thread that is loading a vendor's library, which reads the
/// environment there too.
pub fn remember() {
    let variables: Variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_vec(), CString::new(value.into_vec()).ok()?)))
        .collect();
    if COPY.get() != Some(&variables) {
        COPY.set(Box::leak(Box::new(variables)));
    }
}

std::arch::global_asm!(".hidden __wrap_getenv");

/// # Safety
/// `name` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_getenv(name: *const c_char) -> *const c_char {
    if COPY.get().is_none() {
        remember();
    }
    // SAFETY: the caller vouches for it.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let found = COPY.get().into_iter().flatten().find(|(known, _)| known == name);
    found.map_or(std::ptr::null(), |(_, value)| value.as_ptr())
}
