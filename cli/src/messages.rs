//! What every part of the command says: results on stdout, and lines on stderr.
//!
//! Stderr belongs to the traced program too, and may be closed or never read.

use crate::threads;
use gputrail_model::names::printable;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

/// With its prefix, a line is within `PIPE_BUF`, and so is never mixed with the program's output.
const MAX_MESSAGE_BYTES: usize = 4000;
/// Beyond this many unwritten, a line is dropped.
const MAX_WAITING: usize = 1024;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Order {
    Write(String),
    Confirm(SyncSender<()>),
}

static WRITER: OnceLock<SyncSender<Order>> = OnceLock::new();

fn write(line: &str) {
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Writes a command's result. A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> std::io::Result<()> {
    unless_reader_left(std::io::stdout().write_all(text.as_bytes()))
}

/// Like `print`, for a result whose text may be too long to hold in memory.
pub fn print_json(value: &impl serde::Serialize) -> std::io::Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut out, value).map_err(std::io::Error::from);
    unless_reader_left(written.and_then(|()| writeln!(out)).and_then(|()| out.flush()))
}

fn unless_reader_left(written: std::io::Result<()>) -> std::io::Result<()> {
    match written {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub fn say(message: impl AsRef<str>) {
    let line = format!("gputrail: {}\n", printable(message.as_ref().as_bytes(), MAX_MESSAGE_BYTES));
    match WRITER.get() {
        Some(writer) => drop(writer.try_send(Order::Write(line))),
        None => write(&line),
    }
}

/// The text quotes arguments, which may be the names of any files.
pub fn refuse_usage(text: &str) {
    for line in text.lines() {
        write(&format!("{}\n", printable(line.as_bytes(), MAX_MESSAGE_BYTES)));
    }
}

/// From now on `say` does not wait for stderr, if a thread can be had to do so in its place.
pub fn never_wait() {
    let (writer, orders) = sync_channel(MAX_WAITING);
    let write_all = move || {
        for order in orders {
            match order {
                Order::Write(line) => write(&line),
                Order::Confirm(asker) => drop(asker.try_send(())),
            }
        }
    };
    if threads::spawn("say", write_all).is_ok() {
        WRITER.get_or_init(|| writer);
    }
}

/// Gives the lines that were said a moment to be written, before the process ends.
pub fn flush() {
    let (asker, confirmation) = sync_channel(1);
    if WRITER.get().is_some_and(|writer| writer.try_send(Order::Confirm(asker)).is_ok()) {
        let _ = confirmation.recv_timeout(FLUSH_PATIENCE);
    }
}
