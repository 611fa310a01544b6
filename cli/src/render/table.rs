//! A table that the text and a page both lay out.

/// How many rows a list has, unless more are asked for.
pub const ROWS_SHOWN: usize = 10;

pub struct Table {
    pub caption: Option<String>,
    pub header: Vec<&'static str>,
    /// The first this many are text, and the rest numbers.
    pub text_columns: usize,
    pub rows: Vec<Vec<String>>,
    /// The text has this many of the rows. A page folds the others away.
    pub shown: usize,
}

impl Table {
    pub fn new<const N: usize>(
        header: [&'static str; N],
        text_columns: usize,
        rows: impl Iterator<Item = [String; N]>,
        shown: usize,
    ) -> Self {
        Self {
            caption: None,
            header: header.into(),
            text_columns,
            rows: rows.map(Vec::from).collect(),
            shown,
        }
    }

    pub fn captioned(self, caption: impl Into<Option<String>>) -> Self {
        Self { caption: caption.into(), ..self }
    }

    /// The rows that are shown, and the others.
    pub fn split(&self) -> (&[Vec<String>], &[Vec<String>]) {
        self.rows.split_at(self.shown.min(self.rows.len()))
    }
}
