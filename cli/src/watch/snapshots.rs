//! Gives `gputrail snapshot` what only the watch knows: its logbook, and the samples.

use crate::host::Host;
use crate::threads;
use gputrail_model::session::Extent;
use gputrail_protocol::control::socket::Connection;
use gputrail_protocol::trace_file::ends;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

const MAX_AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Snapshots {
    /// Each answer that is under way holds a reference.
    host: Arc<Host>,
}

impl Snapshots {
    pub fn new(host: Host) -> Self {
        Self { host: Arc::new(host) }
    }

    /// The samples are too many for a socket to take at once, so each answer has a thread.
    pub fn answer(&self, client: Connection, logbook: Vec<u8>, extent: Extent) {
        let client = Arc::new(client);
        let trace = |packets: &[&[u8]]| [ends::header(), packets.concat(), ends::footer()].concat();
        let without_samples = trace(&[&logbook]);
        let has_room = Arc::strong_count(&self.host) <= MAX_AT_ONCE;
        let (host, connection) = (self.host.clone(), client.clone());
        let send = move || {
            let whole = trace(&[&logbook, &host.packets(extent)]);
            let _ =
                connection.set_patience(PATIENCE).and_then(|()| (&*connection.0).write_all(&whole));
        };
        if !has_room || threads::spawn("snapshot", send).is_err() {
            let _ = client.write_now(&without_samples);
        }
    }
}
