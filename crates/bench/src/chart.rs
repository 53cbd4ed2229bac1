//! The chart: a panel of bars for each table that asks for one.

use crate::report::{Report, Table};

const PANEL_WIDTH: usize = 450;
const LABEL_WIDTH: usize = 150;
const LONGEST_BAR: f64 = 225.0;
const ROW_HEIGHT: usize = 24;
const HEADING_HEIGHT: usize = 58;
const MARGIN: usize = 20;

pub fn draw(report: &Report) -> String {
    let tables: Vec<_> = report.tables.iter().filter_map(|table| Some((table.chart?, table))).collect();
    let (mut body, mut top) = (String::new(), 2 * MARGIN + 16);
    for pair in tables.chunks(2) {
        for (column, (heading, table)) in pair.iter().enumerate() {
            let left = MARGIN + column * PANEL_WIDTH;
            body += &format!("<g transform=\"translate({left} {top})\">\n{}</g>\n", panel(heading, table));
        }
        let rows = pair.iter().map(|(_, table)| bars(table).len()).max().unwrap_or(0);
        top += HEADING_HEIGHT + rows * ROW_HEIGHT + MARGIN;
    }
    let (width, title) = (2 * (PANEL_WIDTH + MARGIN), format!("redis-lock beside its rivals on {}", report.server));
    // The background is painted, so that the chart also reads on a dark page.
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>{title}</title>
<rect width="{width}" height="{top}" rx="6" fill="#ffffff"/>
<text x="{MARGIN}" y="34" font-size="18" font-weight="bold">{title}</text>
{body}</svg>
"##
    )
}

fn bars(table: &Table) -> Vec<(&str, f64)> {
    table.rows.iter().filter_map(|(label, values)| Some((label.as_str(), *values.first()?))).collect()
}

/// The heading is a title and, after a colon, the unit.
fn panel(heading: &str, table: &Table) -> String {
    let (title, unit) = heading.split_once(": ").expect("a title and a unit");
    let mut svg = format!(
        "<text y=\"20\" font-size=\"14\" font-weight=\"bold\">{title}</text>\n\
         <text y=\"39\" fill=\"#59636e\">{unit}</text>\n"
    );
    let bars = bars(table);
    let largest = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
    for (row, (label, value)) in bars.into_iter().enumerate() {
        let (top, length) = (HEADING_HEIGHT - 6 + row * ROW_HEIGHT, (value / largest * LONGEST_BAR).max(1.0));
        let (colour, weight) = if label == "redis-lock" { ("#c6302b", "bold") } else { ("#9aa4af", "normal") };
        let (baseline, end, figure) = (top + 13, LABEL_WIDTH as f64 + length + 6.0, table.write(0, value));
        svg += &format!(
            "<text y=\"{baseline}\" font-weight=\"{weight}\">{label}</text>\n\
             <rect x=\"{LABEL_WIDTH}\" y=\"{top}\" width=\"{length:.1}\" height=\"17\" fill=\"{colour}\"/>\n\
             <text x=\"{end:.1}\" y=\"{baseline}\" font-weight=\"{weight}\">{figure}</text>\n"
        );
    }
    svg
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_start_at_zero_and_leave_out_what_was_not_measured() {
        let table = Table::new("", &[0], [("redis-lock", vec![1.0]), ("absent", vec![]), ("Lua", vec![5.0])]);
        let svg = panel("Cost: steps", &table);
        let lengths: Vec<_> = svg.split("width=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert_eq!(lengths, ["45.0", "225.0"]);
        assert!(!svg.contains("absent"));
    }
}
