//! A report as plain text.

use super::tables::{self, ROWS_SHOWN, Table};
use comfy_table::{CellAlignment, presets};
use gputrail_analysis::report::Report;

pub(super) fn lay_out(table: Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING).set_header(table.header).add_rows(table.rows);
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((0, 3));
        column.set_cell_alignment(if index < table.text_columns {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    let caption = table.caption.map(|caption| caption + "\n").unwrap_or_default();
    format!("\n{caption}{}\n{}", grid.trim_fmt(), more(table.left_out))
}

fn more(left_out: usize) -> String {
    if left_out == 0 {
        String::new()
    } else {
        format!("... and {left_out} more; --json lists all\n")
    }
}

pub fn render(report: &Report) -> String {
    let mut lines = tables::opening(report);
    lines.extend(report.stalls.iter().take(ROWS_SHOWN).map(|stall| stall.sentence.clone()));
    lines.extend(tables::without_stalls(report).map(str::to_owned));
    let opening = lines.join("\n") + "\n" + &more(report.stalls.len().saturating_sub(ROWS_SHOWN));
    tables::tables(report).into_iter().fold(opening, |text, table| text + &lay_out(table))
}
