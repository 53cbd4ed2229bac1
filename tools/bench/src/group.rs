//! A primary and two replicas.

use std::process::Command;
use std::time::{Duration, Instant};

use testkit::{PATIENCE, Port, Reply, Server, wait_until};

use crate::connection::Connection;
use crate::daemon::Daemon;
use crate::lab::{Lab, Side};
use crate::stats::ms;
use crate::step::{LEASE_MS, Step, owner};

const RETRY: Duration = Duration::from_millis(10);

pub struct Group {
    /// The first is the primary.
    nodes: [Server; 3],
    sentinels: Vec<(Daemon, Port)>,
}

impl Group {
    pub fn start(lab: &Lab, config: &str) -> Self {
        let primary = lab.start(Side::Ours, config);
        let [one, other] = [(); 2].map(|()| primary.replica(config));
        Self { nodes: [primary, one, other], sentinels: Vec::new() }
    }

    /// Switching confirmation on, replicas first, starts no grace.
    pub fn confirming(self) -> Self {
        for node in self.nodes.iter().rev() {
            for (name, value) in [("confirm-timeout", LEASE_MS), ("confirm-replicas", 1)] {
                node.client().ok(format!("CONFIG SET lock.{name} {value}"));
            }
        }
        let mut client = self.primary().client();
        wait_until("both replicas confirm", || client.info_number("lock_confirming_replicas") == 2);
        self
    }

    pub fn primary(&self) -> &Server {
        &self.nodes[0]
    }

    /// Checks that the primary has confirmed grants during `work`, or that it has not, and leaves nothing to lapse or to
    /// replicate during another contender's round.
    pub async fn round<T>(&self, confirms: bool, work: impl Future<Output = T>) -> T {
        let mut observer = self.primary().client();
        let before = observer.info_number("lock_confirmations");
        let result = work.await;
        assert_eq!(observer.info_number("lock_confirmations") > before, confirms, "whether the server confirms");
        observer.ok("FLUSHALL SYNC");
        self.nodes[1..].iter().for_each(|replica| replica.wait_for_sync(self.primary()));
        result
    }

    /// Milliseconds from `kill -9` of the primary until a free lock is granted; until one is whose holder took it for
    /// `lease_ms` and has died too; and until a Sentinel names the successor.
    pub async fn fail_over(&mut self, lab: &Lab, lease_ms: u64) -> Vec<f64> {
        let mut guides = Vec::new();
        for (_, port) in &self.sentinels {
            guides.push(Connection::to(port.number).await);
        }
        let acquire = |key| Step::acquire(key, &owner(), lease_ms, "");
        let sent = Instant::now();
        Connection::open(self.primary()).await.run(&acquire("held")).await;
        self.nodes[1..].iter().for_each(|replica| replica.wait_for_sync(self.primary()));
        let killed = Instant::now();
        self.nodes[0].kill();
        let pause = async || {
            assert!(killed.elapsed() < PATIENCE, "nothing is granted after a failover");
            tokio::time::sleep(RETRY).await;
        };

        let mut successor = async || loop {
            for guide in &mut guides {
                let port = guide.call("SENTINEL GET-MASTER-ADDR-BY-NAME locks").await.items()[1].text();
                if let Some(node) = self.nodes[1..].iter().find(|node| node.port().to_string() == port) {
                    return node.port();
                }
            }
            pause().await;
        };
        successor().await;
        let (named_ms, mut times) = (ms(killed.elapsed()), Vec::new());
        for request in ["free", "held"].map(acquire) {
            // With such short timeouts Sentinel may fail over a second time, so each try asks it again.
            let reply = loop {
                let mut connection = Connection::to(successor().await).await;
                // A smoke run cannot wait for a grace.
                if lab.size(false, true) {
                    connection.call("LOCK.RESUME").await;
                }
                match connection.call(&request.line).await {
                    Reply::Error(text) if text.starts_with("NOREPLICAS") || text.starts_with("READONLY") => {}
                    Reply::Nil => {}
                    reply => break reply,
                }
                pause().await;
            };
            request.check(&reply);
            times.push(ms(killed.elapsed()));
        }
        assert!(ms(sent.elapsed()) >= lease_ms as f64, "two holders at once, after a failover");
        times.push(named_ms);
        times
    }

    /// Adds three Sentinels, which wait as long for a silent primary as etcd's nodes do for their leader.
    pub fn watched(mut self, lab: &Lab) -> Self {
        let sentinels = [(); 3].map(|()| {
            let port = Port::reserve();
            let config = format!(
                "bind 127.0.0.1\nport {}\nsentinel monitor locks 127.0.0.1 {} 2\n\
                 sentinel down-after-milliseconds locks 1000\nsentinel failover-timeout locks 2000\n",
                port.number,
                self.primary().port()
            );
            (Daemon::start(Command::new(&lab.binary).args(["conf", "--sentinel"]), &[("conf", &config)]), port)
        });
        for (sentinel, _) in &sentinels {
            let knows_both = |line| sentinel.log().matches(line).count() >= 2;
            wait_until("Sentinel knows the others", || knows_both("+slave slave") && knows_both("+sentinel sentinel"));
        }
        let mut client = self.primary().client();
        let mut is = |field, number| client.info_number(field) == number;
        wait_until("they name the primary", || is("lock_witnesses", 3) && is("lock_leads", 1));
        self.sentinels = sentinels.into();
        self
    }
}
