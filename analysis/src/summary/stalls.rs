//! Lays a whole recording's episodes before the judge.

use super::sums::Summary;
use crate::detector::episode::Ending;
use crate::detector::{self, Job, Member, Narrator};
use crate::events::ProcessId;
use crate::names::Names;
use crate::report::Stall;

impl Summary {
    /// Every stall, the longest first. It takes the processes' episodes.
    pub(super) fn take_stalls(&mut self, names: &Names) -> Vec<Stall> {
        let mut job = Job {
            absences: std::mem::take(&mut self.absences),
            never_idle_for: self.idle_limit(names),
            goes_on: !self.firings.is_empty(),
            ..Job::default()
        };
        for index in 0..self.processes.len() {
            let id = ProcessId(index as u32);
            let host = self.one_of_several_hosts(self.processes[index].machine);
            let process = &mut self.processes[index];
            let member = Member {
                process: id,
                rank: process.number().unwrap_or(0),
                is_labelled: process.rank.is_some(),
                pid: process.pid,
                machine: process.machine,
                host,
                has_loss: process.has_loss || self.flaws.has_gaps,
            };
            job.members.insert(id, member);
            for (&gpu, unit) in &mut process.units {
                let mut history = std::mem::take(&mut unit.history);
                let unrecorded = self.accounts.unrecorded(id);
                history.episodes.retain(|episode| {
                    episode.ending == Ending::Ongoing || !unrecorded.meets(episode.span)
                });
                history.tidy();
                if let Some((time, thread)) = history.first_launch {
                    self.witness.note_first_launch(id, thread, time);
                }
                job.units.insert((id, gpu), history);
            }
        }
        job.merge_absences();
        let narrator =
            Narrator { start: Some(self.extent.span().start), wall_clock: self.wall_clock };
        detector::stalls(&job, &self.witness, &narrator)
    }

    /// The limit of a trigger such as `idle>200ms`, with which the operator calls idling a stall.
    fn idle_limit(&self, names: &Names) -> Option<u64> {
        let triggers = self.firings.iter().map(|firing| names.text(firing.trigger));
        let limits = triggers.filter_map(|trigger| trigger.strip_prefix("idle>"));
        let shortest = limits.filter_map(|limit| humantime::parse_duration(limit).ok()).min();
        shortest.and_then(|limit| limit.as_nanos().try_into().ok())
    }
}
