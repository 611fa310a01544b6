//! The counters that a GPU offers, and which of them a list of names and globs means.

use super::request::CounterRequest;
use super::{Counter, Mode, Reduction, Unit};
use crate::names::{Name, printable};
use std::sync::Arc;
use wildmatch::WildMatch;

/// A glob can match a hundred thousand of NVIDIA's names.
pub const MAX_COUNTERS: usize = 256;
/// How many families are searched for the name that is nearest to a mistyped one.
const NEAREST_FAMILIES: usize = 8;
const REDUCTIONS: [(&str, Reduction); 4] = [
    ("_sum", Reduction::Sum),
    ("_avr", Reduction::Mean),
    ("_min", Reduction::Min),
    ("_max", Reduction::Max),
];

/// A counter that a data source advertises before any GPU can be asked. Its id is its position in
/// the vendor's list, plus 1, so a list only ever grows at its end.
pub struct Advertised {
    pub name: &'static str,
    pub unit: Unit,
    pub description: &'static str,
    pub default_in: &'static [Mode],
}

pub const KERNELS: &[Mode] = &[Mode::PerKernel];
pub const SAMPLES: &[Mode] = &[Mode::Periodic];
pub const BOTH: &[Mode] = &[Mode::PerKernel, Mode::Periodic];

impl Advertised {
    pub const fn new(
        name: &'static str,
        unit: Unit,
        default_in: &'static [Mode],
        description: &'static str,
    ) -> Self {
        Self { name, unit, description, default_in }
    }
}

/// One quantity. Its counters are its name with each of its suffixes.
#[derive(Default)]
pub struct Family {
    pub name: String,
    pub suffixes: Arc<[String]>,
    pub description: String,
    /// In the vendor's words, and before any suffix.
    pub dimension: String,
    pub block: String,
    pub expression: Option<String>,
    pub instances: Option<u64>,
    pub reduction: Reduction,
    pub source: u64,
}

/// What differs between the vendors' names.
pub struct Dialect {
    pub advertised: &'static [Advertised],
    /// The sampling periods that the vendor can keep.
    pub periods: std::ops::RangeInclusive<u64>,
    /// Whether `_sum`, `_avr`, `_min` or `_max` may be added to any name.
    pub reduces_by_suffix: bool,
    pub unit: fn(&Family, suffix: &str) -> Unit,
    pub group: fn(name: &str) -> String,
}

pub struct Catalogue {
    pub mode: Mode,
    pub dialect: &'static Dialect,
    pub families: Vec<Family>,
}

impl Dialect {
    pub fn clamp(&self, period: u64) -> u64 {
        period.clamp(*self.periods.start(), *self.periods.end())
    }

    pub fn defaults(&self, mode: Mode) -> impl Iterator<Item = &'static str> {
        let all = self.advertised.iter();
        all.filter(move |known| known.default_in.contains(&mode)).map(|known| known.name)
    }
}

fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

impl Catalogue {
    fn counter(&self, family: &Family, suffix: &str, reduction: Reduction) -> Arc<Counter> {
        let name = [&family.name, suffix].concat();
        let position = self.dialect.advertised.iter().position(|known| known.name == name);
        Arc::new(Counter {
            advertised: position.map(|position| position as u32 + 1),
            description: family.description.clone(),
            unit: (self.dialect.unit)(family, suffix),
            group: (self.dialect.group)(&name),
            name: Name::new(name),
            reduction,
            source: family.source,
        })
    }

    /// Each family with the suffixes by which it matches. Case does not matter.
    pub fn matching(&self, pattern: &str) -> impl Iterator<Item = (&Family, Vec<&str>)> {
        let fixed = &pattern[..pattern.find(['*', '?']).unwrap_or(pattern.len())];
        let glob = WildMatch::new_case_insensitive(pattern);
        let mut name = String::new();
        let may_match = move |family: &&Family| {
            strip_prefix(&family.name, fixed).or(strip_prefix(fixed, &family.name)).is_some()
        };
        self.families.iter().filter(may_match).filter_map(move |family| {
            let matches = |suffix: &&str| {
                name.clear();
                name.extend([&family.name, *suffix]);
                glob.matches(&name)
            };
            let suffixes: Vec<_> =
                family.suffixes.iter().map(String::as_str).filter(matches).collect();
            (!suffixes.is_empty()).then_some((family, suffixes))
        })
    }

    fn find(&self, pattern: &str) -> Vec<Arc<Counter>> {
        let named = self.matching(pattern).flat_map(|(family, suffixes)| {
            suffixes.into_iter().map(|suffix| self.counter(family, suffix, family.reduction))
        });
        let found: Vec<_> = named.take(MAX_COUNTERS + 1).collect();
        if !found.is_empty() || !self.dialect.reduces_by_suffix {
            return found;
        }
        let reduced = self.families.iter().find_map(|family| {
            let rest = strip_prefix(pattern, &family.name)?;
            let &(suffix, reduction) =
                REDUCTIONS.iter().find(|(suffix, _)| suffix.eq_ignore_ascii_case(rest))?;
            Some(self.counter(family, suffix, reduction))
        });
        reduced.into_iter().collect()
    }

    /// Finds the nearest families first, since there are too many whole names to compare.
    pub fn nearest(&self, typed: &str) -> Option<String> {
        let typed = typed.replace(['*', '?'], "").to_lowercase();
        let distance =
            |typed: &str, name: &str| strsim::osa_distance(typed, &name.to_ascii_lowercase());
        let unit_end = typed.find("__").unwrap_or(0);
        let stem = &typed[..typed[unit_end..].find('.').map_or(typed.len(), |dot| unit_end + dot)];
        let mut families: Vec<_> = self.families.iter().collect();
        families.sort_by_cached_key(|family| distance(stem, &family.name));
        let names = families.iter().take(NEAREST_FAMILIES).flat_map(|family| {
            let first = 2 * distance(stem, &family.name);
            family.suffixes.iter().map(move |suffix| (first, [&family.name, &**suffix].concat()))
        });
        names.min_by_key(|(first, name)| first + distance(&typed, name)).map(|(_, name)| name)
    }

    /// The line that reports a name or glob which matches nothing.
    pub fn unknown(&self, chip: &str, pattern: &str) -> String {
        let what = if self.mode == Mode::Periodic { "counter to sample" } else { "counter" };
        let nearest = self.nearest(pattern).map(|name| format!("; the nearest is {name}"));
        let shown = printable(pattern.as_bytes(), 120);
        format!("{chip} has no {what} named {shown}{}", nearest.unwrap_or_default())
    }

    /// A name or id that means nothing gets a line to `complain`, and drops only itself. A default
    /// that this GPU lacks is nobody's mistake, and goes without one.
    pub fn resolve(
        &self,
        chip: &str,
        request: &CounterRequest,
        mut complain: impl FnMut(String),
    ) -> Vec<Arc<Counter>> {
        let advertised = self.dialect.advertised;
        let mut patterns: Vec<&str> = Vec::new();
        for name in &request.names {
            if name.eq_ignore_ascii_case("default") {
                patterns.extend(self.dialect.defaults(self.mode).collect::<Vec<&'static str>>());
            } else {
                patterns.push(name);
            }
        }
        for &id in &request.ids {
            match advertised.get((id as usize).wrapping_sub(1)) {
                Some(known) => patterns.push(known.name),
                None => complain(format!(
                    "counter_ids: no counter has the id {id}; the ids are 1 to {}",
                    advertised.len()
                )),
            }
        }
        let uses_defaults = request.names.is_empty() && request.ids.is_empty();
        if uses_defaults {
            patterns = self.dialect.defaults(self.mode).collect::<Vec<&'static str>>();
        }
        let mut counters = Vec::<Arc<Counter>>::new();
        for pattern in patterns {
            let found = self.find(pattern);
            if found.is_empty() && !uses_defaults {
                complain(self.unknown(chip, pattern));
            }
            for counter in found {
                if !counters.iter().any(|known| known.name.text() == counter.name.text()) {
                    counters.push(counter);
                }
            }
            if counters.len() > MAX_COUNTERS {
                complain(format!(
                    "only the first {MAX_COUNTERS} counters are kept; {pattern} goes beyond that"
                ));
                counters.truncate(MAX_COUNTERS);
                break;
            }
        }
        counters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(names: &[&str], ids: &[u32]) -> (String, Vec<String>) {
        const fn known(name: &'static str) -> Advertised {
            Advertised::new(name, Unit::None, KERNELS, "")
        }
        static DIALECT: Dialect = Dialect {
            advertised: &[known("sm__cycles.avg"), known("absent"), known("WAVES_max")],
            periods: 0..=1,
            reduces_by_suffix: true,
            unit: |_, _| Unit::None,
            group: |_| String::new(),
        };
        let family = |name: &str, suffixes: &[&str]| Family {
            name: name.into(),
            suffixes: suffixes.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        let families = vec![
            family("sm__cycles", &[".avg", ".sum", ".sum.per_second"]),
            family("sm__cycles_active", &[".avg"]),
            family("WAVES", &[""]),
        ];
        let request = CounterRequest {
            names: names.iter().map(ToString::to_string).collect(),
            ids: ids.into(),
            ..Default::default()
        };
        let mut lines = Vec::new();
        let counters = Catalogue { mode: Mode::PerKernel, dialect: &DIALECT, families }.resolve(
            "G",
            &request,
            |line| lines.push(line),
        );
        (counters.iter().map(|counter| counter.name.text()).collect::<Vec<_>>().join(" "), lines)
    }

    #[test]
    fn names_globs_ids_and_defaults_are_resolved() {
        assert_eq!(resolve(&[], &[]), ("sm__cycles.avg WAVES_max".into(), vec![]));
        assert_eq!(
            resolve(&["*.AVG", "waves", "waves_MIN"], &[1]),
            ("sm__cycles.avg sm__cycles_active.avg WAVES WAVES_min".into(), vec![])
        );
    }

    #[test]
    fn a_bad_name_drops_only_itself() {
        for (typed, nearest) in [
            ("sm__cylces.sum", "sm__cycles.sum"),
            ("sm__cycles_active", "sm__cycles_active.avg"),
            ("sm_cycles.sum.per_sec", "sm__cycles.sum.per_second"),
            ("WAVÉ*", "WAVES"),
        ] {
            let line = format!("G has no counter named {typed}; the nearest is {nearest}");
            assert_eq!(resolve(&[typed, "WAVES"], &[]), ("WAVES".into(), vec![line]));
        }
        let (names, lines) = resolve(&[], &[0, 3, 4]);
        assert_eq!((names.as_str(), lines.len()), ("WAVES_max", 2));
    }
}
