//! Reads the Chrome trace JSON that PyTorch's profiler, Kineto, writes. It holds one event at a time.
//!
//! `text` is a window on the file, `document` walks its outer object, and `event` reads one event.

mod document;
mod event;
mod header;
mod mend;
mod numbers;
#[cfg(test)]
mod tests;
mod text;

pub use document::{Unsuitable, read};
pub use event::{Event, Kind, STEP_PREFIX, Shape};
pub use header::{Device, Header};

use std::io::{self, Cursor, Read};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// As much of a file as it takes to tell its format.
const OPENING_BYTES: u64 = 512;

/// A file's contents, unpacked if they are gzip data.
pub struct Opened<'a> {
    /// Its first bytes, which `contents` begins with too.
    pub opening: Vec<u8>,
    pub contents: Box<dyn Read + 'a>,
    pub was_packed: bool,
}

impl<'a> Opened<'a> {
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        let stored = Self::as_it_is(input)?;
        if !stored.opening.starts_with(&GZIP_MAGIC) {
            return Ok(stored);
        }
        match Self::as_it_is(flate2::read::MultiGzDecoder::new(stored.contents)) {
            Ok(unpacked) => Ok(Self { was_packed: true, ..unpacked }),
            Err(error) => Err(io::Error::other(format!("its gzip data is damaged: {error}"))),
        }
    }

    fn as_it_is(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut opening = Vec::new();
        input.by_ref().take(OPENING_BYTES).read_to_end(&mut opening)?;
        let contents = Box::new(Cursor::new(opening.clone()).chain(input));
        Ok(Self { opening, contents, was_packed: false })
    }

    pub fn is_json(&self) -> bool {
        let (text, ..) = encoding_rs::UTF_8.decode(&self.opening);
        // A protobuf can begin with a line feed and a brace too, but control bytes follow at once.
        let is_text = |letter: char| letter.is_whitespace() || !letter.is_control();
        let text = text.trim_start();
        text.starts_with(['{', '[']) && text.chars().take(16).all(is_text)
    }
}
