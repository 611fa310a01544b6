//! What `report` and `diff` share: how much of each list is shown, and where a page goes.

use crate::messages::{print, say};
use crate::output::placing;
use anyhow::{Context, Result};
use std::path::Path;

pub fn parse_top(text: &str) -> Result<usize, &'static str> {
    match text.trim() {
        // Far more than any list has, and still safe to multiply.
        all if all.eq_ignore_ascii_case("all") => Ok(u32::MAX as usize),
        number => match number.parse::<u32>() {
            Ok(rows @ 1..) => Ok(rows as usize),
            _ => Err("a number from 1 up, or all, is needed"),
        },
    }
}

/// Writes the page that `make` gives to `path`, or else prints it.
pub fn deliver_page(path: Option<&Path>, make: impl FnOnce() -> Result<String>) -> Result<()> {
    let Some(path) = path else { return Ok(print(&make()?)?) };
    placing::refuse_trace(path, "the page")?;
    placing::refuse_other_kind(path, placing::Kind::Page)?;
    placing::write_whole(path, make()?.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))?;
    say(format!("wrote {}", path.display()));
    Ok(())
}
