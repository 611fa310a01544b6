//! How a look-back runs for months on an sdk that keeps memory for each correlation id until exit.
//!
//! The sdk makes an id for each call that it traces, and for each kernel or copy whose thread has none
//! on its stack. So the look-back's HIP and ROCTx calls go through wrappers of ours, which have ids of
//! their own, and each launching thread keeps one id of the sdk's on its stack: its anchor.
//!
//! ```text
//! program -> HIP's table -> our wrapper -> the sdk's, if another tool traces -> HIP
//! ```

pub mod anchor;
mod hip_calls;
pub mod install;
mod roctx_calls;
pub mod wrapped;
