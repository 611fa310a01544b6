//! Figures as the tables show them.

use std::fmt::{self, Display};

/// Whole from 100 up, with commas; otherwise to about two digits.
pub fn number(value: f64) -> String {
    let size = value.abs();
    if size < 100.0 && value.fract() != 0.0 || !value.is_finite() {
        let decimals = (1.0 - size.log10().floor()).clamp(1.0, 6.0) as usize;
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{size:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    format!("{}{digits}", if value < 0.0 { "-" } else { "" })
}

/// Not numbers, if there were no values.
#[derive(Clone, Copy)]
pub struct Spread {
    pub lowest: f64,
    pub median: f64,
    pub highest: f64,
}

impl FromIterator<f64> for Spread {
    fn from_iter<T: IntoIterator<Item = f64>>(values: T) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let at = |index: usize| values.get(index).copied().unwrap_or(f64::NAN);
        let last = values.len().saturating_sub(1);
        let median = at(last / 2).midpoint(at(last.div_ceil(2)));
        Self { lowest: at(0), median, highest: at(last) }
    }
}

impl Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sign = if out.sign_plus() && self.median >= 0.0 { "+" } else { "" };
        write!(out, "{sign}{}", number(self.median))?;
        if self.lowest < self.highest {
            write!(out, " ({} to {})", number(self.lowest), number(self.highest))?;
        }
        Ok(())
    }
}
