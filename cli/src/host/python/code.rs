//! Code objects, each read once. Only the names of functions and files are kept, and their lines.

use super::layout::{self, Instruction, Layout};
use super::lines;
use super::memory::Memory;
use gputrail_analysis::host_facts::Frame;
use gputrail_model::names::{ENTRY_BYTES, printable};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The cache starts over at this size.
const MAX_CACHE_BYTES: usize = 2 << 20;
const MAX_NAME_BYTES: usize = 512;
/// Anything longer than these is a torn read.
const MAX_STRING_LENGTH: u64 = 4096;
const MAX_TABLE_BYTES: u64 = 1 << 20;
const MAX_MENTIONS: u64 = 64;

/// Code that mentions one of these asks for input without waiting for it.
const POLLING_NAMES: [&str; 10] = [
    "poll",
    "get_nowait",
    "recv_nowait",
    "sched_yield",
    "BlockingIOError",
    "Again",
    "Empty",
    "NOBLOCK",
    "DONTWAIT",
    "MSG_DONTWAIT",
];

/// Tensors have a `select` too. So that counts only beside one of these, or in a function that mentions
/// no more than so many names.
const READING_NAMES: [&str; 7] =
    ["recv", "recv_into", "recvfrom", "accept", "read", "readline", "stdin"];
const MENTIONS_OF_A_BARE_WAIT: usize = 2;

/// Tells a code object from another that has since been given its address.
#[derive(PartialEq)]
struct Identity {
    name: u64,
    file: u64,
    line_table: u64,
    first_line: i32,
}

struct Code {
    identity: Identity,
    function: String,
    file: String,
    line_table: Vec<u8>,
    /// Found out when the code is first seen innermost.
    polls: Option<bool>,
    /// By instruction.
    frames: FxHashMap<i64, Arc<Frame>>,
}

/// A compact string, as all names are.
fn string(memory: &mut Memory, layout: &Layout, address: u64) -> Option<String> {
    const IS_COMPACT: u8 = 0x20;
    const IS_ASCII: u8 = 0x40;
    let length =
        memory.word(address, layout::SIZE).filter(|&length| length <= MAX_STRING_LENGTH)?;
    let state = memory.byte(address, layout::STRING_STATE)?;
    let width = usize::from(state >> 2 & 7);
    if state & IS_COMPACT == 0 || ![1, 2, 4].contains(&width) {
        return None;
    }
    let start = if state & IS_ASCII != 0 { layout.ascii_text } else { layout.wide_text };
    let bytes = memory.bytes(address, start, length as usize * width)?;
    let letter = |unit: &[u8]| {
        let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let text: String = bytes.chunks(width).map(letter).collect();
    Some(printable(text.as_bytes(), MAX_NAME_BYTES))
}

impl Code {
    fn read(memory: &mut Memory, layout: &Layout, identity: Identity) -> Option<Self> {
        let length = memory.word(identity.line_table, layout::SIZE)?;
        let length = (length <= MAX_TABLE_BYTES).then_some(length as usize)?;
        Some(Self {
            function: string(memory, layout, identity.name)?,
            file: string(memory, layout, identity.file)?,
            line_table: memory.bytes(identity.line_table, layout::BYTES, length)?,
            identity,
            polls: None,
            frames: FxHashMap::default(),
        })
    }

    fn line(&self, layout: &Layout, instruction: i64) -> u32 {
        let offset = match layout.frame_instruction {
            Instruction::Index(_) => lines::in_pairs(&self.line_table, instruction),
            Instruction::Pointer { .. } => lines::in_locations(&self.line_table, instruction),
        };
        u32::try_from(i64::from(self.identity.first_line) + offset).unwrap_or(0)
    }

    fn frame_bytes(&self) -> usize {
        ENTRY_BYTES + self.function.len() + self.file.len()
    }
}

#[derive(Default)]
pub struct Codes {
    /// By address.
    known: FxHashMap<u64, Code>,
    bytes: usize,
}

impl Codes {
    /// None if there is no code object at `address`.
    pub fn frame(
        &mut self,
        memory: &mut Memory,
        layout: &Layout,
        address: u64,
        instruction: i64,
    ) -> Option<Arc<Frame>> {
        if self.bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        let identity = Identity {
            name: memory.word(address, layout.code_name)?,
            file: memory.word(address, layout.code_file)?,
            line_table: memory.word(address, layout.code_line_table)?,
            first_line: memory.int(address, layout.code_first_line)?,
        };
        if self.known.get(&address).is_none_or(|code| code.identity != identity) {
            let code = Code::read(memory, layout, identity)?;
            self.bytes += code.frame_bytes() + code.line_table.len();
            self.known.insert(address, code);
        }
        let code = self.known.get_mut(&address)?;
        if !code.frames.contains_key(&instruction) {
            let line = code.line(layout, instruction);
            let frame = Frame { function: code.function.clone(), file: code.file.clone(), line };
            self.bytes += code.frame_bytes();
            code.frames.insert(instruction, Arc::new(frame));
        }
        code.frames.get(&instruction).cloned()
    }

    /// Whether the code, which `frame` has seen, is of the kind that a loop polls for requests with.
    pub fn polls(&mut self, memory: &mut Memory, layout: &Layout, address: u64) -> bool {
        let Some(code) = self.known.get_mut(&address) else { return false };
        // A module's own code mentions all that it imports.
        let is_function = code.function != "<module>";
        *code.polls.get_or_insert_with(|| {
            is_function && mentions_polling(memory, layout, address).unwrap_or(false)
        })
    }
}

fn mentions_polling(memory: &mut Memory, layout: &Layout, code: u64) -> Option<bool> {
    let names = memory.word(code, layout.code_mentions)?;
    let mut mentions = Vec::new();
    for index in 0..memory.word(names, layout::SIZE)?.min(MAX_MENTIONS) {
        let name = memory.word(names, layout.tuple_items + 8 * index)?;
        mentions.push(string(memory, layout, name)?);
    }
    Some(are_of_polling(&mentions))
}

fn are_of_polling(mentions: &[String]) -> bool {
    let has_any = |names: &[&str]| mentions.iter().any(|mention| names.contains(&&**mention));
    let is_about_input = mentions.len() <= MENTIONS_OF_A_BARE_WAIT || has_any(&READING_NAMES);
    has_any(&POLLING_NAMES) || (has_any(&["select"]) && is_about_input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensors_select_is_no_polling() {
        let polls =
            |names: &str| are_of_polling(&names.split(' ').map(String::from).collect::<Vec<_>>());
        assert!(
            polls("select") && polls("select append recv decode") && polls("queue get_nowait len")
        );
        assert!(!polls("select softmax argmax") && !polls("recv"));
    }
}
