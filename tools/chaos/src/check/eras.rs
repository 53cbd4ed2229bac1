//! Cuts a history at the faults across which a check is not promised.

use std::collections::BTreeMap;

use super::Record;
use crate::history::{Injection, Span};
use crate::servers::Impact;

pub struct Eras {
    cuts: Vec<Span>,
}

impl Eras {
    pub fn whole() -> Self {
        Self { cuts: Vec::new() }
    }

    pub fn between(injections: &[Injection], least: Impact) -> Self {
        let cutting = injections.iter().filter(|injection| injection.impact() >= least);
        Self { cuts: cutting.map(|injection| injection.span).collect() }
    }

    /// Runs `find` on each key's records of each era. A record that touches a cut is in no era.
    pub(super) fn each_key<R: Record>(&self, records: &[R], find: fn(&[&R]) -> Vec<String>) -> Vec<String> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            if let Some(era) = self.era(record.extent()) {
                groups.entry((era, record.key())).or_default().push(record);
            }
        }
        groups.values().flat_map(|group| find(group)).collect()
    }

    fn era(&self, extent: Span) -> Option<usize> {
        let before = self.cuts.iter().filter(|cut| cut.until_us < extent.from_us).count();
        let after = self.cuts.iter().filter(|cut| cut.from_us > extent.until_us).count();
        (before + after == self.cuts.len()).then_some(before)
    }
}
