//! A cut stops replication to the servers on its far side, and to no others.

use testkit::network::{Cut, Network, PROXY, Stops};
use testkit::{Server, wait_until};

fn replica_through_proxy(primary: &Server, network: &mut Network) -> Server {
    let replica = Server::start();
    network.connect(&replica);
    replica.client().ok(format!("REPLICAOF {PROXY} {}", primary.port()));
    replica.wait_for_sync(primary);
    replica
}

#[test]
fn a_cut_in_one_direction_holds_up_the_stream_or_only_its_acknowledgements() {
    let (primary, mut network) = (Server::start(), Network::default());
    network.connect(&primary);
    let (replica, mut writer) = (replica_through_proxy(&primary, &mut network), primary.client());
    for (key, stops, arrives) in [("a", Stops::Inbound, 1), ("b", Stops::Outbound, 0)] {
        network.cut(Cut::off(&[primary.port()], stops));
        writer.ok(format!("SET {key} 1"));
        assert_eq!(writer.call("WAIT 1 200"), 0);
        wait_until("it has what gets through", || replica.call(format!("EXISTS {key}")) == arrives);
    }
    network.cut(Cut::off(&[primary.port()], Stops::Witnesses));
    assert_eq!(writer.call("WAIT 1 600000"), 1);
}

#[test]
fn what_a_cut_holds_up_arrives_late_or_is_lost() {
    let (primary, mut network) = (Server::with("repl-diskless-sync no"), Network::default());
    network.connect(&primary);
    let [near, far] = [(); 2].map(|()| replica_through_proxy(&primary, &mut network));
    let resyncs = || primary.client().info_number("sync_partial_ok");

    for (key, end, resyncs_after) in [("late", Network::cut as fn(&Network, Cut), 0), ("lost", Network::reset, 1)] {
        network.cut(Cut::off(&[far.port()], Stops::All));
        let mut writer = primary.client();
        writer.ok(format!("SET {key} 1"));
        wait_until("the near replica has it", || near.call(format!("EXISTS {key}")) == 1);
        assert_eq!(writer.call("WAIT 2 200"), 1);
        assert_eq!(far.call(format!("EXISTS {key}")), 0);
        end(&network, Cut::default());
        wait_until("the far replica has it", || far.call(format!("EXISTS {key}")) == 1);
        assert_eq!(resyncs(), resyncs_after);
    }
}
