//! A network that can be cut without root: a TCP proxy on loopback, between the servers.
//!
//! A server listens on 127.0.0.1 and announces [`PROXY`], where the proxy listens on the same port. So a port names a
//! server on either path, and clients, which dial 127.0.0.1, reach both sides of a cut. Each server calls out from a
//! loopback address of its own, which tells the proxy who is calling.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use crate::Server;

pub const PROXY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// The `bind-source-addr` of the server on `port`.
pub fn source_of(port: u16) -> Ipv4Addr {
    let [high, low] = port.to_be_bytes();
    Ipv4Addr::new(127, 1, high, low)
}

#[derive(Clone, Debug, Default)]
pub struct Cut {
    /// The servers on the far side. Sentinels are always on the near one.
    pub apart: Vec<u16>,
    pub stops: Stops,
}

/// Which traffic between the two sides a cut holds up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stops {
    #[default]
    All,
    /// Not the cluster bus, so that a replica lags and still knows its cluster.
    AllButBus,
    /// Only what Sentinels and the cluster bus carry, so that replication goes on.
    Witnesses,
    /// Only the bytes that the far side sends, or only those that are sent to it.
    Outbound,
    Inbound,
}

impl Cut {
    pub fn off(apart: &[u16], stops: Stops) -> Self {
        Self { apart: apart.into(), stops }
    }

    fn blocks(&self, path: Path) -> bool {
        let caller_is_apart = self.apart.iter().any(|&port| path.caller == source_of(port));
        let is_outbound = caller_is_apart != path.is_reply;
        caller_is_apart != self.apart.contains(&path.server)
            && match self.stops {
                Stops::All => true,
                Stops::AllButBus => !path.is_bus,
                Stops::Witnesses => path.is_bus || path.caller == Ipv4Addr::LOCALHOST,
                Stops::Outbound => is_outbound,
                Stops::Inbound => !is_outbound,
            }
    }
}

#[derive(Clone, Copy)]
struct Path {
    caller: IpAddr,
    server: u16,
    is_bus: bool,
    /// The bytes go from the server to its caller.
    is_reply: bool,
}

#[derive(Default)]
struct State {
    cut: Cut,
    resets: u64,
    closed: bool,
}

#[derive(Default)]
struct Switch {
    state: Mutex<State>,
    changed: Condvar,
}

impl Switch {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    /// A cut is silent, as a real one is: neither bytes nor a close get through until it ends.
    fn pass(&self, path: Path) -> io::Result<()> {
        let state = self.state();
        let resets = state.resets;
        let state = self.changed.wait_while(state, |state| state.resets == resets && state.cut.blocks(path));
        let was_reset = state.expect("nothing panics under this lock").resets != resets;
        if was_reset { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }
}

#[derive(Default)]
pub struct Network {
    switch: Arc<Switch>,
    listening: Vec<u16>,
}

impl Network {
    /// From now on the server's peers reach it through the proxy, also after its restarts.
    pub fn connect(&mut self, server: &Server) {
        let port = server.port();
        self.listen(port, port);
        let mut client = server.client();
        client.ok(format!("CONFIG SET bind-source-addr {} replica-announce-ip {PROXY}", source_of(port)));
        for bus in &server.spare_ports {
            self.listen(port, bus.number);
            client.ok(format!("CONFIG SET cluster-announce-ip {PROXY}"));
        }
        client.ok("CONFIG REWRITE");
    }

    /// Replaces the present cut. What that held up and this one does not arrives late.
    pub fn cut(&self, cut: Cut) {
        self.switch.change(|state| state.cut = cut);
    }

    /// As `cut`, but what was held up is lost, with its connections.
    pub fn reset(&self, cut: Cut) {
        self.switch.change(|state| (state.cut, state.resets) = (cut, state.resets + 1));
    }

    fn listen(&mut self, server: u16, port: u16) {
        let listener = TcpListener::bind((PROXY, port)).expect("all of 127.0.0.0/8 is loopback, as on Linux");
        let switch = self.switch.clone();
        self.listening.push(port);
        thread::spawn(move || {
            for caller in listener.incoming().take_while(|_| !switch.state().closed).flatten() {
                let switch = switch.clone();
                thread::spawn(move || relay(&switch, &caller, server, port));
            }
        });
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.switch.change(|state| *state = State { closed: true, resets: state.resets + 1, cut: Cut::default() });
        // Only a caller wakes a listener.
        self.listening.iter().for_each(|&port| drop(TcpStream::connect((PROXY, port))));
    }
}

fn relay(switch: &Switch, caller: &TcpStream, server: u16, port: u16) -> io::Result<()> {
    let path = Path { caller: caller.peer_addr()?.ip(), server, is_bus: port != server, is_reply: false };
    switch.pass(path)?;
    let callee = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    thread::scope(|scope| {
        for (from, to, is_reply) in [(caller, callee, false), (callee, caller, true)] {
            scope.spawn(move || {
                // However one direction ends, the other must too.
                let _ = pump(switch, Path { is_reply, ..path }, from, to);
                let _ = [from, to].map(|stream| stream.shutdown(Shutdown::Both));
            });
        }
    });
    Ok(())
}

fn pump(switch: &Switch, path: Path, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16 * 1024];
    loop {
        let read = from.read(&mut buffer);
        switch.pass(path)?;
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}
