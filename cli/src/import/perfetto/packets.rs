//! A trace's packets, unpacked, with limits on what a file can make us do.

use super::clocks::reading;
use anyhow::{Result, bail, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use gputrail_analysis::events::TooLarge;
use gputrail_model::fields::{CLOCK_BOOTTIME, COMPRESSED_PACKETS, PACKET, packet};
use gputrail_model::wire::tags::{DELIMITED, tag};
use gputrail_model::wire::{Field, Malformed, fields, repeated, take_varint};
use std::io::{BufReader, ErrorKind, Read};

/// For one packet, and for what one compressed packet holds.
const MAX_PACKET_BYTES: usize = 32 << 20;
/// Real traces unpack to under 30 times their size.
const MAX_EXPANSION: u64 = 200;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;
const PACKET_TAG: u8 = tag(PACKET, DELIMITED) as u8;

pub enum Ending {
    Whole,
    CutOff,
    Damaged,
    Unreadable(std::io::Error),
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
        let ending = |error: std::io::Error| {
            if error.kind() == ErrorKind::UnexpectedEof {
                Ending::CutOff
            } else {
                Ending::Unreadable(error)
            }
        };
        let (mut header, mut used) = ([0; 6], 0);
        while used < 2 || header[used - 1] >= 0x80 {
            let byte = header.get_mut(used..used + 1).ok_or(Ending::Damaged)?;
            match self.input.read_exact(byte).map_err(ending) {
                Err(Ending::CutOff) if used == 0 => return Err(Ending::Whole),
                read => read?,
            }
            if header[0] != PACKET_TAG {
                return Err(Ending::Damaged);
            }
            used += 1;
        }
        let length = take_varint(&mut &header[1..used])
            .ok()
            .filter(|&length| length <= MAX_PACKET_BYTES as u64)
            .ok_or(Ending::Damaged)?;
        self.packet.resize(length as usize, 0);
        self.input.read_exact(&mut self.packet).map_err(ending)?;
        self.offset += used as u64 + length;
        Ok(&self.packet)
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
            let (rest, before) =
                (&compressed[self.inflate.total_in() as usize..], self.packets.len());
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

    fn take(
        &mut self,
        packet: &[u8],
        each: &mut impl FnMut(&[u8]) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        self.packed_bytes += packet.len() as u64;
        let Some(compressed) = compressed_part(packet) else {
            return each(packet);
        };
        fields(self.unpack(compressed)?).try_for_each(|field| match field? {
            (PACKET, Field::Bytes(inner)) => each(inner),
            _ => Err(Rejection::Malformed),
        })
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
        ensure!(
            !start.starts_with(&[0x1f, 0x8b]),
            "it is gzip data; unpack a Perfetto trace first, or record `gputrail-sim replay` of a PyTorch profile"
        );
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
            ensure!(offset > 0, "it is not a Perfetto trace");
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
