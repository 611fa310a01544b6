//! A window of text on a file, from which JSON values are parsed one at a time.
//!
//! `serde_json` is several times faster on a string than on a reader, and can borrow from it.

use encoding_rs::{Decoder, UTF_8};
use serde::Deserialize;
use std::io::{self, Read};

const CHUNK_BYTES: usize = 256 << 10;
/// No event comes near this.
pub const MAX_VALUE_BYTES: usize = 32 << 20;

pub enum Failure {
    /// The value goes on beyond the window.
    Incomplete,
    Invalid(serde_json::Error),
}

/// The value that `text` begins with, and its length.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<(T, usize), Failure> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, values.byte_offset())),
        Some(Err(error)) if !error.is_eof() => Err(Failure::Invalid(error)),
        _ => Err(Failure::Incomplete),
    }
}

pub struct Text<R> {
    input: R,
    decoder: Decoder,
    window: String,
    /// How much of the window has been consumed.
    consumed: usize,
    has_ended: bool,
    /// Why the input ended early, if it did.
    pub error: Option<io::Error>,
}

impl<R: Read> Text<R> {
    pub fn new(input: R) -> Self {
        // The profiler writes names as it gets them, so they need not be UTF-8. The decoder replaces
        // such bytes, and follows a byte order mark.
        let decoder = UTF_8.new_decoder();
        Self { input, decoder, window: String::new(), consumed: 0, has_ended: false, error: None }
    }

    pub fn rest(&self) -> &str {
        &self.window[self.consumed..]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Makes the window longer. False at the end of the input, or if it is too long already.
    pub fn extend(&mut self) -> bool {
        if self.has_ended || self.rest().len() > MAX_VALUE_BYTES {
            return false;
        }
        self.window.drain(..self.consumed);
        self.consumed = 0;
        // The window doubles, so that a long value is not parsed over and over.
        let wanted = CHUNK_BYTES.max(self.window.len());
        let mut bytes = Vec::with_capacity(wanted);
        self.error = self.input.by_ref().take(wanted as u64).read_to_end(&mut bytes).err();
        self.has_ended = bytes.len() < wanted || self.error.is_some();
        let room = self.decoder.max_utf8_buffer_length(bytes.len());
        self.window.reserve(room.expect("a window is far smaller than memory"));
        // With that much room, it decodes everything.
        let _ = self.decoder.decode_to_string(&bytes, &mut self.window, self.has_ended);
        true
    }

    /// Skips white space, and gives the byte after it.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            self.consumed = self.window.len() - self.rest().trim_ascii_start().len();
            if let Some(&next) = self.rest().as_bytes().first() {
                return Some(next);
            }
            if !self.extend() {
                return None;
            }
        }
    }

    /// Consumes this punctuation if it comes next.
    pub fn accept(&mut self, punctuation: u8) -> bool {
        let comes_next = self.peek() == Some(punctuation);
        self.consume(usize::from(comes_next));
        comes_next
    }

    pub fn value<T: serde::de::DeserializeOwned>(&mut self) -> Result<T, Failure> {
        loop {
            match parse(self.rest()) {
                // A number at the very end of the window may go on.
                Ok((value, length)) if length < self.rest().len() => {
                    self.consume(length);
                    return Ok(value);
                }
                Err(Failure::Invalid(error)) => return Err(Failure::Invalid(error)),
                _ if self.extend() => {}
                _ => return Err(Failure::Incomplete),
            }
        }
    }
}
