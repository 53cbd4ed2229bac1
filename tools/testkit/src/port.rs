//! Loopback ports that stay ours while a server restarts.

use std::fs::{self, File};
use std::net::TcpListener;

/// Below the ephemeral range, so that no outgoing connection takes a port while its server is down.
const RANGE: std::ops::Range<u16> = 20000..30000;

/// A port reserved, by a file lock, against every other user of this crate on the machine.
pub struct Port {
    pub number: u16,
    _reservation: File,
}

impl Port {
    pub fn reserve() -> Self {
        let user = rustix::process::getuid().as_raw();
        let dir = std::env::temp_dir().join(format!("redis-lock-ports-{user}"));
        fs::create_dir_all(&dir).expect("a folder for port reservations");
        // Starting anywhere makes it rare that a dead server's port is reused while its peers still call it.
        let start = std::time::UNIX_EPOCH.elapsed().expect("a clock").subsec_micros() as usize;
        let mut candidates = RANGE.cycle().skip(start % RANGE.len()).take(RANGE.len());
        let reserve = |number: u16| {
            let file = File::create(dir.join(number.to_string())).ok()?;
            file.try_lock().ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self { number, _reservation: file })
        };
        candidates.find_map(reserve).expect("a free port")
    }
}
