//! Whether the address in a Sentinel's hello is this node's.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use lock_engine::{Micros, SECOND};

use crate::host::{self, Context};

/// A name is looked up again after this long, if it is still in use.
const FRESH_FOR: Micros = 5 * SECOND;
const MOST_NAMES: usize = 16;

#[derive(Default)]
struct Lookup {
    addresses: Vec<IpAddr>,
    is_running: bool,
    /// On the steady clock.
    stale_from: Micros,
}

static LOOKUPS: Mutex<BTreeMap<String, Lookup>> = Mutex::new(BTreeMap::new());

fn lookups() -> MutexGuard<'static, BTreeMap<String, Lookup>> {
    LOOKUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `local` has the addresses at which the Sentinels' connections have reached this node. Behind address translation they
/// know it by the one that it announces instead.
pub fn is_own(ctx: &Context, host: &str, port: u16, local: &[String]) -> bool {
    let local: Vec<SocketAddr> = local.iter().filter_map(|address| address.parse().ok()).collect();
    let setting = |name| {
        let reply = ctx.call_words(c"CONFIG", &["GET", name]);
        reply
            .whole()
            .and_then(|pair| Some(String::from_utf8_lossy(pair.at(1)?.text()?).into_owned()))
            .unwrap_or_default()
    };
    let (announced_host, named) = (setting("replica-announce-ip"), resolve(host));
    let announced_port = setting("replica-announce-port").parse().ok().filter(|&port: &u16| port != 0);
    let is_announced =
        host.eq_ignore_ascii_case(&announced_host) || resolve(&announced_host).iter().any(|ip| named.contains(ip));
    local.iter().any(|address| {
        let is_local = named.contains(&address.ip().to_canonical());
        let is_as_announced = if announced_host.is_empty() { is_local } else { is_announced };
        (is_local && port == address.port()) || (is_as_announced && port == announced_port.unwrap_or(address.port()))
    })
}

/// What the name was last found to stand for. A lookup can take seconds, so it runs on a thread of its own.
fn resolve(host: &str) -> Vec<IpAddr> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return vec![address.to_canonical()];
    }
    let (mut all, steady) = (lookups(), host::monotonic_micros());
    all.retain(|_, lookup| lookup.is_running || steady < lookup.stale_from + FRESH_FOR);
    if host.is_empty() || (all.len() >= MOST_NAMES && !all.contains_key(host)) {
        return Vec::new();
    }
    let lookup = all.entry(host.into()).or_default();
    if !lookup.is_running && lookup.stale_from <= steady {
        let name = host.to_owned();
        let look_up = move || {
            let found = (name.as_str(), 0).to_socket_addrs();
            if let Some(lookup) = lookups().get_mut(&name) {
                // A name server that is down changes nothing.
                if let Ok(found) = found {
                    lookup.addresses = found.map(|address| address.ip().to_canonical()).collect();
                }
                lookup.is_running = false;
            }
        };
        lookup.is_running = thread::Builder::new().name("lock-lookup".into()).spawn(look_up).is_ok();
        lookup.stale_from = steady + FRESH_FOR;
    }
    lookup.addresses.clone()
}
