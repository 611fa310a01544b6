//! One fetching of ranks' windows, each on a thread of its own and into a file of its own.

use super::client;
use anyhow::{Result, anyhow};
use gputrail::attach::protocol::Request;
use gputrail::attach::socket::{Address, Connection};
use gputrail::session::Extent;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::Duration;
use tempfile::TempDir;

#[derive(Default)]
pub struct Round {
    pub parts: Option<TempDir>,
    fetches: Vec<(Address, JoinHandle<Result<()>>)>,
}

impl Round {
    /// Asks a rank, unless it has been asked. `held` is dropped once it has answered.
    pub fn fetch(
        &mut self,
        directory: &Path,
        address: Address,
        extent: Extent,
        held: Option<Connection>,
    ) {
        if self.fetches.iter().any(|(known, _)| *known == address) {
            return;
        }
        let make_parts = || {
            std::fs::create_dir_all(directory)?;
            tempfile::Builder::new().prefix(".gputrail-parts-").tempdir_in(directory)
        };
        let parts = self.parts.take().map_or_else(make_parts, Ok);
        let (parts, asked) =
            (parts.map(|parts| self.parts.insert(parts).path().to_owned()), address.clone());
        let fetch = move || {
            let (_held, parts) = (held, parts?);
            let (connection, _) = client::ask(&asked, Request::Save(extent))?;
            client::receive(&connection, &asked, &parts, Duration::ZERO)
        };
        self.fetches.push((address, std::thread::spawn(fetch)));
    }

    pub fn finish(&mut self) -> Vec<(Address, Result<()>)> {
        let join = |fetch: JoinHandle<_>| {
            fetch.join().unwrap_or_else(|_| Err(anyhow!("fetching it failed")))
        };
        self.fetches.drain(..).map(|(address, fetch)| (address, join(fetch))).collect()
    }
}
