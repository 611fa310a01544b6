//! Names and numbers of this process.

use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use std::hash::{BuildHasher, RandomState};

pub fn thread_id() -> u32 {
    // SAFETY: the call has no preconditions. glibc before 2.30 has no wrapper for it.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn user() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

fn first_field(path: &str, separator: u8) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    let field = bytes.split(|&byte| byte == separator).next().filter(|field| !field.is_empty())?;
    Some(printable(field, MAX_LABEL_BYTES))
}

/// The last part of `argv[0]`. The other arguments may hold secrets, and are never recorded.
pub fn process_name() -> Option<String> {
    let program = first_field("/proc/self/cmdline", 0)?;
    program.rsplit('/').next().map(str::to_owned)
}

pub fn thread_name(thread: u32) -> Option<String> {
    first_field(&format!("/proc/self/task/{thread}/comm"), b'\n')
}

pub fn host_name() -> Option<String> {
    first_field("/proc/sys/kernel/hostname", b'\n')
}

/// A number that no other process draws. A forked child has its parent's hash keys, hence the rest.
pub fn random() -> u64 {
    RandomState::new().hash_one((std::process::id(), super::clock::now()))
}

/// From the variables of torchrun, Open MPI, MPICH, PMIx or Slurm.
pub fn rank() -> Option<u32> {
    let variables = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
    variables.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}
