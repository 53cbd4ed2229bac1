//! The faults that bring servers straight back with less than they had acknowledged. Each loses its journal.

use std::fs;
use std::path::PathBuf;

use super::fault::EFFECT_PATIENCE;
use super::scene::Scene;
use super::{offset, within};
use crate::wire::{Info, ask};

impl Scene<'_> {
    /// All are dead before any is back.
    pub fn restart_empty(&mut self, ports: &[u16]) -> bool {
        for &port in ports {
            self.kill(port);
            let snapshot = self.snapshot_of(port);
            if snapshot.exists() {
                fs::remove_file(snapshot).expect("the RDB is removed");
            }
        }
        ports.iter().for_each(|&port| self.start_without_journal(port));
        ports.iter().all(|&port| self.loaded_snapshot(port) == Some(false))
    }

    pub fn restart_stale(&mut self, port: u16) -> bool {
        let saved = within(EFFECT_PATIENCE, || ask(port, "SAVE") == "OK");
        let saved_at = offset(port);
        self.linger();
        let stale = saved && within(EFFECT_PATIENCE, || offset(port) > saved_at);
        self.kill(port);
        self.start_without_journal(port);
        stale && self.loaded_snapshot(port) == Some(true)
    }

    fn start_without_journal(&mut self, port: u16) {
        self.deployment.node(port).restart_without_journal();
        self.note(format!("started {port} without its journal"));
    }

    fn snapshot_of(&mut self, port: u16) -> PathBuf {
        self.deployment.node(port).dir().join("dump.rdb")
    }

    /// By the log of its present run, since a replica's counters soon tell of a full sync instead.
    fn loaded_snapshot(&mut self, port: u16) -> Option<bool> {
        let pid = Info::ask(port, "INFO server").number("process_id")?;
        let (log, prefix) = (self.deployment.node(port).log(), format!("{pid}:"));
        Some(log.lines().any(|line| line.starts_with(&prefix) && line.contains("DB loaded from disk")))
    }
}
