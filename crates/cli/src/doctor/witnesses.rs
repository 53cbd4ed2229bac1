//! Whether the module knows of the system that would replace a primary, and how long that takes.

use leaselock::servers::Fields;

use super::facts::Facts;
use super::finding::{Finding, Level, fine, problem};
use crate::deployment::Deployment;
use crate::output::duration;

/// A replaced primary may go on granting for this long after its successor is named.
const OLD_LEAD_MS: i64 = 7000;
/// Long leases wait this long for a node that has gone.
const WRITE_OFF_MS: i64 = 60_000;
/// A successor that is named later than this cannot tell that its primary had not written it off.
const LONGEST_TAKEOVER_MS: i64 = 46_000;

/// What a Sentinel says of the group.
#[derive(Clone, Copy)]
pub struct Sentinels {
    down_after_ms: i64,
    count: i64,
}

impl Sentinels {
    pub fn ask(deployment: &Deployment) -> Option<Self> {
        let fields: Fields = deployment.ask_sentinel("MASTER")?.1.ok()?;
        let (down_after_ms, others) = (fields.get("down-after-milliseconds"), fields.get::<i64>("num-other-sentinels"));
        Some(Self { down_after_ms: down_after_ms.ok()?, count: others.ok()? + 1 })
    }
}

/// How the primary's death would be noticed.
#[derive(Clone, Copy)]
pub struct Detection {
    setting: &'static str,
    /// The setting's largest good value.
    most_ms: i64,
    /// From the death until a successor is named, if the first election succeeds.
    takeover_ms: i64,
    sentinel_count: Option<i64>,
}

impl Detection {
    pub fn of(facts: &Facts, sentinels: Option<Sentinels>) -> Option<Self> {
        if facts.in_cluster {
            // The last ping can be half a timeout old, and the others may take as long to agree.
            let (setting, most_ms) = ("cluster-node-timeout", (LONGEST_TAKEOVER_MS - 2000) / 2);
            Some(Self { setting, most_ms, takeover_ms: 2 * facts.number(setting).ok()? + 2000, sentinel_count: None })
        } else {
            let (setting, most_ms) = ("down-after-milliseconds", LONGEST_TAKEOVER_MS - 6000);
            Some(Self {
                setting,
                most_ms,
                takeover_ms: sentinels?.down_after_ms + 6000,
                sentinel_count: Some(sentinels?.count),
            })
        }
    }

    /// What a failover costs, in sentences.
    pub fn describe(self, grace_ms: i64) -> String {
        let left_ms = self.takeover_ms + OLD_LEAD_MS;
        let [short, long, left, ttl] =
            [left_ms + grace_ms, left_ms + WRITE_OFF_MS.max(grace_ms), left_ms, left_ms * 3 / 2]
                .map(|ms| (ms + 999) / 1000);
        format!(
            "If the primary dies, new grants stop for up to {short} s, and those with a ttl above {} for {long} s. A hold \
             outlasts that if it has {left} s left: a ttl of {ttl} s or more, renewed after a third of it.",
            duration(grace_ms)
        )
    }
}

/// For a primary that has replicas, and relies on its witnesses.
pub fn check(facts: &Facts, detection: Option<Detection>) -> Finding {
    let count = facts.info.number("lock_witnesses").unwrap_or(0);
    let risk = |detail, cure| problem(Level::Warning, detail, cure).risking_two_owners();
    match detection {
        _ if count == 0 && facts.in_cluster => risk(
            "not every other primary has answered it, so it would go on granting after it is replaced",
            "load the same version of the module on every node, and do not rename CLUSTER",
        ),
        _ if count == 0 && facts.watched == Some(true) => risk(
            "it has heard no Sentinel, so it would go on granting after it is replaced",
            "wait 5 s; then check that Sentinel's user may call CLIENT SETNAME and PUBLISH",
        ),
        _ if count == 0 => fine("nothing replaces it by itself; promote a replica only once it is dead"),
        Some(Detection { sentinel_count: Some(known), .. }) if known < count => problem(
            Level::Warning,
            format!("it counts {count} Sentinels and needs most of them, but there are {known}"),
            "if the others are gone for good, send it LOCK.RESUME",
        ),
        Some(Detection { setting, most_ms, takeover_ms, .. }) if takeover_ms > LONGEST_TAKEOVER_MS => problem(
            Level::Warning,
            format!("{setting} is so long that a successor would renew nothing, and wait for the longest ttl in use"),
            format!("set {setting} to {most_ms} or less"),
        ),
        _ => fine(format!("it grants only while most of its {count} witnesses name it")),
    }
}
