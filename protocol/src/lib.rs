//! What the library and the command say to each other, and the files that both of them write.
//!
//! `control` imports `incident`, which imports `settings` and `trace_file`. Any may import `host`.

pub mod control;
pub mod daemon;
pub mod host;
pub mod incident;
pub mod settings;
pub mod trace_file;
