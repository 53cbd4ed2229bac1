//! Figures and targets, and their tables in Markdown that also reads well on a terminal.

use crate::figure::{Figure, number};

/// What was measured on one server. Every run gives the same tables, rows and targets in the same order.
#[derive(Default)]
pub struct Report {
    pub tables: Vec<Table>,
    targets: Vec<Target>,
}

/// A heading, and the decimals of the figures under it.
pub type Column = (&'static str, usize);

pub struct Table {
    title: String,
    columns: Vec<Column>,
    pub rows: Vec<(String, Vec<Figure>)>,
    pub headlines: Vec<Headline>,
}

/// Two figures of one column that open the page. The chart draws that whole column.
pub struct Headline {
    /// The work and, after a colon, the unit.
    pub work: &'static str,
    pub column: usize,
    pub ours: &'static str,
    pub rival: &'static str,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

struct Target {
    label: String,
    figure: Figure,
    bound: Bound,
    unit: &'static str,
}

impl Report {
    pub fn append(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.targets.extend(other.targets);
    }

    /// Joins the samples of two runs of the same sections.
    pub fn add_run(mut self, mut other: Self) -> Self {
        self.samples().zip(other.samples()).for_each(|(figure, other)| figure.add_run(other));
        self
    }

    fn samples(&mut self) -> impl Iterator<Item = &mut Figure> {
        let cells = self.tables.iter_mut().flat_map(|table| &mut table.rows).flat_map(|row| &mut row.1);
        cells.chain(self.targets.iter_mut().map(|target| &mut target.figure))
    }

    pub fn target(&mut self, label: impl Into<String>, value: Option<f64>, bound: Bound, unit: &'static str) {
        self.targets.push(Target { label: label.into(), figure: Figure::new(value, 2), bound, unit });
    }

    pub fn headlines(&self) -> impl Iterator<Item = (&Table, &Headline)> {
        self.tables.iter().flat_map(|table| table.headlines.iter().map(move |headline| (table, headline)))
    }

    pub fn write_headlines(&self) -> String {
        let row = |(table, &Headline { work, column, ours, rival }): (&Table, &Headline)| {
            let [one, other] = [ours, rival].map(|label| table.figure(label, column).write(""));
            vec![work.into(), ours.into(), one, rival.into(), other]
        };
        markdown(["work", "ours", "", "beside", ""], self.headlines().map(row))
    }

    pub fn write_targets(&self) -> String {
        let row = |it: &Target| vec![it.label.clone(), it.goal(), it.figure.write(it.unit), it.verdict().into()];
        markdown(["redis-lock", "target", "measured", ""], self.targets.iter().map(row))
    }

    pub fn write_tables(&self) -> String {
        self.tables.iter().map(Table::write).collect::<Vec<_>>().join("\n")
    }
}

impl Table {
    /// A row has no values if the server lacks that rival.
    pub fn new<L: Into<String>>(
        title: impl Into<String>,
        columns: &[Column],
        rows: impl IntoIterator<Item = (L, Vec<f64>)>,
    ) -> Self {
        let row = |(label, values): (L, Vec<f64>)| {
            let figure = |(at, column): (usize, &Column)| Figure::new(values.get(at).copied(), column.1);
            (label.into(), columns.iter().enumerate().map(figure).collect())
        };
        let rows = rows.into_iter().map(row).collect();
        Self { title: title.into(), columns: columns.into(), rows, headlines: Vec::new() }
    }

    fn figure(&self, label: &str, column: usize) -> &Figure {
        &self.rows.iter().find(|row| row.0 == label).expect("a row of that name").1[column]
    }

    pub fn value(&self, label: &str, column: usize) -> Option<f64> {
        self.figure(label, column).median()
    }

    pub fn ratio(&self, label: &str, to: &str, column: usize) -> Option<f64> {
        Some(self.value(label, column)? / self.value(to, column)?)
    }

    pub fn headline(&mut self, work: &'static str, column: usize, [ours, rival]: [&'static str; 2]) {
        // A wrong name fails now, in a smoke run too, and not when the page is written.
        _ = self.ratio(ours, rival, column);
        self.headlines.push(Headline { work, column, ours, rival });
    }

    fn write(&self) -> String {
        let row = |(label, figures): &(String, Vec<Figure>)| {
            [label.clone()].into_iter().chain(figures.iter().map(|figure| figure.write(""))).collect()
        };
        let head = [self.title.as_str()].into_iter().chain(self.columns.iter().map(|column| column.0));
        markdown(head, self.rows.iter().map(row))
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

    /// The median is judged before it is rounded.
    fn verdict(&self) -> &'static str {
        match (self.figure.median(), self.bound) {
            (None, _) => "",
            (Some(value), Bound::AtMost(limit)) if value <= limit => "met",
            (Some(value), Bound::AtLeast(limit)) if value >= limit => "met",
            _ => "**missed**",
        }
    }
}

/// The first column is set left, the others right. With no rows there is no table.
fn markdown<'a>(head: impl IntoIterator<Item = &'a str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let (head, rows): (Vec<String>, Vec<_>) = (head.into_iter().map(Into::into).collect(), rows.collect());
    let width = |column: usize| rows.iter().chain([&head]).map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..head.len()).map(width).collect();
    let dashes = |(column, &width): (usize, &usize)| format!("{:->width$}", if column == 0 { "-" } else { ":" });
    let rule = widths.iter().enumerate().map(dashes).collect();
    let write = |row: &Vec<String>| {
        let rest = row.iter().zip(&widths).skip(1).map(|(cell, &width)| format!(" {cell:>width$} |"));
        format!("| {:<1$} |{2}\n", row[0], widths[0], rest.collect::<String>())
    };
    if rows.is_empty() { String::new() } else { [&head, &rule].into_iter().chain(&rows).map(write).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(costs: &[[f64; 2]], bound: Bound) -> Report {
        let run = |&[ours, rival]: &[f64; 2]| {
            let rows = [("ours", vec![ours]), ("rival", vec![rival]), ("absent", vec![])];
            let (mut report, mut table) = (Report::default(), Table::new("cost", &[("steps", 0)], rows));
            table.headline("A pair: steps", 0, ["ours", "rival"]);
            report.target("to rival", table.ratio("ours", "rival", 0), bound, "x");
            report.tables.push(table);
            report
        };
        costs.iter().map(run).reduce(Report::add_run).unwrap()
    }

    #[test]
    fn only_the_median_meets_a_target_and_a_near_miss_is_a_miss() {
        let verdict = |ratios: &[f64], bound| {
            runs(&Vec::from_iter(ratios.iter().map(|&ratio| [ratio, 1.0])), bound).targets[0].verdict()
        };
        assert_eq!(verdict(&[0.9, 0.6, 0.1], Bound::AtMost(0.6)), "met");
        assert_eq!(verdict(&[0.1, 0.601, 0.7], Bound::AtMost(0.6)), "**missed**");
        assert_eq!(verdict(&[1.0, 8.0, 9.0], Bound::AtLeast(8.0)), "met");
        assert_eq!(verdict(&[99.0, 7.9, 7.0], Bound::AtLeast(8.0)), "**missed**");
        assert_eq!(verdict(&[0.1, 0.7], Bound::AtMost(0.5)), "met");
        assert_eq!(verdict(&[0.4, 0.7], Bound::AtMost(0.5)), "**missed**");
        assert_eq!(verdict(&[f64::NAN], Bound::AtLeast(8.0)), "**missed**");
    }

    #[test]
    fn figures_and_ratios_have_the_median_and_range_of_the_runs() {
        let report = runs(&[[1000.0, 4000.0], [3000.0, 2000.0], [2000.0, 5000.0]], Bound::AtMost(10.0));
        let expected = "\
| cost   |               steps |
| ------ | ------------------: |
| ours   | 2,000 (1,000–3,000) |
| rival  | 4,000 (2,000–5,000) |
| absent |       not available |
";
        assert_eq!(report.write_tables(), expected);
        assert!(report.write_targets().ends_with("| to rival   | at most 10x | 0.40x (0.25–1.50) | met |\n"));
        let headline = "| A pair: steps | ours | 2,000 (1,000–3,000) |  rival | 4,000 (2,000–5,000) |\n";
        assert!(report.write_headlines().ends_with(headline));
        assert!(runs(&[[1.0, 2.0]], Bound::AtMost(1.0)).write_targets().contains(" 0.50x | met |"));
    }
}
