//! The sockets by which the command reaches a traced process, and what is said over them.
//!
//! Each message is a type whose `Display` writes its line and whose `parse` reads it. Times travel
//! on the wall clock, since the two ends may be in different time namespaces.

pub mod request;
pub mod socket;
pub mod status;
mod text;
pub mod watch;
