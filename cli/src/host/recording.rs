//! `gputrail record --stacks`: the samples go into a part of their own, a few seconds at a time.

use super::trace::Excerpt;
use super::{Host, Options};
use crate::messages::say;
use crate::threads;
use anyhow::{Result, anyhow};
use gputrail_analysis::spans::Span;
use gputrail_model::time::SECOND;
use gputrail_protocol::host::clock;
use gputrail_protocol::trace_file::ends;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

const WRITING_PERIOD: Duration = Duration::from_secs(5);
/// By now even a thread that is seldom sampled has been, so what lies before is settled.
const SETTLING: u64 = 2 * SECOND;
/// Samples wait this long for a disk that hangs.
const REACH: u64 = 120 * SECOND;

pub struct Recording {
    /// Dropping it has the rest written.
    stop: Sender<()>,
    stopped: Receiver<()>,
}

impl Recording {
    /// Must come before the command is started. Only the samples in `wanted` are written.
    pub fn start(part: &Path, wanted: Span) -> Result<Self> {
        let mut file = File::create_new(part)?;
        let host = Host::default();
        let (stop, orders) = mpsc::channel();
        let (confirm, stopped) = mpsc::channel();
        host.start(Options { reads_stacks: true, idle_in: Vec::new() }, REACH);
        let write = move || {
            if let Err(error) = write_all(&host, &mut file, wanted, &orders) {
                say(format!("the trace lacks some of the stacks: {error}"));
            }
            host.stop();
            let _ = confirm.send(());
        };
        threads::spawn("stacks", write).map_err(|why| anyhow!(why))?;
        Ok(Self { stop, stopped })
    }

    /// Returns when the part is whole.
    pub fn finish(self) {
        drop(self.stop);
        let _ = self.stopped.recv();
    }
}

fn write_all(host: &Host, file: &mut File, wanted: Span, orders: &Receiver<()>) -> io::Result<()> {
    file.write_all(&ends::header())?;
    let mut written_until = wanted.start;
    let mut excerpt = Excerpt::FirstOfRecording;
    loop {
        let is_last = orders.recv_timeout(WRITING_PERIOD) != Err(RecvTimeoutError::Timeout);
        let until = wanted.end.min(clock::now().saturating_sub(if is_last { 0 } else { SETTLING }));
        if until > written_until {
            file.write_all(&host.encode(Span::unnamed(written_until, until), excerpt))?;
            written_until = until;
            excerpt = Excerpt::LaterInRecording;
        }
        if is_last {
            return file.write_all(&ends::footer());
        }
    }
}
