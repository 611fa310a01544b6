//! Values as people type them.

use gputrail_model::interest::pattern;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use std::ops::RangeInclusive;

/// Env files and container manifests often leave quotes and spaces in a value.
pub fn unquote(value: &[u8]) -> &[u8] {
    match value.trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        bare => bare,
    }
}

/// As `unquote`, for text that may also have been pasted from a page or saved on Windows.
pub fn unquoted(text: &str) -> String {
    const BYTE_ORDER_MARK: char = '\u{feff}';
    const ZERO_WIDTH_SPACE: char = '\u{200b}';
    const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let visible = text.replace([BYTE_ORDER_MARK, ZERO_WIDTH_SPACE], "").replace('\u{a0}', " ");
    let bare = visible.trim();
    let inside =
        QUOTES.iter().find_map(|&(open, close)| bare.strip_prefix(open)?.strip_suffix(close));
    inside.unwrap_or(bare).trim().to_owned()
}

/// What stands between the separators, as it was typed.
pub fn items(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<String> {
    let item = |item| printable(unquoted(item).as_bytes(), MAX_LABEL_BYTES);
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
        number => number
            .parse::<u32>()
            .map(|level| level > 0)
            .map_err(|_| is_not(text, "1, 0, true, false, yes, no, on or off")),
    }
}

/// Decimal, or hexadecimal after `0x`. A whole number may also be written as `1e4`, `10000.0` or `10k`.
pub fn parse_number(text: &str) -> Option<u64> {
    /// Up to this, a float holds every whole number.
    const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let text = unquoted(text).to_lowercase().replace('_', "");
    if let Some(hex) = text.strip_prefix("0x") {
        return u64::from_str_radix(hex, 16).ok();
    }
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let number: f64 = text.replace('k', "e3").parse().ok()?;
    // In much of Europe, 10.000 is ten thousand.
    let may_be_grouped = text.split_once('.').is_some_and(|(_, fraction)| fraction == "000");
    let is_whole = number.fract() == 0.0 && (0.0..=MAX_EXACT).contains(&number);
    (is_whole && !may_be_grouped).then_some(number as u64)
}

/// A number and its unit in lower case, with the number as the parsers take it: `.5` and `0,5` become
/// `0.5`. A comma before three digits may as well mark thousands, so it stays, and is then refused.
fn quantity(text: &str) -> String {
    let text = unquoted(text).to_lowercase().replace('_', "").replace(['μ', 'µ'], "u");
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    match text.split_once(['.', ',']) {
        Some(("", fraction)) if digits(fraction) > 0 => format!("0.{fraction}"),
        Some((whole, fraction)) if (1..3).contains(&digits(fraction)) => {
            format!("{whole}.{fraction}")
        }
        _ => text,
    }
}

/// In nanoseconds. A bare number is seconds.
pub fn parse_duration(text: &str) -> Option<u64> {
    /// Longer text is no duration that anyone means, and could overflow the crate's sums.
    const MAX_BYTES: usize = 15;
    let mut text = quantity(text);
    for (word, symbol) in [("millisecond", "ms"), ("microsecond", "us"), ("nanosecond", "ns")] {
        text = text.replace(&format!("{word}s"), symbol).replace(word, symbol);
    }
    let duration = match text.parse() {
        Ok(seconds) => std::time::Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) if text.len() <= MAX_BYTES => humantime::parse_duration(&text).ok()?,
        Err(_) => return None,
    };
    duration.as_nanos().try_into().ok()
}

/// In bytes.
fn parse_size(text: &str) -> Option<u64> {
    parse_size::parse_size(quantity(text)).ok()
}

/// `accepted` says the range in words, as in "from 0 to 60s, such as 1s".
pub fn time_within(text: &str, range: RangeInclusive<u64>, accepted: &str) -> Result<u64, String> {
    let time = parse_duration(text).filter(|time| range.contains(time));
    time.ok_or_else(|| is_not(text, &format!("a time {accepted}")))
}

/// As `time_within`.
pub fn size_within(text: &str, range: RangeInclusive<u64>, accepted: &str) -> Result<u64, String> {
    let size = parse_size(text).filter(|size| range.contains(size));
    size.ok_or_else(|| is_not(text, &format!("a size {accepted}")))
}

/// The reason for refusing a value.
pub fn is_not(text: &str, accepted: &str) -> String {
    format!("{:?} is not {accepted}", shortened(text))
}

pub fn shortened(text: &str) -> String {
    printable(text.as_bytes(), 60)
}

#[cfg(test)]
mod tests {
    use super::{parse_duration, parse_number};

    #[test]
    fn a_whole_number_may_be_spelt_in_many_ways() {
        for text in ["1500", "1_500", "0x5DC", "1500.0", "1.5e3", "1.5K"] {
            assert_eq!(parse_number(text), Some(1500), "{text}");
        }
        for text in ["1.5", "1.500", "10.000", "-1", "1e30", "nan", "k"] {
            assert_eq!(parse_number(text), None, "{text}");
        }
    }

    #[test]
    fn half_a_second_may_be_spelt_in_many_ways() {
        for text in [
            ".5s",
            "0.5s",
            ".5",
            "500ms",
            "500 MS",
            "'500000μs'",
            "0,5 s",
            "500 milliseconds",
            "“500\u{a0}ms”",
            "500_000µs",
        ] {
            assert_eq!(parse_duration(text), Some(500_000_000), "{text}");
        }
        for text in [".", ".s", "..5s", "-.5s", "0,500s"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
