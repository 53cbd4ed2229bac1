//! `top`.

use serde_json::{Value, json};
use testkit::{Client, Server};

use crate::support::{BINARY, Screen, call, cells};

fn contend(client: &mut Client, key: &str, refusals: usize) {
    client.call(format!("LOCK.ACQUIRE {key} 600000 OWNER first META host-{key:.20}")).grant();
    (0..refusals).for_each(|_| drop(client.call(format!("LOCK.ACQUIRE {key} 600000"))));
}

#[test]
fn piped_it_prints_once_with_the_longest_queue_first() {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(call(&server.url(), "top --json").exits(0), "[]\n");
    for (key, refusals) in [("quiet", 0), ("mild", 2), ("past", 9), ("stuck", 0)] {
        contend(&mut client, key, refusals);
    }
    client.call("LOCK.RELEASE past first");
    let _waiter = server.blocked("LOCK.ACQUIRE stuck 1000 OWNER second WAIT 600000");

    let rows = cells(call(&server.url(), "top").exits(0));
    let column = |name: &str| {
        let index = rows[0].iter().position(|title| title == name).unwrap();
        rows[1..].iter().map(|row| row[index].as_str()).collect::<Vec<_>>()
    };
    assert_eq!(column("KEY"), ["stuck", "past", "mild"]);
    assert_eq!([column("REFUSALS"), column("WAITS")], [["0", "9", "2"], ["1", "0", "0"]]);
    assert_eq!([column("HOLDS"), column("WAITERS")], [["1", "0", "1"], ["1", "0", "0"]]);
    assert_eq!(column("HOLDER"), ["host-stuck", "-", "host-mild"]);
    assert!(column("FROM")[0].starts_with("default@127.0.0.1:") && column("LONGEST")[0].ends_with('s'));

    let locks = call(&server.url(), "top --count 1 --json").json(0);
    let [lock] = &locks.as_array().unwrap()[..] else { panic!("{locks}") };
    assert_eq!(
        json!([lock["key"], lock["db"], lock["waits"], lock["queue"][0]["owner"]]),
        json!(["stuck", 0, 1, "second"])
    );
}

#[test]
fn no_lock_is_taken_for_another_of_the_same_name() {
    let server = Server::with("user ann on >word ~* +lock.top +lock.info");
    let (mut client, long) = (server.client(), "k".repeat(1024));
    contend(&mut client, &long, 0);
    contend(&mut client, &format!("{long}er"), 1);
    contend(&mut client, "job", 2);
    client.call("LOCK.RELEASE job first");
    client.ok("SELECT 3");
    contend(&mut client, "job", 3);
    let seen = |url: &str| -> Value {
        let locks = call(url, "top --json").json(0);
        locks.as_array().unwrap().iter().map(|lock| json!([lock["db"], lock["refusals"], lock["holds"]])).collect()
    };
    assert_eq!(seen(&format!("{}/3", server.url())), json!([[3, 3, 1], [0, 2, 0], [0, 1, null]]));
    assert_eq!(seen(&server.url().replace("//", "//ann:word@")), json!([[3, 3, null], [0, 2, 0], [0, 1, null]]));
}

#[test]
fn on_a_terminal_what_is_hot_now_comes_first_and_an_outage_is_shown() {
    let mut server = Server::start();
    let mut client = server.client();
    contend(&mut client, "formerly", 500);
    let mut screen = Screen::start(&server.url(), BINARY, &["top", "--count", "1", "--interval", "20ms"]);
    screen.expect(" 1 contended lock");
    screen.expect("host-formerly");
    contend(&mut client, "lately", 2);
    screen.expect("host-lately");
    screen.expect("host-formerly");
    server.kill();
    screen.expect("cannot reach");
    server.restart();
    screen.expect(" 0 contended locks");
}

#[test]
fn it_fits_80_columns_and_q_or_ctrl_c_leaves_the_terminal_as_it_was() {
    let (server, key) = (Server::start(), "k".repeat(33));
    contend(&mut server.client(), &key, 1);
    let _waiter = server.blocked(format!("LOCK.ACQUIRE {key} 1000 WAIT 600000"));
    let mut screen = Screen::shell(&server.url());
    screen.resize(80);
    for (words, quit, status) in [("top", "q", 0), ("list --watch", "q", 0), ("top", "\x03", 130)] {
        // The inner shell, unlike an interactive one, does not mend the terminal's modes.
        screen.press(&format!("sh -c 'trap : INT; $CLI {words}; echo status=$?; stty -a'\n"));
        screen.expect("KEY ");
        let table = format!("KEY {}", screen.expect("\x1b[H")).replace('\r', "");
        assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
        let rows = cells(&table);
        let waiters = rows[0].iter().position(|title| title == "WAITERS").unwrap();
        assert_eq!([&rows[1][0], &rows[1][waiters]], [&key, "1"]);
        assert!(rows[1].last().unwrap().starts_with("host-kkk"), "{table}");
        screen.press(quit);
        screen.expect(&format!("status={status}"));
        let modes = screen.expect("prompt> ");
        assert!(modes.contains(" icanon") && modes.contains(" echo "), "{modes}");
    }
}
