//! The files that the commands write: the parts that they are joined from, and where they go.

pub mod destination;
pub mod endings;
pub mod parts;
pub mod placing;
