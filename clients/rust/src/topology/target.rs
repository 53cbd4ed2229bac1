//! What a URL, or a client of the redis crate, names. No error here quotes the URL, which may hold a password.

use std::fmt;
use std::path::PathBuf;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};
use url::Url;

use crate::protocol::failure::{Cause, Failure, Result, escape};

const SENTINEL_PORT: u16 = 26379;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// A host and a port.
    Tcp(String, u16),
    /// A socket's path.
    Unix(PathBuf),
}

impl Address {
    /// An address that the node here gave. A node that does not know its own name leaves the host out.
    pub(crate) fn peer(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("" | "?", Self::Tcp(own, _)) => Self::Tcp(own.clone(), port),
            ("" | "?", Self::Unix(_)) => Self::Tcp("localhost".into(), port),
            _ => Self::Tcp(host.into(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{}]:{port}", escape(host)),
            Self::Tcp(host, port) => write!(f, "{}:{port}", escape(host)),
            Self::Unix(path) => f.write_str(&escape(path.as_os_str().as_encoded_bytes())),
        }
    }
}

#[derive(Clone)]
pub struct Target {
    /// One server, some nodes of a cluster, or Sentinels.
    pub seeds: Vec<Address>,
    pub login: RedisConnectionInfo,
    pub sentinel: Option<Service>,
    /// How to reach any node: its TLS and TCP settings count, and its host and login do not.
    pub transport: ConnectionInfo,
}

/// The name under which Sentinel knows the primary, and the login to Sentinel itself.
#[derive(Clone)]
pub struct Service {
    pub name: String,
    pub login: RedisConnectionInfo,
    /// The Sentinels have no TLS, whatever the data nodes have.
    pub is_plain: bool,
}

impl Target {
    pub fn new(info: ConnectionInfo) -> Result<Self> {
        Ok(Self {
            seeds: vec![address_of(&info)?],
            login: info.redis_settings().clone(),
            sentinel: None,
            transport: info,
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("redis", text.trim()));
        match scheme.to_ascii_lowercase().replace("valkey", "redis").as_str() {
            "redis" => Self::parse_tcp(rest, false, false),
            "rediss" => Self::parse_tcp(rest, true, false),
            "redis+sentinel" => Self::parse_tcp(rest, false, true),
            "rediss+sentinel" => Self::parse_tcp(rest, true, true),
            "unix" | "redis+unix" => Self::parse_unix(rest),
            _ => {
                Err(bad_url("it must begin with redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://"))
            }
        }
    }

    fn parse_unix(rest: &str) -> Result<Self> {
        let url = parse_url(&format!("unix://{rest}"), &["db", "user", "pass"])?;
        Self::new(settings(url)?)
    }

    fn parse_tcp(rest: &str, tls: bool, sentinel: bool) -> Result<Self> {
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Otherwise the start of such a password would be taken for a host, and printed.
        if tail.contains('@') {
            return Err(bad_url("percent-encode any @, /, ? or # in a password"));
        }
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let parameters: &[&str] = if sentinel { &["sentinel_user", "sentinel_pass", "sentinel_tls"] } else { &[] };
        let one = |host| {
            let mut url = parse_url(&format!("redis://{user}{host}{tail}"), parameters)?;
            let sentinel = sentinel.then(|| take_service(&mut url)).transpose()?;
            Ok(Self { sentinel, ..Self::new(settings(url)?)? })
        };
        let targets: Vec<Self> = hosts.split(',').map(one).collect::<Result<_>>()?;
        let seeds = targets.iter().flat_map(|target| target.seeds.clone()).collect();
        let mut target = Self { seeds, ..targets[0].clone() };
        if let (true, ConnectionAddr::Tcp(host, port)) = (tls, target.transport.addr().clone()) {
            let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
            target.transport = target.transport.set_addr(address);
        }
        Ok(target)
    }

    pub fn has_tls(&self) -> bool {
        matches!(self.transport.addr(), ConnectionAddr::TcpTls { .. })
    }

    /// The settings for a connection that sends nothing by itself: logging in is the caller's job.
    pub fn way_to(&self, address: &Address, is_plain: bool) -> ConnectionInfo {
        let address = match (address.clone(), self.transport.addr().clone()) {
            (Address::Unix(path), _) => ConnectionAddr::Unix(path),
            (Address::Tcp(host, port), ConnectionAddr::TcpTls { insecure, tls_params, .. }) if !is_plain => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params }
            }
            (Address::Tcp(host, port), _) => ConnectionAddr::Tcp(host, port),
        };
        let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
        self.transport.clone().set_addr(address).set_redis_settings(silent)
    }
}

fn bad_url(why: impl fmt::Display) -> Failure {
    Failure::lasting(Cause::Settings, format!("bad URL: {why}"))
}

/// Refuses what would otherwise be ignored. `protocol` is harmless, and common in a `REDIS_URL` that others share.
fn parse_url(text: &str, parameters: &[&str]) -> Result<Url> {
    let url = Url::parse(text).map_err(bad_url)?;
    if url.fragment().is_some() {
        return Err(bad_url("it cannot have a # part"));
    }
    if url.query_pairs().any(|(name, _)| name != "protocol" && !parameters.contains(&&*name)) {
        let known = if parameters.is_empty() { "none".into() } else { parameters.join(", ") };
        return Err(bad_url(format!("unknown parameter after the ?; this kind of URL takes {known}")));
    }
    Ok(url)
}

fn settings(mut url: Url) -> Result<ConnectionInfo> {
    let kept: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "protocol").collect();
    url.query_pairs_mut().clear().extend_pairs(kept);
    url.into_connection_info().map_err(|error| bad_url(error.to_string().replace(" - InvalidClientConfig", "")))
}

fn address_of(info: &ConnectionInfo) -> Result<Address> {
    match info.addr().clone() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Ok(Address::Tcp(host, port)),
        ConnectionAddr::Unix(path) => Ok(Address::Unix(path)),
        _ => Err(Failure::lasting(Cause::Settings, "the address is neither a host nor a Unix socket")),
    }
}

/// Leaves a plain URL: the Sentinel's address, with the primary's login and database.
fn take_service(url: &mut Url) -> Result<Service> {
    let path = url.path().trim_matches('/').to_owned();
    let (name, db) = path.split_once('/').unwrap_or((&path, ""));
    if name.is_empty() {
        return Err(bad_url("name the service, as in redis+sentinel://HOST/SERVICE"));
    }
    url.set_path(&format!("/{db}"));
    url.set_port(url.port().or(Some(SENTINEL_PORT))).map_err(|()| bad_url("it names no host"))?;
    let login = url.query_pairs().fold(RedisConnectionInfo::default(), |login, (name, value)| match &*name {
        "sentinel_user" => login.set_username(value),
        "sentinel_pass" => login.set_password(value),
        _ => login,
    });
    let is_plain = match url.query_pairs().find(|(name, _)| name == "sentinel_tls") {
        None => false,
        Some((_, value)) if value.eq_ignore_ascii_case("no") => true,
        Some(_) => return Err(bad_url("sentinel_tls can only be no")),
    };
    Ok(Service { name: name.into(), login, is_plain })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeds(target: &Target) -> Vec<String> {
        target.seeds.iter().map(Address::to_string).collect()
    }

    #[test]
    fn a_url_names_hosts_a_login_and_a_database() {
        let target = Target::parse("REDISS://ann:p%2F,@w@a,[::1]:7001/3?protocol=3").unwrap();
        assert_eq!(seeds(&target), ["a:6379", "[::1]:7001"]);
        assert_eq!((target.login.username(), target.login.password()), (Some("ann"), Some("p/,@w")));
        assert_eq!((target.login.db(), target.has_tls()), (3, true));
        assert_eq!(seeds(&Target::parse("a:1").unwrap()), ["a:1"]);
    }

    #[test]
    fn a_sentinel_url_has_two_logins() {
        let target = Target::parse("redis+sentinel://:data@a,b:1/locks/2?sentinel_user=u&sentinel_pass=watch").unwrap();
        assert_eq!(seeds(&target), ["a:26379", "b:1"]);
        assert_eq!((target.login.password(), target.login.db()), (Some("data"), 2));
        let Service { name, login, .. } = target.sentinel.unwrap();
        assert_eq!((&*name, login.username(), login.password(), login.db()), ("locks", Some("u"), Some("watch"), 0));
    }
}
