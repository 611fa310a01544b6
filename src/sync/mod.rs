//! All the memory that application threads share with ours. `loom-tests/` compiles these same
//! files against loom's atomics, so what is checked is what ships. Every Release and Acquire of the
//! library is in this folder.

mod board;
mod gate;
mod lane;
mod lanes;
mod losses;
mod name_slots;
mod outstanding;
mod pool;
mod primitives;
mod published;
mod seats;
mod string_store;
mod thread_names;
mod token;

pub use board::Board;
pub use gate::Gate;
pub use lane::{LABEL_BITS, Records};
pub use lanes::{Lanes, Reader, Writer};
pub use losses::Losses;
pub use name_slots::NameSlots;
pub use outstanding::Outstanding;
pub use pool::Pool;
#[cfg(loom)]
pub use primitives::{Word, atomic};
pub use published::Published;
pub use seats::Seats;
pub use string_store::{StringHandle, StringStore};
pub use thread_names::ThreadNames;
pub use token::{Owned, Shared, Token};
