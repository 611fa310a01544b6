//! Gives the actors their threads and links.
//!
//! ```text
//! ingest --> correlation --> [recorder] --> emitter
//!    ^------- the same few batches go round ---'
//! ```
//!
//! The recorder is there only in a process with a look-back. While the look-back is the only
//! session, the recorder sends the batches straight back, and the emitter sleeps.

use crate::actors::control::Control;
use crate::actors::correlation::Correlation;
use crate::actors::counters::{Counters, Results};
use crate::actors::emitter::Emitter;
use crate::actors::ingest::{Downstream, Ingest};
use crate::actors::recorder::Recorder;
use crate::actors::tally::Tally;
use crate::host::threads::{DEEP_STACK_BYTES, STACK_BYTES, contained, locked, spawn_behind};
use crate::host::waiting::wait_until;
use crate::host::{log, table};
use crate::measuring::{self, CounterLink};
use crate::pipeline::backend::{Command, Delivery};
use crate::pipeline::batch::{Batch, Marker};
use crate::pipeline::meter::{Envelope, Order};
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::Process;
use crate::sync::Lanes;
use crate::tap::{self, Tap, strings};
use crate::vendors;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::Labels;
use gputrail_model::records::Aside;
use gputrail_protocol::control::status::Figures;
use gputrail_protocol::host::{clock, identity};
use gputrail_protocol::settings::Memory;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// One for each actor that handles them. Any link can hold them all, so only ingest ever waits, and
/// it waits for one to come back.
const BATCHES: usize = 4;
/// Room in a mailbox beyond vendor buffers. It fills only behind an actor that is stuck.
const MESSAGES: usize = 256;
/// Beyond this many unread, counters are counted as lost.
const ASIDES: usize = 8192;
const SINK_PATIENCE: Duration = Duration::from_millis(50);

/// The session that the variables ask for.
pub struct First {
    pub start: Command,
    pub recorder: Option<Recorder>,
}

/// How many threads `start` starts, besides the recorder's.
pub const THREADS: usize = 5;

/// Starts the actors, whose threads run once the tap is woken. With `first`, the gate is open for that session on return: the caller may
/// hold the dynamic loader's lock, and then no new thread runs until it lets go.
pub fn start(
    memory: Memory,
    hang: Option<u64>,
    figures: &Arc<Mutex<Figures>>,
    first: impl FnOnce(&'static Tap, &Process) -> Option<First>,
) -> Result<&'static Tap, String> {
    let (deliveries, inbox) = bounded(memory.vendor_buffers().0 + MESSAGES);
    let (commands, mailbox) = flume::bounded(MESSAGES);
    let (lanes, losses) = (Lanes::new(&memory.lanes()), Default::default());
    let ((orders, order_box), (asides, aside_box)) =
        (flume::bounded(MESSAGES), flume::bounded(ASIDES));

    let tap: &'static Tap = Box::leak(Box::new(Tap {
        lanes,
        losses,
        memory,
        deliveries,
        commands,
        sessions: Default::default(),
        asides,
        condition: Default::default(),
    }));
    tap::install(tap);
    let measurer = measuring::install(tap, orders);

    let (to_correlation, from_ingest) = bounded(BATCHES);
    let (to_ingest, recycled) = bounded(BATCHES);
    // Ingest holds the first batch from the start.
    for _ in 1..BATCHES {
        let _ = to_ingest.try_send(Batch::default());
    }

    let mut links = Links { next: to_correlation, recycled, tap };
    let (decoders, labels) = (vendors::decoders(tap, aside_box), Labels::new(memory.labels()));
    let mut ingest =
        Ingest::new(&tap::GATE, &tap.lanes, &tap.losses, decoders, labels, memory.batch_records());
    let (mut control, process) = (Control::new(hang), this_process());
    let (first, recorder) = first(tap, &process).map(|first| (first.start, first.recorder)).unzip();
    let counters = Command::Attach(Box::new(CounterLink::new(measurer)), Reply::default());
    for command in [counters].into_iter().chain(first) {
        let now = clock::now();
        control.step(command, now, &mut |marker| {
            ingest.step(Delivery::Marker(marker), now, &mut links)
        });
    }

    let recorder = recorder.flatten();
    let awake = &tap.condition.awake;
    let emitter = Emitter::new(process, memory.sink_queue().chunk_bytes, memory.interned_entries());
    // A pause for a slow sink would hold up the look-back.
    let sink_patience = if recorder.is_some() { Duration::ZERO } else { SINK_PATIENCE };
    let (to_emitter, emitter_input) = bounded(BATCHES);
    let stage = Stage { input: emitter_input, next: to_ingest.clone(), figures: figures.clone() };
    spawn_behind(awake, "emit", STACK_BYTES, move || run_emitter(emitter, &stage, sink_patience))?;

    let mut after_correlation = to_emitter;
    if let Some(recorder) = recorder {
        let (to_recorder, input) = bounded(BATCHES);
        let stage = Stage { input, next: after_correlation, figures: figures.clone() };
        spawn_behind(awake, "record", STACK_BYTES, move || {
            run_recorder(recorder, &stage, &to_ingest)
        })?;
        after_correlation = to_recorder;
    }

    let correlation = Correlation::new(memory.correlation());
    let stage = Stage { input: from_ingest, next: after_correlation, figures: figures.clone() };
    spawn_behind(awake, "join", STACK_BYTES, move || run_correlation(correlation, &stage))?;
    spawn_behind(&measurer.mailbox.awake, "count", DEEP_STACK_BYTES, move || {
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

/// The links of an actor that the batches pass through.
struct Stage {
    input: Receiver<Batch>,
    next: Sender<Batch>,
    /// For `gputrail status`. No thread of the program's takes this lock.
    figures: Arc<Mutex<Figures>>,
}

fn run_correlation(mut correlation: Correlation, stage: &Stage) {
    let mut tally = Tally::default();
    for mut batch in &stage.input {
        let now = clock::now();
        correlation.step(&mut batch, now);
        tally.step(&batch, now, &mut locked(&stage.figures));
        let _ = stage.next.send(batch);
    }
}

fn run_recorder(mut recorder: Recorder, stage: &Stage, to_ingest: &Sender<Batch>) {
    // The sessions that the emitter writes.
    let mut written = Vec::new();
    for mut batch in &stage.input {
        let now = clock::now();
        recorder.step(&mut batch, now);
        let window = &recorder.window;
        locked(&stage.figures).window = Some((now.saturating_sub(window.since), window.bytes()));
        if let Some(Marker::Start(session, Some(_), _)) = &batch.marker {
            written.push(session.id);
        }
        if written.is_empty() {
            // Dropping the marker answers it, which must not wait until the batch is used again.
            batch.marker = None;
            let _ = to_ingest.send(batch);
            continue;
        }
        if let Some(Marker::Stop(id, _)) = &batch.marker {
            written.retain(|session| session != id);
        }
        let _ = stage.next.send(batch);
    }
}

fn run_emitter(mut emitter: Emitter, stage: &Stage, sink_patience: Duration) {
    contained(move || {
        // It opens files in /proc for the names of threads.
        table::leave_hosts();
        let mut sinks_are_stuck = false;
        for mut batch in &stage.input {
            // While it waits for sinks that are merely slower than a burst, the lanes and buffers
            // hold the records.
            let patience = if sinks_are_stuck { Duration::ZERO } else { sink_patience };
            sinks_are_stuck =
                !wait_until(Instant::now() + patience, || !emitter.all_sinks_are_nearly_full());
            emitter.step(&mut batch, clock::now());
            let refused = emitter.take_refused();
            if refused > 0 {
                locked(&stage.figures).lost += refused;
            }
            let _ = stage.next.send(batch);
        }
        emitter.close(clock::now());
    });
    // After a panic the batches must still go round, or ingest would wait for one for ever.
    for mut batch in &stage.input {
        batch.marker = None;
        let _ = stage.next.send(batch);
    }
}
