//! Finds traced processes.

use anyhow::{Context, Result, anyhow, bail};
use gputrail_protocol::control::socket::{Address, DEFAULT_GROUP};
use gputrail_protocol::settings::GROUP;
use std::io::{self, ErrorKind};
use std::path::Path;

pub const NONE_FOUND: &str = "no running process has loaded the library; start the program under `gputrail watch`, or after `eval \"$(gputrail env)\"`, and wait until it uses its GPU";

/// The processes in the group that `GPUTRAIL_GROUP` names, or those with a pid in any group.
pub fn find(pids: &[u32]) -> Result<Vec<Address>> {
    let group = match GROUP.from_environment() {
        Ok(group) => group,
        Err(why) => bail!("{GROUP}: {why}"),
    };
    let mut all = Address::all().context("cannot list the sockets in /proc/net/unix")?;
    if let Some(pid) = pids.iter().find(|&&pid| all.iter().all(|address| address.pid != pid)) {
        bail!(if Path::new(&format!("/proc/{pid}")).exists() {
            format!(
                "process {pid} has not loaded the library, or is in another network namespace; `gputrail status` lists those that have"
            )
        } else {
            format!("there is no process {pid}")
        });
    }
    let group = group.as_deref().unwrap_or(DEFAULT_GROUP);
    if pids.is_empty() {
        all.retain(|address| address.group == group);
    } else {
        all.retain(|address| pids.contains(&address.pid));
    }
    Ok(all)
}

/// Whether a process is gone, or is another user's. Among all processes, those go unmentioned.
pub fn is_out_of_reach(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied))
}

pub fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!("it does not answer, and may be stopped"),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => anyhow!("it has ended"),
        _ => error.into(),
    }
}
