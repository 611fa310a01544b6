//! The names in a trace, as numbers. Past a limit, new names all count as one.

use super::calls::HostState;
use gputrail::kernel_name::is_collective;
use gputrail::names::{ENTRY_BYTES, printable};
use gputrail::vocabulary::range_family;
use rustc_hash::FxHashMap;
use std::rc::Rc;

const MAX_NAME_BYTES: usize = 2100;
const MAX_TABLE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(u32);

impl NameId {
    /// Also the default.
    pub const UNNAMED: Self = Self(0);
    const OTHERS: Self = Self(1);
}

/// What a name says about a kernel or a call that has it.
#[derive(Clone, Copy)]
pub struct Traits {
    pub is_collective: bool,
    pub launches_graph: bool,
    pub host_state: HostState,
}

struct Entry {
    text: Rc<str>,
    traits: Traits,
    family: Option<NameId>,
}

impl Entry {
    fn new(text: Rc<str>) -> Self {
        let plain = text.to_ascii_lowercase().replace('_', "");
        let traits = Traits {
            is_collective: is_collective(&text),
            launches_graph: plain.contains("graphlaunch"),
            host_state: HostState::in_call(&plain),
        };
        Self { text, traits, family: None }
    }
}

pub struct Names {
    entries: Vec<Entry>,
    ids: FxHashMap<Rc<str>, NameId>,
    bytes: usize,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            entries: ["(unnamed)", "(other names)"].map(|text| Entry::new(text.into())).into(),
            ids: FxHashMap::default(),
            bytes: 0,
        }
    }
}

impl Names {
    pub fn id(&mut self, raw: &[u8]) -> NameId {
        let text = printable(raw, MAX_NAME_BYTES);
        match self.ids.get(text.as_str()) {
            Some(&id) => id,
            None if self.bytes > MAX_TABLE_BYTES => NameId::OTHERS,
            None => {
                let (id, text) = (NameId(self.entries.len() as u32), Rc::<str>::from(text));
                self.bytes += text.len() + ENTRY_BYTES;
                self.ids.insert(text.clone(), id);
                self.entries.push(Entry::new(text));
                id
            }
        }
    }

    pub fn text(&self, id: NameId) -> &str {
        &self.entries[id.0 as usize].text
    }

    pub fn owned(&self, id: NameId) -> String {
        self.text(id).to_owned()
    }

    pub fn traits(&self, id: NameId) -> Traits {
        self.entries[id.0 as usize].traits
    }

    pub fn family(&mut self, id: NameId) -> NameId {
        let Entry { text, family: known, .. } = &self.entries[id.0 as usize];
        if let Some(known) = *known {
            return known;
        }
        let text = text.clone();
        let found = self.id(range_family(&text).as_bytes());
        *self.entries[id.0 as usize].family.insert(found)
    }
}
