//! Names and numbers of this process.

use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};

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

pub fn process_name() -> Option<String> {
    name_of_process("self")
}

/// The last part of `argv[0]`, for an `entry` of `/proc`. The other arguments may hold secrets, and
/// are never recorded.
pub fn name_of_process(entry: &str) -> Option<String> {
    let program = first_field(&format!("/proc/{entry}/cmdline"), 0)?;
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

/// A number that no other process has, and that is the same to whoever reads its `entry` of `/proc`.
/// `own_pid` is the pid that it has in its own namespace. It is random where `/proc` cannot be read.
pub fn fingerprint(entry: &str, own_pid: u32) -> u64 {
    /// Among the fields that follow the command, which may hold any character.
    const START_TIME: usize = 20;
    let Ok(stat) = std::fs::read(format!("/proc/{entry}/stat")) else { return random() };
    let fields = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let start = fields.split(|&byte| byte == b' ').nth(START_TIME);
    // Another user's process does not show its namespace, which is then most likely ours.
    let namespace = std::fs::read_link(format!("/proc/{entry}/ns/pid"))
        .or_else(|_| std::fs::read_link("/proc/self/ns/pid"));
    let boot = first_field("/proc/sys/kernel/random/boot_id", b'\n');
    BuildHasherDefault::<DefaultHasher>::new().hash_one((boot, namespace.ok(), own_pid, start))
}

/// From the variables of torchrun, Open MPI, MPICH, PMIx or Slurm.
pub fn rank() -> Option<u32> {
    let variables = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
    variables.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}
