//! The config that the daemon gives a data source for a session.

use super::counter_config::{self, CounterConfig};
use gputrail_model::fields::source_config;
use gputrail_model::interest::{CategoryFilter, pattern};
use gputrail_model::wire::{Field, Malformed, fields};

/// The parts of a `DataSourceConfig` that we act on.
#[derive(Debug, Default, PartialEq)]
pub struct SourceConfig {
    pub trace: u64,
    pub categories: CategoryFilter,
    pub counters: CounterConfig,
}

pub fn parse(bytes: &[u8]) -> Result<SourceConfig, Malformed> {
    let mut config = SourceConfig::default();
    for field in fields(bytes) {
        match field? {
            (source_config::TRACE, Field::Uint(trace)) => config.trace = trace,
            (source_config::COUNTERS, Field::Bytes(counters)) => {
                counter_config::parse(counters, &mut config.counters)?
            }
            (source_config::TRACK_EVENT, Field::Bytes(lists)) => {
                parse_lists(lists, &mut config.categories)?
            }
            _ => {}
        }
    }
    Ok(config)
}

fn parse_lists(bytes: &[u8], filter: &mut CategoryFilter) -> Result<(), Malformed> {
    for field in fields(bytes) {
        let (number, Field::Bytes(text)) = field? else { continue };
        let list = match number {
            source_config::ENABLED => &mut filter.enabled,
            source_config::DISABLED => &mut filter.disabled,
            source_config::ENABLED_TAGS => &mut filter.enabled_tags,
            source_config::DISABLED_TAGS => &mut filter.disabled_tags,
            _ => continue,
        };
        list.push(pattern(text));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use gputrail_model::wire::Write;

    #[test]
    fn a_config_is_read_and_damage_never_panics() {
        let mut bytes = Vec::new();
        bytes.uint(source_config::TRACE, 9u32);
        bytes.message(source_config::TRACK_EVENT, |lists| {
            lists.bytes(source_config::ENABLED, " CUDA ");
            lists.bytes(source_config::DISABLED_TAGS, "debug");
        });
        let categories = CategoryFilter {
            enabled: vec!["cuda".into()],
            disabled_tags: vec!["debug".into()],
            ..Default::default()
        };
        assert_eq!(parse(&bytes), Ok(SourceConfig { trace: 9, categories, ..Default::default() }));
        assert_eq!(parse(&bytes[..bytes.len() - 1]), Err(Malformed));
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let mut damaged = bytes.clone();
            for _ in 0..3 {
                damaged[random.usize(..bytes.len())] = random.u8(..);
            }
            if let Ok(config) = parse(&damaged) {
                assert!(
                    !config.categories.interest().meets(gputrail_model::interest::Interest::WORK)
                );
            }
        }
    }
}
