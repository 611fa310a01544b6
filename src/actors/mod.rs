//! The owners of all state. Each is a plain struct stepped with a message and the time;
//! `pipeline` gives them threads and links.

pub mod control;
pub mod correlation;
pub mod emitter;
pub mod ingest;
