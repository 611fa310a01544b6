//! A trace's packets, unpacked, with limits on what a file can make us do.

use super::clocks::reading;
use super::packet::Packet;
use anyhow::{Result, bail, ensure};
use flate2::write::ZlibEncoder;
use flate2::{Compression, Decompress, FlushDecompress, Status};
use gputrail_analysis::events::TooLarge;
use gputrail_model::fields::{CLOCK_BOOTTIME, COMPRESSED_PACKETS, PACKET, packet};
use gputrail_model::wire::tags::{DELIMITED, tag};
use gputrail_model::wire::{Field, Malformed, Write as _, fields, repeated, take_varint};
use std::io::{BufReader, ErrorKind, Read, Write};

/// When to compress what has been gathered. Perfetto takes compressed packets of under 512 KiB.
pub const BATCH_BYTES: usize = 256 << 10;
/// For one packet, and for what one compressed packet holds.
const MAX_PACKET_BYTES: usize = 32 << 20;
/// Real traces unpack to under 30 times their size.
const MAX_EXPANSION: u64 = 200;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;
/// Protobuf's lengths have 32 bits.
const MAX_LENGTH_BYTES: usize = 5;
const PACKET_TAG: u8 = tag(PACKET, DELIMITED) as u8;

pub enum Ending {
    Whole,
    CutOff,
    Damaged,
    Unreadable(std::io::Error),
}

impl From<std::io::Error> for Ending {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof {
            Self::CutOff
        } else {
            Self::Unreadable(error)
        }
    }
}

/// The packets of a file as they are stored.
pub struct Frames<R> {
    input: BufReader<R>,
    packet: Vec<u8>,
    offset: u64,
}

impl<R: Read> Frames<R> {
    pub fn new(input: R) -> Self {
        Self { input: BufReader::with_capacity(256 << 10, input), packet: Vec::new(), offset: 0 }
    }

    /// Where the last whole packet ends.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next_packet(&mut self) -> Result<&[u8], Ending> {
        let mut tag = [0];
        match self.fill(&mut tag) {
            Err(Ending::CutOff) => return Err(Ending::Whole),
            read => read?,
        }
        if tag != [PACKET_TAG] {
            return Err(Ending::Damaged);
        }
        let (length, length_bytes) = self.read_length()?;
        self.packet.resize(length, 0);
        self.input.read_exact(&mut self.packet)?;
        self.offset += (tag.len() + length_bytes + length) as u64;
        Ok(&self.packet)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Ending> {
        Ok(self.input.read_exact(bytes)?)
    }

    /// Gives a packet's length, and the number of bytes that spelt it.
    fn read_length(&mut self) -> Result<(usize, usize), Ending> {
        let mut varint = [0; MAX_LENGTH_BYTES];
        for used in 1..=MAX_LENGTH_BYTES {
            self.fill(&mut varint[used - 1..used])?;
            match take_varint(&mut &varint[..used]) {
                Ok(length) if length <= MAX_PACKET_BYTES as u64 => {
                    return Ok((length as usize, used));
                }
                Ok(_) => break,
                Err(Malformed) => {}
            }
        }
        Err(Ending::Damaged)
    }
}

/// Why a packet was not taken.
pub enum Rejection {
    Malformed,
    /// Reading on would take too much.
    Refused(&'static str),
}

impl From<Malformed> for Rejection {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<TooLarge> for Rejection {
    fn from(TooLarge(why): TooLarge) -> Self {
        Self::Refused(why)
    }
}

/// The time in a packet that holds a clock snapshot.
pub fn boot_time(bytes: &[u8]) -> Option<u64> {
    reading(repeated(bytes, packet::CLOCKS).next()?, CLOCK_BOOTTIME)
}

pub fn closes_file(packet: &[u8]) -> bool {
    Packet::parse(packet).is_ok_and(|packet| packet.closes_file())
}

pub fn compressed_part(packet: &[u8]) -> Option<&[u8]> {
    repeated(packet, COMPRESSED_PACKETS).next()
}

/// Its limits hold over all the files that it is given.
pub struct Unpacker {
    inflate: Decompress,
    packets: Vec<u8>,
    packed_bytes: u64,
    unpacked_bytes: u64,
}

impl Default for Unpacker {
    fn default() -> Self {
        Self {
            inflate: Decompress::new(true),
            packets: Vec::new(),
            packed_bytes: 0,
            unpacked_bytes: 0,
        }
    }
}

impl Unpacker {
    fn unpack(&mut self, compressed: &[u8]) -> Result<&[u8], Rejection> {
        const BOMB: Rejection = Rejection::Refused("it unpacks to far more than any trace does");
        self.inflate.reset(true);
        self.packets.clear();
        loop {
            self.packets.reserve(256 << 10);
            let rest = &compressed[self.inflate.total_in() as usize..];
            let before = self.packets.len();
            match self.inflate.decompress_vec(rest, &mut self.packets, FlushDecompress::None) {
                _ if self.packets.len() > MAX_PACKET_BYTES => return Err(BOMB),
                Ok(Status::StreamEnd) => break,
                Ok(_) if self.packets.len() > before => {}
                _ => return Err(Rejection::Malformed),
            }
        }
        self.unpacked_bytes += self.packets.len() as u64;
        if self.unpacked_bytes > FREE_EXPANSION_BYTES + MAX_EXPANSION * self.packed_bytes {
            Err(BOMB)
        } else {
            Ok(&self.packets)
        }
    }

    pub(super) fn take(
        &mut self,
        packet: &[u8],
        each: &mut impl FnMut(&[u8]) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        self.packed_bytes += packet.len() as u64;
        let Some(compressed) = compressed_part(packet) else {
            return each(packet);
        };
        for field in fields(self.unpack(compressed)?) {
            let (PACKET, Field::Bytes(inner)) = field? else { return Err(Rejection::Malformed) };
            each(inner)?;
        }
        Ok(())
    }

    /// Gives `each` every packet. Returns a sentence if the trace could not be read to its end.
    pub fn for_each(
        &mut self,
        input: impl Read,
        mut each: impl FnMut(&[u8]) -> Result<(), Rejection>,
    ) -> Result<Option<String>> {
        let mut frames = Frames::new(input);
        let start = std::io::BufRead::fill_buf(&mut frames.input)?;
        ensure!(!start.is_empty(), "the file is empty");
        loop {
            let offset = frames.offset();
            let what = match frames.next_packet().map(|packet| self.take(packet, &mut each)) {
                Ok(Ok(())) => continue,
                Ok(Err(Rejection::Refused(why))) => bail!(why),
                Err(Ending::Unreadable(error)) => return Err(error.into()),
                Err(Ending::Whole) => return Ok(None),
                Err(Ending::CutOff) => "cut off",
                Err(Ending::Damaged) | Ok(Err(Rejection::Malformed)) => "damaged",
            };
            ensure!(offset > 0, "it is not a Perfetto trace or a PyTorch profile");
            return Ok(Some(format!(
                "The trace is {what} after byte {offset}. This report covers what comes before."
            )));
        }
    }
}

/// `Unpacker::for_each`, for one file.
pub fn for_each(
    input: impl Read,
    each: impl FnMut(&[u8]) -> Result<(), Rejection>,
) -> Result<Option<String>> {
    Unpacker::default().for_each(input, each)
}

/// Writes the packets in `batch` as one compressed packet, and empties it.
pub fn write_compressed(batch: &mut Vec<u8>, out: &mut impl Write) -> std::io::Result<()> {
    if batch.is_empty() {
        return Ok(());
    }
    let mut deflate = ZlibEncoder::new(Vec::new(), Compression::new(2));
    deflate.write_all(batch)?;
    let compressed = deflate.finish()?;
    batch.clear();
    batch.message(PACKET, |packet| packet.bytes(COMPRESSED_PACKETS, compressed));
    let written = out.write_all(batch);
    batch.clear();
    written
}
