//! Three etcd nodes, and a client of their lock service that is as light as our client of Redis.

mod wire;

use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use bytes::Bytes;
use testkit::{PATIENCE, Port};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::wire::{Channel, LeaseGrant, Lock, Locked, Status, Unlock};
use crate::daemon::Daemon;
use crate::mutex::Mutex;
use crate::rivals::installed;
use crate::stats::ms;
use crate::step::{TTL_MS, fresh_key};

const RETRY: Duration = Duration::from_millis(10);

pub struct Etcd {
    nodes: [Daemon; 3],
    /// For clients, and for peers.
    ports: [[Port; 2]; 3],
}

impl Etcd {
    pub fn start() -> Self {
        let ports = [(); 3].map(|()| [Port::reserve(), Port::reserve()]);
        let url = |node: usize, kind: usize| format!("http://127.0.0.1:{}", ports[node][kind].number);
        let members = [0, 1, 2].map(|node| format!("node{node}={}", url(node, 1))).join(",");
        let nodes = [0, 1, 2].map(|node| {
            let mut command = Command::new(installed("etcd/env/bin/etcd"));
            command.args(["--name", &format!("node{node}"), "--initial-cluster", &members]);
            command.args(["--listen-client-urls", &url(node, 0), "--advertise-client-urls", &url(node, 0)]);
            command.args(["--listen-peer-urls", &url(node, 1), "--initial-advertise-peer-urls", &url(node, 1)]);
            Daemon::start(command.args(["--logger", "zap", "--log-level", "error"]), &[])
        });
        Self { nodes, ports }
    }

    /// Clients of one lock. They talk to the leader, which spares them a hop.
    pub async fn clients(&self, count: usize) -> Vec<Contender> {
        let (leader, name, mut opening) = (self.port(self.leader().await), fresh_key(), JoinSet::new());
        for _ in 0..count {
            opening.spawn_local(Contender::open(leader, name.clone(), TTL_MS));
        }
        opening.join_all().await
    }

    /// Milliseconds from `kill -9` of the leader until a free lock is granted, and until one is whose holder took it for
    /// `lease_ms` and has died too.
    pub async fn fail_over(&mut self, lease_ms: u64) -> Vec<f64> {
        let leader = self.leader().await;
        let ports = [1, 2].map(|step| self.port((leader + step) % 3));
        let mut survivors = Vec::new();
        for port in ports {
            survivors.push(Contender::open(port, "held".into(), TTL_MS).await);
        }
        let sent = Instant::now();
        Contender::open(ports[0], "held".into(), lease_ms).await.acquire(lease_ms).await;
        let killed = Instant::now();
        self.nodes[leader].kill();
        // A request that went to the dead leader hangs for seconds, so the next does not wait for it.
        let mut tries = JoinSet::new();
        for survivor in survivors.iter().cycle() {
            assert!(killed.elapsed() < PATIENCE, "etcd grants nothing");
            let mut client = Contender { name: fresh_key(), ..survivor.clone() };
            tries.spawn_local(async move { client.lock().await.is_ok() });
            if let Ok(Some(Ok(true))) = timeout(RETRY, tries.join_next()).await {
                break;
            }
        }
        let free_ms = ms(killed.elapsed());
        survivors[1].acquire(TTL_MS).await;
        assert!(ms(sent.elapsed()) >= lease_ms as f64, "two holders at once, after a failover");
        vec![free_ms, ms(killed.elapsed())]
    }

    fn port(&self, node: usize) -> u16 {
        self.ports[node][0].number
    }

    /// Waits until all three serve clients, and one of them leads.
    pub async fn leader(&self) -> usize {
        let find = async || -> Result<_, Box<dyn Error>> {
            let mut leader = None;
            for node in 0..3 {
                let channel = Channel::open(self.port(node)).await?;
                let status: Status = channel.call("etcdserverpb.Maintenance/Status", ()).await?;
                leader = leader.or(status.header.filter(|it| it.member == status.leader).map(|_| node));
            }
            Ok(leader)
        };
        let start = Instant::now();
        loop {
            match find().await {
                Ok(Some(leader)) => return leader,
                found => assert!(start.elapsed() < PATIENCE, "etcd has no leader: {found:?}"),
            }
            sleep(RETRY).await;
        }
    }
}

/// It has one lease for all its holds, as a session of etcd's own client has.
#[derive(Clone)]
pub struct Contender {
    channel: Channel,
    name: String,
    lease: i64,
    held: Bytes,
}

impl Contender {
    async fn open(port: u16, name: String, lease_ms: u64) -> Self {
        let channel = Channel::open(port).await.expect("etcd takes connections");
        let lease = fastrand::i64(1..);
        let request = LeaseGrant { seconds: lease_ms as i64 / 1000, lease };
        channel.call::<()>("etcdserverpb.Lease/LeaseGrant", request).await.expect("a lease");
        Self { channel, name, lease, held: Bytes::new() }
    }

    async fn lock(&mut self) -> Result<(), Box<dyn Error>> {
        let request = Lock { name: self.name.clone(), lease: self.lease };
        self.held = self.channel.call::<Locked>("v3lockpb.Lock/Lock", request).await?.key;
        assert!(self.held.starts_with(self.name.as_bytes()), "wrong reply from etcd: {:?}", self.held);
        Ok(())
    }
}

impl Mutex for Contender {
    async fn acquire(&mut self, _ttl_ms: u64) -> Option<i64> {
        self.lock().await.expect("a grant");
        None
    }

    async fn release(&mut self) {
        self.channel.call::<()>("v3lockpb.Lock/Unlock", Unlock { key: self.held.clone() }).await.expect("a release");
    }
}
