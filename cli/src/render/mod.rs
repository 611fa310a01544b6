//! Lays a report out: as text, as JSON, or as a page with `pictures` of its stalls.

pub mod digest;
pub mod json;
pub mod page;
pub mod pictures;
mod tables;
pub mod text;
mod units;
