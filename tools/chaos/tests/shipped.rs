//! The load for shipped clients catches a client that breaks each rule.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write, pipe};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use chaos::check::{Check, judge};
use chaos::client::World;
use chaos::config::Cure;
use chaos::shipped::{Driver, Holder, employ};
use serde_json::{Value, json};

/// It grants every shared key at once, runs each write twice, loses its jobs, and never frees a key of its own.
fn be_careless(requests: PipeReader, mut answers: PipeWriter) {
    for (fence, line) in BufReader::new(requests).lines().map_while(Result::ok).enumerate() {
        let request: Value = serde_json::from_str(&line).unwrap();
        let mut answer = match request["op"].as_str().unwrap() {
            "acquire" if line.contains("own-") => json!({"error": {"kind": "busy", "reason": "held"}}),
            "acquire" => json!({"ok": {"owner": request["hold"], "fence": fence, "seats": [0]}}),
            "execute" => json!({"ok": {"reply": request["command"][2]}}),
            "check" => json!({"error": {"kind": "lost"}}),
            _ => json!({"ok": {}}),
        };
        answer["id"] = request["id"].clone();
        writeln!(answers, "{answer}").unwrap();
    }
}

#[test]
fn a_careless_client_fails_every_check_that_concerns_clients() {
    let careless = || -> Box<dyn Holder> {
        let ((requests, to_driver), (from_driver, answers)) = (pipe().unwrap(), pipe().unwrap());
        thread::spawn(move || be_careless(requests, answers));
        Box::new(Driver::over("careless", to_driver, from_driver))
    };
    let (world, holders) = (World::new(Cure::Defaults), [careless(), careless()]);
    let expected = [Check::Limit, Check::Seats, Check::RedisCounter, Check::Jobs, Check::Writes, Check::Released];
    thread::scope(|scope| {
        employ(scope, &holders, &world, &[], &mut fastrand::Rng::with_seed(1));
        let is_caught = || {
            let verdict = judge(&world.recorder.lock(), Cure::Defaults);
            BTreeSet::from_iter(verdict.violations.iter().map(|found| found.check)).is_superset(&expected.into())
        };
        let was_caught = chaos::servers::within(std::time::Duration::from_secs(60), is_caught);
        world.stopping.store(true, Relaxed);
        assert!(was_caught);
    });
}
