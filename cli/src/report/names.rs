//! The names in a trace, as numbers. Past a limit, new names all count as one.

use gputrail::names::{ENTRY_BYTES, printable};
use rustc_hash::FxHashMap;
use std::rc::Rc;

const MAX_NAME_BYTES: usize = 2100;
const MAX_TABLE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NameId(u32);

impl NameId {
    /// Also the default.
    pub const UNNAMED: Self = Self(0);
    const OTHERS: Self = Self(1);
}

pub struct Names {
    texts: Vec<Rc<str>>,
    ids: FxHashMap<Rc<str>, NameId>,
    bytes: usize,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            texts: vec!["(unnamed)".into(), "(other names)".into()],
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
                let (id, text) = (NameId(self.texts.len() as u32), Rc::<str>::from(text));
                self.bytes += text.len() + ENTRY_BYTES;
                self.ids.insert(text.clone(), id);
                self.texts.push(text);
                id
            }
        }
    }

    pub fn text(&self, id: NameId) -> &str {
        &self.texts[id.0 as usize]
    }
}
