//! Where a launching thread learns whether to measure its kernel, and hands over what it collected.
//! This is the one path on which a program's thread may wait, and only per-kernel counters take it.

use super::enclosing::Enclosing;
use super::{Tap, thread};
use crate::host::log;
use crate::host::threads::{Latch, locked};
use crate::pipeline::backend::Vendor;
use crate::pipeline::meter::{Collected, Enquiry, Envelope, Instances, Meter, Offer, Order, Site};
use crate::pipeline::session::{Reply, Session};
use gputrail_model::counters::{LaunchId, Mode};
use gputrail_model::gpu::Platform;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::Cache;
use gputrail_model::records::Aside;
use gputrail_protocol::host::clock;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

// Relaxed throughout: a program's flag and an offer's count lead to no other memory.

/// Building a vendor's config has been seen to take 4 s.
const ANSWER_PATIENCE: Duration = Duration::from_secs(20);
const MAILBOX_PATIENCE: Duration = Duration::from_secs(1);
const OFFER_BYTES: usize = 4 << 20;
const MAX_PARKED: usize = 1 << 14;

type OfferKey = (u8, u64, Box<[u8]>);

struct Offers {
    /// The sessions that they hold for.
    sessions: Arc<Vec<Session>>,
    by_kernel: Cache<OfferKey, Option<Arc<Offer>>>,
    actor_is_stuck: bool,
}

impl Offers {
    fn new(sessions: Arc<Vec<Session>>) -> Self {
        Self { sessions, by_kernel: Cache::new(OFFER_BYTES), actor_is_stuck: false }
    }
}

pub struct Desk {
    orders: flume::Sender<Envelope>,
    /// Holds the actor's thread back until counters are first asked for.
    pub awake: Latch,
    offers: Mutex<Offers>,
    /// Launches whose data the vendor delivers later.
    parked: Mutex<FxHashMap<LaunchId, Launch>>,
    /// When each piece of unfinished business began, and a number to tell them apart.
    unfinished: Mutex<BTreeSet<(u64, u64)>>,
    pub enclosing: Enclosing,
}

impl Desk {
    pub fn new(orders: flume::Sender<Envelope>) -> Self {
        let (parked, unfinished, enclosing) = Default::default();
        let offers = Mutex::new(Offers::new(Arc::default()));
        Self { orders, awake: Latch::default(), offers, parked, unfinished, enclosing }
    }

    /// Flushes and stops wait until the result is dropped.
    fn begin(&'static self) -> Reply {
        let entry = (clock::now(), gputrail_model::names::unique_id());
        locked(&self.unfinished).insert(entry);
        Reply::new(move || _ = locked(&self.unfinished).remove(&entry))
    }

    pub fn order(&'static self, order: Order) {
        self.send(order, self.begin());
    }

    /// The actor takes it when it wakes.
    pub fn attach(&self, meter: Box<dyn Meter>) {
        let _ = self.orders.try_send((Order::Attach(meter), Reply::default()));
    }

    fn send(&self, order: Order, reply: Reply) -> bool {
        self.awake.open();
        self.orders.send_timeout((order, reply), MAILBOX_PATIENCE).is_ok()
    }

    /// False if too many wait already.
    pub fn park(&self, launch: Launch) -> bool {
        let mut parked = locked(&self.parked);
        parked.len() < MAX_PARKED && parked.insert(launch.id, launch).is_none()
    }

    pub fn unpark(&self, id: LaunchId) -> Option<Launch> {
        locked(&self.parked).remove(&id)
    }
}

impl Tap {
    /// Runs the filters on a launch. None if no session wants it measured.
    pub fn choose(
        &'static self,
        platform: &'static Platform,
        site: Site,
        symbol: &[u8],
        launch: u32,
    ) -> Option<Launch> {
        let offer = self.offer(platform, site, symbol)?;
        if offer.program.is_broken.load(Relaxed) {
            return None;
        }
        let mut open = None;
        let take = |(session, view): &(Session, usize)| {
            let filter = session.counts(Mode::PerKernel)?.kernels.as_ref()?;
            let is_inside = !filter.needs_ranges()
                || filter.passes_ranges(
                    open.get_or_insert_with(|| self.desk.enclosing.around(thread())),
                );
            (is_inside && filter.take_turn()).then_some(*view)
        };
        let takers: Vec<_> = offer.candidates.iter().filter_map(take).collect();
        if takers.is_empty() {
            return None;
        }
        let (id, unfinished) = (LaunchId(platform.api, launch), self.desk.begin());
        Some(Launch {
            tap: self,
            id,
            offer,
            takers,
            unfinished,
            is_announced: false,
            is_owed: true,
        })
    }

    fn offer(&self, platform: &'static Platform, site: Site, symbol: &[u8]) -> Option<Arc<Offer>> {
        let (sessions, key) =
            (self.sessions.load_full(), (platform.api, site.device, symbol.into()));
        // Held while asking: the other threads would only queue up behind the same question.
        let mut offers = locked(&self.desk.offers);
        if !Arc::ptr_eq(&offers.sessions, &sessions) {
            *offers = Offers::new(sessions.clone());
        }
        if let Some(known) = offers.by_kernel.get(&key) {
            return known.clone();
        }
        if offers.actor_is_stuck {
            return None;
        }
        let (sender, answers) = flume::bounded(1);
        let answer = Box::new(move |offer| drop(sender.try_send(offer)));
        let enquiry = Enquiry { platform, site, symbol: symbol.into(), sessions, answer };
        self.desk.send(Order::Enquire(enquiry), Reply::default());
        let Ok(offer) = answers.recv_timeout(ANSWER_PATIENCE) else {
            log::say("kernels are not measured: the counters could not be set up in time");
            offers.actor_is_stuck = true;
            return None;
        };
        let offer = offer.map(Arc::new);
        offers.by_kernel.insert(key, offer.clone(), symbol.len());
        offer
    }
}

/// A launch that some session wants measured. Dropped as it is, it counts as lost.
pub struct Launch {
    tap: &'static Tap,
    id: LaunchId,
    offer: Arc<Offer>,
    takers: Vec<usize>,
    unfinished: Reply,
    is_announced: bool,
    is_owed: bool,
}

impl Launch {
    pub fn config<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.offer.program.config.clone().downcast().ok()
    }

    /// Whether a session that chose this launch wants the counter at this position in the config.
    pub fn wants(&self, counter: usize) -> bool {
        self.takers.iter().any(|&view| self.offer.program.shares.views[view].1.contains(&counter))
    }

    /// Counts this kernel's measured launches, from 0.
    pub fn take_turn(&self) -> usize {
        self.offer.turns.fetch_add(1, Relaxed)
    }

    /// Tells correlation to wait for this kernel's values. It must precede the launch.
    pub fn announce(&mut self) -> bool {
        self.is_announced = self.tap.asides.try_send(Aside::Launching(self.id)).is_ok();
        self.is_announced
    }

    /// Has the actor run `evaluate`.
    pub fn finish(mut self, evaluate: impl FnOnce() -> Result<Instances, String> + Send + 'static) {
        let collected = Collected {
            id: self.id,
            program: self.offer.program.clone(),
            takers: std::mem::take(&mut self.takers),
            evaluate: Box::new(evaluate),
        };
        if self.tap.desk.send(Order::Evaluate(collected), self.unfinished.clone()) {
            (self.is_announced, self.is_owed) = (false, false);
        }
    }

    /// No kernel ran.
    pub fn cancel(mut self) {
        self.is_owed = false;
    }

    /// The vendor will not measure on this GPU, so no later launch tries.
    pub fn refuse(self, why: &str) {
        self.offer.program.is_broken.store(true, Relaxed);
        self.tap.desk.order(Order::Complain(format!("kernels are not measured: {why}")));
        self.cancel();
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if self.is_owed {
            self.tap.losses.add(Kind::Counters, Cause::VendorDropped, 1);
        }
        if self.is_announced {
            let _ = self.tap.asides.try_send(Aside::Measured(self.id, Vec::new()));
        }
    }
}

/// The counters actor, as control sees it: one more vendor, which holds records back.
pub struct CounterLink {
    desk: &'static Desk,
    sessions: Vec<Session>,
    /// Whether the actor waits for `Order::Resume`.
    is_paused: bool,
}

impl CounterLink {
    pub fn new(desk: &'static Desk) -> Self {
        Self { desk, sessions: Vec::new(), is_paused: false }
    }

    fn any(&self, mode: Mode) -> bool {
        self.sessions.iter().any(|session| session.counts(mode).is_some())
    }
}

impl Vendor for CounterLink {
    fn prepare(&mut self, sessions: &[Session]) {
        let counting = sessions.iter().filter(|session| session.counters.is_some());
        let id = |session: &Session| session.id;
        if counting.clone().map(id).eq(self.sessions.iter().map(id)) {
            return;
        }
        if !self.sessions.iter().any(|session| session.needs().meets(Interest::ENCLOSING)) {
            self.desk.enclosing.clear();
        }
        let was_sampling = self.any(Mode::Periodic);
        self.sessions = counting.cloned().collect();
        self.is_paused |= self.any(Mode::PerKernel);
        let ((done, answer), unfinished) = (flume::bounded::<()>(0), self.desk.begin());
        let reply = Reply::new(move || drop((done, unfinished)));
        self.desk.send(Order::Sessions(self.sessions.clone()), reply);
        // Sampling must have stopped before a vendor turns to kernels.
        if was_sampling && self.any(Mode::PerKernel) {
            let _ = answer.recv_timeout(MAILBOX_PATIENCE);
        }
    }

    fn enable(&mut self, _: Interest) {}

    fn counters_are_free(&mut self) {
        if self.is_paused && !self.any(Mode::PerKernel) {
            self.is_paused = !self.desk.send(Order::Resume, Reply::default());
        }
    }

    fn flush(&mut self) {
        if self.any(Mode::Periodic) && self.desk.orders.is_empty() {
            self.desk.order(Order::Flush);
        }
    }

    fn holding_since(&self) -> Option<u64> {
        locked(&self.desk.unfinished).first().map(|&(since, _)| since)
    }

    fn release(&mut self) {
        drop(std::mem::take(&mut *locked(&self.desk.parked)));
        if let Ok(mut offers) = self.desk.offers.try_lock() {
            *offers = Offers::new(Arc::default());
        }
        self.desk.enclosing.clear();
    }
}
