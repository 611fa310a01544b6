//! Markdown tables.

use crate::bench::Rounds;
use crate::tool::Tool;
use std::fmt::Display;

/// Prints the head of a table. The columns are separated by ` | `.
pub fn head(columns: &str) {
    println!("| {columns} |\n{}|", "|---".repeat(columns.split(" | ").count()));
}

pub fn row<T: Display>(cells: impl IntoIterator<Item = T>) {
    println!("{}|", cells.into_iter().map(|cell| format!("| {cell} ")).collect::<String>());
}

/// A row for each tool: `first`, its name, and its cells or the reason that it has none.
pub fn rows<T>(first: &[&str], rounds: &Rounds<T>, cells: impl Fn(Tool) -> Vec<String>) {
    for (&tool, outcome) in &rounds.0 {
        let names = first.iter().copied().chain([tool.label()]).map(String::from);
        row(names.chain(outcome.as_ref().map_or_else(|why| vec![why.clone()], |_| cells(tool))));
    }
}

pub fn target(words: impl Display, is_met: bool) -> String {
    format!("{words}: {}", if is_met { "met" } else { "**missed**" })
}
