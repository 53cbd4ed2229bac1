//! The files of packaging/prometheus and packaging/grafana, on a real Prometheus. scripts/test-alerts runs these.

mod faults;
mod healthy;
mod prometheus;
mod runbook;

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use testkit::{Server, project_root, wait_until};

use crate::support::{Process, call, page};
use faults::Fault;
use healthy::Healthy;
use prometheus::{MINUTE, Prometheus, shipped};

fn alerts() -> BTreeSet<String> {
    shipped("prometheus/alerts.yml").lines().filter_map(|line| Some(line.split_once("- alert: ")?.1.into())).collect()
}

#[test]
fn each_alert_links_to_its_runbook() {
    let (manual, rules) = (page("runbooks"), shipped("prometheus/alerts.yml"));
    let runbooks = manual.lines().filter_map(|line| line.strip_prefix("## ")).filter(|it| it.starts_with("RedisLock"));
    assert_eq!(runbooks.map(String::from).collect::<BTreeSet<_>>(), alerts());
    for alert in alerts() {
        assert!(rules.contains(&format!("runbook: docs/runbooks.md#{}\n", alert.to_lowercase())), "{alert}");
    }
}

#[test]
#[ignore = "needs Prometheus, which make test-alerts installs"]
fn promtool_accepts_the_rules_the_example_and_the_metrics() {
    let example = project_root().join("packaging/prometheus/prometheus.yml");
    let checked = Process::start(Command::new("promtool").args(["check", "config"]).arg(example)).finish();
    assert!(checked.exits(0).contains(&format!("{} rules found", alerts().len())), "{checked:?}");
    let server = Server::start();
    let mut lint = Process::start(Command::new("promtool").args(["check", "metrics"]));
    lint.write(call(&server.url(), "metrics").exits(0));
    lint.finish().exits(0);
}

#[test]
#[ignore = "needs Prometheus, which make test-alerts installs"]
fn each_alert_fires_under_its_faults_and_its_runbook_ends_it() {
    let (mut faults, healthy) = (faults::all(), Healthy::start());
    let typed = faults.iter().flat_map(|fault| fault.blocks.iter().map(|&block| (fault.alert.to_owned(), block)));
    let written = alerts().into_iter().flat_map(|it| (0..runbook::blocks(&it).len()).map(move |at| (it.clone(), at)));
    assert_eq!(BTreeSet::from_iter(typed), BTreeSet::from_iter(written));
    let of_faults = faults.iter().map(|fault| (fault.name, &fault.exporter));
    let prometheus = Prometheus::start(of_faults.chain(healthy.exporters.iter().map(|(name, it)| (*name, it))));
    // A rise shows only against an earlier sample.
    wait_until("every exporter has been scraped", || {
        healthy.work();
        prometheus.query("redis_lock_discovery_up").len() == faults.len() + healthy.exporters.len()
    });

    faults.iter_mut().for_each(Fault::begin);
    healthy.hand_over_under_sentinel();
    healthy.reshard_and_fail_over();

    let label = |series: &Value, name| series[name].as_str().unwrap().to_owned();
    let alerts_of = |expression| -> BTreeSet<_> {
        prometheus.query(expression).iter().map(|series| (label(series, "case"), label(series, "alertname"))).collect()
    };
    let ever_fired = || alerts_of(r#"count_over_time(ALERTS{alertstate="firing"}[1h])"#);
    let pair = |fault: &Fault, alert: &str| (fault.name.to_owned(), alert.to_owned());
    let expected: BTreeSet<_> = faults.iter().map(|fault| pair(fault, fault.alert)).collect();
    // By then the slowest rule has had a minute to spare.
    let start = Instant::now();
    let is_over = || start.elapsed() > Duration::from_secs(3 * MINUTE) && ever_fired().is_superset(&expected);
    while !is_over() && start.elapsed() < testkit::PATIENCE {
        faults.iter().for_each(Fault::ask);
        healthy.work();
    }
    let allowed: BTreeSet<_> = faults.iter().flat_map(|it| it.others.iter().map(|alert| pair(it, alert))).collect();
    assert_eq!(&ever_fired() - &allowed, expected);
    // Silence counts only if the healthy were being watched.
    for (case, exporter) in &healthy.exporters {
        let grants = format!(r#"increase(redis_lock_drains_total{{case="{case}", role="primary"}}[10s]) > 0"#);
        assert_eq!(prometheus.query(&grants).len(), 1, "{case}");
        assert_dashboard_has_data(&prometheus, &exporter.address);
    }
    healthy.finish();

    for fault in &mut faults {
        let printed = runbook::follow(fault);
        assert!(printed.contains(fault.shows), "{}: {printed}", fault.name);
    }
    for fault in &faults {
        let finished = call(&fault.url, "run probe --wait 20s -- echo works");
        assert_eq!(finished.stdout, "works\n", "{}: {finished:#?}", fault.name);
    }
    // The healthy deployments have been stopped, and so are rightly unwatched.
    let of_a_fault = |(case, _): &(String, String)| faults.iter().any(|fault| fault.name == case);
    let (left, start) = (|| Vec::from_iter(alerts_of("ALERTS").into_iter().filter(of_a_fault)), Instant::now());
    wait_until("the alerts end", || left().is_empty() || start.elapsed() > testkit::PATIENCE * 3 / 4);
    assert_eq!(left(), []);
}

fn assert_dashboard_has_data(prometheus: &Prometheus, instance: &str) {
    let dashboard: Value = shipped("grafana/dashboard.json").parse().unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for expression in targets.map(|target| target["expr"].as_str().unwrap()) {
        let filled =
            expression.replace("$instance", instance).replace("$__rate_interval", "1m").replace("$__range", "1h");
        assert!(!prometheus.query(&filled).is_empty(), "{filled}");
    }
}
