//! A report as plain text.

use super::table::{ROWS_SHOWN, Table};
use super::{sentences, tables};
use comfy_table::{CellAlignment, presets};
use gputrail_analysis::report::Report;

/// A longer name loses its middle. Kernels' names often differ only in their last letters.
const HEAD_BYTES: usize = 54;
const TAIL_BYTES: usize = 22;

pub fn render(report: &Report) -> String {
    render_top(report, ROWS_SHOWN)
}

/// With `top` rows in each list.
pub fn render_top(report: &Report, top: usize) -> String {
    let mut lines = sentences::opening(report);
    lines.extend(report.stalls.iter().take(top).map(sentences::stall));
    if report.stall_count as usize > top {
        lines.push(more(report.stall_count as usize - top.min(report.stalls.len())));
    }
    if !report.findings.is_empty() {
        lines.push(String::new());
        lines.extend(
            (1..)
                .zip(&report.findings)
                .map(|(number, finding)| format!("{number}. {}", finding.sentence)),
        );
        lines.push(String::new());
    }
    lines.extend(sentences::without_findings(report));
    lines.extend(sentences::without_stalls(report).map(str::to_owned));
    with_tables(&lines, &tables::tables(report, top))
}

/// Some lines, and then the tables that have rows.
pub fn with_tables(lines: &[String], tables: &[Table]) -> String {
    let mut text = lines.join("\n").trim_end().to_owned() + "\n";
    for table in tables.iter().filter(|table| !table.rows.is_empty()) {
        text += "\n";
        text += &lay_out(table);
    }
    text
}

fn more(left_out: usize) -> String {
    format!("... and {left_out} more; --top N or --json lists them")
}

fn shortened(name: &str) -> String {
    if name.len() <= HEAD_BYTES + TAIL_BYTES + 1 {
        return name.to_owned();
    }
    let head = &name[..name.floor_char_boundary(HEAD_BYTES)];
    let tail = &name[name.ceil_char_boundary(name.len() - TAIL_BYTES)..];
    format!("{head}…{tail}")
}

/// Shortens the cells, except those that would then be mistaken for each other.
fn shortened_rows(rows: &[Vec<String>]) -> Vec<Vec<String>> {
    let mut meanings = rustc_hash::FxHashMap::<String, Option<&str>>::default();
    for cell in rows.iter().flatten() {
        let meaning = meanings.entry(shortened(cell)).or_insert(Some(cell));
        *meaning = meaning.filter(|&whole| whole == cell);
    }
    let unambiguous = |cell: &String| {
        let short = shortened(cell);
        if meanings[&short].is_some() { short } else { cell.clone() }
    };
    rows.iter().map(|row| row.iter().map(unambiguous).collect()).collect()
}

pub fn lay_out(table: &Table) -> String {
    let (shown, left_out) = table.split();
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING).set_header(&table.header).add_rows(shortened_rows(shown));
    for (index, column) in grid.column_iter_mut().enumerate() {
        let is_text = index < table.text_columns;
        column.set_padding((0, 3));
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
    }
    let mut lines = Vec::from_iter(table.caption.clone());
    lines.push(grid.trim_fmt());
    if !left_out.is_empty() {
        lines.push(more(left_out.len()));
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_shortened_unless_that_makes_two_alike() {
        let name =
            |first: &str, middle: &str| format!("{}{middle}{}", first.repeat(60), "z".repeat(30));
        let rows = [name("a", "1"), name("a", "2"), name("b", "1")].map(|name| vec![name]);
        let short = format!("{}…{}", "b".repeat(HEAD_BYTES), "z".repeat(TAIL_BYTES));
        assert_eq!(shortened_rows(&rows).concat(), [name("a", "1"), name("a", "2"), short]);
    }
}
