//! What is measured, a file each. Every target stands beside its measurement.

mod bystanders;
mod confirmed;
mod contention;
mod cpu;
mod crowds;
mod defaults;
mod etcd;
mod instructions;
mod journal;
mod latency;
mod libraries;
mod memory;
mod pauses;
mod scaling;
mod takeover;

use std::fmt;

use clap::ValueEnum;

use crate::lab::Lab;
use crate::report::Report;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    /// The Java client beside Redisson
    Java,
    /// The Python client beside redis-py's Lock
    Python,
    /// The Node client beside node-redlock
    Node,
    /// The Go client beside redsync, bsm/redislock and rueidislock
    Go,
    /// Each client with 100,000 holds to renew, and with 20,000 tasks at once
    Crowds,
    /// Three nodes under Sentinel beside etcd, and the time from a killed leader to the next grant
    Etcd,
    /// Acquires a second that a replica has confirmed, beside a client that sends WAIT
    Confirmed,
    /// Pairs a second with a replica under Sentinel, beside lock.prefer-availability
    Defaults,
    /// Grants a second on one key, by blocking and by inbox, beside a bare BLPOP token
    Contention,
    /// Server CPU time of an uncontended acquire + release: alone, with a replica, with AOF
    Cpu,
    /// The same in instructions, and the other paths
    Instructions,
    /// Bytes per held lock
    Memory,
    /// The journal: long leases, compacting, and a restart with a million locks
    Journal,
    /// The longest pause when a crowd lapses, wakes, leaves or is searched
    Pauses,
    /// How soon a waiter holds after a lease lapses
    Takeover,
    /// Time of a pair, and of an update under the lock, with no pipelining
    Latency,
    /// Instructions per command with many holders or waiters
    Scaling,
    /// Instructions that the module adds to GET, SET, EXPIRE and DEL
    Bystanders,
    /// Instructions that the defaults add to a SET: alone, in a cluster, under Sentinel
    Tax,
}

impl Section {
    pub async fn measure(self, lab: &Lab) -> Report {
        let mut whole = Report::default();
        let report = &mut whole;
        match self {
            Self::Java => libraries::java(lab, report).await,
            Self::Python => libraries::python(lab, report).await,
            Self::Node => libraries::node(lab, report).await,
            Self::Go => libraries::go(lab, report).await,
            Self::Crowds => crowds::measure(lab, report).await,
            Self::Etcd => etcd::measure(lab, report).await,
            Self::Confirmed => confirmed::measure(lab, report).await,
            Self::Defaults => defaults::rates(lab, report).await,
            Self::Tax => defaults::tax(lab, report).await,
            Self::Contention => contention::measure(lab, report).await,
            Self::Cpu => cpu::measure(lab, report).await,
            Self::Instructions => instructions::measure(lab, report).await,
            Self::Memory => memory::measure(lab, report).await,
            Self::Journal => journal::measure(lab, report).await,
            Self::Pauses => pauses::measure(lab, report).await,
            Self::Takeover => takeover::measure(lab, report).await,
            Self::Latency => latency::measure(lab, report).await,
            Self::Scaling => scaling::measure(lab, report).await,
            Self::Bystanders => bystanders::measure(lab, report).await,
        }
        whole
    }

    pub fn needs_valgrind(self) -> bool {
        matches!(self, Self::Instructions | Self::Scaling | Self::Bystanders | Self::Tax)
    }

    /// Counts need only one run.
    pub fn is_repeated(self) -> bool {
        !self.needs_valgrind() && self != Self::Memory
    }

    /// What it needs is installed under the section's name.
    pub fn has_installed_rival(self) -> bool {
        matches!(self, Self::Java | Self::Python | Self::Node | Self::Go | Self::Crowds | Self::Etcd)
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no section is hidden").get_name())
    }
}
