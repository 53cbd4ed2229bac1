//! A store outside Redis that is guarded by fences alone, as a row in a SQL database would be.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

#[derive(Default)]
struct Row {
    fence: i64,
    value: i64,
}

#[derive(Default)]
pub struct Store {
    /// Ignore the fences, to show that updates are then lost.
    pub unfenced: bool,
    rows: Mutex<BTreeMap<String, Row>>,
}

impl Store {
    /// `UPDATE SET fence = :f WHERE fence < :f RETURNING value`. Two primaries can give the same fence, hence `<`.
    pub fn stamp_and_read(&self, key: &str, fence: i64) -> Option<i64> {
        let mut rows = self.rows();
        let row = rows.entry(key.into()).or_default();
        (self.unfenced || row.fence < fence).then(|| {
            row.fence = fence;
            row.value
        })
    }

    /// `UPDATE SET value = :v WHERE fence = :f`.
    pub fn write(&self, key: &str, fence: i64, value: i64) -> bool {
        let mut rows = self.rows();
        let row = rows.get_mut(key).filter(|row| self.unfenced || row.fence == fence);
        row.map(|row| row.value = value).is_some()
    }

    pub fn fence(&self, key: &str) -> i64 {
        self.rows().get(key).map_or(0, |row| row.fence)
    }

    pub fn value(&self, key: &str) -> i64 {
        self.rows().get(key).map_or(0, |row| row.value)
    }

    fn rows(&self) -> MutexGuard<'_, BTreeMap<String, Row>> {
        self.rows.lock().expect("nothing panics under this lock")
    }
}
