//! The shipped files, compiled against loom. Nothing here is a copy.

#[path = "../../src/backend.rs"]
pub mod backend;
#[path = "../../src/counters/mod.rs"]
pub mod counters;
#[path = "../../src/interest.rs"]
pub mod interest;
#[path = "../../src/kernel_name.rs"]
pub mod kernel_name;
#[path = "../../src/loss.rs"]
pub mod loss;
#[path = "../../src/names.rs"]
pub mod names;
#[path = "../../src/records.rs"]
pub mod records;
#[path = "../../src/session.rs"]
pub mod session;
#[path = "../../src/sync/mod.rs"]
pub mod sync;
#[path = "../../src/vocabulary.rs"]
pub mod vocabulary;

#[path = "../../src/host"]
pub mod host {
    pub mod clock;
}

#[path = "../../src/actors"]
pub mod actors {
    pub mod control;
    pub mod ingest;
}
