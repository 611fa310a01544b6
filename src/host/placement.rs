//! How a thread of ours must differ from what it would get from the host's thread that starts it.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

/// At least what the host's thread-local variables take. glibc puts them into every thread's stack.
pub fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(module: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the loader passes a module with this many headers, and `sum` is the one below.
        unsafe {
            let headers =
                std::slice::from_raw_parts((*module).dlpi_phdr, (*module).dlpi_phnum.into());
            for header in headers.iter().filter(|header| header.p_type == libc::PT_TLS) {
                *sum.cast::<usize>() += (header.p_memsz + header.p_align) as usize;
            }
        }
        0
    }
    // Their room is fixed when the program starts, and a forked child must not take the loader's lock.
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let mut sum = 0usize;
        // SAFETY: `sum` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
        sum
    })
}

/// Keeps a new thread from competing with a calling thread that is real-time or pinned. It gets the
/// ordinary policy, and the main thread's CPUs if those are more.
///
/// # Safety
/// The attributes must be initialised.
pub unsafe fn keep_apart(attributes: *mut libc::pthread_attr_t) {
    // SAFETY: the caller vouches for the attributes, and the sets are valid.
    unsafe {
        if [libc::SCHED_FIFO, libc::SCHED_RR].contains(&libc::sched_getscheduler(0)) {
            libc::pthread_attr_setinheritsched(attributes, libc::PTHREAD_EXPLICIT_SCHED);
            libc::pthread_attr_setschedpolicy(attributes, libc::SCHED_OTHER);
            libc::pthread_attr_setschedparam(attributes, &libc::sched_param { sched_priority: 0 });
        }
        let main = cpus_of(libc::getpid());
        if libc::CPU_COUNT(&main) > libc::CPU_COUNT(&cpus_of(0)) {
            libc::pthread_attr_setaffinity_np(attributes, size_of_val(&main), &main);
        }
    }
}

/// Empty if they cannot be read.
fn cpus_of(thread: libc::pid_t) -> libc::cpu_set_t {
    // SAFETY: zeroed bytes are an empty set, which is valid for the write.
    unsafe {
        let mut cpus = std::mem::zeroed();
        libc::sched_getaffinity(thread, size_of_val(&cpus), &mut cpus);
        cpus
    }
}
