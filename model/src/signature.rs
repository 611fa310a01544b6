//! Finds a function's name in its C++ signature.

/// The last word before the parameters that stands outside all brackets.
pub fn function_name(signature: &str) -> &str {
    if !signature.contains(['(', '<', ':']) {
        return signature;
    }
    let (mut depth, mut word_start, mut found) = (0u32, None, signature);
    for (at, character) in signature.char_indices().chain([(signature.len(), ' ')]) {
        if depth == 0 && !" :<>(){}[]*&".contains(character) {
            word_start.get_or_insert(at);
            continue;
        }
        let after_word = word_start.take().map(|start| found = &signature[start..at]).is_some();
        match character {
            '(' if depth == 0 && (after_word || signature[..at].ends_with(['>', ']'])) => break,
            '(' | '<' | '{' | '[' => depth += 1,
            ')' | '>' | '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    found
}

/// The function's name with the named namespaces around it.
pub fn qualified_name(signature: &str) -> &str {
    let function = function_name(signature);
    let start = function.as_ptr() as usize - signature.as_ptr() as usize;
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_:".contains(letter);
    let before = signature[..start].trim_end_matches(is_in_name);
    &signature[before.len()..start + function.len()]
}
