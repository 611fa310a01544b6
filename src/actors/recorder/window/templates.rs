//! A block's templates: whole records, each of which stands for all that differ from it only in their
//! times and ids.

use super::entries::Packing;
use gputrail_model::names::{ENTRY_BYTES, Name};
use gputrail_model::records::{Call, Mark, Operation, Range, Shape, Work};
use gputrail_model::words::pair;
use rustc_hash::FxHashMap;

const KERNEL_GUESSES: usize = 16 << 10;
const CALL_GUESSES: usize = 64;

#[derive(Default)]
pub struct Templates {
    pub work: Vec<Work>,
    pub calls: Vec<Call>,
    pub ranges: Vec<Range>,
    pub marks: Vec<Mark>,
    /// The ids and weights of the names that the block keeps alive.
    pub names: Vec<(u64, usize)>,
}

impl Templates {
    /// Without what the names weigh.
    pub fn bytes(&self) -> usize {
        fn of<T>(list: &Vec<T>) -> usize {
            list.capacity() * size_of::<T>()
        }
        of(&self.work) + of(&self.calls) + of(&self.ranges) + of(&self.marks) + of(&self.names)
    }

    pub fn keep_names_of(&mut self, work: &Work) {
        match &work.operation {
            Operation::Kernel { kernel, .. } => self.names.extend([
                (kernel.id, size_of_val(&kernel.args[..]) + ENTRY_BYTES),
                (kernel.name.function.id(), kernel.name.bytes() + ENTRY_BYTES),
            ]),
            Operation::Copy { .. }
            | Operation::Memset { .. }
            | Operation::Graph { .. }
            | Operation::Batch { .. } => {}
        }
        self.keep_names(&work.range);
    }

    fn keep_names<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>) {
        let weighed = |name: &Name| (name.id(), name.text().len() + ENTRY_BYTES);
        self.names.extend(names.into_iter().map(weighed));
    }
}

/// Adds a template, and gives its index.
fn add<T: Clone>(list: &mut Vec<T>, template: &T) -> u32 {
    list.push(template.clone());
    list.len() as u32 - 1
}

/// What tells templates apart, for all but work.
type Key = (Packing, [u64; 4]);

/// `==` would load the new key's words in pairs, and so wait for the stores that have just made it.
#[inline(always)]
fn is_same((packing, [a, b, c, d]): Key, other: Key) -> bool {
    packing == other.0 && a == other.1[0] && b == other.1[1] && c == other.1[2] && d == other.1[3]
}

#[inline(always)]
fn id(name: &Option<Name>) -> u64 {
    name.as_ref().map_or(0, Name::id)
}

/// Where a kernel's guess is, by most of the ways in which it is launched. None for other work.
#[inline(always)]
fn place_of_guess(work: &Work) -> Option<usize> {
    let Operation::Kernel { kernel, grid: [x, y, _] } = &work.operation else { return None };
    let lane = work.stream.unwrap_or(0).wrapping_add(work.gpu.id << 8);
    let launch = pair(*x, *y) ^ id(&work.range) << 20 ^ u64::from(lane) << 12;
    let key = kernel.id().wrapping_add(launch.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32);
    Some(key as usize % KERNEL_GUESSES)
}

/// Finds each record's template in the block that is being filled, and adds it if it is new.
pub struct Finder {
    shapes: FxHashMap<Shape, u32>,
    others: FxHashMap<Key, u32>,
    /// The templates that kernels and calls probably have. Each is checked before it is used.
    kernel_guesses: Box<[u32; KERNEL_GUESSES]>,
    call_guesses: [u32; CALL_GUESSES],
    /// Ranges mostly repeat the one before.
    last_other: Option<(Key, u32)>,
}

impl Default for Finder {
    fn default() -> Self {
        Self {
            shapes: FxHashMap::default(),
            others: FxHashMap::default(),
            kernel_guesses: Box::new([0; _]),
            call_guesses: [0; _],
            last_other: None,
        }
    }
}

impl Finder {
    /// For the next block.
    pub fn clear(&mut self) {
        self.shapes.clear();
        self.others.clear();
        self.last_other = None;
    }

    #[inline(always)]
    pub fn work(&mut self, work: &Work, templates: &mut Templates) -> u32 {
        let is_right = |&guess: &u32| {
            templates.work.get(guess as usize).is_some_and(|known| known.is_same_kernel_shape(work))
        };
        let guess = place_of_guess(work).map(|place| self.kernel_guesses[place]);
        guess.filter(is_right).unwrap_or_else(|| self.look_up_work(work, templates))
    }

    #[inline(never)]
    fn look_up_work(&mut self, work: &Work, templates: &mut Templates) -> u32 {
        let index = *self.shapes.entry(work.shape()).or_insert_with(|| {
            templates.keep_names_of(work);
            add(&mut templates.work, work)
        });
        if let Some(place) = place_of_guess(work) {
            self.kernel_guesses[place] = index;
        }
        index
    }

    #[inline(always)]
    pub fn call(&mut self, call: &Call, templates: &mut Templates) -> u32 {
        let place =
            (call.function.name.id() as usize).wrapping_add(call.thread as usize) % CALL_GUESSES;
        let is_alike = |known: &Call| {
            std::ptr::eq(known.function, call.function)
                && (known.thread, known.result) == (call.thread, call.result)
        };
        if !templates.calls.get(self.call_guesses[place] as usize).is_some_and(is_alike) {
            self.call_guesses[place] = self.look_up_call(call, templates);
        }
        self.call_guesses[place]
    }

    #[inline(never)]
    fn look_up_call(&mut self, call: &Call, templates: &mut Templates) -> u32 {
        let words = [call.function.name.id(), call.thread.into(), call.result.into(), 0];
        self.other((Packing::Call, words), || add(&mut templates.calls, call))
    }

    #[inline]
    pub fn range(&mut self, range: &Range, templates: &mut Templates) -> u32 {
        let label = &range.label;
        let thread = range.thread.map_or(u64::MAX, u64::from);
        self.other((Packing::Range, [label.name.id(), id(&label.domain), thread, 0]), || {
            templates.keep_names(label.domain.iter().chain([&label.name]));
            add(&mut templates.ranges, range)
        })
    }

    pub fn mark(&mut self, mark: &Mark, templates: &mut Templates) -> u32 {
        let label = &mark.label;
        let detail = mark.detail.as_ref().map(|(_, text)| text);
        let place = u64::from(mark.category.0) << 32 | u64::from(mark.thread);
        let words = [place, label.name.id(), id(&label.domain), detail.map_or(0, Name::id)];
        self.other((Packing::Mark, words), || {
            templates.keep_names(label.domain.iter().chain(detail).chain([&label.name]));
            add(&mut templates.marks, mark)
        })
    }

    #[inline(always)]
    fn other(&mut self, key: Key, add: impl FnOnce() -> u32) -> u32 {
        match self.last_other {
            Some((last, index)) if is_same(last, key) => index,
            _ => {
                let index = *self.others.entry(key).or_insert_with(add);
                self.last_other = Some((key, index));
                index
            }
        }
    }
}
