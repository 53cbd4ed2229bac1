//! The chart: a panel of bars for each headline.

use crate::report::{Headline, Report, Table};

const PANEL_WIDTH: usize = 470;
const LABEL_WIDTH: usize = 230;
const LONGEST_BAR: f64 = 170.0;
const ROW_HEIGHT: usize = 24;
const HEADING_HEIGHT: usize = 58;
const MARGIN: usize = 20;

pub fn draw(server: &str, report: &Report) -> String {
    let headlines: Vec<_> = report.headlines().collect();
    let (mut body, mut top) = (String::new(), 2 * MARGIN + 16);
    for pair in headlines.chunks(2) {
        for (column, (table, headline)) in pair.iter().enumerate() {
            let left = MARGIN + column * PANEL_WIDTH;
            body += &format!("<g transform=\"translate({left} {top})\">\n{}</g>\n", panel(table, headline));
        }
        let rows = pair.iter().map(|(table, _)| table.rows.len()).max().unwrap_or(0);
        top += HEADING_HEIGHT + rows * ROW_HEIGHT + MARGIN / 2;
    }
    let (width, title) = (2 * (PANEL_WIDTH + MARGIN), format!("redis-lock beside its rivals on {server}"));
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

/// A bar is the median, and a line across its end the range.
fn panel(table: &Table, headline: &Headline) -> String {
    let (title, unit) = headline.work.split_once(": ").expect("a title and a unit");
    let mut svg = format!(
        "<text y=\"20\" font-size=\"14\" font-weight=\"bold\">{title}</text>\n\
         <text y=\"39\" fill=\"#59636e\">{unit}</text>\n"
    );
    let bars = table.rows.iter().filter_map(|(label, figures)| {
        let (figure, median) = (&figures[headline.column], figures[headline.column].median()?);
        Some((label, figure.write_median(), median, figure.range().unwrap_or([median; 2])))
    });
    let scale = LONGEST_BAR / bars.clone().map(|(.., [_, most])| most).fold(f64::MIN_POSITIVE, f64::max);
    for (row, (label, figure, median, range)) in bars.enumerate() {
        let (top, length) = (HEADING_HEIGHT - 6 + row * ROW_HEIGHT, (median * scale).max(1.0));
        let (colour, weight) =
            if label.starts_with("redis-lock") { ("#c6302b", "bold") } else { ("#9aa4af", "normal") };
        let [least, most] = range.map(|end| LABEL_WIDTH as f64 + end * scale);
        let (middle, baseline, end) = (top + 8, top + 13, most + 6.0);
        svg += &format!(
            "<text y=\"{baseline}\" font-weight=\"{weight}\">{label}</text>\n\
             <rect x=\"{LABEL_WIDTH}\" y=\"{top}\" width=\"{length:.1}\" height=\"16\" fill=\"{colour}\"/>\n\
             <path d=\"M{least:.1} {middle}H{most:.1}\" stroke=\"#1f2328\"/>\n\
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
        let mut table = Table::new("", &[("", 0)], [("redis-lock", vec![1.0]), ("absent", vec![]), ("Lua", vec![5.0])]);
        table.headline("Cost: steps", 0, ["redis-lock", "Lua"]);
        let svg = panel(&table, &table.headlines[0]);
        let lengths: Vec<_> = svg.split("width=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert_eq!(lengths, ["34.0", "170.0"]);
        assert!(!svg.contains("absent"));
    }
}
