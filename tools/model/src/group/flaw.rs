//! The rules, each taken out. The engine has no switch for that: the model lies to it, or ignores what it says.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// A primary hears itself named by witnesses that it cannot reach.
    NoLead,
    /// The same in a cluster.
    NoVote,
    /// Hellos that have waited in a socket pass for fresh ones.
    OldHellosCount,
    /// Only a change of role starts a grace.
    EpochIgnored,
    NoGrace,
    /// A successor renews whatever it knows.
    RenewsAnyHold,
    /// A successor answers a resend in its grace.
    AnswersResend,
    /// Every replica is reported to have everything.
    LongDoesNotWait,
    /// The same, in runs that have no long promise, so that only tightenings and shortenings wait.
    CutDoesNotWait,
    /// A successor makes long promises as soon as its grace ends.
    NoStrangers,
    /// A replica is promoted as if it had just heard a beat.
    AlwaysInStep,
    /// Every replica that follows a successor says that it was the old primary.
    AnyFailoverIsPlanned,
    /// A confirming replica is not told of the long holds that a full sync has taken.
    LostHoldsUnnoticed,
}

impl Flaw {
    pub const ALL: [Self; 13] = [
        Self::NoLead,
        Self::NoVote,
        Self::OldHellosCount,
        Self::EpochIgnored,
        Self::NoGrace,
        Self::RenewsAnyHold,
        Self::AnswersResend,
        Self::LongDoesNotWait,
        Self::CutDoesNotWait,
        Self::NoStrangers,
        Self::AlwaysInStep,
        Self::AnyFailoverIsPlanned,
        Self::LostHoldsUnnoticed,
    ];

    /// Where to look for it.
    pub fn deployment(self) -> &'static str {
        match self {
            Self::NoVote => "cluster-2",
            Self::NoStrangers => "sentinel-3",
            Self::LostHoldsUnnoticed => "confirmed-3",
            _ => "sentinel-2",
        }
    }
}
