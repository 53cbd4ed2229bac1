//! The manual's ACL lines for the command, as they are written. The application's are tested with the module.

use testkit::{Cluster, Sentinel, Server, wait_until};

use crate::support::{SOUND, call, hold, page, sentinel_url};

fn try_every_job(url: &str, nodes: &[Server]) {
    for node in nodes {
        let users = page("production");
        users.lines().filter(|line| line.starts_with("ACL SETUSER")).for_each(|line| node.client().ok(line));
        for user in ["app", "jobs", "operator", "metrics"] {
            let mut client = node.client();
            client.ok(format!("AUTH {user} PASSWORD"));
            for command in ["CONFIG GET requirepass", "CONFIG GET masterauth", "ACL LIST", "MONITOR", "SLOWLOG GET"] {
                assert_eq!(client.call(command).code(), "NOPERM", "{user}: {command}");
            }
        }
    }
    let [jobs, operator, scraper] =
        ["jobs", "operator", "metrics"].map(|user| url.replace("//", &format!("//{user}:PASSWORD@")));
    let succeeds = |url: &str, words: &str| {
        let finished = call(url, words);
        assert_eq!(finished.stderr, "", "{words}");
        finished.exits(0).to_owned()
    };

    let holders = [hold(&jobs, "{a}1 {a}2"), hold(&jobs, "b")];
    for key in ["{a}1", "b"] {
        call(&jobs, &format!("run {key} -- true")).fails(75, "program=sh");
        for words in ["list".into(), "top".into(), format!("info {key}")] {
            let row = succeeds(&operator, &words).lines().find(|line| line.contains("program=sh")).map(str::to_owned);
            assert!(row.is_some_and(|row| row.contains("jobs@127.0.0.1:")), "{words}");
        }
        succeeds(&operator, &format!("break {key}"));
        assert!(succeeds(&operator, &format!("log {key}")).contains("operator@127.0.0.1:"));
    }
    wait_until("both jobs are reported", || succeeds(&operator, "log").matches(" killed ").count() == 2);
    holders.into_iter().for_each(|holder| _ = holder.finish().exits(76));
    let owner = succeeds(&jobs, "acquire {a}1 {a}2");
    for step in ["renew", "release"] {
        succeeds(&jobs, &format!("{step} {{a}}1 {{a}}2 {owner}"));
    }
    assert!(succeeds(&operator, "doctor --legacy *").ends_with(" 0 unchecked\n"));
    for url in [&operator, &scraper] {
        assert_eq!(succeeds(url, "metrics").matches("\nredis_lock_grants_total{").count(), nodes.len());
    }

    for (url, words) in [
        (&jobs, "break b --all"),
        (&jobs, "log"),
        (&operator, "run b -- true"),
        (&scraper, "run b -- true"),
        (&scraper, "list"),
        (&scraper, "break b --all"),
    ] {
        call(url, words).fails(77, "NOPERM");
    }
}

#[test]
fn on_one_server_in_another_database() {
    let server = Server::with(SOUND);
    try_every_job(&format!("{}/2", server.url()), &[server]);
}

#[test]
fn on_a_cluster() {
    let cluster = Cluster::start(2, false, SOUND);
    try_every_job(&cluster.nodes[0].url(), &cluster.nodes);
}

#[test]
fn under_sentinel() {
    let group = Sentinel::start(1, 1, SOUND);
    try_every_job(&sentinel_url(&group), &group.nodes);
}
