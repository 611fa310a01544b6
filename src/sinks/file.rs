//! Streams a trace to a file: a clock snapshot, then one compressed packet for each chunk. The
//! file is a whole trace after every write.

use super::output_path;
use super::preamble::{footer, header};
use super::queue::{Intake, Queue, QueueSize, queue};
use crate::host::{log, threads};
use crate::proto::fields::{COMPRESSED_PACKETS, PACKET};
use crate::proto::wire::Write as _;
use crate::session::{Outlet, Reply};
use flate2::{Compress, Compression, FlushCompress, Status};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The fastest level that builds Huffman tables.
const DEFLATE_LEVEL: u32 = 2;

struct FileOutlet(Queue<()>);

/// Starts the sink. The file is opened on its thread, since a pipe's open waits for a reader.
/// `on_failure` runs once nothing more can be written.
pub fn start(
    path: PathBuf,
    size: QueueSize,
    on_failure: impl FnOnce() + Send + 'static,
) -> Result<Box<dyn Outlet>, String> {
    let (queue, intake) = queue(size);
    let header = header();
    threads::spawn("file", move || {
        // Held until an error is reported, or the process could exit without a word.
        let mut reply = Reply::default();
        if let Err(error) = write_all(&path, &header, &intake, &mut reply) {
            log::say(format!(
                "cannot write {} (GPUTRAIL_OUTPUT), so recording stops: {error}",
                path.display()
            ));
            on_failure();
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

fn write_all(
    wanted: &Path,
    header: &[u8],
    intake: &Intake<()>,
    reply: &mut Reply,
) -> io::Result<()> {
    let (file, path) = output_path::claim(wanted)?;
    if path.parent() == wanted.parent() && path != wanted {
        log::say(format!(
            "{} is taken, so this process writes {}",
            wanted.display(),
            path.display()
        ));
    }
    log::note(format!("recording to {}", path.display()));
    let mut output = Output::new(file)?;
    output.append(header)?;
    let mut deflate = Compress::new(Compression::new(DEFLATE_LEVEL), true);
    let (mut compressed, mut packet) = (Vec::new(), Vec::new());
    for parcel in &intake.parcels {
        *reply = parcel.reply;
        if !parcel.packets.is_empty() {
            compress(&mut deflate, &parcel.packets, &mut compressed)?;
            packet.clear();
            packet.message(PACKET, |out| out.bytes(COMPRESSED_PACKETS, &compressed));
            output.append(&packet)?;
        }
        if parcel.is_last {
            output.append(&footer())?;
        }
        *reply = Reply::default();
        intake.recycle(parcel.packets);
    }
    Ok(())
}

fn compress(deflate: &mut Compress, packets: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    deflate.reset();
    out.clear();
    // More than deflate can ever need.
    out.reserve(packets.len() + packets.len() / 4 + 128);
    match deflate.compress_vec(packets, out, FlushCompress::Finish)? {
        Status::StreamEnd => Ok(()),
        _ => Err(io::Error::other("compression did not finish")),
    }
}

/// Some servers close every descriptor and reuse the numbers. Ours is therefore checked before each
/// use, and not closed once it is another file's.
struct Output {
    file: ManuallyDrop<File>,
    identity: (u64, u64),
    length: u64,
}

impl Output {
    fn new(file: File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self { file: ManuallyDrop::new(file), identity: (found.dev(), found.ino()), length: 0 })
    }

    fn is_ours(&self) -> bool {
        self.file.metadata().is_ok_and(|found| (found.dev(), found.ino()) == self.identity)
    }

    fn append(&mut self, packet: &[u8]) -> io::Result<()> {
        if !self.is_ours() {
            return Err(io::Error::other("the program closed its descriptor"));
        }
        // A SIGPIPE or SIGXFSZ goes to the writing thread, where it stays blocked.
        self.file.write_all(packet).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += packet.len() as u64;
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
