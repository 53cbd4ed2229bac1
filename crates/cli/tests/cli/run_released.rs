//! `run` and its steps, on the first release's module.

use testkit::{Server, wait_until};

use crate::support::{BINARY, await_renewals, await_waiters, call, hold, run_script};

#[test]
#[ignore = "needs a released module, which make test-matrix builds"]
fn the_released_module_serves_every_released_option() {
    let module = testkit::released_module("0.1.0");
    let server = Server::builder().without_module().config(format!("loadmodule {module:?}")).start();
    let (url, mut client) = (server.url(), server.client());
    assert_eq!(client.call("LOCK.ACQUIRE k 1000 WHY").code(), "ERR");

    let holder = hold(&url, "a b --ttl 3s --max-hold 1h");
    await_renewals(&mut client, "a", 1);
    call(&url, "run a -- true").fails(75, "a is held by");
    let nested = run_script(&url, "outer", &format!("{BINARY} run a --wait forever -- echo ran"));
    await_waiters(&mut client, "a", 1);
    holder.finish().exits(0);
    assert_eq!(nested.finish().exits(0), "ran\n");

    let owner = call(&url, "acquire k --limit 2").exits(0).to_owned();
    call(&url, &format!("renew k {owner}")).exits(0);
    call(&url, &format!("release k {owner}")).exits(0);
    call(&url, "run k --limit 2 --seats -- true").fails(65, "SEATS");
    call(&url, "run once --min-hold 10m --free-on-failure -- false").exits(1);
    call(&url, "run once -- true").fails(75, "once stays taken");

    client.ok("CONFIG SET lock.failover-grace 1500");
    client.ok(format!("REPLICAOF 127.0.0.1 {}", server.port()));
    client.ok("REPLICAOF NO ONE");
    wait_until("a grace has begun", || client.info_number("lock_grace_ms_left") > 0);
    assert_eq!(call(&url, "run nightly --busy-exit 0 -- echo ran").exits(0), "ran\n");
}
