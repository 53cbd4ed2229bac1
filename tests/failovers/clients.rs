//! Clients that send only `LOCK.ACQUIRE`, `LOCK.RENEW` and `LOCK.RELEASE`, and believe any node that answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use testkit::Reply;

/// The first primary of a cluster of three has this tag's slot.
pub const TAG: &str = "{b}";
pub const SHORT: Duration = Duration::from_secs(30);
pub const LONG: Duration = Duration::from_secs(120);

const PAUSE: Duration = Duration::from_millis(200);
/// A node that takes longer to answer is passed over. A long lease is refused after 1.5 s.
const TIMEOUT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(PAUSE / 2);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Kind {
    Short,
    Long,
}

struct Claim {
    key: String,
    until: Instant,
}

#[derive(Default)]
struct Board {
    ports: Vec<u16>,
    /// The jobs' holds, and the last that each node granted before it stopped granting.
    jobs: HashMap<String, Instant>,
    last_claims: Vec<Claim>,
    /// When each request for a free lock was sent, and whether it was granted.
    tries: HashMap<Kind, Vec<(Instant, bool)>>,
    faults: Vec<String>,
    errors: Vec<String>,
}

/// Each node has a client that keeps asking it for free locks, and for those that others hold.
pub struct Clients(Arc<Mutex<Board>>);

fn look(board: &Mutex<Board>) -> MutexGuard<'_, Board> {
    board.lock().unwrap()
}

/// `None` if no reply came.
pub fn ask(port: u16, line: &str) -> Option<Reply> {
    let mut connection = redis::Client::open(("127.0.0.1", port)).ok()?.get_connection_with_timeout(TIMEOUT).ok()?;
    connection.set_read_timeout(Some(TIMEOUT)).ok()?;
    connection.send_packed_command(format!("{line}\r\n").as_bytes()).ok()?;
    connection.recv_response().ok().map(Reply::from)
}

fn is_granted(reply: &Option<Reply>) -> bool {
    matches!(reply, Some(Reply::Array(_)))
}

impl Clients {
    /// Returns once locks of both kinds are granted.
    pub fn start(ports: impl IntoIterator<Item = u16>) -> Self {
        let clients = Self(Arc::default());
        ports.into_iter().for_each(|port| clients.add(port));
        clients.await_grants();
        look(&clients.0).tries.clear();
        clients
    }

    pub fn add(&self, port: u16) {
        look(&self.0).ports.push(port);
        for kind in [Kind::Short, Kind::Long] {
            let mut last = None;
            self.repeat(move |board| try_locks(board, port, kind, &mut last));
        }
    }

    fn repeat(&self, mut work: impl FnMut(&Mutex<Board>) + Send + 'static) {
        let board = Arc::downgrade(&self.0);
        thread::spawn(move || {
            while board.upgrade().map(|board| work(&board)).is_some() {
                thread::sleep(PAUSE);
            }
        });
    }

    /// Starts a job that renews after a third of its time, as our clients do. Returns when its first renewal is due, which
    /// is the worst moment for a fault.
    pub fn job(&self, ttl: Duration) {
        let (key, ms) = (format!("{TAG}job-{}", ttl.as_secs()), ttl.as_millis());
        let mut asked = Instant::now();
        eventually("the job has its lock", || {
            let ports = look(&self.0).ports.clone();
            asked = Instant::now();
            ports.into_iter().any(|port| is_granted(&ask(port, &format!("LOCK.ACQUIRE {key} {ms} OWNER job"))))
        });
        look(&self.0).jobs.insert(key.clone(), asked + ttl);
        let mut due = asked + ttl / 3;
        self.repeat(move |board| renew(board, &key, ttl, &mut due));
        if ttl < LONG {
            thread::sleep((due - PAUSE * 2).saturating_duration_since(Instant::now()));
        }
    }

    pub fn await_grant(&self, kind: Kind) {
        let start = Instant::now();
        let is_new = |&(at, is_granted): &(Instant, bool)| is_granted && at > start;
        eventually(&format!("a {kind:?} lock is granted"), || {
            look(&self.0).tries.get(&kind).is_some_and(|tries| tries.iter().any(is_new))
        });
    }

    pub fn await_grants(&self) {
        [Kind::Short, Kind::Long].into_iter().for_each(|kind| self.await_grant(kind));
    }

    /// Waits for a refusal that has this text.
    pub fn await_error(&self, text: &str) {
        look(&self.0).errors.clear();
        eventually(&format!("a refusal says {text:?}"), || look(&self.0).errors.iter().any(|it| it.contains(text)));
    }

    /// When a lock of this kind was last refused by every node, in seconds after `start`; 0 if it never was. A slow
    /// machine makes grants late, but not refusals.
    pub fn refused_until(&self, kind: Kind, start: Instant) -> f64 {
        self.await_grant(kind);
        let tries = look(&self.0).tries[&kind].clone();
        let is_covered =
            |at: Instant| tries.iter().any(|&(other, is_granted)| is_granted && other <= at && at < other + PAUSE * 5);
        let refusals = tries.iter().filter(|&&(at, is_granted)| !is_granted && at > start && !is_covered(at));
        refusals.map(|&(at, _)| (at - start).as_secs_f64()).fold(0.0, f64::max)
    }

    /// Grants of both kinds are back within so many seconds of `start`, no lock has had two owners, and no job has lost its own.
    #[track_caller]
    pub fn assert_back_within(&self, start: Instant, short: f64, long: f64) {
        let found = [Kind::Short, Kind::Long].map(|kind| self.refused_until(kind, start));
        println!("{}: short {:.1} s, long {:.1} s", thread::current().name().unwrap(), found[0], found[1]);
        assert!(found[0] <= short && found[1] <= long, "refused until {found:?}, and not {:?}", [short, long]);
        self.assert_sound();
    }

    /// Waits until the short job has renewed once more.
    #[track_caller]
    pub fn assert_sound(&self) {
        let (key, start) = (format!("{TAG}job-{}", SHORT.as_secs()), Instant::now());
        eventually("the job renews", || {
            look(&self.0).jobs.get(&key).is_none_or(|until| *until > start + SHORT * 2 / 3)
        });
        let faults = look(&self.0).faults.clone();
        assert_eq!(faults, [""; 0]);
    }
}

/// A node that refuses as a replica, or not at all, counts for nothing.
fn try_locks(board: &Mutex<Board>, port: u16, kind: Kind, last: &mut Option<Claim>) {
    let (ttl, asked) = (if kind == Kind::Short { SHORT } else { 2 * SHORT }, Instant::now());
    let key = format!("{TAG}free-{}", fastrand::u64(..));
    let reply = ask(port, &format!("LOCK.ACQUIRE {key} {} OWNER probe", ttl.as_millis()));
    let mut notes = look(board);
    let is_elsewhere = |text: &str| ["READONLY", "MOVED", "LOADING"].iter().any(|code| text.starts_with(code));
    if let Some(Reply::Error(text)) = &reply {
        notes.errors.push(text.clone());
    }
    if reply.is_some() && !matches!(&reply, Some(Reply::Error(text)) if is_elsewhere(text)) {
        notes.tries.entry(kind).or_default().push((asked, is_granted(&reply)));
    }
    if !is_granted(&reply) {
        return notes.last_claims.extend(last.take());
    }
    // The latest grant stays held, since it is the one that a fault would lose.
    let earlier = last.replace(Claim { key, until: asked + ttl });
    let jobs = notes.jobs.iter().map(|(key, until)| (key.clone(), *until));
    let held: Vec<_> = jobs.chain(notes.last_claims.iter().map(|claim| (claim.key.clone(), claim.until))).collect();
    drop(notes);
    earlier.map(|claim| ask(port, &format!("LOCK.RELEASE {} probe", claim.key)));
    for (key, until) in held.into_iter().filter(|&(_, until)| kind == Kind::Short && asked < until) {
        if is_granted(&ask(port, &format!("LOCK.ACQUIRE {key} 1 OWNER rival"))) && Instant::now() < until {
            look(board).faults.push(format!("{port} gave {key} a second owner"));
        }
    }
}

fn renew(board: &Mutex<Board>, key: &str, ttl: Duration, due: &mut Instant) {
    let notes = look(board);
    let (ports, Some(until)) = (notes.ports.clone(), notes.jobs.get(key).copied()) else { return };
    drop(notes);
    let mut replies = Vec::new();
    for port in ports.into_iter().filter(|_| Instant::now() >= *due) {
        let asked = Instant::now();
        let reply = ask(port, &format!("LOCK.RENEW {key} job {} UPTO", ttl.as_millis()));
        if let Some(Reply::Int(ms @ 1..)) = reply {
            let time = Duration::from_millis(ms as u64);
            look(board).jobs.insert(key.into(), until.max(asked + time));
            return *due = asked + time / 3;
        }
        replies.push(reply);
    }
    if until < Instant::now() || replies.contains(&Some(Reply::Int(0))) {
        let mut notes = look(board);
        notes.jobs.remove(key);
        notes.faults.push(format!("the job lost {key}: {replies:?}"));
    }
}
