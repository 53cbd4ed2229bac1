//! Deployments in ordinary use, which go through planned changes.

use testkit::{Cluster, Reply, Sentinel, Server, wait_until};

use crate::support::{Exporter, Process, await_confirming, hold, sentinel_url};

pub struct Healthy {
    /// A `run` on each, which must keep its lock throughout.
    jobs: Vec<Process>,
    pub exporters: [(&'static str, Exporter); 2],
    group: Sentinel,
    /// Two primaries, and a replica of each.
    cluster: Cluster,
}

impl Healthy {
    pub fn start() -> Self {
        let (group, cluster) = (Sentinel::start(1, 2, "lock.confirm-replicas 1"), Cluster::start(2, true, ""));
        // Or Sentinel might take a pause for a failure, and act first.
        group.sentinels[0].client().ok(format!("SENTINEL SET {} down-after-milliseconds 600000", Sentinel::SERVICE));
        await_confirming(&group.nodes[0], 2);
        let urls = [("sentinel", sentinel_url(&group)), ("cluster", cluster.nodes[0].url())];
        let jobs = urls.iter().map(|(_, url)| hold(url, "{b}long --ttl 20s")).collect();
        Self { jobs, exporters: urls.map(|(name, url)| (name, Exporter::start(&url, ""))), group, cluster }
    }

    /// One round of contention on each primary that has the keys.
    pub fn work(&self) {
        let slot_owner = self.cluster.owner(self.cluster.slot("b"), 0);
        for primary in [&self.group.nodes[self.group.primary()], &self.cluster.nodes[slot_owner]] {
            contend(primary);
        }
    }

    /// The steps of a planned failover in docs/operations.md.
    pub fn hand_over_under_sentinel(&self) {
        let (mut old, mut sentinel) = (self.group.nodes[0].client(), self.group.sentinels[0].client());
        old.ok("CLIENT PAUSE 600000 WRITE");
        self.group.nodes[1..].iter().for_each(|replica| replica.client().catch_up_with(&mut old));
        wait_until("Sentinel agrees", || sentinel.call(format!("SENTINEL FAILOVER {}", Sentinel::SERVICE)) == "OK");
        wait_until("Sentinel fails over", || self.group.primary() != 0);
        let new = &self.group.nodes[self.group.primary()];
        old.ok(format!("REPLICAOF 127.0.0.1 {}", new.port()));
        old.ok("CLIENT UNPAUSE");
        // What a client meets while the replicas reconnect.
        wait_until("the new primary grants", || {
            matches!(new.call("LOCK.ACQUIRE first 20000 OWNER a"), Reply::Array(_))
        });
        assert_eq!(new.call("LOCK.RELEASE first a"), 1);
        await_confirming(new, 2);
    }

    /// Moves the held lock's slot away, and then promotes the replica that has counted that as a deletion.
    pub fn reshard_and_fail_over(&self) {
        let (cluster, slot) = (&self.cluster, self.cluster.slot("b"));
        cluster.begin_migration(slot, 0, 1);
        assert_eq!(cluster.migrate_key("{b}long", 0, 1), "OK");
        cluster.finish_migration(slot, 0, 1);
        let mut replica = cluster.nodes[2].client();
        wait_until("the replica counts a deletion", || replica.info_number("lock_deletions") == 1);
        replica.ok("CLUSTER FAILOVER");
        wait_until("the replica is promoted", || replica.info("role").as_deref() == Some("master"));
    }

    pub fn finish(mut self) {
        self.jobs.drain(..).for_each(|job| _ = job.finish().exits(0));
    }
}

/// A busy try and its cleaning up, a wait that runs out, a hand-over, a drain, a release that is sent twice, and `MINHOLD`.
fn contend(primary: &Server) {
    let mut client = primary.client();
    client.call("LOCK.ACQUIRE {b}job 20000 OWNER first").grant();
    for wait in [0, 1] {
        assert_eq!(client.call(format!("LOCK.ACQUIRE {{b}}job 20000 OWNER busy WAIT {wait}")), Reply::Nil);
        assert_eq!(client.call("LOCK.RELEASE {b}job busy"), 0);
    }
    let mut waiter = primary.blocked("LOCK.ACQUIRE {b}job 20000 OWNER second WAIT 20000 MINHOLD 20");
    assert_eq!(client.call("LOCK.BREAK {b}job ALL DRAIN"), 1);
    assert_eq!(client.call("LOCK.RELEASE {b}job first"), 1);
    assert_eq!(client.call("LOCK.RELEASE {b}job first"), 0);
    waiter.read().grant();
    assert_eq!(client.call("LOCK.RELEASE {b}job second"), 1);
    client.let_pass(50);
}
