//! One server: Redis's replication stream in outline, around the engine's own [`Quorum`].

use lock_engine::Now;
use lock_engine::safety::{Beat, Link, Quorum, Report, Rule};

use super::flaw::Flaw;
use super::owners::{Hold, Tick};

/// In microseconds, and longer than any wait of the engine's but the grace.
pub const TICK: u64 = 1_000_000;
/// In ticks. With two, something can happen in the middle of it.
pub const GRACE: Tick = 2;
pub const RULE: Rule = Rule { replicas: 1, grace: GRACE as u64 * TICK };

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// What any stream begins with.
    Start,
    Hold(Hold),
    Beat(Beat),
}

/// A link, as its primary has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wire {
    pub replica: usize,
    /// Once the replica has left, the link lingers until the primary notices.
    pub is_open: bool,
    /// The last acknowledgement that was sent, and the last that has arrived.
    pub sent: u64,
    pub acked: u64,
}

/// How a primary came to be one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    #[default]
    First,
    Successor,
    LostMemory,
}

/// What a node has only while it is a primary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Primary {
    /// Stands for the replication id.
    pub id: u8,
    pub origin: Origin,
    pub since: u64,
    pub wires: Vec<Wire>,
    /// The replies that wait, each with its offset. None times out, so that each has every chance to be wrong.
    pub promises: Vec<(u64, Hold)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub quorum: Quorum,
    /// Each write with its primary's id. An offset is a number of writes.
    pub stream: Vec<(u8, Write)>,
    pub primary: Option<Primary>,
}

impl Node {
    pub fn offset(&self) -> u64 {
        self.stream.len() as u64
    }

    pub fn wires(&self) -> &[Wire] {
        self.primary.as_ref().map_or(&[], |primary| &primary.wires)
    }

    pub fn as_primary(&mut self) -> &mut Primary {
        self.primary.as_mut().expect("only a primary is asked")
    }

    /// Where the lock was last written, and what.
    pub fn last_hold(&self) -> Option<(usize, Hold)> {
        self.stream.iter().enumerate().rev().find_map(|(index, (_, write))| match write {
            Write::Hold(hold) => Some((index, *hold)),
            _ => None,
        })
    }

    /// Redis also wants a replication id that it knows, so it continues in fewer cases than this.
    pub fn can_continue_with(&self, primary: &Self) -> bool {
        !self.stream.is_empty() && primary.stream.starts_with(&self.stream)
    }

    pub fn write(&mut self, write: Write) {
        let id = self.as_primary().id;
        self.stream.push((id, write));
    }

    pub fn beat(&mut self, now: Now) {
        let beat = self.quorum.beat(RULE, self.offset(), now.steady);
        self.write(Write::Beat(beat));
    }

    /// Shows the links to the quorum. Gives the promises that are now confirmed.
    pub fn report(&mut self, arrivals: usize, now: Now, flaw: Option<Flaw>) -> Vec<Hold> {
        let link = |wire: &Wire| Link {
            address: (Default::default(), wire.replica as i64),
            acked: wire.acked,
            has_answered: true,
        };
        let mut report =
            Report { offset: self.offset(), links: self.wires().iter().map(link).collect(), arrivals, has_locks: true };
        let mut rule = RULE;
        match flaw {
            Some(Flaw::NoConfirmation) => report.links.iter_mut().for_each(|link| link.acked = report.offset),
            Some(Flaw::NewLinkUnnoticed) => report.arrivals = 0,
            Some(Flaw::GraceFromPromotion) if now.steady >= self.as_primary().since + RULE.grace => rule.grace = 0,
            _ => {}
        }
        self.quorum.observe(rule, &report, now);
        let confirmed = self.quorum.confirmed(RULE);
        self.as_primary().promises.extract_if(.., |(offset, _)| *offset <= confirmed).map(|(_, hold)| hold).collect()
    }
}
