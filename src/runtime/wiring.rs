//! Makes the actors, links them, and gives each a thread.

use super::links::{MarkerLink, Ring};
use super::loops::{self, AfterIngest};
use crate::actors::control::Control;
use crate::actors::correlation::Correlation;
use crate::actors::emitter::Emitter;
use crate::actors::ingest::Ingest;
use crate::actors::recorder::Recorder;
use crate::host::threads::{DEEP_STACK_BYTES, STACK_BYTES, spawn_behind};
use crate::measuring::{self, CounterLink};
use crate::pipeline::backend::{Command, Delivery};
use crate::pipeline::reply::Reply;
use crate::proto::Process;
use crate::sync::{Lanes, Losses};
use crate::tap::{self, Tap, strings};
use crate::vendors;
use gputrail_model::names::Labels;
use gputrail_protocol::control::status::Figures;
use gputrail_protocol::host::{clock, identity};
use gputrail_protocol::settings::Memory;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// One for each actor that handles them.
const BATCHES: usize = 4;
/// Room in a mailbox beyond vendor buffers. It fills only behind an actor that is stuck.
const MESSAGES: usize = 256;
/// Beyond this many unread, counters are counted as lost.
const OUT_OF_BAND_RECORDS: usize = 8192;
const SINK_PATIENCE: Duration = Duration::from_millis(50);

/// The session that the variables ask for.
pub struct First {
    pub start: Command,
    pub recorder: Option<Recorder>,
}

/// How many threads `start` starts, besides the recorder's.
pub const THREADS: usize = 5;

/// Starts the actors, whose threads run once the tap is woken. They keep `figures` for `gputrail
/// status`, and no thread of the program's takes that lock.
///
/// If `first` gives a session, the gate is open for it on return. The caller may hold the dynamic
/// loader's lock, and then no new thread runs until it lets go.
pub fn start(
    memory: Memory,
    hang: Option<u64>,
    figures: &Arc<Mutex<Figures>>,
    first: impl FnOnce(&'static Tap, &Process) -> Option<First>,
) -> Result<&'static Tap, String> {
    let (deliveries, inbox) = crossbeam_channel::bounded(memory.vendor_buffers().0 + MESSAGES);
    let (commands, mailbox) = flume::bounded(MESSAGES);
    let (orders, order_box) = flume::bounded(MESSAGES);
    let (out_of_band, out_of_band_box) = flume::bounded(OUT_OF_BAND_RECORDS);
    let tap: &'static Tap = Box::leak(Box::new(Tap {
        lanes: Lanes::new(&memory.lanes()),
        losses: Losses::default(),
        memory,
        deliveries,
        commands,
        sessions: Default::default(),
        out_of_band,
        condition: Default::default(),
    }));
    tap::install(tap);
    let measurer = measuring::install(tap, orders);

    let (ring_start, ring) = Ring::begin(BATCHES);
    let mut downstream = AfterIngest { ring: ring_start, tap };
    let decoders = vendors::decoders(tap, out_of_band_box);
    let labels = Labels::new(memory.labels());
    let mut ingest =
        Ingest::new(&tap::GATE, &tap.lanes, &tap.losses, decoders, labels, memory.batch_records());
    let mut control = Control::new(hang);
    let process = this_process();

    let first = first(tap, &process);
    let mut obey_here = |command| {
        let now = clock::now();
        control.step(command, now, &mut |marker| {
            ingest.step(Delivery::Marker(marker), now, &mut downstream)
        });
    };
    obey_here(Command::Attach(Box::new(CounterLink::new(measurer)), Reply::default()));
    let mut recorder = None;
    if let Some(first) = first {
        obey_here(first.start);
        recorder = first.recorder;
    }

    start_stages(tap, ring, process, recorder, figures)?;
    let awake = &tap.condition.awake;
    spawn_behind(&measurer.mailbox.awake, "count", DEEP_STACK_BYTES, move || {
        loops::counters(&order_box, tap)
    })?;
    spawn_behind(awake, "ingest", DEEP_STACK_BYTES, move || {
        loops::ingest(ingest, &inbox, downstream)
    })?;
    let to_ingest = MarkerLink::new(tap.deliveries.clone());
    spawn_behind(awake, "ctl", DEEP_STACK_BYTES, move || {
        loops::control(control, &mailbox, to_ingest)
    })?;
    Ok(tap)
}

/// Starts the actors that the batches pass through after ingest.
fn start_stages(
    tap: &'static Tap,
    mut ring: Ring,
    process: Process,
    recorder: Option<Recorder>,
    figures: &Arc<Mutex<Figures>>,
) -> Result<(), String> {
    let awake = &tap.condition.awake;
    let memory = tap.memory;
    // A pause for a slow sink would hold up the look-back.
    let sink_patience = if recorder.is_some() { Duration::ZERO } else { SINK_PATIENCE };

    let correlation = Correlation::new(memory.correlation());
    let stage = ring.add_stage();
    let theirs = figures.clone();
    spawn_behind(awake, "join", STACK_BYTES, move || {
        loops::correlation(correlation, &stage, &theirs)
    })?;

    if let Some(recorder) = recorder {
        let fork = ring.add_fork();
        let theirs = figures.clone();
        spawn_behind(awake, "record", STACK_BYTES, move || {
            loops::recorder(recorder, &fork, &theirs)
        })?;
    }

    let emitter = Emitter::new(process, memory.sink_queue().chunk_bytes, memory.interned_entries());
    let stage = ring.close();
    let theirs = figures.clone();
    spawn_behind(awake, "emit", STACK_BYTES, move || {
        loops::emitter(emitter, &stage, &theirs, sink_patience)
    })
}

fn this_process() -> Process {
    Process {
        pid: std::process::id(),
        name: identity::process_name(),
        rank: identity::rank(),
        salt: identity::fingerprint("self", std::process::id()),
        thread_name: strings::thread_name,
        renames: strings::renames,
    }
}
