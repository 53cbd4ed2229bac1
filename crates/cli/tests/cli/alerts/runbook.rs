//! Types the steps of docs/runbooks.md. A comment there is a step by hand, which this file carries out.

use std::fs;

use testkit::{Reply, Server, module_path};

use super::faults::Fault;
use crate::support::{Exporter, Process, code_blocks, page, shell};

pub fn blocks(alert: &str) -> Vec<String> {
    let manual = page("runbooks");
    let section = manual.split("\n## ").find(|section| section.lines().next() == Some(alert)).unwrap();
    code_blocks(section, "sh")
}

/// Gives all that the steps printed.
pub fn follow(fault: &mut Fault) -> String {
    let blocks = blocks(fault.alert);
    let mut printed = String::new();
    for line in fault.blocks.iter().flat_map(|&index| blocks[index].lines()) {
        if let Some(step) = line.strip_prefix("# ") {
            by_hand(fault, step);
            continue;
        }
        let finished = Process::start(shell(&fault.url, line).envs(variables(fault))).finish();
        // The doctor's status tells of the fault, and so does the `[ERR]` of `redis-cli --cluster`.
        let has_worked = finished.status == Some(0) && !finished.stdout.contains("ERR ");
        assert!(has_worked || line == "redis-lock doctor", "{}: {line}: {finished:#?}", fault.name);
        printed += &finished.stdout;
    }
    printed
}

fn variables(fault: &Fault) -> Vec<(&'static str, String)> {
    let (node, first) = (&fault.nodes[fault.culprit], &fault.nodes[0]);
    let mut variables = vec![
        ("HOST", "127.0.0.1".into()),
        ("PORT", node.port().to_string()),
        ("DIR", node.dir().display().to_string()),
        ("REDIS_CONF", node.dir().join("redis.conf").display().to_string()),
        ("MODULE", module_path().display().to_string()),
        ("KEY", "job".into()),
        ("LIVE", format!("127.0.0.1:{}", first.port())),
        ("SENTINEL_HOST", "127.0.0.1".into()),
    ];
    variables.extend(fault.sentinels.first().map(|sentinel| ("SENTINEL_PORT", sentinel.port().to_string())));
    if let nodes @ Reply::Text(_) = first.call("CLUSTER NODES") {
        let (nodes, address) = (nodes.text(), format!(":{}@", node.port()));
        variables.extend(nodes.lines().find(|line| line.contains(&address)).map(|line| ("ID", line[..40].into())));
    }
    variables
}

fn by_hand(fault: &mut Fault, step: &str) {
    match step {
        "Correct the exporter's URL, if it is wrong." if fault.name == "password changes" => {
            fault.url = fault.url.replace("//", "//:new@");
        }
        "Correct the exporter's URL, if it is wrong." => {}
        "Start the exporter." => {
            fault.exporter.process.kill();
            fault.exporter = Exporter::start(&fault.url, &format!("--listen {}", fault.exporter.address));
        }
        "Stop the node." => fault.nodes[fault.culprit].shut_down(),
        "Restart the replicas that hang." if fault.name == "replica hangs" => fault.nodes[1].restart(),
        "Restart the replicas that hang." => {}
        "Start the nodes that are down." => {
            fault.nodes.iter_mut().filter(|node| node.pid().is_none()).for_each(Server::restart);
        }
        "Mend what the server's log names, such as a full disk." => match fault.name {
            "save fails" => fs::remove_dir(fault.nodes[0].dir().join("dump.rdb")).unwrap(),
            _ => fs::remove_file(fault.nodes[0].journal()).unwrap(),
        },
        _ => panic!("nobody knows how to: {step}"),
    }
}
