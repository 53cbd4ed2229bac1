//! A scrape as Prometheus's text, or as JSON. No label holds a key or an owner, so their number is bounded by the nodes'.

use prometheus::{Counter, Gauge, Opts, Registry, TextEncoder};
use serde_json::{Value, json};

use super::scrape::{Reading, Scrape};

/// A field of `INFO lock` without its prefix, the metric's name without ours, and its help. A name that ends in `_total` is
/// a counter's.
#[rustfmt::skip]
const FIELDS: [(&str, &str, &str); 55] = [
    ("grants", "grants_total", "Grants"),
    ("handovers", "handovers_total", "Grants that went to a waiter"),
    ("refusals", "refusals_total", "Tries and tightenings that met contention"),
    ("wait_timeouts", "wait_timeouts_total", "Waits that ran out"),
    ("expiries", "expiries_total", "Holds that lapsed"),
    ("disconnects", "disconnects_total", "KEEPALIVE holds that lapsed after their connection went"),
    ("late_releases", "late_releases_total", "Releases by an owner that had lost its hold"),
    ("breaks", "breaks_total", "Holds ended by LOCK.BREAK"),
    ("drains", "drains_total", "Draining holds that were released"),
    ("moves", "moves_total", "Holds that went to another node with their slot"),
    ("deadlocks", "deadlocks_total", "Requests that got LOCKDEADLOCK"),
    ("deletions", "deletions_total", "Holds whose key was deleted, flushed, overwritten or renamed; on a replica, moves too"),
    ("evictions", "evictions_total", "Holds that eviction ended, under lock.allow-eviction"),
    ("heals", "heals_total", "Strings that HEAL gave a TTL"),
    ("killed", "killed_total", "Jobs that were reported as killed"),
    ("skipped", "skipped_total", "Jobs that were reported as skipped"),
    ("lost", "lost_total", "Holds that were missing when their owner renewed in a grace"),
    ("graces", "graces_total", "Graces, but for those of a planned failover"),
    ("stops", "stops_total", "Spells of over 6 s in which the primary refused grants"),
    ("holds", "holds", "Holds, by the primary's latest count"),
    ("oldest_hold_ms", "oldest_hold_seconds", "The age of the oldest hold that the count found"),
    ("holds_ended", "holds_ended_total", "Holds that have ended"),
    ("hold_ms_total", "hold_seconds_total", "How long the holds that have ended lasted"),
    ("wait_ms_total", "wait_seconds_total", "Time waited, over all hand-overs"),
    ("confirmations", "confirmations_total", "Replies that waited for replicas or the disk, and went out"),
    ("confirm_timeouts", "confirm_timeouts_total", "Replies that did not get their replicas in time"),
    ("noreplicas", "noreplicas_total", "Requests that got NOREPLICAS at once"),
    ("journal_syncs", "journal_syncs_total", "Syncs of the journal"),
    ("journal_hurried_syncs", "journal_hurried_syncs_total", "Syncs for which the whole server waited"),
    ("journal_compactions", "journal_compactions_total", "Compactions of the journal"),
    ("journal_failures", "journal_failures_total", "Times that the journal could not be read or written"),
    ("journal_trouble", "journal_trouble", "1 while the journal's state stops all grants"),
    ("journal_bytes", "journal_bytes", "The size of the journal's files"),
    ("aside", "aside", "Locks that eviction has put outside the keyspace for now"),
    ("loads_at_start", "loads_at_start", "0 if the next start would be without the module"),
    ("waiters", "waiters", "Queued requests"),
    ("kept_places", "kept_places", "Reservations"),
    ("awaits", "awaits", "LOCK.AWAIT calls"),
    ("queued", "queued", "Waiters, reservations and LOCK.AWAIT calls, once for each of their keys"),
    ("postponed", "postponed", "Commands that wait while a crowd is served"),
    ("keepalives", "keepalives", "Holds bound to a connection"),
    ("inboxes", "inboxes", "Open inboxes"),
    ("inbox_pending", "inbox_pending", "Requests that will reply to an inbox"),
    ("inbox_unread", "inbox_unread", "Replies that lie in an inbox"),
    ("hold_ms_max", "hold_max_seconds", "The longest hold that has ended"),
    ("wait_ms_max", "wait_max_seconds", "The longest wait that ended in a hand-over"),
    ("confirming_replicas", "confirming_replicas", "Replicas whose acknowledgement counts"),
    ("unconfirmed", "unconfirmed", "Replies that wait for replicas or the disk"),
    ("last_fence", "last_fence", "The fence counter"),
    ("grace_ms_left", "grace_left_seconds", "What remains of the grace"),
    ("leads", "leads", "1 on a primary that its witnesses name, or that needs none"),
    ("witnesses", "witnesses", "The Sentinels, or the cluster's primaries, of which most must name it"),
    ("awaited_replicas", "awaited_replicas", "Replicas that a long lease waits for"),
    ("long_wait_ms_left", "long_wait_left_seconds", "For how long long leases are refused, unless a node comes back"),
    ("longest_ttl_ms", "longest_ttl_seconds", "The longest ttl above the grace that is in use"),
];

/// The same, for fields that end in one of `PERCENTILES`.
const RECENT: [(&str, &str, &str); 2] = [
    ("wait_ms", "recent_wait_seconds", "Percentiles of the latest hand-overs' waits"),
    ("confirm_ms", "recent_confirm_seconds", "Percentiles of the latest replies' waits for replicas or the disk"),
];
const PERCENTILES: [&str; 3] = ["50", "90", "99"];

/// What follows `lock_ms_since_` in a field of `INFO lock`.
const INCIDENTS: [&str; 9] =
    ["lapsed", "deleted", "late_release", "killed", "skipped", "lost", "grace", "stopped", "restarted"];

/// The errors by which a server refuses a lock that nobody holds.
const ERROR_CODES: [&str; 5] = ["LOCKFULL", "LOCKUNSAFE", "MISCONF", "NOREPLICAS", "OOM"];

/// One value of one node.
struct Sample {
    name: &'static str,
    help: &'static str,
    label: Option<(&'static str, &'static str)>,
    value: f64,
}

/// A field that the node's module lacks is left out.
fn samples(reading: &Reading) -> Vec<Sample> {
    let sample = |field: &str, name, help, label| {
        let per_unit = if field.split('_').any(|word| word == "ms") { 1000.0 } else { 1.0 };
        Some(Sample { name, help, label, value: reading.info.number(&format!("lock_{field}"))? as f64 / per_unit })
    };
    let mut samples: Vec<_> = FIELDS.iter().filter_map(|(field, name, help)| sample(field, name, help, None)).collect();
    for (field, name, help) in RECENT {
        let percentile = |p| sample(&format!("{field}_p{p}"), name, help, Some(("percentile", p)));
        samples.extend(PERCENTILES.into_iter().filter_map(percentile));
    }
    samples.extend(INCIDENTS.into_iter().filter_map(|event| {
        let help = "How long ago this kind of incident last befell the node as a primary";
        sample(&format!("ms_since_{event}"), "incident_age_seconds", help, Some(("event", event)))
    }));
    samples.extend(reading.refusals.map(|(code, is_refusing)| Sample {
        name: "refusing",
        help: "1 while a free lock would get this error",
        label: Some(("code", code)),
        value: is_refusing.into(),
    }));
    samples.extend(ERROR_CODES.map(|code| Sample {
        name: "errors_total",
        help: "Error replies that can refuse a free lock, to any command",
        label: Some(("code", code)),
        value: reading.errors(code) as f64,
    }));
    let version = *reading.module.as_ref().unwrap_or(&0) as f64;
    let help = "The module's version as MODULE LIST gives it, or 0 if it is not loaded";
    samples.push(Sample { name: "module_version", help, label: None, value: version });
    samples
}

pub fn text(scrape: &Scrape) -> String {
    encode(scrape).expect("the names are valid, and no node is listed twice")
}

fn encode(scrape: &Scrape) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("redis_lock".into()), None)?;
    let add = |name, help, labels: &[(&str, &str)], value: f64| {
        let opts = labels.iter().fold(Opts::new(name, help), |opts, (label, text)| opts.const_label(*label, *text));
        if opts.name.ends_with("_total") {
            let counter = Counter::with_opts(opts)?;
            counter.inc_by(value);
            registry.register(Box::new(counter))
        } else {
            let gauge = Gauge::with_opts(opts)?;
            gauge.set(value);
            registry.register(Box::new(gauge))
        }
    };
    add("discovery_up", "Whether the URL gave a list of nodes", &[], scrape.discovery.is_ok().into())?;
    for (node, reading) in &scrape.nodes {
        add("up", "Whether the node answered", &[("node", node)], reading.is_ok().into())?;
        let Ok(reading) = reading else { continue };
        for Sample { name, help, label, value } in samples(reading) {
            // A new role starts new series, so that what a node counted as a replica never shows as a primary's rise.
            let labels: Vec<_> = [("node", node.as_str()), ("role", reading.role)].into_iter().chain(label).collect();
            add(name, help, &labels, value)?;
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

pub fn json(scrape: &Scrape) -> Value {
    let nodes = scrape.nodes.iter().map(|(node, reading)| {
        let mut json = json!({ "node": node, "up": reading.is_ok(), "role": reading.as_ref().ok().map(|it| it.role) });
        for Sample { name, label, value, .. } in reading.iter().flat_map(samples) {
            let number = if name.contains("seconds") { json!(value) } else { json!(value as i64) };
            match label {
                Some((_, text)) => json[name][text] = number,
                None => json[name] = number,
            }
        }
        json
    });
    nodes.collect()
}
