//! A server whose instructions are counted.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;

use testkit::{Client, Server, ServerBuilder};

use crate::lab::{Lab, Side};
use crate::lua;
use crate::stats::median_of_each;

/// `CONFIG GET dir` is the one command here that calls `getcwd`, so it cuts the count at an exact place in the
/// stream of commands, even in a server without symbols.
const WRAPPER: &str = "valgrind --tool=callgrind --vgdb=no --dump-before=getcwd --callgrind-out-file=callgrind";

pub struct Callgrind {
    pub server: Server,
    control: RefCell<Client>,
    keep: Option<PathBuf>,
}

impl Callgrind {
    pub fn start(lab: &Lab, side: Side) -> Self {
        Self::of(lab, Self::builder(lab, side).start())
    }

    pub fn builder(lab: &Lab, side: Side) -> ServerBuilder {
        lab.builder(side).wrapper(WRAPPER)
    }

    /// For a server that was started from [`Self::builder`].
    pub fn of(lab: &Lab, server: Server) -> Self {
        lua::load(&server);
        let mut control = server.client();
        // The server's periodic work would make a count depend on how long it took.
        control.ok("DEBUG PAUSE-CRON 1");
        Self { server, control: control.into(), keep: lab.keep.as_ref().map(|dir| dir.join(file_name(&lab.name))) }
    }

    /// The server's instructions while `work` runs. `name` names the file that is kept.
    pub async fn count(&self, name: &str, work: impl Future<Output = ()>) -> f64 {
        self.dump();
        work.await;
        let profile = self.dump();
        if let Some(dir) = &self.keep {
            let file = dir.join(format!("{}.callgrind", file_name(name)));
            // callgrind_annotate takes a call that began before the count for its caller's own cost.
            let profile = profile.replace("\ncalls=0 ", "\ncalls=1 ");
            let written = fs::create_dir_all(dir).and_then(|()| fs::write(&file, profile));
            written.unwrap_or_else(|error| panic!("cannot write {file:?}: {error}"));
        }
        let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok());
        total.expect("callgrind's file has a total")
    }

    /// The profile since the last dump.
    fn dump(&self) -> String {
        self.control.borrow_mut().call("CONFIG GET dir");
        let files = (1..).map(|part| self.server.dir().join(format!("callgrind.{part}")));
        let newest = files.take_while(|file| file.exists()).last().expect("callgrind has dumped");
        let profile = fs::read_to_string(&newest).expect("callgrind's file is text");
        // Emptied, it cannot be mistaken for the next one.
        fs::write(newest, "").expect("the server's folder is ours");
        profile
    }
}

impl Drop for Callgrind {
    /// With its periodic work paused, the server would not notice a request to exit.
    fn drop(&mut self) {
        self.server.kill();
    }
}

/// The medians of a table's cells over several runs, each on servers of its own: a server seeds its hash tables at
/// random, which moves a count by a percent or so.
pub async fn medians(lab: &Lab, mut run: impl AsyncFnMut() -> Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let mut runs = Vec::new();
    for _ in 0..lab.size(5, 1) {
        runs.push(run().await);
    }
    let row = |at: usize| runs.iter().map(|rows| rows[at].clone()).collect::<Vec<_>>();
    (0..runs[0].len()).map(|at| median_of_each(&row(at))).collect()
}

fn file_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connection::Connection;
    use crate::step::Step;

    #[test]
    fn a_count_covers_its_own_work_and_no_other() {
        let lab = Lab::new(testkit::server_binary(), true, None).unwrap();
        let callgrind = Callgrind::start(&lab, Side::Rival);
        let counts = crate::lab::block_on(async {
            let (mut connection, mut counts) = (Connection::open(&callgrind.server).await, Vec::new());
            for count in [4000, 1000] {
                let pings = (0..count).map(|_| Step::text("PING", "PONG"));
                counts.push(callgrind.count("pings", connection.pipeline(pings)).await);
            }
            counts
        });
        assert!((3.5..4.5).contains(&(counts[0] / counts[1])), "{counts:?}");
    }
}
