//! Ranges whose names differ only in numbers and ids are one family.

use std::borrow::Cow;

/// Stands for a number or an id, or for several in a row.
const PLACEHOLDER: char = 'N';
/// A word of this length with a digit in it is an id, whatever its letters.
const MIN_OPAQUE_ID: usize = 12;
const SEPARATORS: [char; 7] = [' ', '#', '_', '-', ':', '=', '.'];

/// A range's name without its ids: `step` for `step 12`, and `step N (decode)` for `step 12 (decode)`.
pub fn range_family(name: &str) -> Cow<'_, str> {
    if !name.bytes().any(|byte| byte.is_ascii_digit()) {
        return Cow::Borrowed(name);
    }
    let mut family = String::with_capacity(name.len());
    // How long the family was before the last placeholder and after it, while nothing but separators follow.
    let mut last_id: Option<(usize, usize)> = None;
    let mut rest = name;
    while !rest.is_empty() {
        let is_word = rest.starts_with(|letter: char| letter.is_ascii_alphanumeric());
        let length = rest.find(|letter: char| letter.is_ascii_alphanumeric() != is_word);
        let (piece, after) = rest.split_at(length.unwrap_or(rest.len()));
        rest = after;
        if !is_word {
            family.push_str(piece);
            last_id = last_id.filter(|_| piece.chars().all(|letter| SEPARATORS.contains(&letter)));
        } else if is_id(piece, last_id.is_some(), rest) {
            let (start, _) = last_id.unwrap_or((family.len(), 0));
            family.truncate(start);
            family.push(PLACEHOLDER);
            last_id = Some((start, family.len()));
        } else {
            last_id = push_word(&mut family, piece);
        }
    }
    if let Some((start, _)) = last_id.filter(|&(_, end)| end == family.len()) {
        let stem = family[..start].trim_end_matches(SEPARATORS).len();
        family.truncate(if stem == 0 { family.len() } else { stem });
    }
    Cow::Owned(family)
}

/// A group of a UUID can be all letters, so a neighbour that is an id counts too.
fn is_id(word: &str, follows_id: bool, rest: &str) -> bool {
    let digits = word.strip_prefix("0x").unwrap_or(word);
    let is_hex = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_digit = word.bytes().any(|byte| byte.is_ascii_digit());
    let is_in_uuid = word.len() >= 4 && (follows_id || (word.len() == 8 && rest.starts_with('-')));
    (is_hex && (has_digit || is_in_uuid))
        || (has_digit && word.len() >= MIN_OPAQUE_ID && !is_numbered(word))
}

/// Whether a word is letters and then a number, as `ProfilerStep12` is.
fn is_numbered(word: &str) -> bool {
    let stem = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
    stem.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// Replaces a number at either end of a word, as in `layer3` or `512tokens`, but not in `conv2d`.
/// Gives the place of the placeholder if it ends the word.
fn push_word(family: &mut String, word: &str) -> Option<(usize, usize)> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let stem = word.trim_matches(is_digit);
    if word.starts_with(is_digit) {
        family.push(PLACEHOLDER);
    }
    family.push_str(stem);
    if !word.ends_with(is_digit) {
        return None;
    }
    family.push(PLACEHOLDER);
    Some((family.len() - 1, family.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_ids_go_wherever_they_stand() {
        for (name, family) in [
            ("step", "step"),
            ("step #12", "step"),
            ("ProfilerStep#551", "ProfilerStep"),
            ("layer3", "layer"),
            ("12", "N"),
            ("step 12 (decode)", "step N (decode)"),
            ("_forward_step 7: 0 ctx reqs, 18 gen reqs", "_forward_step N ctx reqs, N gen reqs"),
            ("decode req=00ff12abcdef0099", "decode req"),
            ("req deadbeef-cafe-4bad-abcd-0123456789ab decode", "req N decode"),
            ("chatcmpl-Zx81QpLmN0aRsT decode", "chatcmpl-N decode"),
            ("prefill[512tokens]", "prefill[Ntokens]"),
            ("aten::conv2d", "aten::conv2d"),
            ("étape 3 à 0x7f", "étape N à"),
        ] {
            assert_eq!(range_family(name), family);
        }
    }
}
