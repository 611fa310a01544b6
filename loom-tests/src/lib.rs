//! The shipped files, compiled against loom. Nothing here is a copy.

#[path = "../../src/runtime/links.rs"]
pub mod links;
#[path = "../../src/pipeline/mod.rs"]
pub mod pipeline;
#[path = "../../src/sync/mod.rs"]
pub mod sync;

#[path = "../../src/actors"]
pub mod actors {
    pub mod control;
    pub mod ingest;
    pub mod recorder;
}
