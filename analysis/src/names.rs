//! The names in a trace, as numbers. Past a limit, new names all count as one, except those
//! that the report reasons from: they have room of their own.

use crate::host_state::HostState;
use crate::kernel_labels;
use gputrail_model::kernel_name::KernelName;
use gputrail_model::kinds::{CallKind, KernelKind};
use gputrail_model::names::{ENTRY_BYTES, printable};
use gputrail_model::range_family::range_family;
use gputrail_model::vocabulary::{
    LOSS_EVENT, PROCESS_ENDED_EVENT, PROCESS_STOPPED_EVENT, THREAD_TRACE_EVENT, TRIGGER_EVENT,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_NAME_BYTES: usize = 2100;
const MAX_LIVE_NAME_BYTES: usize = 256;
const MAX_TABLE_BYTES: usize = 32 << 20;
const RESERVED_BYTES: usize = 2 << 20;

/// The bits of an id that are its place in the table.
const INDEX_BITS: u32 = 20;

/// A place in the table, and above that how often the place has been emptied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(u32);

impl NameId {
    /// Also the default.
    pub const UNNAMED: Self = Self(0);
    /// Stands for all the names for which there was no room.
    pub const OTHERS: Self = Self(1);

    #[inline]
    pub fn index(self) -> usize {
        (self.0 % (1 << INDEX_BITS)) as usize
    }

    /// Its low bits are its index.
    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }

    fn generation(self) -> u32 {
        self.0 >> INDEX_BITS
    }
}

/// What a name says about a kernel or a call that has it.
#[derive(Clone, Copy)]
pub struct Traits {
    pub kernel: KernelKind,
    pub call: CallKind,
}

impl Traits {
    fn of(text: &str) -> Self {
        Self { kernel: KernelKind::of(text), call: CallKind::of(text) }
    }

    pub fn is_collective(self) -> bool {
        self.kernel.is_exchange()
    }

    pub fn host_state(self) -> HostState {
        HostState::in_call(self.call)
    }
}

struct Entry {
    text: Arc<str>,
    family: Option<NameId>,
    /// Of a kernel.
    signature: Option<Arc<str>>,
    /// How often its place has been emptied, as in its id.
    generation: u32,
}

impl Entry {
    fn new(text: Arc<str>) -> Self {
        Self { text, family: None, signature: None, generation: 0 }
    }
}

pub struct Names {
    entries: Vec<Entry>,
    /// Those of each entry. They are read for every record, so they lie close together.
    traits: Vec<Traits>,
    ids: FxHashMap<Arc<str>, NameId>,
    /// By signature. Two kernels can have the same short name, and a range can have it too.
    kernels: FxHashMap<Arc<str>, NameId>,
    /// The bytes that are left, by `Room`.
    left: [usize; 4],
    /// The next id of each place that has been emptied.
    vacant: Vec<NameId>,
}

#[derive(Clone, Copy)]
enum Room {
    Common,
    CallsAndCollectives,
    Labels,
    Signatures,
}

fn is_gpu_call(name: &str) -> bool {
    let follows = |prefix| name.strip_prefix(prefix).and_then(|rest| rest.chars().next());
    ["cuda", "cu", "hip"].into_iter().filter_map(follows).any(char::is_uppercase)
        || name.starts_with("hsa_")
}

impl Default for Names {
    fn default() -> Self {
        let fixed = ["(unnamed)", "(other names)"];
        let mut names = Self {
            entries: fixed.map(|text| Entry::new(text.into())).into(),
            traits: fixed.map(Traits::of).into(),
            ids: FxHashMap::default(),
            kernels: FxHashMap::default(),
            left: [MAX_TABLE_BYTES, RESERVED_BYTES, RESERVED_BYTES, MAX_TABLE_BYTES],
            vacant: Vec::new(),
        };
        for own_event in [
            LOSS_EVENT,
            TRIGGER_EVENT,
            THREAD_TRACE_EVENT,
            PROCESS_STOPPED_EVENT,
            PROCESS_ENDED_EVENT,
        ] {
            names.label(own_event.as_bytes());
        }
        names
    }
}

impl Names {
    /// For an event's name, of which a program may make up any number.
    pub fn id(&mut self, raw: &[u8]) -> NameId {
        let text = printable(raw, MAX_NAME_BYTES);
        let id = self.intern(&text, Room::Common);
        if id == NameId::OTHERS && (is_gpu_call(&text) || KernelKind::of(&text).is_exchange()) {
            return self.intern(&text, Room::CallsAndCollectives);
        }
        id
    }

    /// For what describes the recording: a process, a GPU, a counter, a loss or a trigger.
    pub fn label(&mut self, raw: &[u8]) -> NameId {
        match self.id(raw) {
            NameId::OTHERS => self.intern(&printable(raw, MAX_NAME_BYTES), Room::Labels),
            id => id,
        }
    }

    /// For a kernel's whole signature, mangled or not. Each signature has an id of its own.
    pub fn kernel(&mut self, raw: &[u8]) -> NameId {
        let signature = KernelName::new(raw).demangled;
        if let Some(&id) = self.kernels.get(signature.as_str()) {
            return id;
        }
        let label = printable(kernel_labels::label(&signature).as_bytes(), MAX_NAME_BYTES);
        let left = &mut self.left[Room::Signatures as usize];
        if *left == 0 {
            return self.id(label.as_bytes());
        }
        *left = left.saturating_sub(signature.len() + label.len() + ENTRY_BYTES);
        let id = NameId(self.entries.len() as u32);
        let traits = Traits { kernel: KernelKind::of(&signature), call: CallKind::Other };
        let signature = Arc::<str>::from(signature);
        self.kernels.insert(signature.clone(), id);
        self.entries.push(Entry { signature: Some(signature), ..Entry::new(label.into()) });
        self.traits.push(traits);
        id
    }

    /// For a running program. The caller knows which kernels it has added, and bounds their number.
    pub fn add_kernel(&mut self, name: &KernelName) -> NameId {
        let id = self.vacant.pop().unwrap_or(NameId(self.entries.len() as u32));
        let label = kernel_labels::label(&name.demangled);
        let text = printable(label.as_bytes(), MAX_LIVE_NAME_BYTES).into();
        let entry = Entry { generation: id.generation(), ..Entry::new(text) };
        let traits = Traits { kernel: name.kind, call: CallKind::Other };
        if id.index() < self.entries.len() {
            self.entries[id.index()] = entry;
            self.traits[id.index()] = traits;
        } else {
            self.entries.push(entry);
            self.traits.push(traits);
        }
        id
    }

    /// Empties the place of a kernel from `add_kernel`. Its id then reads as the other names do.
    pub fn remove(&mut self, id: NameId) {
        let next = NameId(id.0.wrapping_add(1 << INDEX_BITS));
        self.entries[id.index()].generation = next.generation();
        self.vacant.push(next);
    }

    /// Adds to the text of kernels that would read the same. It is for when all of them have come.
    pub fn tell_kernels_apart(&mut self) {
        let mut alike = FxHashMap::<Arc<str>, Vec<(Arc<str>, NameId)>>::default();
        for (signature, &id) in &self.kernels {
            let label = self.entries[id.index()].text.clone();
            alike.entry(label).or_default().push((signature.clone(), id));
        }
        for (label, mut kernels) in alike.into_iter().filter(|(_, kernels)| kernels.len() > 1) {
            kernels.sort();
            let signatures: Vec<&str> = kernels.iter().map(|(signature, _)| &**signature).collect();
            for ((_, id), difference) in kernels.iter().zip(kernel_labels::differences(&signatures))
            {
                self.entries[id.index()].text = format!("{label} [{difference}]").into();
            }
        }
    }

    /// A kernel's whole signature, where the recording has it. Otherwise the same as `text`.
    pub fn signature(&self, id: NameId) -> &str {
        let entry = &self.entries[id.index()];
        entry.signature.as_ref().unwrap_or(&entry.text)
    }

    fn intern(&mut self, text: &str, room: Room) -> NameId {
        let left = &mut self.left[room as usize];
        match self.ids.get(text) {
            Some(&id) => id,
            None if *left == 0 => NameId::OTHERS,
            None => {
                let (id, text) = (NameId(self.entries.len() as u32), Arc::<str>::from(text));
                *left = left.saturating_sub(text.len() + ENTRY_BYTES);
                self.ids.insert(text.clone(), id);
                self.traits.push(Traits::of(&text));
                self.entries.push(Entry::new(text));
                id
            }
        }
    }

    pub fn text(&self, id: NameId) -> &str {
        let entry = &self.entries[id.index()];
        let is_removed = entry.generation != id.generation();
        if is_removed { &self.entries[NameId::OTHERS.index()].text } else { &entry.text }
    }

    pub fn owned(&self, id: NameId) -> String {
        self.text(id).to_owned()
    }

    #[inline]
    pub fn traits(&self, id: NameId) -> Traits {
        self.traits[id.index()]
    }

    pub fn family(&mut self, id: NameId) -> NameId {
        let Entry { text, family: known, .. } = &self.entries[id.index()];
        if let Some(known) = *known {
            return known;
        }
        let text = text.clone();
        let found = self.id(range_family(&text).as_bytes());
        *self.entries[id.index()].family.insert(found)
    }
}
