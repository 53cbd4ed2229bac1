//! One deployment for each way in which an alert should come about. No client asks for a lock, unless the fault needs it.

use std::fs;

use testkit::clock::{Clock, HOUR};
use testkit::{Cluster, Sentinel, Server, wait_until};

use crate::support::{Exporter, await_confirming, call, sentinel_url};

const TAKE: &str = "LOCK.ACQUIRE job 600000 OWNER a";
const INTERRUPTED: &str = "RedisLockInterrupted";

pub struct Fault {
    pub name: &'static str,
    pub alert: &'static str,
    /// The only other alerts that it may raise.
    pub others: &'static [&'static str],
    /// Which blocks of the alert's runbook cure it.
    pub blocks: &'static [usize],
    /// What the runbook's steps must print.
    pub shows: &'static str,
    pub url: String,
    pub exporter: Exporter,
    pub nodes: Vec<Server>,
    /// Which of the nodes the alert names.
    pub culprit: usize,
    pub sentinels: Vec<Server>,
    clock: Option<Clock>,
    begin: fn(&mut Self),
}

fn fault(name: &'static str, alert: &'static str, nodes: Vec<Server>, begin: fn(&mut Fault)) -> Fault {
    let (url, sentinels) = (nodes[0].url(), Vec::new());
    let (others, blocks, exporter) = (&[], &[0], Exporter::start(&url, "--timeout 2s"));
    Fault { name, alert, others, blocks, shows: "", url, exporter, nodes, culprit: 0, sentinels, clock: None, begin }
}

fn under_sentinel(name: &'static str, alert: &'static str, begin: fn(&mut Fault)) -> Fault {
    let group = Sentinel::start(1, 1, "");
    wait_until("the primary has heard its Sentinel", || group.nodes[0].client().info_number("lock_witnesses") == 1);
    let url = sentinel_url(&group);
    let exporter = Exporter::start(&url, "--timeout 2s");
    Fault { url, exporter, sentinels: group.sentinels, ..fault(name, alert, group.nodes, begin) }
}

impl Fault {
    pub fn begin(&mut self) {
        (self.begin)(self);
    }

    /// Until the server's `repl-timeout`, only a request shows that a replica hangs.
    pub fn ask(&self) {
        if self.name == "replica hangs" {
            self.nodes[0].call("LOCK.ACQUIRE job 1000");
        }
    }

    fn send(&self, commands: &[&str]) {
        self.nodes[0].client().pipeline(commands.iter().map(|command| command.to_string()));
    }

    fn cured_by(self, blocks: &'static [usize]) -> Self {
        Self { blocks, ..self }
    }

    fn showing(self, shows: &'static str) -> Self {
        Self { shows, ..self }
    }

    fn also(self, others: &'static [&'static str]) -> Self {
        Self { others, ..self }
    }

    fn of_replica(self) -> Self {
        Self { culprit: 1, ..self }
    }
}

fn one() -> Vec<Server> {
    with("")
}

fn with(config: &str) -> Vec<Server> {
    vec![Server::with(config)]
}

fn confirming_pair(more: &str) -> Vec<Server> {
    let config = format!("lock.confirm-replicas 1\n{more}");
    let primary = Server::with(&config);
    let replica = primary.replica(&config);
    await_confirming(&primary, 1);
    vec![primary, replica]
}

pub fn all() -> Vec<Fault> {
    [of_nodes(), of_grants(), of_replicas(), of_jobs()].into_iter().flatten().collect()
}

fn of_nodes() -> Vec<Fault> {
    let bare = || Server::builder().without_module();
    let cluster = Cluster::start(1, true, "").nodes;
    let primary = Server::start();
    let replica = bare().config(format!("replicaof 127.0.0.1 {}", primary.port())).start();
    let lacking = fault("replica lacks it", "RedisLockModuleMissing", vec![primary, replica], |_| ());
    let kill_replica: fn(&mut Fault) = |it| it.nodes[1].kill();
    vec![
        fault("exporter ends", "RedisLockUnwatched", one(), |it| {
            it.exporter.process.signal(rustix::process::Signal::TERM)
        }),
        fault("password changes", "RedisLockUnwatched", with("requirepass new"), |_| ()),
        under_sentinel("replica dies", "RedisLockNodeDown", kill_replica).of_replica(),
        under_sentinel("replica is gone", "RedisLockNodeDown", kill_replica).of_replica().cured_by(&[1]),
        fault("node is gone", "RedisLockNodeDown", cluster, kill_replica).of_replica().cured_by(&[2]),
        fault("no module", "RedisLockModuleMissing", vec![bare().start()], |_| ()),
        Fault { exporter: Exporter::start(&lacking.nodes[1].url(), ""), ..lacking }.of_replica().cured_by(&[1]),
    ]
}

fn of_grants() -> Vec<Fault> {
    const TROUBLE: &str = "RedisLockJournalTrouble";
    vec![
        fault("memory is full", "RedisLockRefusing", one(), |it| it.send(&["CONFIG SET maxmemory 1"])),
        fault("save fails", "RedisLockRefusing", with("save 3600 1"), |it| {
            fs::create_dir(it.nodes[0].dir().join("dump.rdb")).unwrap();
            it.send(&["BGSAVE"]);
        })
        .cured_by(&[1]),
        fault("queue is full", "RedisLockRefusing", with("lock.max-waiters 0"), |it| {
            it.send(&[TAKE, "LOCK.ACQUIRE job 1000 WAIT 1000"]);
        })
        .cured_by(&[2]),
        fault("slot has no owner", "RedisLockRefusing", Cluster::start(1, false, "").nodes, |it| {
            it.send(&["CLUSTER DELSLOTS 0"]);
        })
        .cured_by(&[3]),
        fault("journal is unusable", TROUBLE, vec![Server::without_room_for_a_journal()], |_| ())
            .also(&[INTERRUPTED])
            .showing("redis-lock.journal"),
        fault("journal is damaged", TROUBLE, one(), |it| {
            it.send(&[TAKE]);
            it.nodes[0].kill();
            fs::write(it.nodes[0].journal().join("base"), "garbage").unwrap();
            it.nodes[0].restart();
        })
        .also(&[INTERRUPTED, "RedisLockLongGrace"])
        .cured_by(&[1]),
        fault("grace is long", "RedisLockLongGrace", with("lock.failover-grace 600000"), |_| ())
            .also(&[INTERRUPTED])
            .cured_by(&[1]),
        fault("server restarts", INTERRUPTED, one(), |it| it.nodes[0].restart()).showing("restarted"),
    ]
}

fn of_replicas() -> Vec<Fault> {
    const ALERT: &str = "RedisLockNoReplicas";
    let kill_replica: fn(&mut Fault) = |it| it.nodes[1].kill();
    let deserted = under_sentinel("Sentinel is gone", ALERT, |it| it.sentinels[0].kill());
    let url = deserted.nodes[0].url();
    vec![
        fault("too few to write", ALERT, one(), |it| it.send(&["CONFIG SET min-replicas-to-write 1"])).cured_by(&[1]),
        fault("too few to confirm", ALERT, confirming_pair(""), kill_replica).also(&[INTERRUPTED]),
        fault("none to confirm", ALERT, confirming_pair(""), kill_replica).also(&[INTERRUPTED]).cured_by(&[1]),
        fault("replica hangs", ALERT, confirming_pair("lock.confirm-timeout 500"), |it| it.nodes[1].freeze())
            .also(&[INTERRUPTED, "RedisLockHoldsLapsed"]),
        Fault { exporter: Exporter::start(&url, ""), url, ..deserted }.also(&[INTERRUPTED]).cured_by(&[1]),
        fault("restarted alone", "RedisLockLongGrace", confirming_pair("lock.failover-grace 100"), |it| {
            it.nodes[1].kill();
            it.nodes[0].kill();
            it.nodes[0].restart_without_journal();
        })
        .also(&[INTERRUPTED, ALERT]),
    ]
}

fn of_jobs() -> Vec<Fault> {
    let clock = Clock::new();
    let hung = fault("job hangs", "RedisLockOldHold", vec![clock.server().start()], |it| {
        it.send(&["LOCK.ACQUIRE job 86400000 META nightly"]);
        it.clock.as_ref().unwrap().shift(13 * HOUR);
    });
    vec![
        fault("job takes too long", "RedisLockJobKilled", one(), |it| {
            call(&it.url, "run job --max-hold 2s -- sleep 600").exits(76);
        })
        .also(&["RedisLockHoldsLapsed", "RedisLockLateRelease"])
        .showing("--max-hold"),
        fault("wait runs out", "RedisLockJobSkipped", one(), |it| {
            it.send(&[TAKE]);
            call(&it.url, "run job --wait 10ms -- true").exits(75);
        })
        .showing("job is held by a"),
        fault("hold is lost", "RedisLockHoldsLost", one(), |it| {
            it.send(&[TAKE, "CONFIG SET lock.failover-grace 3000", "CONFIG REWRITE"]);
            it.nodes[0].restart_without_journal();
            it.send(&["LOCK.RENEW job a 1000"]);
        })
        .also(&[INTERRUPTED])
        .showing("lost"),
        fault("holder dies", "RedisLockHoldsLapsed", one(), |it| it.send(&["LOCK.ACQUIRE job 50"])).showing("expired"),
        fault("connection goes", "RedisLockHoldsLapsed", one(), |it| {
            it.send(&["LOCK.ACQUIRE job 50 KEEPALIVE MAXHOLD 600000"]);
        })
        .showing("disconnected"),
        fault("holder is late", "RedisLockLateRelease", one(), |it| {
            it.send(&[TAKE, "LOCK.BREAK job ALL", "LOCK.RELEASE job a"]);
        })
        .showing("broken"),
        fault("key is deleted", "RedisLockHoldsDeleted", one(), |it| it.send(&[TAKE, "DEL job"])).showing("deleted"),
        fault("key is evicted", "RedisLockHoldsDeleted", with("lock.allow-eviction yes"), |it| {
            it.send(&[TAKE, "CONFIG SET maxmemory-policy allkeys-lru maxmemory 1", "PING", "CONFIG SET maxmemory 0"]);
        })
        .cured_by(&[0, 1])
        .showing("evicted"),
        Fault { clock: Some(clock), ..hung }.cured_by(&[0, 1]).showing("nightly"),
    ]
}
