//! Follows who waited for whom, to the unit that waited for nobody.

use super::assigning::assign_waits;
use super::case::Status;
use super::docket::Docket;
use super::ends;
use super::excuses::is_excused;
use super::finding::Finding;
use super::hidden::find_hidden_waiters;
use super::lineup::Lineup;
use super::merging::merge_simultaneous;
use super::unexplained;
use crate::detector::job::Job;
use crate::witness::Witness;
use std::cmp::Reverse;

/// Every stall of a job whose units are tidy, the longest first.
pub fn judge<'a>(job: &'a Job, witness: &dyn Witness) -> Vec<Finding<'a>> {
    let Lineup { suspects, mut waiters } = Lineup::of(job, witness);
    let mut docket = Docket::new(suspects);
    assign_waits(job, &mut docket, &mut waiters);
    find_hidden_waiters(&mut docket);
    for case in &mut docket.cases {
        ends::close_if_over(job, case);
    }
    merge_simultaneous(&mut docket);
    waiters.retain(|waiter| !is_excused(job, &docket, waiter));

    let stalls = docket.cases.iter().filter(|case| case.status == Status::Decided);
    let mut findings: Vec<_> = stalls.map(|case| case.finding()).collect();
    findings.extend(unexplained::findings(waiters, job.units.len()));
    findings.sort_by_key(|finding| (Reverse(finding.lost), finding.span.start));
    findings
}
