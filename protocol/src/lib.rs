//! What the library and the command say to each other, and the files that both of them write.

pub mod daemon_socket;
pub mod figures;
pub mod file_ends;
pub mod host;
pub mod incidents;
pub mod messages;
pub mod preamble;
pub mod schedule;
pub mod settings;
pub mod socket;
pub mod trigger;
