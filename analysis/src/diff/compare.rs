//! Turns the tallies of two runs into a comparison.

use super::pacemaker;
use super::result::{Change, ChangeKind, Diff, Presence, Verdict};
use super::side::{Measure, Side};
use super::tally::{Row, Tally};
use crate::names::Names;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How often noise alone may pass for a change.
const FALSE_ALARMS: f64 = 0.004;
/// Two runs of one program differ by this much for reasons that neither shows, such as the GPU's clock.
const MIN_STEP_CHANGE: f64 = 0.01;
/// A smaller change of one thing, as a share of the step or of its own time, explains nothing.
const MIN_CHANGE_IN_STEP: f64 = 0.0002;
const MIN_OWN_CHANGE: f64 = 0.01;
/// With fewer steps in a run, only a change that is plain to see is sure.
const MIN_STEPS: u64 = 3;

/// Takes the run before and the run after, each with the names that its events came with.
pub fn compare(runs: [(&Tally, &Names); 2]) -> Diff {
    let whole = runs.map(|(tally, names)| Side::whole(tally, names));
    let steps = whole.each_ref().map(Side::run_steps);
    let lengths = whole.each_ref().map(|side| side.measure(&side.per_step(|step| step.total_ns)));
    let [before_ns, after_ns] = lengths.map(|length| length.all.mean.max(1.0));
    let step_ratio = after_ns / before_ns;
    let has_new_slow_steps = whole[0].sample.has_own_slow_share;
    let is_sure = has_new_slow_steps || stands_out(lengths, FALSE_ALARMS) == Some(true);
    let has_few_steps = steps.iter().any(|run| run.steps < MIN_STEPS);
    let verdict = match step_ratio {
        ratio if (ratio - 1.0).abs() < MIN_STEP_CHANGE => Verdict::Unchanged,
        ratio if is_sure && ratio > 1.0 => Verdict::Slower,
        _ if is_sure => Verdict::Faster,
        _ if has_few_steps => Verdict::Unknown,
        _ => Verdict::Unchanged,
    };
    // A change can be sure by the usual steps alone, or by how common slow ones are. The scatter of all
    // steps together then says nothing about it.
    let applies =
        |margin: &f64| !has_few_steps && (!is_sure || *margin < (after_ns - before_ns).abs());
    let margin = lengths[0].all.margin(lengths[1].all, FALSE_ALARMS).filter(applies);

    let pacemaker = match verdict {
        Verdict::Unchanged => None,
        _ => pacemaker::find(&whole, after_ns - before_ns),
    };
    let explained = pacemaker.as_ref().map_or(&whole, |found| &found.sides);
    let mut changes = changes(explained, verdict, before_ns.max(after_ns));
    let mut related: Vec<_> = changes.extract_if(.., |change| !change.kind.is_gpu_time()).collect();
    // With too few steps hardly anything is certain, and the user has to judge.
    if !has_few_steps {
        related.retain(|change| change.certain);
        let to_explain_ns = if verdict == Verdict::Unchanged { 0.0 } else { after_ns - before_ns };
        keep_what_explains(&mut changes, to_explain_ns);
    }
    let [before, after] = steps;
    let samples = whole.each_ref().map(|side| side.sample);
    let mut warnings: Vec<_> = samples.iter().flat_map(|sample| sample.warnings.clone()).collect();
    if before.gpus != after.gpus {
        warnings.push(format!(
            "The run before has steps on {} GPUs, and the run after on {}.",
            before.gpus, after.gpus
        ));
    }
    Diff {
        step_ratio,
        verdict,
        noise: margin.map(|margin| (margin / before_ns).max(MIN_STEP_CHANGE)),
        before,
        after,
        rank: pacemaker.as_ref().map(|found| found.rank),
        gpu_id: pacemaker.as_ref().and_then(|found| found.gpu),
        changes,
        related,
        simulated: samples.iter().any(|sample| sample.is_simulated),
        warnings,
    }
}

/// Whether the change is more than noise. None if a run has one step.
fn stands_out([before, after]: [Measure; 2], probability: f64) -> Option<bool> {
    let change = after.all.mean - before.all.mean;
    let usual_change = after.usual.mean - before.usual.mean;
    let margin = before.all.margin(after.all, probability)?;
    let usual_margin = before.usual.margin(after.usual, probability)?;
    Some(change.abs() > margin || usual_change.abs() > usual_margin && usual_change * change > 0.0)
}

/// Keeps the certain changes. Where they leave most of the step's change unexplained, it also keeps the
/// largest of the others that go its way, until they do not.
fn keep_what_explains(changes: &mut Vec<Change>, step_change_ns: f64) {
    if step_change_ns == 0.0 {
        return changes.retain(|change| change.certain);
    }
    let share =
        |change: &Change| (change.after_ns as f64 - change.before_ns as f64) / step_change_ns;
    let mut explained: f64 = changes.iter().filter(|change| change.certain).map(share).sum();
    changes.retain(|change| {
        let is_needed = !change.certain && explained < 0.5 && share(change) > 0.0;
        if is_needed {
            explained += share(change);
        }
        change.certain || is_needed
    });
}

/// All that is large enough to matter, the largest first.
fn changes(sides: &[Side; 2], verdict: Verdict, step_ns: f64) -> Vec<Change> {
    let mut rows = BTreeMap::<(ChangeKind, &str), [Option<Row>; 2]>::new();
    for (index, side) in sides.iter().enumerate() {
        for (&(kind, name), row) in side.units.iter().flat_map(|unit| &unit.rows) {
            if let Some(key) = side.key(kind, name) {
                rows.entry(key).or_default()[index].get_or_insert_default().absorb(row);
            }
        }
    }
    // A kernel is named apart from those of both runs.
    let mut names = Names::default();
    let ids: Vec<_> = rows
        .keys()
        .map(|&(kind, text)| (kind == ChangeKind::Kernel).then(|| names.kernel(text.as_bytes())))
        .collect();
    names.tell_kernels_apart();
    // Where there is no change to explain, one false alarm among all the rows is too many.
    let probability =
        if verdict == Verdict::Unchanged { FALSE_ALARMS / rows.len() as f64 } else { FALSE_ALARMS };

    let mut changes = Vec::new();
    for (((kind, text), rows), id) in rows.into_iter().zip(ids) {
        let presence = match &rows {
            [None, _] => Presence::New,
            [_, None] => Presence::Gone,
            _ => Presence::Both,
        };
        let rows = rows.map(Option::unwrap_or_default);
        let measures = [0, 1].map(|run| sides[run].measure(&rows[run]));
        let [before, after] = measures.map(|measure| measure.all.mean);
        let is_large =
            (after - before).abs() >= (MIN_CHANGE_IN_STEP * step_ns).max(MIN_OWN_CHANGE * before);
        let is_work = matches!(kind, ChangeKind::Kernel | ChangeKind::Copy);
        let is_new_work = is_work && presence != Presence::Both;
        if is_large || is_new_work {
            changes.push(Change {
                name: describe(kind, id.map_or(text, |id| names.text(id))),
                kind,
                before_ns: before.round() as u64,
                after_ns: after.round() as u64,
                before_count: sides[0].count_in_step(&rows[0]),
                after_count: sides[1].count_in_step(&rows[1]),
                presence,
                certain: is_new_work || stands_out(measures, probability) == Some(true),
            });
        }
    }
    changes.sort_by_key(|change| Reverse(change.after_ns.abs_diff(change.before_ns)));
    changes
}

fn describe(kind: ChangeKind, name: &str) -> String {
    match kind {
        ChangeKind::IdleInCall | ChangeKind::IdleInRange => format!("idle in {name}"),
        ChangeKind::Idle => "idle".to_owned(),
        ChangeKind::IdleQueued => "idle with work queued".to_owned(),
        _ => name.to_owned(),
    }
}
