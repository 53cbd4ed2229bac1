//! A replica that is no Redis: a backup tool, or a migration tool, which announces a port.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use testkit::Port;

use super::fault::EFFECT_PATIENCE;
use super::offset;
use super::scene::Scene;
use crate::wire::Info;

impl Scene<'_> {
    /// Whether the primary counted it among its replicas.
    pub fn follow_as_tool(&self) -> bool {
        self.read_stream(Port::reserve()).unwrap_or(false)
    }

    /// It acknowledges everything, and keeps nothing.
    fn read_stream(&self, own: Port) -> io::Result<bool> {
        let primary = self.shard.primary;
        let mut link = TcpStream::connect((Ipv4Addr::LOCALHOST, primary))?;
        link.set_read_timeout(Some(Duration::from_millis(20)))?;
        let mut buffer = vec![0; 1 << 20];
        write!(link, "REPLCONF listening-port {}\r\n", if self.coin { own.number } else { 0 })?;
        while link.read(&mut buffer).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {}
        write!(link, "PSYNC ? -1\r\n")?;
        let (start, mut online_since) = (Instant::now(), None::<Instant>);
        while start.elapsed() < EFFECT_PATIENCE && online_since.is_none_or(|since| since.elapsed() < self.length) {
            drop(link.read(&mut buffer));
            write!(link, "REPLCONF ACK {}\r\n", offset(primary).unwrap_or(0))?;
            let info = Info::ask(primary, "INFO replication");
            let last = info.text(&format!("slave{}", self.shard.replicas.len()));
            online_since = online_since.or(last.filter(|line| line.contains("state=online")).map(|_| Instant::now()));
        }
        Ok(online_since.is_some())
    }
}
