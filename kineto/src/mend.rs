//! Mends an event that is not JSON.
//!
//! The profiler prints its events by hand. Releases have let through `inf` and `nan` as rates, and
//! tabs, line feeds, backslashes and quotes in names.

const NOT_FINITE: [&str; 7] = ["-Infinity", "Infinity", "NaN", "-inf", "inf", "-nan", "nan"];

/// The event that `text` begins with as it was meant, and its length in `text`. None if it does not
/// end there.
pub fn mended(text: &str) -> Option<(String, usize)> {
    let mut json = String::new();
    let mut depth = 0usize;
    let mut is_in_string = false;
    let mut rest = text;
    while let Some(letter) = rest.chars().next() {
        let after = &rest[letter.len_utf8()..];
        if letter == '}' && (depth == 1 && !is_in_string || begins_next_event(after)) {
            json.push(letter);
            return Some((json, text.len() - after.len()));
        }
        let not_finite = || NOT_FINITE.iter().find_map(|word| rest.strip_prefix(word));
        if !is_in_string && let Some(after_word) = not_finite() {
            json.push_str("null");
            rest = after_word;
            continue;
        }
        if is_in_string && begins_with_escape(rest) {
            json.push_str(&rest[..2]);
            rest = &rest[2..];
            continue;
        }
        match letter {
            '"' if !is_in_string || can_follow_string(after) => {
                is_in_string = !is_in_string;
                json.push(letter);
            }
            '"' | '\\' | '\0'..' ' if is_in_string => {
                json.push_str(&format!("\\u{:04x}", u32::from(letter)));
            }
            _ if is_in_string => json.push(letter),
            _ => {
                depth =
                    (depth + usize::from(letter == '{')).saturating_sub(usize::from(letter == '}'));
                json.push(letter);
            }
        }
        rest = after;
    }
    None
}

fn begins_with_escape(text: &str) -> bool {
    match text.as_bytes() {
        [b'\\', b'u', rest @ ..] => {
            rest.get(..4).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
        }
        [b'\\', escaped, ..] => b"\"\\/bfnrt".contains(escaped),
        _ => false,
    }
}

fn can_follow_string(text: &str) -> bool {
    text.trim_ascii_start().starts_with([',', ':', '}', ']'])
}

/// This finds the way back to the list of events where quotes or braces are not in pairs.
fn begins_next_event(text: &str) -> bool {
    let mut rest = text;
    for token in [",", "{", "\""] {
        match rest.trim_ascii_start().strip_prefix(token) {
            Some(after) => rest = after,
            None => return false,
        }
    }
    true
}
