//! Reads a list of triggers as people type it.

use super::trigger::{DEFAULT_HANG, HANG, IDLE, Limit, PaceLimit, STEP, Subject, Triggers};
use super::values::{parse_duration, shortened, unquoted};
use gputrail_model::time::MILLISECOND;
use wildmatch::WildMatch;

/// A line is cut in no more places than this, since each try reads all that is left unread.
const MAX_CUTS: usize = 256;
const TRIGGER_FORMS: &str = "step, step>50ms, step>3x, idle>200ms, hang, hang>5s, range:GLOB>50ms, kernel:GLOB>20ms, api:GLOB>5ms or none (a shell needs quotes around > and *)";

/// Separated by semicolons, commas, spaces or lines. A glob may hold commas and spaces, since it ends only at its limit.
pub fn parse_triggers(text: &str) -> Result<Triggers, String> {
    let mut triggers = Triggers::default();
    let text = unquoted(text);
    let mut lines = text.split([';', '\n', '\r']).filter(|line| !line.trim().is_empty()).peekable();
    lines.peek().ok_or_else(|| refuse(&text))?;
    for line in lines {
        let mut unread = line;
        let separators = line
            .match_indices([',', ' '])
            .filter(|&(place, separator)| separator == "," || begins_trigger(&line[place + 1..]));
        for (place, _) in separators.take(MAX_CUTS).chain([(line.len(), "")]) {
            let spec = &line[line.len() - unread.len()..place];
            if spec.trim().is_empty() || add_trigger(&unquoted(spec), &mut triggers).is_some() {
                unread = line.get(place + 1..).unwrap_or_default();
            }
        }
        if !unread.is_empty() {
            return Err(refuse(unread));
        }
    }
    Ok(triggers)
}

fn is_keyword(word: &str) -> bool {
    [STEP, HANG, IDLE].iter().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

/// The first word of a text, and what follows it.
fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter: char| !letter.is_alphabetic()).unwrap_or(text.len()))
}

/// As `kernel:gemm` does, and the `kernel::Gemm` in a template's arguments does not.
fn begins_with_subject(text: &str) -> bool {
    let (word, rest) = first_word(text);
    let is_subject = Subject::ALL.iter().any(|known| known.name().eq_ignore_ascii_case(word));
    is_subject && rest.starts_with(':') && !rest.starts_with("::")
}

fn begins_trigger(text: &str) -> bool {
    let (word, _) = first_word(text);
    is_keyword(word) || word.eq_ignore_ascii_case("default") || begins_with_subject(text)
}

/// Whether a glob runs on into the next trigger, because its own limit is missing or has no unit.
fn holds_next_trigger(glob: &str) -> bool {
    glob.match_indices([',', ' ']).any(|(place, separator)| {
        let (before, after) = (&glob[..place], glob[place + 1..].trim_start());
        // "train step" is a range's name, and "load>1 step" is none.
        let has_number = |(_, limit): (&str, &str)| limit.trim().parse::<f64>().is_ok();
        let ends_trigger = separator == "," || before.rsplit_once('>').is_some_and(has_number);
        begins_with_subject(after) || (ends_trigger && is_keyword(after))
    })
}

fn refuse(spec: &str) -> String {
    let spec = unquoted(spec);
    let limits = spec.split('>').skip(1).filter_map(|rest| rest.split(',').next());
    let mut limits = limits.map(|limit| limit.trim_start_matches('=').trim());
    match limits.find(|limit| limit.parse::<f64>().is_ok()) {
        Some(number) => format!(
            "the limit in {:?} lacks a unit, as in {1}ms or {1}s",
            shortened(&spec),
            shortened(number)
        ),
        None => format!("{:?} is not {TRIGGER_FORMS}", shortened(&spec)),
    }
}

/// The number in `step>3x`. One of 1 or less would fire on usual steps.
fn step_factor(spec: &str) -> Option<f64> {
    let (what, limit) = spec.split_once('>')?;
    let limit = limit.trim_start_matches('=').trim();
    let factor: f64 = limit.strip_suffix(['x', 'X', '×'])?.trim().parse().ok()?;
    let is_sound = factor > 1.0 && factor.is_finite();
    (what.trim().eq_ignore_ascii_case("step") && is_sound).then_some(factor)
}

fn add_trigger(spec: &str, triggers: &mut Triggers) -> Option<()> {
    if let Some(factor) = step_factor(spec) {
        triggers.pace_limits.push(PaceLimit::StepFactor(factor));
        return Some(());
    }
    let (what, limit) = match spec.rsplit_once('>') {
        Some((what, limit)) => {
            let limit = limit.trim_start_matches('=');
            // A bare number would be seconds, where milliseconds are as likely to be meant.
            let has_unit = limit.trim().ends_with(char::is_alphabetic);
            (what.trim(), Some(parse_duration(limit).filter(|_| has_unit)?))
        }
        None => (spec, None),
    };
    match (what.to_lowercase().as_str(), limit) {
        ("step", None) => triggers.step = true,
        ("step", Some(limit)) => triggers.pace_limits.push(PaceLimit::StepTime(limit)),
        ("idle", Some(limit)) => triggers.pace_limits.push(PaceLimit::Idle(limit)),
        ("hang", _) => triggers.hang = Some(limit.unwrap_or(DEFAULT_HANG).max(100 * MILLISECOND)),
        ("default", None) => {
            triggers.step = true;
            triggers.hang = triggers.hang.or(Some(DEFAULT_HANG));
        }
        ("none", None) => {}
        _ => {
            let (subject, glob) = what.split_once(':')?;
            let is_named = |known: &Subject| known.name().eq_ignore_ascii_case(subject.trim());
            let glob = Some(unquoted(glob)).filter(|glob| (1..=1024).contains(&glob.len()))?;
            if holds_next_trigger(&glob) {
                return None;
            }
            triggers.limits.push(Limit {
                subject: Subject::ALL.into_iter().find(is_named)?,
                glob: WildMatch::new_case_insensitive(&glob),
                limit: limit?,
            });
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use gputrail_model::time::SECOND;

    #[test]
    fn triggers_are_read_as_people_type_them() {
        let typed =
            " 'STEP, Kernel: gemm<a, b>(int) > 1.5 ms;hang>2S,\r\n\"api:cudaMalloc>5ms\",' ";
        let triggers = parse_triggers(typed).unwrap();
        let limits: Vec<_> = triggers.limits.iter().map(Limit::to_string).collect();
        assert_eq!(limits, ["kernel:gemm<a, b>(int)>1ms500us", "api:cudaMalloc>5ms"]);
        assert_eq!((triggers.step, triggers.hang), (true, Some(2 * SECOND)));
        assert_eq!(parse_triggers(&limits.join(";")).unwrap().limits, triggers.limits);
        assert_eq!(parse_triggers("default"), Ok(Triggers::usual()));
        assert_eq!(parse_triggers("none"), Ok(Triggers::default()));
    }

    #[test]
    fn limits_on_steps_and_idling_read_back() {
        let triggers = parse_triggers("Step > 50 ms, step>2.5X; IDLE>1s,idle>200ms").unwrap();
        let limits: Vec<_> = triggers.pace_limits.iter().map(PaceLimit::to_string).collect();
        assert_eq!(limits, ["step>50ms", "step>2.5x", "idle>1s", "idle>200ms"]);
        assert_eq!((triggers.step, triggers.never_idle_for()), (false, Some(200 * MILLISECOND)));
        assert_eq!(parse_triggers(&limits.join(",")), Ok(triggers));
    }

    #[test]
    fn spaces_separate_whole_triggers_and_stay_in_a_glob() {
        for (typed, meant) in [
            ("kernel:gemm*>20ms step>50ms", "kernel:gemm*>20ms;step>50ms"),
            ("range:load > 1 s  range:step>50ms hang", "range:load>1s;range:step>50ms;hang"),
            ("idle>1s default", "idle>1s;default"),
            ("step hang > 2 s", "step;hang>2s"),
        ] {
            assert_eq!(parse_triggers(typed).unwrap(), parse_triggers(meant).unwrap());
        }
        for spec in [
            "range:train step>5ms",
            "range:n>100>5ms",
            "range:a->b step>5ms",
            "kernel:f<a, kernel::b>>5ms",
        ] {
            assert_eq!(parse_triggers(spec).unwrap().limits[0].to_string(), spec);
        }
    }

    #[test]
    fn a_trigger_with_no_limit_does_not_swallow_the_next() {
        for first in ["range:load,", "range:load, ", "range:load>1,", "range:load>1 "] {
            for next in ["range:step>50ms", "step>50ms", "hang>2s"] {
                assert!(parse_triggers(&format!("{first}{next}")).is_err(), "{first}{next}");
            }
        }
    }

    #[test]
    fn a_trigger_that_is_not_whole_is_refused() {
        let specs = "range:step range:>5ms step>1x step>infx idle idle>2x copy:*>1s ; step,hnag";
        for spec in specs.split(' ') {
            assert!(parse_triggers(spec).is_err_and(|why| why.contains("range:GLOB")), "{spec}");
        }
        for spec in ["range:step>50", "step>50", "hang > 50", "step, kernel:f<a, b> >= 50, hang"] {
            let why = parse_triggers(spec).unwrap_err();
            assert!(why.ends_with("lacks a unit, as in 50ms or 50s"), "{why}");
        }
    }
}
