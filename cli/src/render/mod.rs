//! Lays reports and comparisons out: as text, as JSON, or as a page.
//!
//! `sentences` and `tables` say the same to both the text and the page.

mod bars;
pub mod diff;
pub(crate) mod html;
pub mod json;
pub mod page;
pub mod pictures;
mod sentences;
mod stack;
pub mod table;
mod tables;
pub mod text;
mod timeline;
pub(crate) mod units;
