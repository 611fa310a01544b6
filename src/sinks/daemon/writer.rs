//! Takes a session's chunks to the daemon's shared memory, on a thread of its own.
//!
//! The SDK cannot say which packets it dropped. So we never let it come to that: no more is written
//! than shared memory holds until the daemon confirms it has taken it. Behind a frozen daemon our
//! own queue fills instead, and the emitter counts the loss exactly.

use crate::host::log;
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::sinks::queue::{Intake, Parcel, SinkQueue};
use crate::sinks::sdk::Target;
use gputrail_model::time::SECOND;
use gputrail_model::wire::own_packets;
use gputrail_protocol::host::clock;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

// Relaxed throughout: these flags and counts lead to no other memory.

/// How long a stopping session waits for a silent daemon, which may be dead.
const STOP_PATIENCE: u64 = 2 * SECOND;
const FIRST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// How many of the bytes written so far the daemon has taken.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

extern "C" fn on_taken(written: *mut c_void) {
    TAKEN.fetch_max(written as usize, Relaxed);
}

/// What the SDK's thread, the emitter and the writer share about one session.
pub struct Link {
    target: Target,
    /// When the daemon asked it to stop; 0 before that.
    stopping_since: AtomicU64,
    needs_restart: AtomicBool,
    has_written: AtomicBool,
    drops: AtomicU64,
}

impl Link {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            stopping_since: AtomicU64::new(0),
            needs_restart: AtomicBool::new(false),
            has_written: AtomicBool::new(false),
            drops: AtomicU64::new(0),
        }
    }

    /// From now on the writer waits for a silent daemon only so long.
    pub fn begin_to_stop(&self) {
        self.stopping_since.store(clock::now(), Relaxed);
    }
}

pub struct DaemonOutlet {
    pub queue: SinkQueue<Arc<Link>>,
    pub link: Arc<Link>,
}

impl Outlet for DaemonOutlet {
    fn sequence(&self) -> Option<u32> {
        None
    }

    /// A ring buffer overwrites interned data, whether or not the config asks for it to be repeated.
    fn needs_restart(&mut self, is_cheap: bool) -> bool {
        self.link.needs_restart.swap(false, Relaxed) || is_cheap
    }

    fn is_nearly_full(&self) -> bool {
        self.queue.is_nearly_full()
    }

    fn is_behind(&self) -> bool {
        self.queue.is_behind()
    }

    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool {
        self.queue.offer(|| self.link.clone(), chunk)
    }

    fn flush(&mut self, reply: Reply) {
        self.queue.flush(self.link.clone(), reply);
    }

    fn close(&mut self, chunk: Vec<u8>, reply: Reply) {
        self.queue.close(self.link.clone(), chunk, reply);
    }
}

pub struct SharedMemoryWriter {
    written: usize,
    /// The most bytes that may be in shared memory, not yet taken.
    window: usize,
    /// The last value of `TAKEN` that we saw, and when we first saw it.
    last_taken: usize,
    last_progress: u64,
}

impl SharedMemoryWriter {
    pub fn new(shared_bytes: usize) -> Self {
        Self { written: 0, window: shared_bytes / 2, last_taken: 0, last_progress: 0 }
    }

    pub fn run(mut self, intake: &Intake<Arc<Link>>) {
        for Parcel { to: link, packets, is_last, reply } in &intake.parcels {
            if !packets.is_empty() && self.wait_for_daemon(&link, self.window) {
                self.write(&link, &packets);
            }
            intake.recycle(packets);
            // The process may exit on this reply, and shared memory is not sure to be read then.
            if is_last && !self.wait_for_daemon(&link, 0) {
                TAKEN.fetch_max(self.written, Relaxed);
            }
            drop(reply);
        }
    }

    /// Waits until the daemon has taken all but `untaken` bytes. False if the session is
    /// over and the daemon is silent.
    fn wait_for_daemon(&mut self, link: &Link, untaken: usize) -> bool {
        let mut nap = FIRST_NAP;
        while self.written - TAKEN.load(Relaxed) > untaken {
            let stopping_since = link.stopping_since.load(Relaxed);
            if self.last_taken != TAKEN.load(Relaxed) {
                self.last_taken = TAKEN.load(Relaxed);
                self.last_progress = clock::now();
            }
            if stopping_since != 0
                && clock::now() > stopping_since.max(self.last_progress) + STOP_PATIENCE
            {
                return false;
            }
            std::thread::sleep(nap);
            nap = (nap * 5 / 4).min(LONGEST_NAP);
        }
        true
    }

    fn write(&mut self, link: &Link, packets: &[u8]) {
        link.target.write(|sequence| {
            for packet in own_packets(packets) {
                sequence.append(packet);
            }
            self.written += packets.len();
            sequence.commit(on_taken, self.written);
            let had_written = link.has_written.swap(true, Relaxed);
            let cleared = sequence.was_cleared() && had_written;
            // Packets are dropped only where a config gives us less shared memory than we asked for.
            let dropped = link.drops.swap(sequence.drops(), Relaxed) != sequence.drops();
            if dropped {
                log::say("the daemon's shared memory overflowed; the trace marks the gap, but not its size");
            }
            link.needs_restart.fetch_or(cleared || dropped, Relaxed);
        });
    }
}
