//! Tells `gputrail status` what the watch knows of its processes. A client connects and only reads.

use super::ledger::SharedLedger;
use gputrail_protocol::control::socket::{self, Connection, Listener};
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(1);
/// After a failure to accept, such as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

pub fn serve(listener: &Listener, ledger: &SharedLedger) {
    while let Ok(readable) = socket::readable(&listener.0) {
        match socket::wait_for_any(&mut [readable], None).and_then(|()| listener.accept()) {
            Ok(client) if client.is_trusted() => drop(answer(&client, ledger)),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => std::thread::sleep(PAUSE),
        }
    }
}

fn answer(client: &Connection, ledger: &SharedLedger) -> io::Result<()> {
    let statuses = ledger.lock().statuses();
    client.set_patience(PATIENCE)?;
    (&*client.0).write_all(&serde_json::to_vec(&statuses)?)
}
