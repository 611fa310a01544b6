//! The tables through which HIP and ROCTx make every call, and which the sdk lets a tool change.
//!
//! A table begins with its size in bytes. In HIP's, a function's place is the number of its operation
//! in the sdk. `tests/abi` checks all of this against AMD's headers.

use crate::rocprofiler::rocprofiler_status_t;
use std::ffi::{c_char, c_int, c_void};

pub const AT_REGISTRATION: &[u8] = b"rocprofiler_at_intercept_table_registration";
pub const HIP_RUNTIME_TABLE: c_int = 1 << 1;
pub const ROCTX_CORE_TABLE: c_int = 1 << 3;

/// Takes the kind of table, its library's version, which copy of that library it is, the tables, their
/// number, and the tool's argument.
pub type OnTable = unsafe extern "C" fn(c_int, u64, u64, *mut *mut c_void, u64, *mut c_void);
/// Takes the callback, the kinds of table, and an argument for the callback.
pub type AtRegistration = unsafe extern "C" fn(OnTable, c_int, *mut c_void) -> rocprofiler_status_t;

/// On x86-64, the six registers for integers and then ten words of the stack. That covers each HIP
/// function that takes no floating-point number and returns no struct.
pub const ARGUMENT_WORDS: usize = 16;
pub type Words = [u64; ARGUMENT_WORDS];

/// Any such function, with its arguments as they lie.
#[rustfmt::skip]
pub type HipFunction = unsafe extern "C-unwind" fn(
    u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64,
) -> u64;

/// # Safety
/// The words must be valid arguments for the function.
#[inline(always)]
pub unsafe fn call(function: HipFunction, words: &Words) -> u64 {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = *words;
    // SAFETY: the caller vouches for them. The function ignores the words that it does not take.
    unsafe { function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p) }
}

/// Defines a `HipFunction` whose body has its arguments as `Words`.
#[macro_export]
macro_rules! hip_function {
    ($(#[$attribute:meta])* fn $name:ident$(<$(const $constant:ident: usize),*>)?($words:ident) $body:block) => {
        $(#[$attribute])*
        #[rustfmt::skip]
        unsafe extern "C-unwind" fn $name$(<$(const $constant: usize),*>)?(
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64,
            i: u64, j: u64, k: u64, l: u64, m: u64, n: u64, o: u64, p: u64,
        ) -> u64 {
            let $words = [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p];
            $body
        }
    };
}

// The places of ROCTx's functions in its core table, and their types.
pub const ROCTX_MARK: usize = 0;
pub const ROCTX_PUSH: usize = 1;
pub const ROCTX_POP: usize = 2;
pub const ROCTX_START: usize = 3;
pub const ROCTX_STOP: usize = 4;
pub const ROCTX_FUNCTIONS: usize = 5;
pub type RoctxMark = unsafe extern "C-unwind" fn(*const c_char);
pub type RoctxPush = unsafe extern "C-unwind" fn(*const c_char) -> c_int;
pub type RoctxPop = unsafe extern "C-unwind" fn() -> c_int;
pub type RoctxStart = unsafe extern "C-unwind" fn(*const c_char) -> u64;
pub type RoctxStop = unsafe extern "C-unwind" fn(u64);
/// `roctxGetThreadId`, as the library exports it.
pub type RoctxGetThreadId = unsafe extern "C" fn(*mut u64) -> c_int;
