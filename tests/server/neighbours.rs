//! Other modules in the same server: their commands under `LOCK.EXEC`, and their listeners writing in our midst.

use tempfile::TempDir;
use testkit::{Reply, Server, compile};

use crate::support::{Locks, NOBODY, assert_has, assert_mirrors, needs_redis};

struct Pair {
    primary: Server,
    replica: Server,
    _library: TempDir,
}

fn with_neighbour(config: &str) -> Pair {
    let dir = TempDir::new().unwrap();
    let config = format!("loadmodule {:?}\n{config}", compile("tests/server/support/neighbour.c", dir.path()));
    let primary = Server::with(&config);
    Pair { replica: primary.replica(&config), primary, _library: dir }
}

#[test]
fn a_listener_may_write_any_other_key_of_a_request() {
    let Pair { primary, replica, .. } = &with_neighbour("");
    for event in ["new", "lock.acquire"] {
        for write in ["DEL", "UNLINK", "SET", "PEXPIRE", "LOCK.RELEASE"] {
            for (fresh, held) in [("a", "b"), ("b", "a")] {
                let argument = if matches!(write, "DEL" | "UNLINK") { "" } else { "900000" };
                primary.ok("FLUSHALL");
                primary.call(format!("LOCK.ACQUIRE {held} 600000 OWNER first SHARED")).grant();
                primary.call(format!("NEIGHBOUR.ON {event} {fresh} {write} {held} {argument}"));
                primary.call("LOCK.MACQUIRE 2 a b 600000 OWNER second SHARED").grant();
                assert_eq!(primary.holders(fresh), ["second"]);
                if write == "SET" {
                    assert_eq!(primary.call(format!("GET {held}")), "900000");
                } else {
                    assert_ne!(primary.expiry(held), -1, "{event} {write}");
                }
                assert_mirrors(replica, primary);
            }
        }
    }
}

#[test]
fn a_listener_may_delete_a_lock_that_is_being_handed_over() {
    let Pair { primary, replica, .. } = &with_neighbour("");
    primary.hold("k", "a");
    let mut waiters = [primary.wait("k", "b"), primary.wait("k", "c")];
    primary.call("NEIGHBOUR.ON lock.release k DEL k");
    assert_eq!(primary.call("LOCK.RELEASE k a"), 1);
    waiters.iter_mut().for_each(|waiter| drop(waiter.read().grant()));
    assert_eq!(primary.holders("k"), ["c"]);
    assert_mirrors(replica, primary);
}

#[test]
fn exec_gives_one_reply_whatever_another_modules_command_does() {
    let Pair { primary, replica, .. } = &with_neighbour("");
    primary.hold("k", "a");
    for mut client in [primary.client(), primary.resp3_client()] {
        // Beyond what Lua's numbers hold.
        assert_eq!(client.call("LOCK.EXEC k a NEIGHBOUR.BIG"), 9_007_199_254_740_993);
        assert_eq!(client.call("LOCK.EXEC k a NEIGHBOUR.TWICE"), 9_007_199_254_740_993);
        assert_has(client.call("LOCK.EXEC k a RELEASE NEIGHBOUR.SILENT").error(), "gave no reply");
        // Redis refuses the block with an error; Valkey leaves the reply to the command.
        let reply = client.call("LOCK.EXEC k a neighbour.block");
        assert!(matches!(reply, Reply::Error(_) | Reply::Int(0)), "{reply:?}");
        assert_eq!(client.transaction(&["LOCK.EXEC k a NEIGHBOUR.BLOCK", "PING"])[1], "PONG");
        assert_eq!(client.call("PING"), "PONG");
    }
    assert_eq!(primary.call("LOCK.EXEC k a RELEASE NEIGHBOUR.INCR n"), 1);
    assert_eq!(primary.holders("k"), NOBODY);
    assert_mirrors(replica, primary);
    assert_has(primary.call("LOCK._RUN").error(), "for LOCK.EXEC only");
}

#[test]
fn another_modules_command_needs_its_own_permissions_and_no_others() {
    let Pair { primary, .. } = &with_neighbour("");
    primary.hold("k", "a");
    primary.ok("ACL SETUSER app on >secret ~k ~mine +lock.exec +neighbour.incr");
    let mut client = primary.client();
    client.ok("AUTH app secret");
    assert_eq!(client.call("LOCK.EXEC k a NEIGHBOUR.INCR mine"), 1);
    for command in ["NEIGHBOUR.INCR theirs", "NEIGHBOUR.BIG"] {
        assert_eq!(client.call(format!("LOCK.EXEC k a {command}")).code(), "NOPERM", "{command}");
    }
}

#[test]
fn without_eval_only_other_modules_commands_are_refused() {
    let Pair { primary, .. } = &with_neighbour("rename-command EVAL \"\"");
    primary.hold("k", "a");
    assert_has(primary.call("LOCK.EXEC k a NEIGHBOUR.BLOCK").error(), "needs EVAL");
    assert_eq!(primary.call("LOCK.EXEC k a INCR n"), 1);
}

#[test]
fn the_types_of_redis_8_work_under_exec() {
    if !needs_redis(8, 0) {
        return;
    }
    let primary = Server::start();
    let replica = primary.replica("");
    primary.hold("k", "a");
    for command in ["VADD v VALUES 2 1 0 e", "VADD v VALUES 2 0 1 f CAS", "HSETEX h EX 600 FIELDS 1 f x"] {
        assert_eq!(primary.call(format!("LOCK.EXEC k a {command}")), 1, "{command}");
    }
    assert_eq!(primary.call("LOCK.EXEC k a VSIM v VALUES 2 1 0").items(), ["e", "f"]);
    replica.wait_for_sync(&primary);
    assert_eq!(replica.call("VCARD v"), 2);
}
