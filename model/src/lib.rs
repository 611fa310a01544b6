//! What gputrail records, in no vendor's terms, and the words and numbers that a trace has for it.

pub mod counters;
pub mod fields;
pub mod gpu;
pub mod interest;
pub mod kernel;
pub mod kernel_name;
pub mod kinds;
pub mod loss;
pub mod memo;
mod named_enum;
pub mod names;
pub mod range_family;
pub mod records;
pub mod session;
pub mod signature;
pub mod time;
pub mod units;
pub mod vocabulary;
pub mod wire;
pub mod words;
