//! What the two drivers share.

use std::collections::HashMap;
use std::fs;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use leaselock::testing::FakeLocks;
use leaselock::{Config, Error, Holder, Info, Leader, Mode, Request, Result, Waiter};
use redis::{ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo, TlsCertificates};
use serde_json::{Value, json};

pub type Named<T> = LazyLock<Mutex<HashMap<String, T>>>;

/// By the fake's name, and by that of each of its clients.
pub static FAKES: Named<FakeLocks> = LazyLock::new(Mutex::default);

pub fn answer(ask: &Value, outcome: Result<Value>) {
    match outcome {
        Ok(ok) => println!("{}", json!({"id": ask["id"], "ok": ok})),
        Err(error) => println!("{}", json!({"id": ask["id"], "error": describe(&error)})),
    }
}

pub fn mode(ask: &Value) -> Mode {
    ask["limit"].as_u64().map_or(Mode::Shared, |limit| Mode::Limit(limit as u32))
}

pub fn reply(reply: redis::Value) -> Value {
    match reply {
        redis::Value::Int(number) => json!({"reply": number}),
        reply => json!({"reply": redis::from_redis_value::<Option<String>>(reply).unwrap()}),
    }
}

pub fn leader(leader: Option<Leader>) -> Value {
    let (meta, fence) = leader.map(|it| (String::from_utf8(it.meta).unwrap(), it.fence)).unzip();
    json!({"meta": meta, "fence": fence})
}

pub fn info(info: Option<Info>) -> Value {
    let holder = |it: &Holder| {
        json!({
            "owner": it.owner, "fence": it.fence, "limit": it.limit, "weight": it.weight, "seats": it.seats, "state": it.state,
            "meta": String::from_utf8_lossy(&it.meta), "ttl": it.ttl.as_millis(), "age": it.age.as_millis(),
        })
    };
    let waiter =
        |it: &Waiter| json!({"limit": it.limit, "weight": it.weight, "meta": String::from_utf8_lossy(&it.meta)});
    let both = |it: Info| json!({"holders": Vec::from_iter(it.holders.iter().map(holder)), "queue": Vec::from_iter(it.waiters.iter().map(waiter))});
    json!({"info": info.map(both)})
}

pub fn config(ask: &Value) -> Result<Config> {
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
    let client = client.unwrap();
    if let Some(name) = ask["fake"].as_str() {
        let new = || FakeLocks::executing(move |command| command.query(&mut client.get_connection()?));
        let fake = FAKES.lock().unwrap().entry(name.into()).or_insert_with(new).clone();
        put(&FAKES, &ask["client"], fake.clone());
        return Ok(fake.config());
    }
    let spare =
        ask["spare_port"].as_u64().map(|port| (text(&ask["host"]), port as u16).into_connection_info().unwrap());
    let nodes = [client.get_connection_info().clone()].into_iter().chain(spare);
    let config = Config::with_nodes(nodes)?.prefix(ask["prefix"].as_str().unwrap_or_default());
    Ok(match ask["service"].as_str() {
        Some(service) if ask["plain_sentinels"] == true => config.sentinel(service, login).plain_sentinels(),
        Some(service) => config.sentinel(service, login),
        None => config,
    })
}

pub fn with_terms<G>(request: Request<G>, ask: &Value) -> Request<G> {
    let fields = ask.as_object().unwrap();
    fields.iter().fold(request, |request, (name, value)| match name.as_str() {
        _ if value == false => request,
        "wait" => request.wait(ms(value).unwrap()),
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

pub fn get<T: Clone>(named: &Named<T>, name: &Value) -> T {
    named.lock().unwrap()[text(name)].clone()
}

pub fn put<T>(named: &Named<T>, name: &Value, value: T) {
    named.lock().unwrap().insert(text(name).into(), value);
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(text).collect()
}

pub fn ms(value: &Value) -> Option<Duration> {
    value.as_u64().map(Duration::from_millis)
}
