//! What the sdk calls: on the program's threads, and on its own for finished work.

pub mod calls;
pub mod code_objects;
pub mod markers;
pub mod work;
