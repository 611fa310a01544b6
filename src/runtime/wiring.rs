//! Gives the actors their threads and links.

use crate::actors::control::Control;
use crate::actors::correlation::Correlation;
use crate::actors::counters::{Counters, Results};
use crate::actors::emitter::Emitter;
use crate::actors::ingest::{Downstream, Ingest};
use crate::actors::recorder::Lookback;
use crate::host::threads::{DEEP_STACK_BYTES, STACK_BYTES, contained, spawn_behind};
use crate::host::waiting::wait_until;
use crate::host::{log, table};
use crate::pipeline::backend::{Command, Delivery};
use crate::pipeline::batch::Batch;
use crate::pipeline::meter::{Envelope, Order};
use crate::pipeline::session::{Marker, Reply, Session};
use crate::proto::Process;
use crate::sync::Lanes;
use crate::tap::measuring::{CounterLink, Desk};
use crate::tap::{self, Tap, strings};
use crate::vendors;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::Labels;
use gputrail_model::records::Aside;
use gputrail_protocol::host::{clock, identity};
use gputrail_protocol::settings::Memory;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// One for each of the three actors that handle them, and one to spare. The links hold them all, so
/// only ingest ever waits: for one to come back.
const BATCHES: usize = 4;
/// Room in a mailbox beyond vendor buffers. It fills only behind an actor that is stuck.
const MESSAGES: usize = 256;
/// Beyond this many unread, counters are counted as lost.
const ASIDES: usize = 8192;
const SINK_PATIENCE: Duration = Duration::from_millis(50);

/// The session that the variables ask for.
pub struct First {
    pub start: Command,
    pub lookback: Option<Lookback>,
}

/// How many threads `start` starts.
pub const THREADS: usize = 5;

/// Starts the actors, whose threads run once the tap is woken. With `first`, the gate is open for that session on return: the caller may
/// hold the dynamic loader's lock, and then no new thread runs until it lets go.
pub fn start(
    memory: Memory,
    hang: Option<u64>,
    first: impl FnOnce(&'static Tap, &Process) -> Option<First>,
) -> Result<&'static Tap, String> {
    let (deliveries, inbox) = bounded(memory.vendor_buffers().0 + MESSAGES);
    let (commands, mailbox) = flume::bounded(MESSAGES);
    let (lanes, losses) = (Lanes::new(&memory.lanes()), Default::default());
    let ((orders, order_box), (asides, aside_box)) =
        (flume::bounded(MESSAGES), flume::bounded(ASIDES));
    let (sessions, desk) = (Default::default(), Desk::new(orders));
    let tap: &'static Tap = Box::leak(Box::new(Tap {
        lanes,
        losses,
        memory,
        deliveries,
        commands,
        sessions,
        asides,
        desk,
        figures: Default::default(),
        condition: Default::default(),
    }));
    tap::install(tap);

    let [to_correlation, to_emitter, recycled] = [(); 3].map(|()| bounded(BATCHES));
    (1..BATCHES).for_each(|_| drop(recycled.0.try_send(Batch::default())));

    let mut links = Links { next: to_correlation.0, recycled: recycled.1, tap };
    let (decoders, labels) = (vendors::decoders(tap, aside_box), Labels::new(memory.labels()));
    let mut ingest =
        Ingest::new(&tap::GATE, &tap.lanes, &tap.losses, decoders, labels, memory.batch_records());
    let (mut control, process) = (Control::new(hang), this_process());
    let (first, lookback) = first(tap, &process).map(|first| (first.start, first.lookback)).unzip();
    let counters = Command::Attach(Box::new(CounterLink::new(&tap.desk)), Reply::default());
    for command in [counters].into_iter().chain(first) {
        let now = clock::now();
        control.step(command, now, &mut |marker| {
            ingest.step(Delivery::Marker(marker), now, &mut links)
        });
    }

    let mut emitter =
        Emitter::new(process, memory.sink_queue().chunk_bytes, memory.interned_entries());
    emitter.lookback = lookback.flatten();
    let correlation = Correlation::new(memory.correlation());
    let awake = &tap.condition.awake;
    spawn_behind(awake, "emit", STACK_BYTES, move || {
        run_emitter(emitter, &to_emitter.1, &recycled.0, tap)
    })?;
    spawn_behind(awake, "join", STACK_BYTES, move || {
        run_correlation(correlation, &to_correlation.1, &to_emitter.0)
    })?;
    spawn_behind(&tap.desk.awake, "count", DEEP_STACK_BYTES, move || {
        run_counters(&order_box, tap)
    })?;
    spawn_behind(awake, "ingest", DEEP_STACK_BYTES, move || run_ingest(ingest, &inbox, links))?;
    spawn_behind(awake, "ctl", DEEP_STACK_BYTES, move || {
        run_control(control, &mailbox, &tap.deliveries)
    })?;
    Ok(tap)
}

fn this_process() -> Process {
    let (pid, name, salt) = (std::process::id(), identity::process_name(), identity::random());
    Process {
        pid,
        name,
        rank: identity::rank(),
        salt,
        thread_name: strings::thread_name,
        renames: strings::renames,
    }
}

fn until(deadline: u64) -> Duration {
    Duration::from_nanos(deadline.saturating_sub(clock::now()))
}

fn run_control(
    mut control: Control,
    mailbox: &flume::Receiver<Command>,
    ingest: &Sender<Delivery>,
) {
    let mut send = |marker: Marker| {
        drop(ingest.send_timeout(Delivery::Marker(marker), Duration::from_secs(5)))
    };
    contained(|| {
        loop {
            let command = match control.deadline() {
                Some(deadline) => mailbox.recv_timeout(until(deadline)).ok(),
                None => mailbox.recv().ok(),
            };
            // The allocator can only shut the gate, so the vendors are turned off from here.
            if tap::GATE.is_shut() {
                return;
            }
            control.step(command.unwrap_or(Command::Tick), clock::now(), &mut send);
        }
    });
    contained(|| control.abandon(&mut send));
    drop(control);
    // Tracing is off for good. Dropping a command answers it.
    mailbox.iter().for_each(drop);
}

struct Links {
    next: Sender<Batch>,
    recycled: Receiver<Batch>,
    tap: &'static Tap,
}

impl Downstream for Links {
    fn pass(&mut self, batch: &mut Batch) {
        // Both calls fail only after a later actor has panicked, and tracing is off by then.
        let _ = self.next.send(std::mem::take(batch));
        *batch = self.recycled.recv().unwrap_or_default();
        // Cleared on the thread that counted its names' references up, to keep them in one cache.
        batch.clear();
    }

    fn publish(&mut self, sessions: &[Session]) {
        self.tap.sessions.store(Arc::new(sessions.to_vec()));
        log::note(format!("sessions recording: {}", sessions.len()));
    }
}

fn run_ingest(mut ingest: Ingest, inbox: &Receiver<Delivery>, mut links: Links) {
    let gathering = links.tap.memory.gathering();
    contained(move || {
        loop {
            let delivery = match ingest.deadline() {
                Some(deadline) => inbox.recv_timeout(until(deadline)),
                None => inbox.recv().map_err(RecvTimeoutError::from),
            };
            let was_buffer = matches!(delivery, Ok(Delivery::Buffer(_)));
            ingest.step(delivery.unwrap_or(Delivery::Poll), clock::now(), &mut links);
            if was_buffer && inbox.is_empty() {
                std::thread::sleep(ingest.deadline().map_or(Duration::ZERO, until).min(gathering));
            }
        }
    });
    // After a panic: dropping a delivery frees its buffer, or answers its marker.
    inbox.iter().for_each(drop);
}

impl Results for &Tap {
    fn send(&mut self, aside: Aside) {
        match self.asides.try_send(aside).map_err(flume::TrySendError::into_inner) {
            Ok(()) => {}
            Err(Aside::Samples(samples)) => self.lose(Cause::Overload, samples.len() as u64),
            // Correlation counts a kernel whose values never come.
            Err(_) => {}
        }
    }

    fn lose(&mut self, cause: Cause, count: u64) {
        self.losses.add(Kind::Counters, cause, count);
    }

    fn say(&mut self, line: String) {
        log::say(line);
    }
}

fn run_counters(orders: &flume::Receiver<Envelope>, mut tap: &Tap) {
    contained(|| {
        let mut counters = Counters::default();
        loop {
            let envelope = match counters.deadline() {
                Some(deadline) => orders.recv_timeout(until(deadline)).ok(),
                None => orders.recv().ok(),
            };
            let (order, _reply) = envelope.unwrap_or((Order::Tick, Default::default()));
            counters.step(order, clock::now(), &mut tap);
        }
    });
    // After a panic: dropping an order answers it.
    orders.iter().for_each(drop);
}

fn run_correlation(mut correlation: Correlation, batches: &Receiver<Batch>, next: &Sender<Batch>) {
    for mut batch in batches {
        correlation.step(&mut batch, clock::now());
        let _ = next.send(batch);
    }
}

fn run_emitter(
    mut emitter: Emitter,
    batches: &Receiver<Batch>,
    recycled: &Sender<Batch>,
    tap: &Tap,
) {
    // It opens files in /proc for the names of threads.
    table::leave_hosts();
    let mut sinks_are_stuck = false;
    for mut batch in batches {
        // Behind a sink that is merely slower than a burst, the lanes and buffers are room to spare.
        let patience = if sinks_are_stuck { Duration::ZERO } else { SINK_PATIENCE };
        sinks_are_stuck =
            !wait_until(Instant::now() + patience, || !emitter.all_sinks_are_nearly_full());
        let now = clock::now();
        emitter.step(&mut batch, now);
        emitter.figures(now).into_iter().for_each(|figures| tap.figures.store(Arc::new(figures)));
        let _ = recycled.send(batch);
    }
    emitter.close(clock::now());
}
