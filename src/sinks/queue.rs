//! The bounded queue from the emitter to a sink's thread. At its bound it refuses chunks, and the
//! emitter counts what it cannot write.

use crate::pipeline::outlet::empty_chunk;
use crate::pipeline::reply::Reply;
use crossbeam_channel::{Receiver, Sender, bounded};
use gputrail_protocol::settings::QueueSize;

/// Slots that chunks leave free, so that every session can still be flushed and closed.
const RESERVED_SLOTS: usize = 64;

/// Packets for the destination `to`.
pub struct Parcel<T> {
    pub to: T,
    pub packets: Vec<u8>,
    pub is_last: bool,
    /// Dropped once the packets, and so all before them, are written.
    pub reply: Reply,
}

#[derive(Clone)]
pub struct SinkQueue<T> {
    parcels: Sender<Parcel<T>>,
    spare: Receiver<Vec<u8>>,
    size: QueueSize,
}

pub struct Intake<T> {
    pub parcels: Receiver<Parcel<T>>,
    spare: Sender<Vec<u8>>,
}

pub fn queue<T>(size: QueueSize) -> (SinkQueue<T>, Intake<T>) {
    let (to_sink, from_emitter) = bounded(size.chunks + RESERVED_SLOTS);
    let (to_emitter, from_sink) = bounded(size.chunks);
    let queue = SinkQueue { parcels: to_sink, spare: from_sink, size };
    (queue, Intake { parcels: from_emitter, spare: to_emitter })
}

impl<T> SinkQueue<T> {
    pub fn is_behind(&self) -> bool {
        self.parcels.len() > 1
    }

    pub fn is_nearly_full(&self) -> bool {
        self.parcels.len() > self.size.chunks / 4 * 3
    }

    pub fn offer(&self, to: impl FnOnce() -> T, chunk: &mut Vec<u8>) -> bool {
        if self.parcels.len() >= self.size.chunks {
            return false;
        }
        let empty = self.spare.try_recv().unwrap_or_else(|_| empty_chunk(self.size.chunk_bytes));
        self.send(to(), std::mem::replace(chunk, empty), false, Reply::default());
        true
    }

    pub fn flush(&self, to: T, reply: Reply) {
        if self.parcels.len() < self.size.chunks + RESERVED_SLOTS / 2 {
            self.send(to, Vec::new(), false, reply);
        }
    }

    pub fn close(&self, to: T, packets: Vec<u8>, reply: Reply) {
        self.send(to, packets, true, reply);
    }

    fn send(&self, to: T, packets: Vec<u8>, is_last: bool, reply: Reply) {
        // This fails only when the sink is gone. Dropping the parcel then answers its reply.
        let _ = self.parcels.try_send(Parcel { to, packets, is_last, reply });
    }
}

impl<T> Intake<T> {
    pub fn recycle(&self, mut chunk: Vec<u8>) {
        if chunk.capacity() > 0 {
            chunk.clear();
            let _ = self.spare.try_send(chunk);
        }
    }
}
