//! One deployment for each way in which an alert should come about.

use testkit::{Cluster, Server};

use crate::support::{CONFIRMING, Exporter, settle};

pub struct Fault {
    pub name: &'static str,
    /// It raises this one, and no other.
    pub alert: &'static str,
    pub exporter: Exporter,
    nodes: Vec<Server>,
    begin: fn(&mut Self),
}

impl Fault {
    pub fn begin(&mut self) {
        (self.begin)(self);
    }

    /// Some faults show only while clients keep asking.
    pub fn ask(&self) {
        if self.alert == "RedisLockNoReplicas" {
            self.nodes[0].call("LOCK.ACQUIRE job 600000");
        }
    }

    fn send(&self, commands: &[&str]) {
        self.nodes[0].client().pipeline(commands.iter().map(|command| command.to_string()));
    }

    fn let_lapse(&self, options: &str) {
        self.nodes[0].call(format!("LOCK.ACQUIRE job 50 OWNER a {options}")).grant();
        assert_eq!(self.nodes[0].call("LOCK.AWAIT job 60000"), 1);
    }
}

fn confirming_pair() -> Vec<Server> {
    let primary = Server::with(&format!("{CONFIRMING}\nlock.confirm-timeout 50"));
    let replica = primary.replica(CONFIRMING);
    let nodes = vec![primary, replica];
    settle(&nodes, 100);
    nodes
}

pub fn all() -> Vec<Fault> {
    const TAKE: &str = "LOCK.ACQUIRE job 600000 OWNER a";
    let one = || vec![Server::start()];
    let case = |name, alert, nodes: Vec<Server>, begin| Fault {
        name,
        alert,
        exporter: Exporter::start(&nodes[0].url(), ""),
        nodes,
        begin,
    };
    vec![
        case("exporter ends", "RedisLockUnwatched", one(), |it| {
            it.exporter.process.signal(rustix::process::Signal::TERM)
        }),
        case("password changes", "RedisLockUnwatched", vec![Server::with("requirepass new")], |_| ()),
        case("replica dies", "RedisLockNodeDown", Cluster::start(1, true, "").nodes, |it| it.nodes[1].kill()),
        case("no module", "RedisLockModuleMissing", vec![Server::builder().without_module().start()], |_| ()),
        case("memory is full", "RedisLockRefusing", one(), |it| it.send(&["CONFIG SET maxmemory 1", TAKE])),
        case("journal is unusable", "RedisLockJournalTrouble", vec![Server::without_room_for_a_journal()], |_| ()),
        case("queue is full", "RedisLockRefusing", vec![Server::with("lock.max-waiters 0")], |it| {
            it.send(&[TAKE, "LOCK.ACQUIRE job 1000 WAIT 1000"]);
        }),
        case("too few to write", "RedisLockNoReplicas", one(), |it| it.send(&["CONFIG SET min-replicas-to-write 1"])),
        case("too few to confirm", "RedisLockNoReplicas", confirming_pair(), |it| it.nodes[1].kill()),
        case("replica hangs", "RedisLockNoReplicas", confirming_pair(), |it| it.nodes[1].freeze()),
        case("restarted alone", "RedisLockLongGrace", confirming_pair(), |it| {
            it.nodes[1].kill();
            it.nodes[0].kill();
            it.nodes[0].restart_without_journal();
        }),
        case("holder dies", "RedisLockHoldsLapsed", one(), |it| it.let_lapse("")),
        case("connection goes", "RedisLockHoldsLapsed", one(), |it| it.let_lapse("KEEPALIVE MAXHOLD 600000")),
        case("holder is late", "RedisLockLateRelease", one(), |it| {
            it.send(&[TAKE, "LOCK.BREAK job ALL", "LOCK.RELEASE job a"]);
        }),
        case("key is deleted", "RedisLockHoldsDeleted", one(), |it| it.send(&[TAKE, "DEL job"])),
        case("key is evicted", "RedisLockHoldsDeleted", vec![Server::with("lock.allow-eviction yes")], |it| {
            it.send(&[TAKE, "CONFIG SET maxmemory-policy allkeys-lru maxmemory 1", "PING", "CONFIG SET maxmemory 0"]);
        }),
    ]
}
