//! Listening to the Sentinels' hellos, which say who the primary is.
//!
//! A module can see a `PUBLISH` only through a command filter, and that costs every command some 500 instructions. So the
//! filter is there only while a Sentinel is connected to a node that has a peer.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lock_engine::safety::Hello;
use lock_engine::{Engine, Micros, Notice, SECOND};

use crate::host::{self, Alarm, Context, Filter, Timer, Watcher};
use crate::{own_address, state};

const CHANNEL: &str = "__sentinel__:hello";
/// The filter sees clients that have not authenticated too, so what it keeps is bounded.
const MOST_HELLOS: usize = 256;
const LONGEST_HELLO: usize = 1024;
/// The filter stays for this long after the last Sentinel has unsubscribed, as each does during a failover.
const LINGER: Micros = 30 * SECOND;
/// `CLIENT LIST` takes long on a server with many clients.
const LIST_GAP: Micros = SECOND / 4;

struct Heard {
    hello: Hello,
    /// On the steady clock.
    at: Micros,
    sender: Option<u64>,
}

/// Times are on the steady clock.
struct Listener {
    filter: Option<(Filter, Micros)>,
    hellos: Vec<Heard>,
    /// By the name that a Sentinel gives them: the id of each connection, and the address at which it reached this node.
    connections: BTreeMap<String, Vec<(u64, String)>>,
    listed_at: Option<Micros>,
}

static LISTENER: Mutex<Listener> =
    Mutex::new(Listener { filter: None, hellos: Vec::new(), connections: BTreeMap::new(), listed_at: None });

/// The filter does not see the module's own calls, so they may be made under this.
fn get() -> MutexGuard<'static, Listener> {
    LISTENER.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Hooks;

impl Watcher for Hooks {
    #[inline]
    fn before_command<'a>(_: &Context, word: impl Fn(usize) -> Option<&'a [u8]>, sender: impl Fn() -> Option<u64>) {
        if word(1) == Some(CHANNEL.as_bytes()) {
            note(word(2).unwrap_or_default(), sender());
        }
    }
}

impl Listener {
    /// The connections that had the name of this hello's Sentinel, and may have sent it.
    fn senders(&self, heard: &Heard) -> impl Iterator<Item = u64> {
        let all = self.connections.get(&name_of(&heard.hello)).into_iter().flatten();
        all.map(|(id, _)| *id).filter(|&id| heard.sender.is_none_or(|sender| sender == id))
    }
}

fn name_of(hello: &Hello) -> String {
    format!("sentinel-{}-cmd", &hello.sentinel[..8])
}

#[cold]
fn note(text: &[u8], sender: Option<u64>) {
    let Ok(mut listener) = LISTENER.try_lock() else { return };
    let Some(hello) = Some(text).filter(|text| text.len() <= LONGEST_HELLO).and_then(Hello::parse) else { return };
    let heard = Heard { hello, at: host::monotonic_micros(), sender };
    // Strangers cannot crowd out the Sentinels that are known.
    let room = if listener.senders(&heard).next().is_some() { 2 * MOST_HELLOS } else { MOST_HELLOS };
    if listener.hellos.len() < room {
        if listener.hellos.is_empty() {
            Timer::start::<Hooks>(0);
        }
        listener.hellos.push(heard);
    }
}

impl Alarm for Hooks {
    fn ring(ctx: &Context) {
        pass_on(ctx);
    }
}

/// A few times a second.
pub fn tick(ctx: &Context) {
    let steady = host::monotonic_micros();
    let is_wanted = !ctx.flags().is_cluster() && state::ask(Engine::wants_hellos);
    let is_subscribed =
        || ctx.call_words(c"PUBSUB", &["NUMSUB", CHANNEL]).whole().and_then(|it| it.at(1)?.number()) != Some(0);
    let old = get().filter.take();
    let new = match old {
        _ if !is_wanted => None,
        Some((filter, _)) if is_subscribed() => Some((filter, steady)),
        Some((filter, seen)) => (steady < seen + LINGER).then_some((filter, seen)),
        None if is_subscribed() || state::ask(Engine::has_sentinels) => Filter::start::<Hooks>(ctx).zip(Some(steady)),
        None => None,
    };
    get().filter = new;
    pass_on(ctx);
}

/// A hello counts only from a connection that has its Sentinel's name, which only a client that has authenticated can take.
fn pass_on(ctx: &Context) {
    let hellos = mem::take(&mut get().hellos);
    for heard in hellos {
        let (name, mut listener, steady) = (name_of(&heard.hello), get(), host::monotonic_micros());
        let is_open = |id| ctx.client_name(id).is_some_and(|it| it.as_str().bytes() == name.as_bytes());
        if !listener.senders(&heard).any(is_open) && listener.listed_at.is_none_or(|listed| listed < heard.at) {
            if listener.listed_at.is_some_and(|listed| steady < listed + LIST_GAP) {
                // The next tick tries again.
                listener.hellos.push(heard);
                continue;
            }
            (listener.connections, listener.listed_at) = (list_connections(ctx), Some(steady));
        }
        if listener.senders(&heard).any(is_open) {
            let local: Vec<_> = listener.connections.values().flatten().map(|(_, address)| address.clone()).collect();
            drop(listener);
            let Heard { hello, at, .. } = heard;
            let is_own = own_address::is_own(ctx, &hello.host, hello.port, &local);
            state::notice(Notice::Hello { hello: Box::new(hello), is_own, at });
        }
    }
}

fn list_connections(ctx: &Context) -> BTreeMap<String, Vec<(u64, String)>> {
    let (reply, mut connections) =
        (ctx.call_words(c"CLIENT", &["LIST", "TYPE", "normal"]), BTreeMap::<_, Vec<_>>::new());
    for line in String::from_utf8_lossy(reply.bytes()).lines().filter(|line| line.contains(" name=sentinel-")) {
        let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name));
        if let (Some(Ok(id)), Some(name), Some(address)) =
            (field("id=").map(str::parse), field("name="), field("laddr="))
        {
            connections.entry(name.into()).or_default().push((id, address.into()));
        }
    }
    connections
}
