//! Per-kernel counters: which sessions want a kernel, and what its data comes to.

use super::results::Results;
use super::shares::Planner;
use crate::pipeline::meter::{Collected, Enquiry, KernelPlan, Meter, Program};
use crate::pipeline::session::Session;
use gputrail_model::counters::Mode;
use gputrail_model::loss::Cause;
use gputrail_model::records::OutOfBand;
use gputrail_model::session::SessionId;
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Kernels {
    /// The sessions that the programs are for.
    sessions: Vec<SessionId>,
    /// By platform and GPU. None where nothing can be counted.
    programs: FxHashMap<(u8, u64), Option<Arc<Program>>>,
}

impl Kernels {
    /// How to measure a kernel that no thread has asked about yet. None if no session wants it.
    pub fn plan(
        &mut self,
        enquiry: &Enquiry,
        meter: &mut dyn Meter,
        planner: &mut Planner,
    ) -> Option<KernelPlan> {
        let counting =
            enquiry.sessions.iter().filter(|session| session.counts(Mode::PerKernel).is_some());
        let ids: Vec<_> = counting.map(|session| session.id).collect();
        if ids != self.sessions {
            *self = Self { sessions: ids, programs: FxHashMap::default() };
        }
        let program = self.programs.entry((enquiry.platform.api, enquiry.site.device));
        let program = program.or_insert_with(|| {
            make_program(enquiry, meter, planner).unwrap_or_else(|why| {
                planner.complain(format!("kernels are not measured: {why}"));
                None
            })
        });
        let program = program.clone()?;
        let name = enquiry.kernel_name();
        let candidate = |session: &Session| {
            let filter = session.counts(Mode::PerKernel)?.kernels.as_ref()?;
            let mut views = program.shares.views.iter();
            let view = views.position(|(view, _)| view.session == session.id)?;
            filter.passes_name(&name).then(|| (session.clone(), view))
        };
        let candidates: Vec<_> = concerned_sessions(enquiry).filter_map(candidate).collect();
        (!candidates.is_empty()).then(|| KernelPlan { program, candidates, turns: 0.into() })
    }
}

fn concerned_sessions(enquiry: &Enquiry) -> impl Iterator<Item = &Session> {
    let wanted = enquiry.platform.kernel_counters;
    enquiry.sessions.iter().filter(move |session| session.interest.meets(wanted))
}

/// None if nothing is left to count on that GPU.
fn make_program(
    enquiry: &Enquiry,
    meter: &mut dyn Meter,
    planner: &mut Planner,
) -> Result<Option<Arc<Program>>, String> {
    let chip = meter.open(enquiry.site, Mode::PerKernel)?;
    let Some(shares) = planner.share(&*chip, Mode::PerKernel, concerned_sessions(enquiry))? else {
        return Ok(None);
    };
    let config = chip.configure(&shares.counters)?;
    Ok(Some(Arc::new(Program { shares, config, is_broken: false.into() })))
}

pub fn evaluate(collected: Collected, planner: &mut Planner, out: &mut impl Results) {
    let Collected { id, program, takers, evaluate } = collected;
    let instances = evaluate().unwrap_or_else(|why| {
        planner.complain(format!("a kernel's counters are lost: {why}"));
        out.lose(Cause::Unreadable, 1);
        Vec::new()
    });
    out.send(OutOfBand::Measured(id, program.shares.deal(&instances, takers.into_iter())));
}
