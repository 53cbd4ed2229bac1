//! One lock of each kind, to carry through a restart, a replica or a move. The keys share a cluster slot.

use testkit::{Reply, Server};

use super::{Locks, NOBODY, assert_in};

pub struct EveryKind {
    pub top_fence: i64,
}

impl EveryKind {
    pub fn take(server: &Server) -> Self {
        let mut client = server.client();
        let mut run = |line: &str| {
            let reply = client.call(line);
            assert!(!matches!(reply, Reply::Nil | Reply::Int(0) | Reply::Error(_)), "{line} gave {reply:?}");
            reply
        };
        run("LOCK.ACQUIRE {e}mutex 500000 OWNER a");
        run("LOCK.RENEW {e}mutex a 600000");
        for reader in 0..40 {
            run(&format!("LOCK.ACQUIRE {{e}}shared 600000 OWNER r{reader} SHARED"));
        }
        run("LOCK.RELEASE {e}shared r7");
        run("LOCK.ACQUIRE {e}permits 600000 OWNER a LIMIT 2 META host-a");
        run("LOCK.ACQUIRE {e}permits 700000 OWNER b LIMIT 3");
        for entry in ["outer", "inner", "gone"] {
            run(&format!("LOCK.ACQUIRE {{e}}entries 600000 OWNER a ENTRY {entry}"));
        }
        run("LOCK.RELEASE {e}entries a ENTRY gone");
        run("LOCK.MACQUIRE 2 {e}left {e}right 600000 OWNER a");
        run("LOCK.ACQUIRE {e}cron 500000 OWNER a MINHOLD 600000");
        run("LOCK.RELEASE {e}cron a");
        server.call("LOCK.ACQUIRE {e}capped 600000 OWNER a MAXHOLD 700000").grant();
        server.hold("{e}draining", "a");
        assert_eq!(server.call("LOCK.BREAK {e}draining ALL DRAIN REASON deploy"), 1);
        server.hold("{e}broken", "a");
        assert_eq!(server.call("LOCK.BREAK {e}broken ALL"), 1);
        server.call("LOCK.ACQUIRE {e}tightened 600000 OWNER a SHARED").grant();
        Self { top_fence: server.call("LOCK.CONVERT {e}tightened a EXCLUSIVE").int() }
    }

    /// Uses each lock, on a primary, in a way that shows that none of its terms was lost.
    pub fn assert_works_on(&self, server: &Server) {
        assert_in(server.stat("last_fence"), self.top_fence..);
        assert_in(server.call("LOCK.CHECK {e}mutex a").int(), 1..=600_000);
        assert_eq!(server.call("LOCK.ACQUIRE {e}mutex 1000"), Reply::Nil);
        assert_eq!(server.holders("{e}shared").len(), 39);
        server.call("LOCK.ACQUIRE {e}shared 600000 SHARED").grant();
        assert_eq!(server.holder("{e}permits", "meta"), "host-a");
        assert_eq!(server.call("LOCK.ACQUIRE {e}permits 1000 LIMIT 3"), Reply::Nil);
        assert_eq!(server.call("LOCK.RELEASE {e}entries a ENTRY gone"), 0);
        assert_eq!(server.call("LOCK.RELEASE {e}entries a ENTRY inner"), 1);
        assert_eq!(server.holders("{e}entries"), ["a"]);
        assert_eq!(server.call("LOCK.RELEASE {e}entries a ENTRY outer"), 1);
        assert_eq!(server.holders("{e}entries"), NOBODY);
        assert_eq!(server.call("LOCK.MRELEASE 2 {e}left {e}right a"), 2);
        assert_eq!(server.holder("{e}cron", "state"), "minhold");
        assert_eq!(server.call("LOCK.RENEW {e}capped a 700001"), 0);
        assert_eq!(server.holder("{e}draining", "state"), "draining");
        assert_eq!(server.holder("{e}tightened", "fence"), self.top_fence);
        assert_in(server.hold("{e}broken", "b"), self.top_fence + 1..);
    }
}
