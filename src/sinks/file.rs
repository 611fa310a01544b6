//! Streams a trace to a file: a clock snapshot, then one compressed packet for each chunk. The
//! file is a whole trace after every write.

use super::preamble::{footer, header};
use super::queue::{Intake, Queue, QueueSize, queue};
use crate::host::descriptor::Descriptor;
use crate::host::threads;
use crate::host::threads::locked;
use crate::proto::fields::{COMPRESSED_PACKETS, PACKET};
use crate::proto::wire::Write as _;
use crate::session::{Outlet, Reply};
use libdeflater::{CompressionLvl, Compressor};
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard};

struct FileOutlet(Queue<()>);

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
        // Held until an error is reported, or the process could exit without a word.
        let mut reply = Reply::default();
        let opened = open().and_then(|output| TraceFile::begin(output, &header));
        if let Err(error) = opened.and_then(|file| write_all(file, &intake, &mut reply)) {
            on_failure(error);
            drop(reply);
            // Parcels that are left in a queue would keep their replies waiting.
            intake.parcels.iter().for_each(drop);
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
    for parcel in &intake.parcels {
        *reply = parcel.reply;
        file.write(&parcel.packets, parcel.is_last)?;
        *reply = Reply::default();
        intake.recycle(parcel.packets);
    }
    Ok(())
}

/// An outlet that writes as it is offered, for an emitter that has a thread to itself.
#[derive(Clone)]
pub struct Direct(Arc<Mutex<io::Result<TraceFile>>>);

impl Direct {
    pub fn new(output: Arc<Descriptor>) -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Ok(TraceFile::begin(output, &header())?)))))
    }

    fn file(&self) -> MutexGuard<'_, io::Result<TraceFile>> {
        locked(&self.0)
    }

    pub fn has_failed(&self) -> bool {
        self.file().is_err()
    }

    pub fn result(self) -> io::Result<()> {
        std::mem::replace(&mut *self.file(), Err(io::ErrorKind::NotConnected.into())).map(drop)
    }

    fn write(&self, packets: &[u8], is_last: bool) {
        let mut file = self.file();
        if let Ok(Err(error)) = file.as_mut().map(|file| file.write(packets, is_last)) {
            *file = Err(error);
        }
    }
}

impl Outlet for Direct {
    fn sequence(&self) -> Option<u32> {
        Some(std::process::id())
    }

    fn needs_restart(&mut self, _is_cheap: bool) -> bool {
        false
    }

    /// So that only full chunks are written.
    fn is_behind(&self) -> bool {
        true
    }

    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool {
        self.write(chunk, false);
        chunk.clear();
        true
    }

    fn flush(&mut self, _: Reply) {}

    fn close(&mut self, chunk: Vec<u8>, _: Reply) {
        self.write(&chunk, true);
    }
}

struct TraceFile {
    output: Arc<Descriptor>,
    length: u64,
    deflate: Compressor,
    compressed: Vec<u8>,
    packet: Vec<u8>,
}

impl TraceFile {
    fn begin(output: Arc<Descriptor>, header: &[u8]) -> io::Result<Self> {
        // The next level takes 70% longer, to save 1 or 2%.
        let deflate = Compressor::new(CompressionLvl::new(1).unwrap_or_default());
        let mut file =
            Self { output, length: 0, deflate, compressed: Vec::new(), packet: header.into() };
        file.append().map(|()| file)
    }

    fn write(&mut self, packets: &[u8], is_last: bool) -> io::Result<()> {
        if !packets.is_empty() {
            let room = self.deflate.zlib_compress_bound(packets.len());
            self.compressed.resize(room.max(self.compressed.len()), 0);
            let length = self
                .deflate
                .zlib_compress(packets, &mut self.compressed)
                .map_err(io::Error::other)?;
            self.packet
                .message(PACKET, |out| out.bytes(COMPRESSED_PACKETS, &self.compressed[..length]));
        }
        if is_last {
            self.packet.extend(footer());
        }
        self.append()
    }

    /// Half a packet is taken back.
    fn append(&mut self) -> io::Result<()> {
        let take_back =
            |_: &io::Error| drop(self.output.file().and_then(|file| file.set_len(self.length)));
        (&*self.output).write_all(&self.packet).inspect_err(take_back)?;
        self.length += self.packet.len() as u64;
        self.packet.clear();
        Ok(())
    }
}
