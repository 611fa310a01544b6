//! Values as people type them.

use gputrail_model::interest::pattern;

/// Env files and container manifests often leave quotes and spaces in a value.
pub fn unquote(value: &[u8]) -> &[u8] {
    match value.trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        bare => bare,
    }
}

pub fn unquoted(text: &str) -> String {
    String::from_utf8_lossy(unquote(text.as_bytes())).into_owned()
}

/// What stands between the separators, as it was typed.
pub fn items(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<String> {
    let item = |item| {
        gputrail_model::names::printable(
            unquote(str::as_bytes(item)),
            gputrail_model::names::MAX_LABEL_BYTES,
        )
    };
    text.split(is_separator).map(item).filter(|item| !item.is_empty()).collect()
}

pub fn words(text: &str) -> Vec<String> {
    items(text, |character| character.is_whitespace() || ",;".contains(character))
}

/// Words in lower case.
pub fn list(text: &str) -> Vec<String> {
    words(text).iter().map(|word| pattern(word.as_bytes())).collect()
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        number => number.parse::<u32>().map(|level| level > 0).map_err(|_| {
            format!("{:?} is not 1, 0, true, false, yes, no, on or off", shortened(text))
        }),
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    let text = unquoted(text).to_lowercase().replace('_', "");
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

/// In nanoseconds. A bare number is seconds.
pub fn parse_duration(text: &str) -> Option<u64> {
    let text = unquoted(text).to_lowercase().replace('μ', "u");
    let text = if text.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_numeric)) {
        format!("0{text}")
    } else {
        text
    };
    let seconds =
        text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    // Longer text is no duration that anyone means, and could overflow the crate's sums.
    let spelt = || (text.len() < 16).then(|| humantime::parse_duration(&text).ok())?;
    seconds.or_else(spelt)?.as_nanos().try_into().ok()
}

pub fn shortened(text: &str) -> String {
    gputrail_model::names::printable(text.as_bytes(), 60)
}

#[cfg(test)]
mod tests {
    use super::parse_duration;

    #[test]
    fn half_a_second_may_be_spelt_in_many_ways() {
        for text in [".5s", "0.5s", ".5", "500ms", "500 MS", "'500000μs'"] {
            assert_eq!(parse_duration(text), Some(500_000_000), "{text}");
        }
        for text in [".", ".s", "..5s", "-.5s"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
