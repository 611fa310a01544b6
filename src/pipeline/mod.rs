//! What the actors pass to each other, and the traits through which they reach a vendor.

pub mod backend;
pub mod batch;
pub mod meter;
pub mod outlet;
pub mod reply;
pub mod session;
