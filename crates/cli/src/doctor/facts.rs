//! What a node says about itself.

use std::collections::{BTreeMap, HashMap};

use leaselock::servers::{Address, Connection, Failure, Result};
use redis::cmd;

use crate::output::escape;
use crate::server_info::Info;

pub const CONFIRM: &str = "lock.confirm-replicas";
pub const GRACE: &str = "lock.failover-grace";
pub const PREFER_AVAILABILITY: &str = "lock.prefer-availability";

const DEFAULT_GRACE_MS: i64 = 30_000;

/// The module's src/shown_settings.rs lists the same in `INFO`. The command cannot link the module, to share them.
const SETTINGS: [&str; 10] = [
    "lock.*",
    "appendfsync",
    "no-appendfsync-on-rewrite",
    "save",
    "stop-writes-on-bgsave-error",
    "timeout",
    "min-replicas-to-write",
    "min-replicas-max-lag",
    "replica-read-only",
    "cluster-node-timeout",
];

/// Every value is already escaped. One that the node does not have is empty.
pub struct Facts {
    pub is_primary: bool,
    pub in_cluster: bool,
    pub module_version: Option<i64>,
    pub info: Info,
    /// The module lists them in `INFO`. Where it cannot, they come from `CONFIG GET`, which is often denied.
    pub settings: Result<BTreeMap<String, String>>,
    /// Those of `INFO`, `CLIENT` and `ROLE` that `rename-command` has taken away.
    pub renamed: Vec<&'static str>,
    /// Whether a Sentinel listens to this node; `None` if it does not say.
    pub watched: Option<bool>,
}

impl Facts {
    pub fn new(info: Info) -> Self {
        let pairs = info.text("lock_settings").split(',').filter_map(|pair| pair.split_once('='));
        let (settings, renamed) = (Ok(pairs.map(|(name, value)| (name.into(), value.into())).collect()), Vec::new());
        Self { is_primary: true, in_cluster: false, module_version: None, info, settings, renamed, watched: None }
    }

    pub fn gather(node: &mut Connection) -> Result<Self> {
        // A bare INFO leaves out the module's section.
        let mut facts = match node.call(cmd("INFO").arg("everything")) {
            Err(failure) if is_unknown_command(&failure) => {
                Self { renamed: vec!["INFO"], ..Self::new(Info::default()) }
            }
            info => Self::new(info?),
        };
        (facts.is_primary, facts.in_cluster) = (node.is_primary, node.mode == "cluster");
        facts.module_version = node.module_version;
        if facts.info.text("lock_settings").is_empty() {
            let settings = answered(node.call::<HashMap<String, Vec<u8>>>(cmd("CONFIG").arg("GET").arg(&SETTINGS)))?;
            facts.settings =
                settings.map(|all| all.into_iter().map(|(name, value)| (escape(name), escape(value))).collect());
        }
        // A server looks a command up before it looks at the ACL, so this needs no permission.
        for (name, words) in [("CLIENT", &["ID"][..]), ("ROLE", &[])] {
            if answered(node.call::<()>(cmd(name).arg(words)))?.is_err_and(|failure| is_unknown_command(&failure)) {
                facts.renamed.push(name);
            }
        }
        let listeners = answered(node.call::<(String, i64)>(cmd("PUBSUB").arg("NUMSUB").arg("__sentinel__:hello")))?;
        facts.watched = listeners.ok().map(|(_, count)| count > 0);
        Ok(facts)
    }

    pub fn has_info(&self) -> bool {
        !self.renamed.contains(&"INFO")
    }

    pub fn setting(&self, name: &str) -> Result<&str> {
        Ok(self.settings.as_ref().map_err(Clone::clone)?.get(name).map_or("", String::as_str))
    }

    /// 0 for a setting that the node does not have.
    pub fn number(&self, name: &str) -> Result<i64> {
        Ok(self.setting(name)?.parse().unwrap_or(0))
    }

    pub fn confirms(&self) -> bool {
        self.number(CONFIRM).is_ok_and(|replicas| replicas > 0)
    }

    /// A module before 0.3.0 has neither the setting nor a journal.
    pub fn has_journal(&self) -> Result<bool> {
        Ok(self.setting(PREFER_AVAILABILITY)? == "no")
    }

    /// Whether it keeps one owner through a failover with no setting, as a module from 0.3.0 on does.
    pub fn guards_failovers(&self) -> bool {
        self.info.number("lock_leads").is_some() && self.has_journal().unwrap_or(true)
    }

    pub fn grace_ms(&self) -> Result<i64> {
        self.number(GRACE).map(|ms| if ms == 0 && self.guards_failovers() { DEFAULT_GRACE_MS } else { ms })
    }

    /// `None` if a crash loses no hold.
    pub fn loss_in_a_crash(&self) -> Result<Option<String>> {
        Ok(Some(match (self.info.text("aof_enabled"), self.setting("appendfsync")?) {
            _ if self.has_journal()? => return Ok(None),
            ("1", "always") if self.setting("no-appendfsync-on-rewrite")? == "no" => return Ok(None),
            ("1", "always") => "with no-appendfsync-on-rewrite yes, a power cut during a save forgets holds".into(),
            ("1", fsync) => format!("with appendfsync {fsync}, a crash can forget the latest holds"),
            _ if self.setting("save")?.is_empty() => "nothing is saved: a restart forgets every hold".into(),
            _ => "a crash forgets the holds since the last snapshot".into(),
        }))
    }

    /// Its primary, if it has one, and its replicas.
    pub fn peers(&self) -> impl Iterator<Item = Address> {
        address(self.info.text("master_host"), self.info.text("master_port")).into_iter().chain(self.replicas())
    }

    pub fn replicas(&self) -> impl Iterator<Item = Address> {
        let lines = (0..).map(|i| self.info.text(&format!("slave{i}"))).take_while(|line| !line.is_empty());
        lines.filter_map(|line| {
            let fields: HashMap<_, _> = line.split(',').filter_map(|pair| pair.split_once('=')).collect();
            address(fields.get("ip")?, fields.get("port")?)
        })
    }
}

/// A backup tool has the port 0.
fn address(host: &str, port: &str) -> Option<Address> {
    Some(Address::Tcp(host.into(), port.parse().ok().filter(|&port| port != 0)?))
}

/// Fails if there was no reply, after which the connection is out of step. A refusal is for the caller to judge.
fn answered<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(failure) if failure.reply.is_none() => Err(failure),
        result => Ok(result),
    }
}

fn is_unknown_command(failure: &Failure) -> bool {
    failure.detail_of("ERR").is_some_and(|text| text.starts_with("unknown command"))
}
