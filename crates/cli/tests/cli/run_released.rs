//! The command line beside a server that has not been upgraded yet.

use testkit::Server;

use crate::support::call;

#[test]
#[ignore = "needs a released module, which make test-matrix builds"]
fn an_older_module_can_be_inspected_but_a_run_asks_for_the_upgrade() {
    for version in ["0.1.0", "0.2.0"] {
        let module = testkit::released_module(version);
        let server = Server::builder().without_module().config(format!("loadmodule {module:?}")).start();
        let (url, mut client) = (server.url(), server.client());
        call(&url, "run k --wait forever -- true").fails(69, "older than this client, which needs 0.3.0");
        assert_eq!(client.call("EXISTS k").int(), 0);

        client.call("LOCK.ACQUIRE k 60000 OWNER somebody");
        assert!(call(&url, "info k").exits(0).contains("somebody"));
        assert!(call(&url, "list").exits(0).contains("somebody"));
        call(&url, "break k").exits(0);
        assert_eq!(client.call("EXISTS k").int(), 0);
    }
}
