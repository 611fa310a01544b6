//! Shares and counter values as people read them.

pub fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}

/// A counter's value: whole if it is, else to four figures or so.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if size >= 1e12 || size < 0.01 && size > 0.0 => format!("{value:.3e}"),
        size if size >= 1000.0 || size.fract() == 0.0 => format!("{value:.0}"),
        size if size >= 10.0 => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}
