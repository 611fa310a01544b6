//! The packets that frame the events in a trace file.

pub mod ends;
pub mod preamble;
pub mod tracks;
