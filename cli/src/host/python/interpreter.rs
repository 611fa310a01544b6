//! Reads an interpreter that py-spy has found: its GIL, its collector, and one thread's stack at a time.
//!
//! py-spy reads every thread at once, with eight system calls for each frame. That is too slow to do
//! often enough for a stall of 100 ms. Here a thread is read only when it has run, its frames come in
//! a few blocks, and those that have not changed are not looked into again.

use super::code::Codes;
use super::layout::{self, Instruction, Layout, gil};
use super::memory::Memory;
use gputrail_analysis::host_facts::{MAX_FRAMES, Stack};
use rustc_hash::FxHashMap;
use std::ops::Range;

const MAX_THREADS: usize = 4096;
/// From 3.14 on, the lowest bits of a reference say whether it is counted.
const TAG_BITS: u64 = 3;

/// The GIL and the collector at one moment.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// The thread that holds the GIL, or held it last.
    pub holder: Option<u32>,
    pub is_locked: bool,
    /// How often the GIL has changed hands.
    pub switches: u64,
    /// The thread that runs the garbage collector.
    pub collector: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
struct RawFrame {
    address: u64,
    code: u64,
    instruction: i64,
}

#[derive(Default)]
struct PythonThread {
    /// The address of its `PyThreadState`.
    state: u64,
    /// Its last stack, in both forms.
    raw: Vec<RawFrame>,
    stack: Stack,
}

pub enum Reading {
    Stack {
        stack: Stack,
        polls: bool,
    },
    NotPython,
    /// The thread changed its frames while they were read.
    Torn,
}

/// Where things are in one process.
pub struct Addresses {
    pub gil: u64,
    pub first_thread: u64,
    pub collecting: u64,
}

pub struct Interpreter {
    memory: Memory,
    layout: Layout,
    addresses: Addresses,
    codes: Codes,
    /// By the id that the process has for each.
    threads: FxHashMap<u32, PythonThread>,
    collector: Option<u32>,
    /// Whether a thread has appeared since this was last cleared.
    pub has_new_threads: bool,
}

impl Interpreter {
    pub fn new(memory: Memory, layout: Layout, addresses: Addresses) -> Self {
        let (codes, threads) = Default::default();
        let mut interpreter = Self {
            memory,
            layout,
            addresses,
            codes,
            threads,
            collector: None,
            has_new_threads: false,
        };
        interpreter.list_threads();
        interpreter
    }

    /// A thread that waits at one of these addresses waits for the GIL.
    pub fn gil(&self) -> Range<u64> {
        self.addresses.gil..self.addresses.gil + gil::SIZE
    }

    pub fn has_thread(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    /// The id of the thread that Python's `threading` knows as `ident`.
    pub fn thread_with_ident(&mut self, ident: u64) -> Option<u32> {
        let Self { threads, memory, layout, .. } = self;
        let mut threads = threads.iter();
        let found = threads
            .find(|(_, thread)| memory.word(thread.state, layout.thread_ident) == Some(ident));
        found.map(|(&tid, _)| tid)
    }

    fn tid_of(&mut self, state: u64) -> Option<u32> {
        let tid = match self.layout.thread_id {
            Some(field) => self.memory.word(state, field)? as u32,
            None => {
                let pthread = self.memory.word(state, self.layout.thread_ident)?;
                self.memory.int(pthread, layout::PTHREAD_TID)?.cast_unsigned()
            }
        };
        (tid != 0).then_some(tid)
    }

    pub fn list_threads(&mut self) {
        self.memory.refresh();
        let mut before = std::mem::take(&mut self.threads);
        let mut next = self.memory.word(self.addresses.first_thread, 0);
        for _ in 0..MAX_THREADS {
            let Some(state) = next.filter(|&state| state != 0) else { break };
            if let Some(tid) = self.tid_of(state) {
                let known = before.remove(&tid);
                self.has_new_threads |= known.is_none();
                // A thread that is being started has its starter's id, and is ahead of it in the list.
                self.threads.insert(tid, PythonThread { state, ..known.unwrap_or_default() });
            }
            next = self.memory.word(state, layout::NEXT_THREAD);
        }
    }

    /// None once the process has ended, or runs another program.
    pub fn moment(&mut self) -> Option<Moment> {
        self.memory.refresh();
        let state = self.memory.word(self.addresses.gil, gil::LAST_HOLDER)?;
        let is_locked = self.memory.int(self.addresses.gil, gil::IS_LOCKED)? == 1;
        let switches = self.memory.word(self.addresses.gil, gil::SWITCHES)?;
        let is_collecting = self.memory.int(self.addresses.collecting, 0)? == 1;
        let holder = self.tid_of(state);
        let is_listed = |tid| self.threads.get(&tid).is_some_and(|known| known.state == state);
        if is_locked && !holder.is_none_or(is_listed) {
            self.list_threads();
        }
        // A finaliser may let go of the GIL, and the collection is still that of its thread.
        self.collector = self.collector.or(holder).filter(|_| is_collecting);
        Some(Moment { holder, is_locked, switches, collector: self.collector })
    }

    pub fn stack(&mut self, tid: u32) -> Reading {
        // A generator that yields while it is read seems to have no caller.
        let root = self.threads.get(&tid).and_then(|thread| thread.raw.last()).map(|it| it.address);
        match self.read_stack(tid, root) {
            Reading::Torn => self.read_stack(tid, None),
            reading => reading,
        }
    }

    /// A stack whose outermost frame is not at `root` counts as torn.
    fn read_stack(&mut self, tid: u32, root: Option<u64>) -> Reading {
        let Some(state) = self.threads.get(&tid).map(|thread| thread.state) else {
            return Reading::NotPython;
        };
        self.memory.refresh();
        if self.tid_of(state) != Some(tid) {
            self.list_threads();
            return Reading::Torn;
        }
        let has_root =
            |raw: &Vec<RawFrame>| root.is_none() || raw.last().map(|it| it.address) == root;
        let raw = self.walk(state).filter(has_root);
        raw.and_then(|raw| self.name_frames(tid, raw)).unwrap_or(Reading::Torn)
    }

    fn walk(&mut self, state: u64) -> Option<Vec<RawFrame>> {
        let Self { memory, layout, .. } = self;
        let mut steps = layout.innermost_frame.iter();
        let mut address = steps.try_fold(state, |from, &field| memory.word(from, field))?;
        let mut raw = Vec::with_capacity(MAX_FRAMES / 4);
        for _ in 0..2 * MAX_FRAMES {
            if address == 0 || raw.len() == MAX_FRAMES {
                return Some(raw);
            }
            let owner = layout.frame_owner.map_or(Some(0), |field| memory.byte(address, field))?;
            if owner < layout::FIRST_SHIM_OWNER {
                let code = memory.word(address, layout.frame_code)? & !TAG_BITS;
                let instruction = match layout.frame_instruction {
                    Instruction::Index(field) => memory.int(address, field)?.into(),
                    Instruction::Pointer { field, bytecode } => {
                        let offset = memory.word(address, field)?.wrapping_sub(code);
                        // One that is far from its code belongs to the frame's last or next user.
                        i32::try_from(offset.wrapping_sub(bytecode).cast_signed() / 2).ok()?.into()
                    }
                };
                raw.push(RawFrame { address, code, instruction });
            }
            address = memory.word(address, layout.frame_caller)?;
        }
        None
    }

    fn name_frames(&mut self, tid: u32, raw: Vec<RawFrame>) -> Option<Reading> {
        let Self { memory, layout, codes, threads, .. } = self;
        let thread = threads.get_mut(&tid)?;
        if raw != thread.raw {
            let pairs = raw.iter().rev().zip(thread.raw.iter().rev());
            let unchanged = pairs.take_while(|(new, old)| new == old).count();
            let mut frames = Vec::with_capacity(raw.len());
            for frame in &raw[..raw.len() - unchanged] {
                frames.push(codes.frame(memory, layout, frame.code, frame.instruction)?);
            }
            frames.extend_from_slice(&thread.stack[thread.stack.len() - unchanged..]);
            thread.stack = frames.into();
            thread.raw = raw;
        }
        let polls = thread.raw.first().is_some_and(|frame| codes.polls(memory, layout, frame.code));
        Some(Reading::Stack { stack: thread.stack.clone(), polls })
    }
}
