//! A measured value, with one sample from each run.

use crate::stats::median;

const NOT_AVAILABLE: &str = "not available";

/// It has no samples if the server lacks what it measures.
#[derive(Clone)]
pub struct Figure {
    samples: Vec<f64>,
    decimals: usize,
}

impl Figure {
    pub fn new(sample: Option<f64>, decimals: usize) -> Self {
        Self { samples: sample.into_iter().collect(), decimals }
    }

    pub fn add_run(&mut self, other: &Self) {
        self.samples.extend(&other.samples);
    }

    pub fn median(&self) -> Option<f64> {
        (!self.samples.is_empty()).then(|| median(self.samples.iter().copied()))
    }

    /// The least and the most, if there were several runs.
    pub fn range(&self) -> Option<[f64; 2]> {
        let end = |pick: fn(f64, f64) -> f64| self.samples.iter().copied().fold(f64::NAN, pick);
        (self.samples.len() > 1).then(|| [end(f64::min), end(f64::max)])
    }

    pub fn write_median(&self) -> String {
        self.median().map_or(NOT_AVAILABLE.into(), |median| number(median, self.decimals))
    }

    /// Such as `1.25x (1.10–1.31)`.
    pub fn write(&self, unit: &str) -> String {
        let range = self.range().map(|ends| format!(" ({})", ends.map(|end| number(end, self.decimals)).join("–")));
        let unit = if self.samples.is_empty() { "" } else { unit };
        format!("{}{unit}{}", self.write_median(), range.unwrap_or_default())
    }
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
