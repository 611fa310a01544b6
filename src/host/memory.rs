//! Whether there is memory for what we are about to do, with some left for the host.

use std::io;

/// What must remain for the host.
const MARGIN_BYTES: usize = 16 << 20;
/// glibc reserves this much address space for each thread that allocates.
const ARENA_BYTES: usize = 64 << 20;

/// Memory that was never touched, and so costs nothing but its addresses.
struct Mapping(*mut libc::c_void, usize);

impl Mapping {
    fn new(bytes: usize, protection: libc::c_int) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping touches no other memory.
        match unsafe { libc::mmap64(std::ptr::null_mut(), bytes, protection, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self(address, bytes)),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers to it.
        unsafe { libc::munmap(self.0, self.1) };
    }
}

/// Fails unless `bytes` can be allocated, and `threads` more threads can begin to allocate.
pub fn check_spare(bytes: usize, threads: usize) -> Result<(), String> {
    let refuse = |bytes: usize, limit: &str, error: io::Error| {
        format!("{} MiB of memory cannot be had (see {limit}): {error}", bytes >> 20)
    };
    let data_bytes = bytes + MARGIN_BYTES;
    let _data = Mapping::new(data_bytes, libc::PROT_READ | libc::PROT_WRITE)
        .map_err(|error| refuse(data_bytes, "ulimit -v and -d, and GPUTRAIL_MEMORY", error))?;
    if threads > 0 {
        Mapping::new(threads * ARENA_BYTES, libc::PROT_NONE)
            .map_err(|error| refuse(data_bytes + threads * ARENA_BYTES, "ulimit -v", error))?;
    }
    Ok(())
}
