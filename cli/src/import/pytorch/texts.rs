//! A profile's names and paths of ranges, as numbers.

use gputrail_kineto::STEP_PREFIX;
use gputrail_model::kernel_name::MAX_KERNEL_NAME_BYTES;
use gputrail_model::names::{ENTRY_BYTES, MAX_LABEL_BYTES, printable};
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// For kernels and calls, and again for ranges, so that made-up ranges crowd out no kernel.
const MAX_TABLE_BYTES: usize = 24 << 20;
const OTHERS: u32 = 0;

pub struct Texts {
    texts: Vec<Rc<str>>,
    ids: FxHashMap<Rc<str>, u32>,
    /// By the outer path and the inner name.
    paths: FxHashMap<(Option<u32>, u32), u32>,
    name_bytes: usize,
    range_bytes: usize,
}

impl Default for Texts {
    fn default() -> Self {
        Self {
            texts: vec!["(other names)".into()],
            ids: FxHashMap::default(),
            paths: FxHashMap::default(),
            name_bytes: 0,
            range_bytes: 0,
        }
    }
}

impl Texts {
    pub fn get(&self, id: u32) -> &str {
        &self.texts[id as usize]
    }

    pub fn name(&mut self, name: &str) -> u32 {
        // One letter more than is kept lets a reader see that the name was cut.
        let name = &name[..name.ceil_char_boundary(MAX_KERNEL_NAME_BYTES + 1)];
        let (id, bytes) = self.intern(name, self.name_bytes < MAX_TABLE_BYTES);
        self.name_bytes += bytes;
        id
    }

    pub fn range(&mut self, name: &str) -> u32 {
        let name = &name[..name.ceil_char_boundary(2 * MAX_LABEL_BYTES + 1)];
        let (id, bytes) = self.intern(name, self.range_bytes < MAX_TABLE_BYTES);
        self.range_bytes += bytes;
        id
    }

    /// As gputrail's own traces have it, except that all the profiler's steps are one.
    pub fn path(&mut self, outer: Option<u32>, inner: u32) -> u32 {
        if let Some(&path) = self.paths.get(&(outer, inner)) {
            return path;
        }
        let name = self.get(inner);
        let name = if name.starts_with(STEP_PREFIX) { "ProfilerStep" } else { name };
        let name = name.replace(RANGE_SEPARATOR, " › ");
        let text = match outer {
            Some(outer) => [self.get(outer), &name].join(RANGE_SEPARATOR),
            None => name,
        };
        let path = self.range(&printable(text.as_bytes(), 2 * MAX_LABEL_BYTES));
        if self.range_bytes < MAX_TABLE_BYTES {
            self.range_bytes += size_of::<(Option<u32>, u32, u32)>();
            self.paths.insert((outer, inner), path);
        }
        path
    }

    /// Gives the id, and the bytes that it has taken.
    fn intern(&mut self, text: &str, has_room: bool) -> (u32, usize) {
        match self.ids.get(text) {
            Some(&id) => (id, 0),
            None if !has_room => (OTHERS, 0),
            None => {
                let id = self.texts.len() as u32;
                let shared = Rc::<str>::from(text);
                self.ids.insert(shared.clone(), id);
                self.texts.push(shared);
                (id, text.len() + ENTRY_BYTES)
            }
        }
    }
}
