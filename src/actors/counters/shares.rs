//! Works out the union of the sessions' counters that one GPU can collect.

use super::results::Results;
use crate::pipeline::meter::{Chip, Shares};
use crate::pipeline::session::Session;
use gputrail_model::counters::catalogue::Catalogue;
use gputrail_model::counters::{Counter, Mode, View};
use gputrail_model::names::unique_id;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;
use std::sync::Arc;

/// Beyond this many different lines, nobody is reading.
const MAX_COMPLAINTS: usize = 256;

/// Lives as long as any session counts.
#[derive(Default)]
pub struct Planner {
    catalogues: FxHashMap<(String, u64, Mode), Catalogue>,
    said: FxHashSet<String>,
    unsaid: Vec<String>,
}

impl Planner {
    pub fn complain(&mut self, line: String) {
        if self.said.len() < MAX_COMPLAINTS && self.said.insert(line.clone()) {
            self.unsaid.push(line);
        }
    }

    pub fn say_complaints(&mut self, out: &mut impl Results) {
        for line in self.unsaid.drain(..) {
            out.say(line);
        }
    }

    /// None if nothing is left to count.
    pub fn share<'a>(
        &mut self,
        chip: &dyn Chip,
        mode: Mode,
        sessions: impl Iterator<Item = &'a Session>,
    ) -> Result<Option<Shares>, String> {
        let catalogue = match self.catalogues.entry((chip.name().to_owned(), chip.scope(), mode)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(chip.catalogue()?),
        };
        let mut lines = Vec::new();
        let mut union = Vec::new();
        let mut wanted = Vec::new();
        for session in sessions {
            let Some(request) = session.counts(mode) else { continue };
            let counters = catalogue.resolve(chip.name(), request, |line| lines.push(line));
            for counter in &counters {
                if position(&union, counter).is_none() {
                    union.push(counter.clone());
                }
            }
            wanted.push((session, counters));
        }
        let counters = admit(chip, mode, union, |line| lines.push(line));
        for line in lines {
            self.complain(line);
        }
        let view = |(session, own): (&Session, Vec<Arc<Counter>>)| {
            let positions: Vec<_> = own.iter().filter_map(|own| position(&counters, own)).collect();
            let counters = positions.iter().map(|&index| counters[index].clone()).collect();
            let view =
                View { id: unique_id(), mode, session: session.id, trace: session.trace, counters };
            (!positions.is_empty()).then(|| (Arc::new(view), positions))
        };
        let views: Vec<_> = wanted.into_iter().filter_map(view).collect();
        Ok((!views.is_empty()).then_some(Shares { counters, views }))
    }
}

fn position(among: &[Arc<Counter>], counter: &Counter) -> Option<usize> {
    among.iter().position(|other| other.name.text() == counter.name.text())
}

/// The vendors refuse a whole set for one counter, so a refused set is tried one by one. A sample
/// cannot be taken twice, so it keeps the first counters that fit in one pass.
fn admit(
    chip: &dyn Chip,
    mode: Mode,
    counters: Vec<Arc<Counter>>,
    mut complain: impl FnMut(String),
) -> Vec<Arc<Counter>> {
    let fits = |passes: usize| mode == Mode::PerKernel || passes <= 1;
    if counters.is_empty() || chip.passes(&counters).is_ok_and(fits) {
        return counters;
    }
    let mut kept = Vec::new();
    let mut crowded_out = Vec::new();
    let mut refused = Vec::new();
    for counter in counters {
        kept.push(counter);
        let tried = if mode == Mode::PerKernel { &kept[kept.len() - 1..] } else { &kept };
        match chip.passes(tried) {
            Ok(passes) if fits(passes) => {}
            Ok(_) => crowded_out.extend(kept.pop()),
            Err(why) => refused.extend(kept.pop().map(|counter| (counter, why))),
        }
    }
    let list = |counters: &mut dyn Iterator<Item = &Arc<Counter>>| {
        counters.map(|counter| counter.name.text()).collect::<Vec<_>>().join(", ")
    };
    if let Some((_, why)) = refused.first() {
        let names = list(&mut refused.iter().map(|(counter, _)| counter));
        complain(format!("{why}, so these are not counted on {}: {names}", chip.name()));
    }
    if !crowded_out.is_empty() {
        let names = list(&mut crowded_out.iter());
        complain(format!(
            "a sample is one pass, and these do not fit in it on {}: {names}",
            chip.name()
        ));
    }
    kept
}
