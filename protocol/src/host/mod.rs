//! What both ends ask of the operating system.

pub mod clock;
pub mod descriptor;
pub mod identity;
