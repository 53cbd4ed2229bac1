//! The rules, each taken out. The engine has no switch for that: the model lies to it, or ignores what it says.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flaw {
    /// Every replica is reported to have acknowledged everything.
    NoConfirmation,
    /// A replica that is told to close its link keeps it.
    HangUpIgnored,
    /// A replica is not told that a full sync has replaced its data.
    SyncForgetsNothing,
    /// A node is not told that it has restarted.
    RestartForgetsNothing,
    /// The grace is over once that long has passed since the promotion.
    GraceFromPromotion,
    /// An old beat reaches a replica with the present time in it.
    StaleBeatClears,
    /// A primary in a grace writes renewals.
    RenewalInGrace,
    /// A long promise is made like a short one.
    TtlAboveGrace,
    /// A replica's new link is reported as its old one.
    NewLinkUnnoticed,
}

impl Flaw {
    pub const ALL: [Self; 9] = [
        Self::NoConfirmation,
        Self::HangUpIgnored,
        Self::SyncForgetsNothing,
        Self::RestartForgetsNothing,
        Self::GraceFromPromotion,
        Self::StaleBeatClears,
        Self::RenewalInGrace,
        Self::TtlAboveGrace,
        Self::NewLinkUnnoticed,
    ];
}
