//! What the URL and the TLS options name. No error here quotes the URL, which may hold a password.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redis::{ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisResult, TlsCertificates};
use url::Url;

use crate::args;
use crate::failure::{Failure, Kind, Result};
use crate::output::escape;

const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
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
    tls: Option<TlsCertificates>,
}

/// The name under which Sentinel knows the primary, and the login to Sentinel itself.
#[derive(Clone)]
pub struct Service {
    pub name: String,
    pub login: RedisConnectionInfo,
}

impl Target {
    pub fn new(args: &args::Connection) -> Result<Self> {
        let mut target = Self::parse(&args.url)?;
        let client_tls = match (&args.tls_cert, &args.tls_key) {
            (Some(cert), Some(key)) => Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? }),
            (None, None) => None,
            _ => return Err(Kind::Usage.because("--tls-cert and --tls-key go together")),
        };
        let root_cert = args.tls_ca.as_deref().map(read).transpose()?;
        if target.tls.is_some() {
            target.tls = Some(TlsCertificates { client_tls, root_cert });
            let usable = target.client(&target.seeds[0], &target.login);
            usable.map_err(|error| Kind::Usage.because(format!("bad TLS file: {}", escape(error.to_string()))))?;
        } else if client_tls.is_some() || root_cert.is_some() {
            return Err(Kind::Usage.because("the TLS options need a rediss:// URL"));
        }
        Ok(target)
    }

    fn parse(text: &str) -> Result<Self> {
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
        let (address, login) = split(url)?;
        Ok(Self { seeds: vec![address], login, sentinel: None, tls: None })
    }

    fn parse_tcp(rest: &str, tls: bool, sentinel: bool) -> Result<Self> {
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Otherwise the start of such a password would be taken for a host, and printed.
        if tail.contains('@') {
            return Err(bad_url("percent-encode any @, /, ? or # in a password"));
        }
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let parameters: &[&str] = if sentinel { &["sentinel_user", "sentinel_pass"] } else { &[] };
        let tls = tls.then_some(TlsCertificates { client_tls: None, root_cert: None });
        let mut target = Self { seeds: Vec::new(), login: RedisConnectionInfo::default(), sentinel: None, tls };
        for host in hosts.split(',') {
            let mut url = parse_url(&format!("redis://{user}{host}{tail}"), parameters)?;
            if sentinel {
                target.sentinel = Some(take_service(&mut url)?);
            }
            let (address, login) = split(url)?;
            target.seeds.push(address);
            target.login = login;
        }
        Ok(target)
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn connect(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
        timeout: Duration,
    ) -> RedisResult<redis::Connection> {
        self.client(address, login)?.get_connection_with_timeout(timeout)
    }

    fn client(&self, address: &Address, login: &RedisConnectionInfo) -> RedisResult<redis::Client> {
        let address = match address.clone() {
            Address::Unix(path) => ConnectionAddr::Unix(path),
            Address::Tcp(host, port) if self.tls.is_none() => ConnectionAddr::Tcp(host, port),
            Address::Tcp(host, port) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        };
        let login = login.clone().set_skip_set_lib_name().set_protocol(redis::ProtocolVersion::RESP2);
        let info = address.into_connection_info()?.set_redis_settings(login);
        match &self.tls {
            Some(certificates) => redis::Client::build_with_tls(info, certificates.clone()),
            None => redis::Client::open(info),
        }
    }
}

fn bad_url(why: impl fmt::Display) -> Failure {
    Kind::Usage.because(format!("bad URL: {why}"))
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

fn split(mut url: Url) -> Result<(Address, RedisConnectionInfo)> {
    let kept: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "protocol").collect();
    url.query_pairs_mut().clear().extend_pairs(kept);
    let info =
        url.into_connection_info().map_err(|error| bad_url(error.to_string().replace(" - InvalidClientConfig", "")))?;
    let address = match info.addr().clone() {
        ConnectionAddr::Tcp(host, port) => Address::Tcp(host, port),
        ConnectionAddr::Unix(path) => Address::Unix(path),
        _ => unreachable!("the scheme is redis or unix"),
    };
    Ok((address, info.redis_settings().clone()))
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
    Ok(Service { name: name.into(), login })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let name = escape(path.as_os_str().as_encoded_bytes());
    std::fs::read(path).map_err(|error| Kind::Usage.because(format!("cannot read {name}: {error}")))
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
        let Service { name, login } = target.sentinel.unwrap();
        assert_eq!((&*name, login.username(), login.password(), login.db()), ("locks", Some("u"), Some("watch"), 0));
    }
}
