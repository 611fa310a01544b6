//! How the memory cap is shared out.

use std::time::Duration;

/// `count` lanes of `words` words, a power of two.
#[derive(Clone, Copy)]
pub struct Tier {
    pub count: usize,
    pub words: usize,
}

/// How many chunks of packets may wait for a sink.
#[derive(Clone, Copy)]
pub struct QueueSize {
    pub chunks: usize,
    pub chunk_bytes: usize,
}

/// The cap, in bytes. Its shares, in 64ths: vendor buffers 22, lanes 14, the two sinks' queues 10,
/// the daemon's shared memory 4, correlation 6, name tables 5, batches and sessions the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory(pub usize);

impl Memory {
    fn share(self, sixty_fourths: usize) -> usize {
        self.0 / 64 * sixty_fourths
    }

    /// How many vendor buffers, and of how many bytes.
    pub fn vendor_buffers(self) -> (usize, usize) {
        let bytes = (self.0 / 512).next_power_of_two().min(1 << 20);
        (self.all_vendor_buffers() / bytes, bytes)
    }

    pub fn all_vendor_buffers(self) -> usize {
        self.share(22)
    }

    pub fn lanes(self) -> [Tier; 3] {
        let tier = |sixty_fourths, least_count: usize, least_bytes: usize| {
            let bytes = (1 << (self.share(sixty_fourths) / least_count).ilog2()).max(least_bytes);
            Tier { count: self.share(sixty_fourths) / bytes, words: bytes / 8 }
        };
        [tier(4, 512, 4 << 10), tier(4, 16, 32 << 10), tier(6, 3, 64 << 10)]
    }

    pub fn sink_queue(self) -> QueueSize {
        let chunk_bytes = (self.0 / 512).clamp(32 << 10, 128 << 10);
        QueueSize { chunks: self.share(5) / chunk_bytes, chunk_bytes }
    }

    /// A whole number of pages, within what the daemon grants.
    pub fn shared_with_daemon(self) -> usize {
        self.share(4).next_power_of_two().min(32 << 20)
    }

    pub fn correlation(self) -> usize {
        self.share(6)
    }

    pub fn all_lanes(self) -> usize {
        self.share(14)
    }

    /// What the actors allocate once they run.
    pub fn tables(self) -> usize {
        self.share(14)
    }

    pub fn labels(self) -> usize {
        self.share(1)
    }

    pub fn kernels(self) -> usize {
        self.share(2)
    }

    /// For the kernels that are never freed. They cost extra only once the tables have started over.
    pub fn lasting_kernels(self) -> usize {
        self.share(2)
    }

    /// For the names of HIP kernels that are unloaded, once while they wait for ingest and once in its
    /// table. HIP needs no vendor buffers, and this comes out of their share.
    pub fn unloaded_kernels(self) -> usize {
        self.share(4)
    }

    pub fn batch_records(self) -> usize {
        (self.0 >> 14).min(8192)
    }

    /// How long ingest lets vendor buffers gather, rather than be woken for each. A million launches
    /// a second fill a fifth of them in that time.
    pub fn gathering(self) -> Duration {
        Duration::from_nanos(self.0 as u64 / 4).min(Duration::from_millis(16))
    }

    /// How many names a session interns before it starts over.
    pub fn interned_entries(self) -> usize {
        self.0 >> 12
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_fit_every_cap() {
        for memory in [4_000_000, 5 << 20, 64_000_000, 64 << 20, 100 << 20, 16 << 30].map(Memory) {
            let ((buffers, bytes), queue) = (memory.vendor_buffers(), memory.sink_queue());
            let lanes: usize = memory.lanes().iter().map(|tier| tier.count * tier.words * 8).sum();
            let tables = memory.correlation()
                + memory.labels()
                + memory.kernels()
                + memory.lasting_kernels();
            let queues = 2 * queue.chunks * queue.chunk_bytes + memory.shared_with_daemon();
            assert!(buffers * bytes + lanes + tables + queues < memory.0, "{memory:?}");
            assert!(
                buffers >= 88
                    && queue.chunks >= 8
                    && memory.lanes().iter().all(|tier| tier.count >= 3)
            );
            assert!(memory.shared_with_daemon() >= 8 * queue.chunk_bytes);
        }
    }
}
