//! What surrounds the actors: a vendor that holds records back, and sinks that refuse chunks.

use crate::pipeline::backend::{Decoder, Delivery, Filled, Header, Source, Vendor};
use crate::pipeline::batch::Batch;
use crate::pipeline::meter::{KernelPlan, Order};
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::proto::fixtures::{call, kernel_run};
use crate::sync::{Losses, Pool};
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::Labels;
use gputrail_model::records::{Function, OutOfBand, Work};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

pub const BUFFERS: usize = 64;
/// A record is a time and an id: a call in a lane, a kernel in a buffer.
const RECORD_WORDS: usize = 2;

pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Each kernel has a buffer of its own, which the vendor holds until the kernel ends.
pub struct HeldBuffer {
    pub index: usize,
    pub until: u64,
}

#[derive(Default)]
pub struct Trace {
    pub bytes: Vec<u8>,
    pub is_closed: bool,
}

/// What the test and its stand-ins share.
#[derive(Default)]
pub struct World {
    pub now: u64,
    pub is_enabled: bool,
    pub is_subscribed: bool,
    /// After this long with nothing finished, the vendor may be forced while it is enabled.
    pub hang_limit: Option<u64>,
    pub held: Vec<HeldBuffer>,
    pub deliveries: VecDeque<Delivery>,
    pub out_of_band: Vec<OutOfBand>,
    /// The counters actor's mailbox, with the time at which each order was sent.
    pub orders: VecDeque<(u64, Order)>,
    pub plan: Option<KernelPlan>,
    /// The samples that the GPU has taken, and the launches that were measured.
    pub readings: u64,
    pub sinks_are_full: bool,
    /// By session.
    pub traces: Vec<Trace>,
    pub unanswered: usize,
}

#[derive(Clone)]
pub struct Shared {
    world: Arc<Mutex<World>>,
    pub pool: &'static Pool,
    pub losses: &'static Losses,
}

impl Shared {
    pub fn new() -> Self {
        let pool = leak(Pool::new(BUFFERS, RECORD_WORDS));
        Self { world: Arc::default(), pool, losses: leak(Losses::default()) }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn now(&self) -> u64 {
        self.world().now
    }

    pub fn order(&self, order: Order) {
        let now = self.now();
        self.world().orders.push_back((now, order));
    }

    /// `check` runs when the request is answered.
    pub fn reply(&self, check: impl FnOnce(&World) + Send + Sync + 'static) -> Reply {
        let shared = self.clone();
        self.world().unanswered += 1;
        Reply::new(move || {
            if !std::thread::panicking() {
                shared.world().unanswered -= 1;
                check(&shared.world());
            }
        })
    }
}

impl Vendor for Shared {
    fn enable(&mut self, wanted: Interest) {
        let world = &mut *self.world();
        world.is_enabled = wanted != Interest::NONE;
        world.is_subscribed |= world.is_enabled;
    }

    fn flush(&mut self) {
        let world = &mut *self.world();
        for held in world.held.extract_if(.., |held| held.until <= world.now) {
            // SAFETY: the buffer was lent, and nothing writes to it any more.
            let buffer = unsafe { Filled::new(Source::Cuda, 0, self.pool, held.index, usize::MAX) };
            world.deliveries.push_back(Delivery::Buffer(buffer));
        }
    }

    fn force_flush(&mut self) {
        let held_for = self.holding_since().map_or(0, |since| self.now() - since);
        self.flush();
        let world = &mut *self.world();
        let is_hung = world.hang_limit.is_some_and(|limit| held_for >= limit);
        assert!(is_hung || !world.is_enabled, "forcing would cost a running session its kernels");
        for held in world.held.drain(..) {
            self.pool.give_back(held.index);
            self.losses.add(Kind::Kernel, Cause::Untimed, 1);
        }
    }

    fn holding_since(&self) -> Option<u64> {
        self.pool.lent().min()
    }

    fn release(&mut self) {
        self.world().is_subscribed = false;
    }
}

pub struct Sink {
    pub shared: Shared,
    pub session: usize,
}

impl Outlet for Sink {
    fn sequence(&self) -> Option<u32> {
        Some(1)
    }

    fn needs_restart(&mut self, is_cheap: bool) -> bool {
        is_cheap
    }

    fn is_behind(&self) -> bool {
        self.shared.world().sinks_are_full
    }

    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool {
        let has_room = !self.is_behind();
        if has_room {
            self.shared.world().traces[self.session].bytes.append(chunk);
        }
        has_room
    }

    fn flush(&mut self, _: Reply) {}

    fn close(&mut self, mut chunk: Vec<u8>, _: Reply) {
        let trace = &mut self.shared.world().traces[self.session];
        trace.bytes.append(&mut chunk);
        trace.is_closed = true;
    }
}

pub struct Records {
    pub shared: Shared,
    pub function: &'static Function,
}

impl Decoder for Records {
    fn refresh(&mut self, _: u64, out: &mut Batch) {
        out.out_of_band.append(&mut self.shared.world().out_of_band);
    }

    fn lane_record(&mut self, _: Header, words: &[u64], _: &mut Labels, out: &mut Batch) {
        out.calls.push(call(words[0], words[0] + 1, words[1], self.function));
    }

    fn buffer(&mut self, buffer: &Filled, out: &mut Batch) {
        let bytes = buffer.bytes();
        let [time, id] = [0, 1].map(|word| u64::from_ne_bytes(bytes.as_chunks().0[word]));
        // With no stream, it waits for its call.
        out.work.push(Work { stream: None, ..kernel_run(time, time + 1, id, [1; 3]) });
    }
}
