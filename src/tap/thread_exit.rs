//! A destructor for each thread that asks for it. It runs after the thread-local destructors, which may
//! still make events, and unlike them it is set without the dynamic loader's lock.

use std::ffi::c_void;
use std::sync::OnceLock;

/// None if the process had no key left.
static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

pub fn set_destructor(destructor: extern "C" fn(*mut c_void)) {
    KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is valid for the write, and the library is never unloaded.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
        (status == 0).then_some(key)
    });
}

/// Has the destructor run for the calling thread. False if that cannot be arranged.
pub fn ask_for_destructor() -> bool {
    let Some(&Some(key)) = KEY.get() else { return false };
    // SAFETY: the key is live. Any value but null has its destructor run.
    unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) == 0 }
}

/// False only if the calling thread surely has not asked since there was a destructor to ask for.
pub fn may_have_asked() -> bool {
    // SAFETY: the key is live.
    let has_value = |key| !unsafe { libc::pthread_getspecific(key) }.is_null();
    KEY.get().is_some_and(|key| key.is_none_or(has_value))
}
