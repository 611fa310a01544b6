//! From two runs to their comparison. Each is read twice: to find its steps, and to add them up.

use crate::report::{self, Focus};
use crate::run::Run;
use anyhow::{Result, ensure};
use gputrail_analysis::diff::{Diff, Tally, compare, samples};
use gputrail_analysis::report::Report;

pub fn of(before: &Run, after: &Run) -> Result<Diff> {
    before.ensure_rereadable("diff")?;
    after.ensure_rereadable("diff")?;
    let reports = [report_with_work(before)?, report_with_work(after)?];
    let samples = samples(reports.each_ref());
    let (before_tally, before_names) = before.read(Tally::new(&samples[0]))?;
    let (after_tally, after_names) = after.read(Tally::new(&samples[1]))?;
    let mut diff = compare([(&before_tally, &before_names), (&after_tally, &after_names)]);
    for (which, report) in ["Before", "After"].into_iter().zip(&reports) {
        diff.warnings.extend(report.warnings.iter().map(|warning| format!("{which}: {warning}")));
        if report.lost > 0 {
            let lost = report.lost;
            diff.warnings.push(format!(
                "{which}: {lost} of the records were lost, and lost work looks like idle time."
            ));
        }
    }
    Ok(diff)
}

fn report_with_work(run: &Run) -> Result<Report> {
    let report = report::of(run, &Focus::default())?;
    ensure!(report.breakdown.total_ns > 0, "{} holds no GPU work to compare", run.title);
    Ok(report)
}
