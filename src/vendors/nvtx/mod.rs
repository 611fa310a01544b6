//! NVTX, handled directly: each client library hands us its function tables to fill in.

mod handlers;
mod message;
mod payload;

pub use handlers::install;
pub use payload::install_extension;
