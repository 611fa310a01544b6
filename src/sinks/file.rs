//! Streams a trace to a file: a clock snapshot, then one compressed packet for each chunk. The
//! file is a whole trace after every write.

use super::queue::{Intake, SinkQueue, queue};
use crate::host::{table, threads};
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use gputrail_model::fields::{COMPRESSED_PACKETS, PACKET};
use gputrail_model::wire::Write as _;
use gputrail_protocol::host::descriptor::Descriptor;
use gputrail_protocol::settings::QueueSize;
use gputrail_protocol::trace_file::ends::{footer, header};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

struct FileOutlet(SinkQueue<()>);

/// Starts the sink. `open` runs on its thread, since a pipe's open waits for a reader. `on_failure`
/// runs once nothing more can be written.
pub fn start(
    open: impl FnOnce() -> io::Result<Arc<Descriptor>> + Send + 'static,
    size: QueueSize,
    on_failure: impl FnOnce(io::Error) + Send + 'static,
) -> Result<Box<dyn Outlet>, String> {
    let (queue, intake) = queue(size);
    let header = header();
    threads::spawn("file", move || {
        table::leave_hosts();
        // The reply is held until an error is reported, or the process could exit without a word.
        let mut reply = Reply::default();
        let opened = open().and_then(|output| TraceFile::begin(output, &header));
        if let Err(error) = opened.and_then(|file| write_all(file, &intake, &mut reply)) {
            on_failure(error);
            drop(reply);
            // Parcels that are left in a queue would keep their replies waiting.
            for parcel in &intake.parcels {
                drop(parcel);
            }
        }
    })?;
    Ok(Box::new(FileOutlet(queue)))
}

impl Outlet for FileOutlet {
    fn sequence(&self) -> Option<u32> {
        Some(std::process::id())
    }

    fn needs_restart(&mut self, _is_cheap: bool) -> bool {
        false
    }

    fn is_nearly_full(&self) -> bool {
        self.0.is_nearly_full()
    }

    fn is_behind(&self) -> bool {
        self.0.is_behind()
    }

    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool {
        self.0.offer(|| (), chunk)
    }

    fn flush(&mut self, reply: Reply) {
        self.0.flush((), reply);
    }

    fn close(&mut self, chunk: Vec<u8>, reply: Reply) {
        self.0.close((), chunk, reply);
    }
}

fn write_all(mut file: TraceFile, intake: &Intake<()>, reply: &mut Reply) -> io::Result<()> {
    let mut compressor = Compressor::default();
    for parcel in &intake.parcels {
        *reply = parcel.reply;
        file.append(compressor.compress(&parcel.packets, parcel.is_last)?)?;
        *reply = Reply::default();
        intake.recycle(parcel.packets);
    }
    Ok(())
}

/// Turns chunks of packets into what a file holds of them.
pub struct Compressor {
    deflate: libdeflater::Compressor,
    compressed: Vec<u8>,
    framed: Vec<u8>,
}

impl Default for Compressor {
    fn default() -> Self {
        // The next level takes 70% longer, to save 1 or 2%.
        let level = libdeflater::CompressionLvl::new(1).unwrap_or_default();
        let deflate = libdeflater::Compressor::new(level);
        Self { deflate, compressed: Vec::new(), framed: Vec::new() }
    }
}

impl Compressor {
    pub fn compress(&mut self, packets: &[u8], is_last: bool) -> io::Result<&[u8]> {
        self.framed.clear();
        if !packets.is_empty() {
            let room = self.deflate.zlib_compress_bound(packets.len());
            self.compressed.resize(room.max(self.compressed.len()), 0);
            let length = self
                .deflate
                .zlib_compress(packets, &mut self.compressed)
                .map_err(io::Error::other)?;
            let compressed = &self.compressed[..length];
            self.framed.message(PACKET, |out| out.bytes(COMPRESSED_PACKETS, compressed));
        }
        if is_last {
            self.framed.extend(footer());
        }
        Ok(&self.framed)
    }
}

struct TraceFile {
    output: Arc<Descriptor>,
    length: u64,
    /// Whether it had a name at first. One that never had is read through a descriptor.
    was_named: bool,
}

impl TraceFile {
    fn begin(output: Arc<Descriptor>, header: &[u8]) -> io::Result<Self> {
        let was_named =
            output.file()?.metadata().is_ok_and(|found| found.is_file() && found.nlink() > 0);
        let mut file = Self { output, length: 0, was_named };
        file.append(header)?;
        Ok(file)
    }

    fn append(&mut self, packets: &[u8]) -> io::Result<()> {
        let mut file = self.output.file()?;
        if self.was_named && file.metadata()?.nlink() == 0 {
            return Err(io::Error::other("the file has been removed"));
        }
        if let Err(error) = file.write_all(packets) {
            // Half a packet is taken back.
            let _ = file.set_len(self.length);
            return Err(error);
        }
        self.length += packets.len() as u64;
        Ok(())
    }
}
