//! The session that the variables ask for: a file, or the look-back.

use crate::actors::recorder::saver::Saver;
use crate::host::log;
use crate::pipeline::backend::Command;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::Process;
use crate::runtime::file_session;
use crate::runtime::lookback::Lookback;
use crate::runtime::wiring::First;
use crate::tap::Tap;
use gputrail_model::counters::Mode;
use gputrail_model::interest::Interest;
use gputrail_model::session::SessionId;
use gputrail_protocol::settings::{
    CAPTURE_RANGE, CATEGORIES, DELAY, DURATION, PathPattern, Settings,
};

/// None if they ask for none at load, or if it cannot start, which has then been said.
pub fn start(
    settings: &Settings,
    tap: &'static Tap,
    process: &Process,
    socket: &str,
    tell_daemon: fn(),
) -> Option<(First, Option<Lookback>)> {
    if settings.output.is_none() && settings.lookback.is_none() {
        return None;
    }
    let (id, counters) = (SessionId::FIRST, settings.counters.request.clone());
    let counted = match counters.as_ref().map(|request| request.mode()) {
        Some(Mode::PerKernel) => Interest::KERNEL_COUNTERS,
        Some(Mode::Periodic) => Interest::SAMPLES,
        None => Interest::NONE,
    };
    let interest = Interest::WORK.with(settings.categories).with(counted);
    // Nothing is recorded before this session, so nothing has to be kept out of it.
    let mut session =
        Session { id, trace: Session::own_trace(id), interest, started: 0, counters, ranges: None };
    let output = settings.output.as_ref().map(PathPattern::resolve);

    if let Some(lookback) = &settings.lookback {
        tap.admit_session(lookback.bytes).ok()?;
        if !settings.excerpt.is_whole_run() {
            log::say(format!(
                "{DELAY}, {DURATION} and {CAPTURE_RANGE} do not apply to a look-back"
            ));
        }
        session.interest = interest.with(Interest::LOOKBACK);
        if settings.traces_major_calls_only() {
            session.interest = session.interest.with(Interest::MAJOR_CALLS_ONLY);
        }
        for limit in
            lookback.triggers.limits.iter().filter(|limit| !interest.meets(limit.subject.needs()))
        {
            log::say(format!(
                "the trigger {limit} cannot fire, since {CATEGORIES} leaves out what it watches"
            ));
        }
        let saver = Saver {
            length: lookback.length,
            tap,
            process: process.clone(),
            session: session.clone(),
            marks: Default::default(),
        };
        let started = Lookback::start(lookback, output, saver, socket, tell_daemon);
        let (lookback, recorder) = started.map_err(log::say).ok()?;
        let start = Command::Start(session, None, Reply::default());
        return Some((First { start, recorder: Some(recorder) }, Some(lookback)));
    }
    if !settings.excerpt.ranges.is_empty() {
        session.ranges = Some(settings.excerpt.ranges.as_slice().into());
    }
    let start = file_session::start(tap, session, output?, &settings.excerpt)?;
    Some((First { start, recorder: None }, None))
}
