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

/// The first is the primary.
pub struct Group([Server; 3]);

impl Group {
    pub fn start(lab: &Lab, config: &str) -> Self {
        let primary = lab.start(Side::Ours, config);
        let [one, other] = [(); 2].map(|()| primary.replica(config));
        Self([primary, one, other])
    }

    /// Switching confirmation on, replicas first, starts no grace.
    pub fn confirming(self) -> Self {
        for node in self.0.iter().rev() {
            for (name, value) in [("confirm-timeout", LEASE_MS), ("confirm-replicas", 1), ("failover-grace", LEASE_MS)]
            {
                node.client().ok(format!("CONFIG SET lock.{name} {value}"));
            }
        }
        let mut client = self.primary().client();
        wait_until("both replicas confirm", || client.info_number("lock_confirming_replicas") == 2);
        self
    }

    pub fn primary(&self) -> &Server {
        &self.0[0]
    }

    /// Checks that the primary has confirmed grants during `work`, or that it has not, and leaves nothing to lapse or to
    /// replicate during another contender's round.
    pub async fn round<T>(&self, confirms: bool, work: impl Future<Output = T>) -> T {
        let mut observer = self.primary().client();
        let before = observer.info_number("lock_confirmations");
        let result = work.await;
        assert_eq!(observer.info_number("lock_confirmations") > before, confirms, "whether the server confirms");
        observer.ok("FLUSHALL SYNC");
        self.0[1..].iter().for_each(|replica| replica.wait_for_sync(self.primary()));
        result
    }

    /// Milliseconds from `kill -9` of the primary until a free lock is granted, and until a Sentinel names its successor.
    pub async fn fail_over(&mut self, lab: &Lab) -> Vec<f64> {
        let (sentinels, mut guides) = (self.sentinels(lab), Vec::new());
        for (_, port) in &sentinels {
            guides.push(Connection::to(port.number).await);
        }
        let acquire = |key| Step::acquire(key, &owner(), LEASE_MS, "");
        let sent = Instant::now();
        Connection::open(self.primary()).await.run(&acquire("held")).await;
        let killed = Instant::now();
        self.0[0].kill();
        let pause = async || {
            assert!(killed.elapsed() < PATIENCE, "nothing is granted after a failover");
            tokio::time::sleep(RETRY).await;
        };

        let successor = 'asking: loop {
            for guide in &mut guides {
                let port = guide.call("SENTINEL GET-MASTER-ADDR-BY-NAME locks").await.items()[1].text();
                if let Some(node) = self.0[1..].iter().find(|node| node.port().to_string() == port) {
                    break 'asking node;
                }
            }
            pause().await;
        };
        let named_ms = ms(killed.elapsed());
        let (mut connection, free) = (Connection::open(successor).await, acquire("free"));
        let reply = loop {
            match connection.call(&free.line).await {
                Reply::Error(text) if text.starts_with("NOREPLICAS") => pause().await,
                Reply::Nil => pause().await,
                reply => break reply,
            }
        };
        free.check(&reply);
        let granted_ms = ms(killed.elapsed());
        let refused = connection.call(&acquire("held").line).await == Reply::Nil;
        assert!(refused || ms(sent.elapsed()) > LEASE_MS as f64, "two holders at once, after a failover");
        vec![granted_ms, named_ms]
    }

    /// As `make run-ha` has them. They wait as long for a silent primary as etcd's nodes do for their leader.
    fn sentinels(&self, lab: &Lab) -> [(Daemon, Port); 3] {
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
        sentinels
    }
}
