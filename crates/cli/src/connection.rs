//! The options that say how to reach the servers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use leaselock::Config;
use redis::{ClientTlsConfig, ConnectionAddr, ConnectionInfo, TlsCertificates};

use crate::durations;
use crate::failure::{Kind, Result};
use crate::output::escape;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// redis[s]://[USER:PASSWORD@]HOST[:PORT][/DB], unix:///PATH, or
    /// redis[s]+sentinel://HOST[:PORT],.../SERVICE. For a cluster, name one or more nodes
    #[arg(long, short, global = true, env = "REDIS_URL", hide_env_values = true)]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    pub url: String,
    /// Read the URL from this file, which keeps its password out of `ps` and out of a job's environment
    #[arg(long, global = true, value_name = "FILE", env = "REDIS_URL_FILE")]
    pub url_file: Option<PathBuf>,
    /// How long to wait for a server's answer, and to try again during a failover
    #[arg(long, global = true, value_name = "D", default_value = "5s", value_parser = durations::positive)]
    pub timeout: Duration,
    /// Trust these certificates (PEM) instead of the system's
    #[arg(long, global = true, value_name = "FILE", env = "REDIS_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
    /// Our own certificate (PEM), for a server that asks for one
    #[arg(long, global = true, value_name = "FILE", env = "REDIS_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, global = true, value_name = "FILE", env = "REDIS_TLS_KEY")]
    pub tls_key: Option<PathBuf>,
}

impl Connection {
    pub fn config(&self) -> Result<Config> {
        let from_file = self.url_file.as_deref().map(read).transpose()?;
        let url = from_file.as_deref().map_or(self.url.as_str().into(), String::from_utf8_lossy);
        let config = Config::from_url(&url)?.timeout(self.timeout);
        let client_tls = match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? }),
            (None, None) => None,
            _ => return Err(Kind::Usage.because("--tls-cert and --tls-key go together")),
        };
        let root_cert = self.tls_ca.as_deref().map(read).transpose()?;
        config.transport(|transport| with_certificates(transport, TlsCertificates { client_tls, root_cert }))
    }
}

fn with_certificates(transport: ConnectionInfo, certificates: TlsCertificates) -> Result<ConnectionInfo> {
    if matches!(transport.addr(), ConnectionAddr::TcpTls { .. }) {
        let client = redis::Client::build_with_tls(transport, certificates)
            .map_err(|error| Kind::Usage.because(format!("bad TLS file: {}", escape(error.to_string()))))?;
        Ok(client.get_connection_info().clone())
    } else if certificates.client_tls.is_some() || certificates.root_cert.is_some() {
        Err(Kind::Usage.because("the TLS options need a rediss:// URL"))
    } else {
        Ok(transport)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let name = quote(&path.to_string_lossy());
    std::fs::read(path).map_err(|error| Kind::Usage.because(format!("cannot read {name}: {error}")))
}

/// A word of the command line, for a message. It may be a misplaced URL with a password in it.
pub fn quote(word: &str) -> String {
    if word.contains(":/") || word.contains('@') { "<URL>".to_owned() } else { escape(word) }
}
