//! The uuids of a process's tracks. Perfetto takes a second uuid for one pid to mean a second process,
//! so the library and the command, which samples the process from outside, must come to the same.

/// From the process's fingerprint. Its threads' tracks follow it, and all are short as varints.
pub fn of_process(fingerprint: u64) -> u64 {
    fingerprint >> 16
}

pub fn of_thread(process_track: u64, tid: u32) -> u64 {
    process_track + 1 + u64::from(tid)
}
