//! Per-kernel counters: which sessions want a kernel, and what its data comes to.

use super::Results;
use super::shares::Planner;
use crate::pipeline::meter::{Collected, Enquiry, KernelPlan, Meter, Program};
use crate::pipeline::session::Session;
use gputrail_model::counters::Mode;
use gputrail_model::loss::Cause;
use gputrail_model::records::Aside;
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
    pub fn offer(
        &mut self,
        enquiry: &Enquiry,
        meter: &mut dyn Meter,
        planner: &mut Planner,
    ) -> Option<KernelPlan> {
        let is_concerned =
            |session: &&Session| session.interest.meets(enquiry.platform.kernel_counters);
        let sessions = || enquiry.sessions.iter().filter(is_concerned);
        let counting =
            enquiry.sessions.iter().filter(|session| session.counts(Mode::PerKernel).is_some());
        let ids: Vec<_> = counting.map(|session| session.id).collect();
        if ids != self.sessions {
            *self = Self { sessions: ids, programs: FxHashMap::default() };
        }
        let mut build = |planner: &mut Planner| {
            let chip = meter.open(enquiry.site, Mode::PerKernel)?;
            let Some(shares) = planner.share(&*chip, Mode::PerKernel, sessions())? else {
                return Ok(None);
            };
            let config = chip.configure(&shares.counters)?;
            Ok(Some(Arc::new(Program { shares, config, is_broken: false.into() })))
        };
        let program = self.programs.entry((enquiry.platform.api, enquiry.site.device));
        let program = program.or_insert_with(|| {
            build(planner).unwrap_or_else(|why: String| {
                planner.complain(format!("kernels are not measured: {why}"));
                None
            })
        });
        let (program, name) = (program.clone()?, enquiry.kernel_name());
        let candidate = |session: &Session| {
            let filter = session.counts(Mode::PerKernel)?.kernels.as_ref()?;
            let mut views = program.shares.views.iter();
            let view = views.position(|(view, _)| view.session == session.id)?;
            filter.passes_name(&name).then(|| (session.clone(), view))
        };
        let candidates: Vec<_> = sessions().filter_map(candidate).collect();
        (!candidates.is_empty()).then(|| KernelPlan { program, candidates, turns: 0.into() })
    }
}

pub fn evaluate(collected: Collected, planner: &mut Planner, out: &mut impl Results) {
    let Collected { id, program, takers, evaluate } = collected;
    let instances = evaluate().unwrap_or_else(|why| {
        planner.complain(format!("a kernel's counters are lost: {why}"));
        out.lose(Cause::Unreadable, 1);
        Vec::new()
    });
    out.send(Aside::Measured(id, program.shares.deal(&instances, takers.into_iter())));
}
