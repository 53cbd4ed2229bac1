//! Figures and targets, and their tables in Markdown that also reads well on a terminal.

const NOT_AVAILABLE: &str = "not available";

/// What was measured on one server. Every server gives the same tables, rows and targets in the same order.
pub struct Report {
    pub server: String,
    pub tables: Vec<Table>,
    targets: Vec<Target>,
}

pub struct Table {
    title: String,
    /// For each value in a row.
    decimals: &'static [usize],
    /// A row has no values if the server lacks that rival.
    pub rows: Vec<(String, Vec<f64>)>,
    /// The heading under which the chart draws each row's first value.
    pub chart: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

struct Target {
    label: String,
    value: Option<f64>,
    bound: Bound,
    unit: &'static str,
}

impl Report {
    pub fn new(server: &str) -> Self {
        Self { server: server.into(), tables: Vec::new(), targets: Vec::new() }
    }

    pub fn append(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.targets.extend(other.targets);
    }

    pub fn target(&mut self, label: impl Into<String>, value: Option<f64>, bound: Bound, unit: &'static str) {
        self.targets.push(Target { label: label.into(), value, bound, unit });
    }
}

impl Table {
    pub fn new<L: Into<String>>(
        title: impl Into<String>,
        decimals: &'static [usize],
        rows: impl IntoIterator<Item = (L, Vec<f64>)>,
    ) -> Self {
        let rows = rows.into_iter().map(|(label, values)| (label.into(), values)).collect();
        Self { title: title.into(), decimals, rows, chart: None }
    }

    /// The first value of a row.
    pub fn value(&self, label: &str) -> Option<f64> {
        let (_, values) = self.rows.iter().find(|row| row.0 == label).expect("a row of that name");
        values.first().copied()
    }

    pub fn ratio(&self, label: &str, to: &str) -> Option<f64> {
        Some(self.value(label)? / self.value(to)?)
    }

    /// The value at a place in any row, written as this table writes it.
    pub fn write(&self, place: usize, value: f64) -> String {
        number(value, self.decimals[place])
    }

    fn cell(&self, row: usize) -> String {
        let values: Vec<_> = self.rows[row].1.iter().enumerate().map(|(at, value)| self.write(at, *value)).collect();
        if values.is_empty() { NOT_AVAILABLE.into() } else { values.join(" / ") }
    }
}

impl Target {
    fn goal(&self) -> String {
        let (words, limit) = match self.bound {
            Bound::AtMost(limit) => ("at most", limit),
            Bound::AtLeast(limit) => ("at least", limit),
        };
        format!("{words} {}{}", number(limit, 3).trim_end_matches('0').trim_end_matches('.'), self.unit)
    }

    /// The value is judged before it is rounded.
    fn verdict(&self) -> String {
        let Some(value) = self.value else { return NOT_AVAILABLE.into() };
        let met = match self.bound {
            Bound::AtMost(limit) => value <= limit,
            Bound::AtLeast(limit) => value >= limit,
        };
        format!("{}{} {}", number(value, 2), self.unit, if met { "met" } else { "**missed**" })
    }
}

/// Every table, with a column for each server.
pub fn figures(reports: &[Report]) -> String {
    let table = |(index, first): (usize, &Table)| {
        let row =
            |(row, (label, _)): (usize, &(String, _))| line(&[label], reports, |report| report.tables[index].cell(row));
        let head = line(&[&first.title], reports, |report| report.server.clone());
        markdown(head, first.rows.iter().enumerate().map(row).collect())
    };
    reports[0].tables.iter().enumerate().map(table).collect::<Vec<_>>().join("\n")
}

/// One table of all targets; nothing if there are none.
pub fn targets(reports: &[Report]) -> String {
    let row = |(index, first): (usize, &Target)| {
        line(&[&first.label, &first.goal()], reports, |report| report.targets[index].verdict())
    };
    let rows: Vec<_> = reports[0].targets.iter().enumerate().map(row).collect();
    let head = line(&["redis-lock", "target"], reports, |report| report.server.clone());
    if rows.is_empty() { String::new() } else { markdown(head, rows) }
}

fn line(start: &[&str], reports: &[Report], cell: impl Fn(&Report) -> String) -> Vec<String> {
    start.iter().map(|text| text.to_string()).chain(reports.iter().map(cell)).collect()
}

/// The first column is set left, the others right.
fn markdown(head: Vec<String>, rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().chain([&head]).map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..head.len()).map(width).collect();
    let dashes = |(column, &width): (usize, &usize)| format!("{:->width$}", if column == 0 { "-" } else { ":" });
    let rule = widths.iter().enumerate().map(dashes).collect();
    let write = |row: &Vec<String>| {
        let rest = row.iter().zip(&widths).skip(1).map(|(cell, &width)| format!(" {cell:>width$} |"));
        format!("| {:<1$} |{2}\n", row[0], widths[0], rest.collect::<String>())
    };
    [&head, &rule].into_iter().chain(&rows).map(write).collect()
}

/// With commas between thousands.
pub fn number(value: f64, decimals: usize) -> String {
    let mut text = format!("{value:.decimals$}");
    let (first_digit, mut end) = (usize::from(text.starts_with('-')), text.find('.').unwrap_or(text.len()));
    while end > first_digit + 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_a_miss() {
        let verdict = |value, bound| Target { label: String::new(), value, bound, unit: "x" }.verdict();
        assert_eq!(verdict(Some(0.6), Bound::AtMost(0.6)), "0.60x met");
        assert_eq!(verdict(Some(0.601), Bound::AtMost(0.6)), "0.60x **missed**");
        assert_eq!(verdict(Some(8.0), Bound::AtLeast(8.0)), "8.00x met");
        assert_eq!(verdict(Some(7.9), Bound::AtLeast(8.0)), "7.90x **missed**");
        assert_eq!(verdict(Some(f64::NAN), Bound::AtLeast(8.0)), "NaNx **missed**");
        assert_eq!(verdict(None, Bound::AtMost(1.0)), "not available");
    }

    #[test]
    fn servers_stand_side_by_side() {
        let report = |server, rival: Vec<f64>| {
            let mut report = Report::new(server);
            let table = Table::new("cost", &[0, 1], [("ours", vec![1234.0, -123.0]), ("rival", rival)]);
            report.target("to rival", table.ratio("ours", "rival"), Bound::AtMost(10.0), "x");
            report.tables.push(table);
            report
        };
        let reports = [report("new", vec![2468.0, 1.0]), report("old", vec![])];
        let expected = "\
| cost  |            new |            old |
| ----- | -------------: | -------------: |
| ours  | 1,234 / -123.0 | 1,234 / -123.0 |
| rival |    2,468 / 1.0 |  not available |
";
        assert_eq!(figures(&reports), expected);
        assert!(targets(&reports).ends_with("| to rival   | at most 10x | 0.50x met | not available |\n"));
    }
}
