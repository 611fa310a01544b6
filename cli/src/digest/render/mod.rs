//! Lays a digest out, as text or as a page. Both take their sentences from `words`.

pub mod page;
mod plot;
pub mod text;
mod words;
