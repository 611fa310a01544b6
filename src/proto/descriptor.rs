//! What a data source tells Perfetto's daemon about itself.

use super::counter_events::{Spec, write_specs};
use gputrail_model::counters::Mode;
use gputrail_model::counters::catalogue::Dialect;
use gputrail_model::fields::{counters, descriptor};
use gputrail_model::interest::Category;
use gputrail_model::wire::Write;

/// A `DataSourceDescriptor`.
pub fn describe<'a>(name: &str, categories: impl Iterator<Item = &'a Category>) -> Vec<u8> {
    let mut categories = categories.peekable();
    let mut out = Vec::new();
    out.bytes(descriptor::NAME, name);
    out.uint(descriptor::NOTIFIES_ON_STOP, true);
    out.uint(descriptor::HANDLES_CLEAR, true);
    if categories.peek().is_some() {
        out.message(descriptor::TRACK_EVENT, |out| {
            for category in categories {
                out.message(descriptor::CATEGORIES, |out| {
                    out.bytes(descriptor::CATEGORY_NAME, category.name);
                    out.bytes(descriptor::DESCRIPTION, category.description);
                    if let Some(tag) = category.tag {
                        out.bytes(descriptor::TAGS, tag);
                    }
                });
            }
        });
    }
    out
}

/// The part of a `DataSourceDescriptor` that advertises counters.
pub fn describe_counters(out: &mut Vec<u8>, dialect: &Dialect) {
    let groups: Vec<_> =
        dialect.advertised.iter().map(|known| (dialect.group)(known.name)).collect();
    let specs = (1..).zip(dialect.advertised).zip(&groups).map(|((id, known), group)| Spec {
        id,
        name: known.name,
        description: known.description,
        unit: known.unit,
        group,
        is_default: known.default_in.contains(&Mode::Periodic),
        is_compute: known.default_in.contains(&Mode::PerKernel),
    });
    out.message(descriptor::COUNTERS, |out| {
        write_specs(out, &specs.collect::<Vec<_>>());
        out.uint(counters::MIN_PERIOD, *dialect.periods.start());
        out.uint(counters::MAX_PERIOD, *dialect.periods.end());
        for supported in [counters::PER_KERNEL, counters::NAMES, counters::GLOBS] {
            out.uint(supported, true);
        }
    });
}
