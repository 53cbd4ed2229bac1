//! What must hold, whatever was sent.

use testkit::{Client, Reply, Server, wait_until};

use crate::support::{wait_for_info, while_in_step};

/// A script that runs `body` for each `key` of each `db`, and gives what that has added to `found`.
/// `SCAN`, unlike `KEYS`, also collects the keys that have expired.
pub fn for_each_key(body: &str) -> String {
    format!(
        "local found = {{}}
         for db = 0, 1 do
             redis.call('SELECT', db)
             for _, key in ipairs(redis.call('SCAN', 0, 'COUNT', 1000)[2]) do
                 local is_lock, ttl = redis.call('TYPE', key).ok == 'leaselock', redis.call('PTTL', key)
                 local is_brief = ttl ~= -1 and ttl < 600000
                 {body}
             end
         end
         return found"
    )
}

#[track_caller]
fn read_keys(client: &mut Client, body: &str) -> Vec<Reply> {
    client.call_args(&["EVAL_RO", &for_each_key(body), "0"]).items().to_vec()
}

#[track_caller]
pub fn assert_every_lock_has_a_ttl(client: &mut Client) {
    let bare = read_keys(client, "if is_lock and ttl == -1 then table.insert(found, {db, key}) end");
    assert!(bare.is_empty(), "locks without a TTL: {bare:?}");
}

/// The digest, and each key that is not about to expire, with its exact expiry and its own digest.
fn contents(client: &mut Client) -> (Reply, Vec<String>) {
    let keys =
        read_keys(client, "if not is_brief then table.insert(found, {db, key, redis.call('PEXPIRETIME', key)}) end");
    let describe = |key: &Reply| {
        let [db, name, _] = key.items() else { panic!("{key:?}") };
        let replies = client.pipeline([format!("SELECT {}", db.int()), format!("DEBUG DIGEST-VALUE {}", name.text())]);
        format!("{key:?} {:?}", replies[1])
    };
    let mut keys: Vec<_> = keys.iter().map(describe).collect();
    keys.sort();
    (client.call("DEBUG DIGEST"), keys)
}

/// Clients may be waiting and leases running out.
pub fn assert_replica_is_equal(primary: &Server, replica: &Server) {
    let (mut ours, mut theirs) = (primary.client(), replica.client());
    while_in_step(replica, primary, || {
        assert_every_lock_has_a_ttl(&mut ours);
        assert_every_lock_has_a_ttl(&mut theirs);
        assert_eq!(contents(&mut theirs), contents(&mut ours), "the replica (left) differs from the primary");
    });
}

/// For when every client has gone. Gives the number of keys that it compared.
pub fn assert_restart_changes_nothing(primary: &mut Server) -> usize {
    for field in [
        "lock_inboxes",
        "lock_inbox_pending",
        "lock_inbox_unread",
        "lock_waiters",
        "lock_awaits",
        "lock_keepalives",
        "aof_rewrite_scheduled",
        "aof_rewrite_in_progress",
    ] {
        wait_for_info(primary, field, "0");
    }
    let mut client = primary.client();
    // A short hold beside a long one does not show in the key's TTL.
    client.let_pass(40);
    // A write makes each lock drop its lapsed holds and end the keep-alives whose connections have gone, as the
    // restart would.
    let rest = for_each_key(
        "if is_lock then redis.call('LOCK.RELEASE', key, 'nobody') ttl = redis.call('PTTL', key) end
         if ttl ~= -1 and ttl < 600000 then table.insert(found, key) end",
    );
    wait_until("the short leases have ended", || client.eval(&rest).items().is_empty());
    let before = contents(&mut client);
    primary.restart();
    assert_eq!(contents(&mut primary.client()), before, "the restarted server (left) differs from the primary");
    assert!(!primary.log().contains("as the journal has them"), "the journal and the AOF differ");
    before.1.len()
}
