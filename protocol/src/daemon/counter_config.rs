//! The part of a data source's config that asks for counters.

use gputrail_model::counters::request::{
    CounterRequest, DEFAULT_PERIOD, KernelFilter, NameForm, Stretch,
};
use gputrail_model::fields::counter_config as field;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_model::wire::{Field, Malformed, fields, take_varint};
use wildmatch::WildMatch;

/// Keeps matching quick whatever a config holds.
const MAX_ENTRIES: usize = 1024;

/// A `GpuCounterConfig`.
#[derive(Debug, PartialEq)]
pub struct CounterConfig {
    pub request: CounterRequest,
    pub fixes_clock: bool,
}

impl Default for CounterConfig {
    fn default() -> Self {
        Self {
            request: CounterRequest { period: DEFAULT_PERIOD, ..Default::default() },
            fixes_clock: false,
        }
    }
}

fn text(bytes: &[u8]) -> String {
    printable(bytes.trim_ascii(), MAX_LABEL_BYTES)
}

fn add<T>(list: &mut Vec<T>, entry: T) {
    if list.len() < MAX_ENTRIES {
        list.push(entry);
    }
}

pub(super) fn parse(bytes: &[u8], config: &mut CounterConfig) -> Result<(), Malformed> {
    let request = &mut config.request;
    for entry in fields(bytes) {
        match entry? {
            (field::PERIOD, Field::Uint(period @ 1..)) => request.period = period,
            (field::IDS, Field::Uint(id)) => add(&mut request.ids, id as u32),
            (field::IDS, Field::Bytes(mut packed)) => {
                while !packed.is_empty() {
                    add(&mut request.ids, take_varint(&mut packed)? as u32);
                }
            }
            (field::NAMES, Field::Bytes(name)) => add(&mut request.names, text(name)),
            (field::PER_KERNEL, Field::Uint(on)) => {
                request.kernels = (on != 0).then(KernelFilter::default)
            }
            (field::FILTERS, Field::Bytes(filters)) => {
                parse_filters(filters, request.kernels.get_or_insert_default())?
            }
            (field::FIX_CLOCK, Field::Uint(on)) => config.fixes_clock = on != 0,
            _ => {}
        }
    }
    Ok(())
}

fn parse_filters(bytes: &[u8], filter: &mut KernelFilter) -> Result<(), Malformed> {
    for entry in fields(bytes) {
        let (number, Field::Bytes(inner)) = entry? else { continue };
        match number {
            field::INSIDE => add(&mut filter.inside, WildMatch::new(&text(inner))),
            field::OUTSIDE => add(&mut filter.outside, WildMatch::new(&text(inner))),
            field::NAME_FILTERS => {
                let mut form = NameForm::Mangled;
                let mut glob = "*".to_owned();
                for entry in fields(inner) {
                    match entry? {
                        (field::GLOB, Field::Bytes(given)) => glob = text(given),
                        (field::FORM, Field::Uint(1)) => form = NameForm::Demangled,
                        (field::FORM, Field::Uint(2)) => form = NameForm::Function,
                        _ => {}
                    }
                }
                add(&mut filter.names, (form, WildMatch::new(&glob)));
            }
            field::STRETCHES => {
                let mut stretch = Stretch { skip: 0, count: u64::MAX };
                for entry in fields(inner) {
                    match entry? {
                        (field::SKIP, Field::Uint(skip)) => stretch.skip = skip,
                        (field::COUNT, Field::Uint(count)) => stretch.count = count,
                        _ => {}
                    }
                }
                add(&mut filter.stretches, stretch);
            }
            _ => {}
        }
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
        bytes.uint(field::IDS, 3u32);
        bytes.bytes(field::IDS, [4, 0x81, 1]);
        bytes.bytes(field::NAMES, " SQ_* ");
        bytes.message(field::FILTERS, |filters| {
            filters.message(field::NAME_FILTERS, |name| name.bytes(field::GLOB, "_Z*"));
            filters.bytes(field::OUTSIDE, "warm up");
            filters.message(field::STRETCHES, |stretch| stretch.uint(field::SKIP, 2u32));
        });
        let kernels = Some(KernelFilter {
            names: vec![(NameForm::Mangled, WildMatch::new("_Z*"))],
            outside: vec![WildMatch::new("warm up")],
            stretches: vec![Stretch { skip: 2, count: u64::MAX }],
            ..Default::default()
        });
        let read = |bytes: &[u8]| {
            let mut config = CounterConfig::default();
            parse(bytes, &mut config).map(|()| config.request)
        };
        let (names, ids) = (vec!["SQ_*".into()], vec![3, 4, 129]);
        assert_eq!(
            read(&bytes),
            Ok(CounterRequest { names, ids, kernels, period: DEFAULT_PERIOD })
        );
        assert_eq!(read(&bytes[..bytes.len() - 1]), Err(Malformed));
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let mut damaged = bytes.clone();
            for _ in 0..3 {
                damaged[random.usize(..bytes.len())] = random.u8(..);
            }
            assert!(read(&damaged).ok().is_none_or(|request| request.period > 0));
        }
    }
}
