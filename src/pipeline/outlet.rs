//! What the emitter and the sinks know of each other.

use crate::pipeline::reply::Reply;

/// A chunk ends with the record that crosses its size. All have one capacity, so that the allocator
/// can use the room of any for any other.
pub fn empty_chunk(bytes: usize) -> Vec<u8> {
    Vec::with_capacity(bytes / 16 * 17)
}

/// The emitter's end of a sink. No method waits.
pub trait Outlet: Send + Sync {
    /// The number to put on packets, where no daemon does.
    fn sequence(&self) -> Option<u32>;
    /// Whether to intern everything anew. `is_cheap` says that this would add little to the trace.
    fn needs_restart(&mut self, is_cheap: bool) -> bool;
    /// Whether the next batch might not fit.
    fn is_nearly_full(&self) -> bool {
        false
    }
    /// Whether chunks are queueing, so that a small one had better wait.
    fn is_behind(&self) -> bool;
    /// Takes whole packets and leaves `chunk` empty, or says no because the queue is full.
    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool;
    fn flush(&mut self, reply: Reply);
    /// Takes the last packets, for which the queue keeps room.
    fn close(&mut self, chunk: Vec<u8>, reply: Reply);
}
