//! Finds traced processes, and asks them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use gputrail::attach::protocol::Request;
use gputrail::attach::socket::{Address, Connection, DEFAULT_GROUP};
use gputrail::proto::preamble::end_of_sequence;
use gputrail::settings::{GROUP, Settings};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A process answers at once unless it is stopped.
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);
const DATA_PATIENCE: Duration = Duration::from_secs(12);

/// The processes in the group that `GPUTRAIL_GROUP` names, or those with a pid in any group.
pub fn find(pids: &[u32]) -> Result<Vec<Address>> {
    let variable = |name: &str| std::env::var_os(name).filter(|_| name == GROUP);
    let mut complaint = None;
    let group = Settings::read(variable, |line| complaint = Some(line)).group;
    if let Some(line) = complaint {
        bail!(line.replace(" is ignored", ""));
    }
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
    all.retain(
        |address| {
            if pids.is_empty() { address.group == group } else { pids.contains(&address.pid) }
        },
    );
    Ok(all)
}

/// Whether a process is gone, or is another user's. Among all processes, those go unmentioned.
pub fn is_out_of_reach(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied))
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!("it does not answer, and may be stopped"),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => anyhow!("it has ended"),
        _ => error.into(),
    }
}

/// Gives the rest of the answer's first line too.
pub fn ask(address: &Address, request: Request) -> Result<(Connection, String)> {
    let connection = Connection::to(&address.name).map_err(explain)?;
    // A process that refuses us may have hung up already, and its answer says why.
    let _ = connection.say(&request.to_string());
    let line = connection.line(ANSWER_PATIENCE).map_err(explain)?;
    match line.split_once(' ').unwrap_or((&line, "")) {
        ("ok", rest) => Ok((connection, rest.to_owned())),
        (_, why) => bail!("{why}"),
    }
}

/// Writes the trace that follows an answer into a new part. It may be `quiet` long before it does.
pub fn receive(
    connection: &Connection,
    address: &Address,
    parts: &Path,
    quiet: Duration,
) -> Result<()> {
    let mut part = File::create_new(part_path(parts, address))?;
    connection.set_read_patience(quiet + DATA_PATIENCE)?;
    let length = io::copy(&mut &*connection.0, &mut part).map_err(explain)?;
    let footer = end_of_sequence(address.pid);
    let mut last = vec![0; footer.len()];
    let is_read = part.read_exact_at(&mut last, length.saturating_sub(footer.len() as u64)).is_ok();
    ensure!(is_read && last == footer, "its trace broke off");
    Ok(())
}

pub fn part_path(parts: &Path, address: &Address) -> PathBuf {
    parts.join(format!("{}.pftrace", address.name.rsplit('/').next().unwrap_or_default()))
}

/// Runs `job` for all processes at once, so that one which is stopped holds up no other.
pub fn for_all<T: Send>(addresses: &[Address], job: impl Fn(&Address) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            addresses.iter().map(|address| scope.spawn(|| job(address))).collect();
        threads.into_iter().map(|thread| thread.join().expect("asking does not panic")).collect()
    })
}
