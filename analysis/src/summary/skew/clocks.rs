//! Removes what error the machines' wall clocks have left, by making their collectives end together.

use super::series::{Series, Unit, probes};
use crate::spans::Span;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The collectives tried as the anchor's partner, each way.
const SHIFTS: usize = 256;
/// How many pairs of series are tried, for all machines together and at most for one.
const MAX_TRIES: usize = 1024;
const MAX_TRIES_EACH: usize = 32;

/// A machine that shares no group with those before it stays as it is.
pub fn align(units: &mut [Unit]) {
    let mut machines = BTreeMap::<u32, Vec<usize>>::new();
    for (index, unit) in units.iter().enumerate() {
        machines.entry(unit.machine).or_default().push(index);
    }
    let mut machines: Vec<Vec<usize>> = machines.into_values().collect();
    machines.sort_by_key(|members| members[0]);
    let tries = (MAX_TRIES / machines.len().max(1)).clamp(1, MAX_TRIES_EACH);

    let mut aligned: Vec<usize> = Vec::new();
    for members in machines {
        let mut own: Vec<Series> = units[members[0]].series().collect();
        own.sort_by_key(|series| Reverse(series.0.len()));
        // The first machine leads. A pipeline's stage may meet only the machine just before it.
        let partners = || aligned.iter().take(1).chain(aligned.iter().skip(1).rev());
        let pairs = partners().flat_map(|&partner| {
            let theirs = &units[partner];
            own.iter().take(tries).filter_map(|&own| Some((theirs.series_named(own.name())?, own)))
        });
        if let Some(error) = pairs.take(tries).find_map(|(theirs, own)| clock_error(theirs, own)) {
            for &member in &members {
                units[member].shift(error);
            }
        }
        aligned.extend(members);
    }
}

/// What to add to the times in `own`, or None if no shift makes it meet `reference`. Wall clocks may be
/// further apart than two collectives are, so this tries the shifts that make one of them end together.
fn clock_error(reference: Series, own: Series) -> Option<i64> {
    let shared = reference.during(own, 0);
    let anchor = shared.get(shared.len() / 2)?;
    let misfit = |error: i64| {
        let miss = |probe: Span| {
            let end = probe.end.saturating_add_signed(error.saturating_neg());
            own.0[own.nearest(end)].end.abs_diff(end)
        };
        let mut misses: Vec<_> = probes(shared).map(miss).collect();
        misses.sort_unstable();
        (misses[misses.len() / 2], error.unsigned_abs())
    };
    let middle = own.nearest(anchor.end);
    let candidates = &own.0[middle.saturating_sub(SHIFTS)..own.0.len().min(middle + SHIFTS)];
    let errors = candidates.iter().map(|span| anchor.end.wrapping_sub(span.end) as i64);
    let error = errors.chain([0]).min_by_key(|&error| misfit(error))?;
    let meets = reference.is_within(own, error) || own.is_within(reference, error.saturating_neg());
    meets.then_some(error)
}
