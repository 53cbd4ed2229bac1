//! Ways to reach a server, and to fail to.

use std::process::Command;

use tempfile::TempDir;
use testkit::{Cluster, Port, Server, wait_until};

use crate::support::{SOUND, call, hold};

const COMMANDS: [&str; 6] = ["run job -- echo ran", "list", "info job", "break job", "log", "doctor"];

#[track_caller]
fn assert_serves(url: &str, options: &str) {
    let holder = hold(url, &format!("job {options}"));
    assert_eq!(call(url, &format!("{options} list --json")).json(0)[0]["key"], "job");
    holder.finish().exits(0);
}

#[test]
fn the_option_beats_the_environment_and_goes_anywhere() {
    let (server, unused) = (Server::start(), Port::reserve());
    let elsewhere = format!("redis://127.0.0.1:{}", unused.number);
    assert_serves(&elsewhere, &format!("--url {}", server.url()));
    assert_serves(&format!("127.0.0.1:{}", server.port()), "");
}

#[test]
fn a_database_can_be_named() {
    let server = Server::start();
    let _holder = hold(&format!("{}/5", server.url()), "job");
    let mut client = server.client();
    assert_eq!(client.call("EXISTS job"), 0);
    client.ok("SELECT 5");
    assert_eq!(client.call("EXISTS job"), 1);
}

#[test]
fn a_unix_socket() {
    let server = Server::with("unixsocket s.sock\nuser ann on >word +@all ~*");
    let url = format!("unix://{}/s.sock", server.dir().display());
    assert_serves(&url, "");
    assert_serves(&format!("{url}?user=ann&pass=word&db=1"), "");
    call(&format!("{url}?user=ann&pass=wrong"), "list").exits(77);
}

/// An authority `ca`, and a certificate `own` for 127.0.0.1 that both sides use.
fn certificates() -> TempDir {
    let dir = TempDir::new().unwrap();
    let new_key = "req -newkey rsa:2048 -nodes";
    std::fs::write(dir.path().join("extensions"), "subjectAltName=IP:127.0.0.1").unwrap();
    for words in [
        format!("{new_key} -x509 -subj /CN=ca -keyout ca.key -out ca.pem"),
        format!("{new_key} -subj /CN=own -keyout own.key -out own.csr"),
        "x509 -req -sha256 -in own.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile extensions -out own.pem".into(),
    ] {
        let output = Command::new("openssl").args(words.split(' ')).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    dir
}

#[test]
fn tls_with_certificates_on_both_sides() {
    let (certificates, port) = (certificates(), Port::reserve());
    let (dir, port) = (certificates.path().display(), port.number);
    let server = Server::with(&format!(
        "tls-port {port}\ntls-ca-cert-file {dir}/ca.pem\ntls-cert-file {dir}/own.pem\ntls-key-file {dir}/own.key"
    ));
    let (url, trust) = (format!("rediss://127.0.0.1:{port}"), format!("--tls-ca {dir}/ca.pem"));
    let identity = format!("--tls-cert {dir}/own.pem --tls-key {dir}/own.key");
    assert_serves(&url, &format!("{trust} {identity}"));
    call(&url, &format!("list {identity}")).fails(69, "UnknownIssuer");
    call(&url, &format!("list {trust}")).exits(69);
    call(&url, &format!("list --tls-cert {dir}/own.pem --tls-key {dir}/own.csr")).fails(64, "bad TLS file");
    call(&server.url(), &format!("list {trust}")).fails(64, "need a rediss:// URL");
    server.client().ok("CONFIG SET tls-auth-clients no");
    assert_serves(&url, &trust);
}

#[test]
fn nodes_that_have_only_a_tls_port_are_not_left_out() {
    let (certificates, port) = (certificates(), Port::reserve());
    let (dir, port) = (certificates.path().display(), port.number);
    let cluster = Cluster::start(
        1,
        false,
        &format!(
            "{SOUND}\nunixsocket s.sock\ntls-cluster yes\ntls-port {port}
         tls-ca-cert-file {dir}/ca.pem\ntls-cert-file {dir}/own.pem\ntls-key-file {dir}/own.key"
        ),
    );
    let (url, mut client) = (format!("unix://{}/s.sock", cluster.nodes[0].dir().display()), cluster.nodes[0].client());
    client.call("LOCK.ACQUIRE job 600000").grant();
    client.ok("CONFIG SET port 0");
    // Some servers work out the ports that they announce only when one of these is set.
    client.ok("CONFIG SET cluster-announce-tls-port 1");
    client.ok("CONFIG SET cluster-announce-tls-port 0");
    let plain = cluster.nodes[0].port().to_string();
    wait_until("it has no other port", || {
        !format!("{:?}", client.call("CLUSTER SHARDS")).contains(&format!("({plain})"))
    });
    call(&url, "list --timeout 1s").fails(69, &format!(":{port}"));
    assert!(call(&url, "doctor --strict --timeout 1s").exits(2).contains(&format!(":{port}")));
}

#[test]
fn an_acl_user_needs_only_the_lock_commands() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("ACL SETUSER ann on >p@ss/word ~job* +lock.acquire +lock.renew +lock.release +lock.check");
    client.call("LOCK.ACQUIRE job:taken 600000").grant();
    client.call("LOCK.ACQUIRE hidden 600000").grant();
    let url = format!("redis://ann:p%40ss%2Fword@127.0.0.1:{}", server.port());
    call(&url, "run job -- true").exits(0);
    call(&url, "run job:taken -- true").fails(75, "job:taken");
    call(&url, "run other -- true").fails(77, "NOPERM");
    call(&url, "break job:taken --all").fails(77, "NOPERM");
    client.ok("ACL SETUSER ann +scan");
    call(&url, "list").fails(77, "NOPERM");
    client.ok("ACL SETUSER ann +lock.info");
    assert_eq!(call(&url, "list --json").json(0).as_array().unwrap().len(), 1);
    client.ok("CONFIG SET requirepass word");
    call(&server.url(), "list").fails(77, "wants a password");
}

#[test]
fn passwords_are_never_printed() {
    // Without AUTH, a server quotes the arguments of the command that it does not know.
    let (server, echoing) = (Server::with("user ann on >other"), Server::with("rename-command AUTH \"\""));
    let reserved = Port::reserve();
    let (port, unused) = (server.port(), reserved.number);
    let cases = [
        (format!("redis://ann:hunter2@127.0.0.1:{port}"), 77),
        (format!("redis://ann:hunter2@127.0.0.1:{}", echoing.port()), 77),
        (format!("redis://:hunter2@127.0.0.1:{unused}"), 69),
        (format!("redis+sentinel://:hunter2@127.0.0.1:{unused}/s?sentinel_pass=hunter2"), 69),
        (format!("unix://{}/absent?pass=hunter2", server.dir().display()), 69),
        (format!("redis://:hunter2@127.0.0.1:{unused}/db"), 64),
        (format!("redis://:hunter2/x@127.0.0.1:{unused}"), 64),
        (format!("redis://:x#hunter2@127.0.0.1:{unused}"), 64),
        (format!("redis://127.0.0.1:{unused}?password=hunter2"), 64),
        (format!("http://:hunter2@127.0.0.1:{unused}"), 64),
    ];
    for (url, status) in cases {
        let misplaced = [format!("{url} list"), format!("info a {url}"), format!("list --timeout {url}")];
        let runs = COMMANDS.map(|words| (words, status)).into_iter().chain([("--help", 0), ("run --help", 0)]);
        for (words, status) in runs.chain(misplaced.iter().map(|words| (words.as_str(), 64))) {
            let finished = call(&url, &words.replace("run job", "run job --timeout 2s"));
            finished.exits(status);
            assert!(!format!("{finished:?}").contains("hunter2"), "{url} {words}: {finished:?}");
        }
    }
}

#[test]
fn a_server_that_is_not_there_gives_69() {
    let port = Port::reserve();
    let address = format!("127.0.0.1:{}", port.number);
    for words in COMMANDS.into_iter().chain(["run job --wait 300ms -- echo ran", "list --watch"]) {
        let finished = call(&address, &format!("--timeout 1s {words}"));
        finished.fails(69, &format!("cannot reach {address}"));
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn a_run_waits_for_a_server_that_is_away_when_it_starts() {
    let mut server = Server::start();
    server.shut_down();
    let waiter = crate::support::run_script(&server.url(), "job --wait forever", "echo ran");
    let without_wait = crate::support::run_script(&server.url(), "cron --timeout 1m", "echo ran");
    call(&server.url(), "run other --wait 300ms --timeout 1s -- true").fails(69, "cannot reach");
    server.restart();
    assert_eq!([waiter, without_wait].map(|job| job.finish().exits(0).to_owned()), ["ran\n"; 2]);
}

#[test]
fn a_server_that_hangs_gives_69() {
    let server = Server::start();
    server.client().ok("CLIENT PAUSE 600000 WRITE");
    call(&server.url(), "--timeout 500ms run job -- echo ran").fails(69, "did not answer in time");
    server.freeze();
    for words in COMMANDS {
        call(&server.url(), &format!("--timeout 100ms {words}")).fails(69, "did not answer in time");
    }
}

#[test]
fn a_server_without_the_module_is_told_how_to_load_it() {
    let server = Server::builder().without_module().start();
    for words in &COMMANDS[..5] {
        call(&server.url(), words).fails(69, "loadmodule /usr/local/lib/redis-lock/libredis_lock.so");
    }
    assert!(call(&server.url(), "doctor").exits(1).contains("loadmodule"));
}

#[test]
fn unrelated_servers_cannot_share_a_url() {
    let (one, other) = (Server::start(), Server::start());
    call(&format!("{},127.0.0.1:{}", one.url(), other.port()), "run job -- true").fails(64, "not in a cluster");
}
