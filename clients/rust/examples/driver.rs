//! The driver for the conformance suite; clients/conformance/README.md has its protocol.
//!
//! A guard stays on the thread that took it, so each outermost hold has a thread, on which its inner holds are taken.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::mpsc::{self, Sender};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{fs, io, thread};

use leaselock::{Cancel, Config, Error, Guard, Hold, Locks, Mode, Request, Result, SendGuard};
use redis::{ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo, TlsCertificates};
use serde_json::{Value, json};

type Named<T> = LazyLock<Mutex<HashMap<String, T>>>;

static CLIENTS: Named<Locks> = LazyLock::new(Mutex::default);
static HOLDS: Named<Hold> = LazyLock::new(Mutex::default);
static CANCELS: Named<Cancel> = LazyLock::new(Mutex::default);
static DETACHED: Named<SendGuard> = LazyLock::new(Mutex::default);

thread_local! {
    static GUARDS: RefCell<HashMap<String, Guard>> = RefCell::default();
}

fn main() {
    let mut threads: HashMap<String, Sender<Value>> = HashMap::new();
    for line in io::stdin().lines() {
        let ask: Value = serde_json::from_str(&line.unwrap()).unwrap();
        match text(&ask["op"]) {
            "acquire" if ask["detached"] != true => {
                put(&CANCELS, &ask["hold"], Cancel::new());
                let thread = ask["inside"].as_str().map_or_else(new_thread, |outer| threads[outer].clone());
                threads.entry(text(&ask["hold"]).into()).or_insert(thread).send(ask).unwrap();
            }
            "release" if threads.contains_key(text(&ask["hold"])) => threads[text(&ask["hold"])].send(ask).unwrap(),
            "forget" => threads.remove(text(&ask["hold"])).unwrap().send(ask).unwrap(),
            _ => new_thread().send(ask).unwrap(),
        }
    }
}

fn new_thread() -> Sender<Value> {
    let (sender, asks) = mpsc::channel::<Value>();
    thread::spawn(move || {
        for ask in asks {
            match perform(&ask) {
                Ok(ok) => println!("{}", json!({"id": ask["id"], "ok": ok})),
                Err(error) => println!("{}", json!({"id": ask["id"], "error": describe(&error)})),
            }
        }
    });
    sender
}

fn perform(ask: &Value) -> Result<Value> {
    let (client, hold) = (|| get(&CLIENTS, &ask["client"]), || get(&HOLDS, &ask["hold"]));
    let wait = ms(&ask["wait"]).unwrap_or_default();
    match text(&ask["op"]) {
        "connect" => put(&CLIENTS, &ask["client"], connect(ask)?),
        "acquire" => {
            let cancel = CANCELS.lock().unwrap().get(text(&ask["hold"])).cloned().unwrap_or_default();
            let guard = request(&client(), ask).wait(wait).cancel_on(&cancel).acquire()?;
            let answer = json!({"owner": guard.owner(), "fence": guard.fence(), "seats": guard.seats()});
            put(&HOLDS, &ask["hold"], Hold::clone(&guard));
            if ask["detached"] == true {
                put(&DETACHED, &ask["hold"], guard.detach());
            } else {
                GUARDS.with_borrow_mut(|guards| guards.insert(text(&ask["hold"]).into(), guard));
            }
            return Ok(answer);
        }
        "cancel" => get(&CANCELS, &ask["hold"]).cancel(),
        "release" => {
            let name = text(&ask["hold"]);
            let detached = DETACHED.lock().unwrap().remove(name).inspect(|_| drop(HOLDS.lock().unwrap().remove(name)));
            let guard = detached.or_else(|| GUARDS.with_borrow_mut(|guards| guards.remove(name)).map(Guard::detach));
            guard.map_or(Ok(()), if ask["now"] == true { SendGuard::release_now } else { SendGuard::release })?;
        }
        "forget" => {
            HOLDS.lock().unwrap().remove(text(&ask["hold"]));
            CANCELS.lock().unwrap().remove(text(&ask["hold"]));
        }
        "convert" => {
            let mode = ask["limit"].as_u64().map_or(Mode::Shared, |limit| Mode::Limit(limit as u32));
            return Ok(json!({"fence": hold().convert(mode, wait)?}));
        }
        "execute" => {
            let reply = match hold().execute(redis::Cmd::new().arg(texts(&ask["command"])))? {
                redis::Value::Int(number) => json!(number),
                reply => json!(redis::from_redis_value::<Option<String>>(reply).unwrap()),
            };
            return Ok(json!({"reply": reply}));
        }
        "check" => hold().check()?,
        "lost" => return Ok(json!({"reason": hold().wait_lost().to_string()})),
        "leader" => {
            let leader = client().leader(text(&ask["key"]), ask["after"].as_i64().unwrap_or(0), wait)?;
            let (meta, fence) = leader.map(|it| (String::from_utf8(it.meta).unwrap(), it.fence)).unzip();
            return Ok(json!({"meta": meta, "fence": fence}));
        }
        "use" => drop(client().leader(text(&ask["key"]), 0, Duration::ZERO)?),
        "close" => {
            let closed = ms(&ask["timeout"]).map_or_else(|| client().close(), |time| client().close_within(time));
            return Ok(json!({"complete": closed.is_ok()}));
        }
        op => panic!("unknown op {op}"),
    }
    Ok(json!({}))
}

fn connect(ask: &Value) -> Result<Locks> {
    let protocol = if ask["protocol"] == 3 { ProtocolVersion::RESP3 } else { ProtocolVersion::RESP2 };
    let mut login = RedisConnectionInfo::default().set_protocol(protocol).set_db(ask["db"].as_i64().unwrap_or(0));
    if let Some(password) = ask["password"].as_str() {
        login = login.set_username(ask["username"].as_str().unwrap_or("default")).set_password(password);
    }
    let (host, port) = (text(&ask["host"]).to_owned(), ask["port"].as_u64().unwrap() as u16);
    let address = match ask["ca"].is_string() {
        true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        false => ConnectionAddr::Tcp(host, port),
    };
    let info = address.into_connection_info().unwrap();
    let info = if ask["service"].is_string() { info } else { info.set_redis_settings(login.clone()) };
    let client = match ask["ca"].as_str().map(|path| fs::read(path).unwrap()) {
        None => redis::Client::open(info),
        root_cert => redis::Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert }),
    };
    let config = Config::new(&client.unwrap())?.prefix(ask["prefix"].as_str().unwrap_or_default());
    match ask["service"].as_str() {
        Some(service) if ask["plain_sentinels"] == true => config.sentinel(service, login).plain_sentinels().build(),
        Some(service) => config.sentinel(service, login).build(),
        None => config.build(),
    }
}

fn request(locks: &Locks, ask: &Value) -> Request {
    let fields = ask.as_object().unwrap();
    fields.iter().fold(locks.lock_all(texts(&ask["keys"])), |request, (name, value)| match name.as_str() {
        _ if value == false => request,
        "ttl" => request.ttl(ms(value).unwrap()),
        "min_hold" => request.min_hold(ms(value).unwrap()),
        "max_hold" => request.max_hold(ms(value).unwrap()),
        "limit" => request.limit(value.as_u64().unwrap() as u32),
        "weight" => request.weight(value.as_u64().unwrap() as u32),
        "meta" => request.meta(text(value)),
        "shared" => request.shared(),
        "seats" => request.seats(),
        "keepalive" => request.keepalive(),
        "legacy" => request.legacy(),
        "reentrant" => request.reentrant(),
        _ => request,
    })
}

fn describe(error: &Error) -> Value {
    let (kind, reason) = match error {
        Error::Busy(obstacle) => ("busy", Some(obstacle.to_string())),
        Error::Lost(loss) => ("lost", Some(loss.to_string())),
        Error::Deadlock(_) => ("deadlock", None),
        Error::Unsafe(_) => ("unsafe", None),
        Error::NoModule(_) => ("no_module", None),
        Error::Release(_) => ("release", None),
        Error::Closed => ("closed", None),
        Error::Cancelled => ("cancelled", None),
        _ => ("other", None),
    };
    json!({"kind": kind, "reason": reason, "message": error.to_string()})
}

fn get<T: Clone>(named: &Named<T>, name: &Value) -> T {
    named.lock().unwrap()[text(name)].clone()
}

fn put<T>(named: &Named<T>, name: &Value, value: T) {
    named.lock().unwrap().insert(text(name).into(), value);
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(text).collect()
}

fn ms(value: &Value) -> Option<Duration> {
    value.as_u64().map(Duration::from_millis)
}
