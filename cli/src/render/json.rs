//! JSON as every command prints it.

use serde::Serialize;

pub fn render(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}
