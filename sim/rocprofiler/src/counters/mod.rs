//! Counter definitions, configs and the three counting services.
#![allow(clippy::missing_safety_doc, reason = "the sdk's contracts")]

pub mod buffers;
mod configs;
mod definitions;
pub mod services;
