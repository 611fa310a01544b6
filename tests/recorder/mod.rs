//! The flight recorder, and the commands that reach a running process.

mod attach;
mod calls;
mod hangs;
mod mishaps;
mod saving;
pub mod watch;

use crate::support::host::{Host, Running, Vendor};
use crate::support::trace::Trace;
use crate::support::{gputrail, incidents, succeed, wait_until};
use std::process::Command;

/// A script that keeps a look-back, and saves into its own directory.
pub fn looking_back(vendor: Vendor, triggers: &str) -> Host {
    let host = Host::script(vendor).env("GPUTRAIL_OUTPUT", ".").env("GPUTRAIL_LOOKBACK", "60s");
    host.env("GPUTRAIL_TRIGGER", triggers).env("GPUTRAIL_AFTER", "0")
}

/// `gputrail VERB PID -o NAME`, in the process's directory.
fn fetching(verb: &str, host: &Running, name: &str) -> (Command, Trace) {
    let (mut command, trace) = (gputrail(), Trace(host.directory.path().join(name)));
    command.args([verb, &host.child.0.id().to_string(), "-o"]).arg(&trace.0);
    (command, trace)
}

pub fn snapshot(host: &Running, name: &str) -> Trace {
    let (mut command, trace) = fetching("snapshot", host, name);
    let _ = std::fs::remove_file(&trace.0);
    succeed(&mut command);
    trace
}

pub fn first_incident(directory: &std::path::Path) -> Trace {
    wait_until("an incident is saved", || !incidents::files(directory).is_empty());
    incidents::files(directory).remove(0)
}

/// What `status` says of a group.
pub fn status(group: &str) -> serde_json::Value {
    let listed = succeed(gputrail().args(["status", "--json"]).env("GPUTRAIL_GROUP", group));
    serde_json::from_slice(&listed.stdout).unwrap()
}

/// A group that no other test has.
pub fn own_group() -> String {
    format!("test-{:x}", gputrail_protocol::host::identity::random())
}
