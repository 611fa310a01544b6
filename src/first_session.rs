//! The session that the variables ask for, from load to exit: a file, or the look-back.

use crate::backend::Command;
use crate::counters::Mode;
use crate::host::descriptor::Descriptor;
use crate::host::log;
use crate::interest::Interest;
use crate::names::unique_id;
use crate::proto::Process;
use crate::recorder;
use crate::saver::Saver;
use crate::session::{Session, SessionId};
use crate::settings::{CATEGORIES, OUTPUT, Settings};
use crate::sinks::{PathPattern, file, output_path};
use crate::tap::Tap;
use crate::wiring::First;
use std::sync::Arc;

pub fn start(
    settings: &Settings,
    tap: &'static Tap,
    process: &Process,
    tell_daemon: fn(),
) -> Result<Option<(First, Option<Saver>)>, String> {
    let (id, counters) = (SessionId(unique_id()), settings.counters.request.clone());
    let counted = match counters.as_ref().map(|request| request.mode()) {
        Some(Mode::PerKernel) => Interest::KERNEL_COUNTERS,
        Some(Mode::Periodic) => Interest::SAMPLES,
        None => Interest::NONE,
    };
    let interest = Interest::WORK.with(settings.categories).with(counted);
    // Nothing is recorded before this session, so nothing has to be kept out of it.
    let mut session = Session { id, trace: Session::own_trace(id), interest, started: 0, counters };
    let output = settings.output.as_ref().map(PathPattern::resolve);

    if let Some(lookback) = &settings.lookback {
        session.interest = interest.with(Interest::LOOKBACK);
        for limit in
            lookback.triggers.limits.iter().filter(|limit| !interest.meets(limit.subject.needs()))
        {
            log::say(format!(
                "the trigger {limit} cannot fire, since {CATEGORIES} leaves out what it watches"
            ));
        }
        let source = (tap, process.clone(), session.clone());
        let (lookback, saver) = recorder::start(lookback, output, source, tell_daemon)?;
        let first = First { start: Command::Start(session, None), lookback: Some(lookback) };
        return Ok(Some((first, Some(saver))));
    }
    let Some(path) = output else { return Ok(None) };
    let shown = path.display().to_string();
    let open = move || Ok(Arc::new(Descriptor::new(output_path::claim(&path)?)));
    let outlet = file::start(open, settings.memory.sink_queue(), move |error| {
        log::say(format!("cannot write {shown} ({OUTPUT}), so recording stops: {error}"));
        let _ = tap.commands.try_send(Command::Stop(id, Default::default()));
    })?;
    Ok(Some((First { start: Command::Start(session, Some(outlet)), lookback: None }, None)))
}
