//! Columns without borders, as kubectl prints them.

use std::fmt::{self, Display};

use tandem_manifest::{printable, redact::known};

/// A table whose cells cannot hold terminal control characters. Its text ends with a line end.
pub struct Table(comfy_table::Table);

impl Table {
    /// A table with these headings.
    pub fn new(headings: impl IntoIterator<Item = impl Display>) -> Self {
        let mut table = Self(comfy_table::Table::new());
        table.0.load_style(comfy_table::presets::NOTHING);
        table.row(headings);
        table
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) {
        // Redacting the finished table would spoil its columns.
        let redactor = known::for_viewers();
        self.0.add_row(
            cells
                .into_iter()
                .map(|cell| printable(&redactor.text(&cell.to_string())).into_owned()),
        );
        for column in self.0.column_iter_mut() {
            column.set_padding((0, 3));
        }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0.trim_fmt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_a_cell_stays_on_its_line() {
        let mut table = Table::new(["NAME", "STATUS"]);
        table.row(["payments", "a\nb"]);
        assert_eq!(table.to_string(), "NAME       STATUS\npayments   a\\nb\n");
    }
}
