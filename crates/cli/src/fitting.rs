//! Tables that fit a terminal.

use unicode_truncate::UnicodeTruncateStr;

use crate::output::align;

const GAP: usize = 2;

/// The last column is worth reading if it has this much room.
const LEAST_LAST: usize = 20;

fn width_of(text: &str) -> usize {
    text.unicode_truncate(usize::MAX).1
}

/// Cuts the text to that many columns, and shows that it has been cut.
pub fn cut(text: &str, width: usize) -> String {
    if width_of(text) <= width {
        text.into()
    } else {
        format!("{}…", text.unicode_truncate(width.saturating_sub(1)).0)
    }
}

/// A table whose first column gets up to half the `width`, and whose last may overflow it. To make room, the `spare`
/// columns are left out, in that order.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    width: usize,
    spare: &[&str],
) -> String {
    let mut rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).map(Vec::from).collect();
    for row in &mut rows {
        row[0] = cut(&row[0], width / 2);
    }
    for name in spare {
        let widest = |column: usize| rows.iter().map(|row| width_of(&row[column])).max().unwrap_or(0);
        let last = rows[0].len() - 1;
        if (0..last).map(|column| widest(column) + GAP).sum::<usize>() + widest(last).min(LEAST_LAST) <= width {
            break;
        }
        let column = rows[0].iter().position(|title| title == name).expect("a column of the header");
        for row in &mut rows {
            row.remove(column);
        }
    }
    align(rows)
}
