//! Bad input names its cause and changes nothing; ordinary spellings work.

use lock_engine::parse::PlainAcquire;
use lock_engine::{Reply, Settings};

use crate::sim::{Sim, key};

const TTL_RANGE: &str = "must be a whole number of milliseconds from 1 to 604800000, not";
const KEYS_RANGE: &str = "the keys of a wait, a KEEPALIVE or a REPLYTO must be at most 1048576 bytes long in all, not";

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let long = |length| "x".repeat(length);
    let cases = [
        ("ACQUIRE k".into(), "ttl needs a value".into()),
        ("ACQUIRE k 0".into(), format!("ttl {TTL_RANGE} '0'")),
        ("ACQUIRE k -1".into(), format!("ttl {TTL_RANGE} '-1'")),
        ("ACQUIRE k 1.5".into(), format!("ttl {TTL_RANGE} '1.5'")),
        ("ACQUIRE k ".into(), format!("ttl {TTL_RANGE} ''")),
        ("ACQUIRE k 604800001".into(), format!("ttl {TTL_RANGE} '604800001'")),
        ("RENEW held a 9223372036854775807".into(), format!("ttl {TTL_RANGE} '9223372036854775807'")),
        ("RENEW held a 18446744073709551617".into(), format!("ttl {TTL_RANGE} '18446744073709551617'")),
        ("ACQUIRE k 1\r\n\0é".into(), format!(r"ttl {TTL_RANGE} '1\r\n\x00\xc3\xa9'")),
        (format!("ACQUIRE k {}", long(64)), format!("ttl {TTL_RANGE} '{}'", long(64))),
        (format!("ACQUIRE k {}", long(65)), format!("ttl {TTL_RANGE} '{}...'", long(64))),
        ("ACQUIRE k 9 MAXHOLD 0".into(), format!("MAXHOLD {TTL_RANGE} '0'")),
        ("ACQUIRE k 9 LEGACY HEAL 0".into(), format!("HEAL {TTL_RANGE} '0'")),
        ("ACQUIRE k 9 OWNER ".into(), "OWNER must be 1 to 256 bytes long, not 0".into()),
        (format!("ACQUIRE k 9 OWNER {}", long(257)), "OWNER must be 1 to 256 bytes long, not 257".into()),
        (format!("CHECK k {}", long(257)), "owner must be 1 to 256 bytes long, not 257".into()),
        (format!("ACQUIRE k 9 ENTRY {}", long(257)), "ENTRY must be 0 to 256 bytes long, not 257".into()),
        (format!("ACQUIRE k 9 META {}", long(1025)), "META must be 0 to 1024 bytes long, not 1025".into()),
        (format!("BREAK held ALL REASON {}", long(1025)), "REASON must be 0 to 1024 bytes long, not 1025".into()),
        (format!("ACQUIRE {} 9 WAIT 1", long(1_048_577)), format!("{KEYS_RANGE} 1048577")),
        (format!("AWAIT {} 1", long(1_048_577)), format!("{KEYS_RANGE} 1048577")),
        (format!("MRENEW 2 k {} a 9 KEEPALIVE", long(1_048_576)), format!("{KEYS_RANGE} 1048577")),
        (format!("ACQUIRE {} 9 MAXHOLD 9 KEEPALIVE", long(1_048_577)), format!("{KEYS_RANGE} 1048577")),
    ];
    let short_cases = [
        ("ACQUIRE k 9 WAIT", "WAIT needs a value"),
        ("ACQUIRE k 9 WAIT 1 OWNER a wait 2", "WAIT is given more than once"),
        ("ACQUIRE k 9 OWNER a owner a", "OWNER is given more than once"),
        (
            "ACQUIRE k 9 WAIT 604800001",
            "WAIT must be a whole number of milliseconds from 0 to 604800000, not '604800001'",
        ),
        ("ACQUIRE k 9 LIMIT 0", "LIMIT must be a whole number from 1 to 1000000000, not '0'"),
        ("ACQUIRE k 9 LIMIT 2 SHARED", "give only one of SHARED and LIMIT"),
        ("ACQUIRE k 9 MAXHOLD 8", "MAXHOLD must be at least ttl"),
        ("ACQUIRE k 9 MINHOLD 11 MAXHOLD 10", "MAXHOLD must be at least MINHOLD"),
        ("ACQUIRE k 9 KEEPALIVE", "KEEPALIVE needs MAXHOLD"),
        ("ACQUIRE k 9 HEAL 5", "HEAL needs LEGACY"),
        ("MACQUIRE 0 k 9", "numkeys must be a whole number from 1 to 1024, not '0'"),
        ("MACQUIRE 1025 k 9", "numkeys must be a whole number from 1 to 1024, not '1025'"),
        ("MACQUIRE 01 k 9", "numkeys must have no leading zero, not '01'"),
        ("MACQUIRE 3 k 9", "numkeys is 3, but fewer arguments follow"),
        ("RENEW held a 9 NX", "unknown option 'NX'; expected KEEPALIVE, EXACT, UPTO, FENCE, REPLYTO"),
        ("RELEASE held a REPLYTO i t", "unknown option 'REPLYTO'; expected ENTRY, NOW"),
        ("ACQUIRE k 9 LIMIT 2 WEIGHT 3", "WEIGHT must be at most LIMIT, which is 1 by default"),
        ("ACQUIRE k 9 SEATS", "SEATS needs LIMIT"),
        ("MACQUIRE 1 k 9 LIMIT 2 SEATS", "SEATS is for one key: use LOCK.ACQUIRE"),
        ("ACQUIRE k 9 LIMIT 2000 WEIGHT 1025 SEATS", "with SEATS, WEIGHT must be at most 1024"),
        ("INBOX 9 9", "unknown option '9'; expected no more arguments"),
        ("CHECK held a now", "unknown option 'now'; expected FENCE"),
        ("CHECK held a FENCE", "FENCE needs a value"),
        ("EXEC held a FENCE 1 RELEASE fence 1 PING", "FENCE is given more than once"),
        ("EXEC held a FENCE 1", "LOCK.EXEC needs a command to run"),
        ("CONVERT held a", "give one of EXCLUSIVE, SHARED and LIMIT"),
        ("CONVERT held a SHARED EXCLUSIVE", "give only one of EXCLUSIVE, SHARED and LIMIT"),
        ("AWAIT held 9 ENDED 1 AFTER 1", "give only one of ENDED and AFTER"),
        ("AWAIT held 9 AFTER -1", "AFTER must be a whole number from 0 to 9007199254740991, not '-1'"),
        ("INFO held COUNT -1", "COUNT must be a whole number from 0 to 9223372036854775807, not '-1'"),
        ("BREAK held DRAIN", "give one of FENCE and ALL"),
        ("BREAK held ALL FENCE 1", "give only one of FENCE and ALL"),
        ("BREAK held FENCE 0", "FENCE must be a whole number from 1 to 9007199254740991, not '0'"),
        ("LOG 5", "unknown option '5'; expected COUNT, MATCH"),
        ("EXEC held a", "LOCK.EXEC needs a command to run"),
        ("EXEC held a release", "LOCK.EXEC needs a command to run"),
        ("EXEC held a RELEASE lock.exec held a PING", "LOCK.EXEC cannot run the lock command 'lock.exec'"),
    ];
    let mut sim = Sim::new(Settings::DEFAULT);
    sim.call(1, "LOCK.ACQUIRE held 100 OWNER a").unwrap();
    for (line, cause) in short_cases.map(|(line, cause)| (line.to_string(), cause.to_string())).into_iter().chain(cases)
    {
        let error = sim.call(1, &format!("LOCK.{line}")).expect_err(&line);
        assert_eq!(error.to_string(), format!("ERR {cause}"));
    }
    assert_eq!((sim.replicated.len(), sim.server().values.len()), (1, 1));
}

#[test]
fn options_come_in_any_order_and_letter_case() {
    let options =
        ["owner a", "Wait 0", "limit 3", "META m", "entry e", "minHold 9", "maxhold 9", "keepalive", "legacy"];
    let stored = |options: &[&str]| {
        let mut sim = Sim::new(Settings::DEFAULT);
        sim.call(1, &format!("LOCK.ACQUIRE k 9 {}", options.join(" "))).unwrap();
        sim.replicated
    };
    for turn in 1..options.len() {
        assert_eq!(stored(&[&options[turn..], &options[..turn]].concat()), stored(&options));
    }
}

#[test]
fn every_spelling_of_a_plain_mutex_is_recognised_for_the_fast_path() {
    let longest = "o".repeat(256);
    let cases = [
        (vec![], None),
        (vec!["WAIT", "0"], None),
        (vec!["why", "META", "", "OWNER", "WHY"], Some("WHY")),
        (vec!["owner", "a", "Wait", "9"], Some("a")),
        (vec!["WAIT", "9", "OWNER", &longest], Some(&longest)),
    ];
    for (options, owner) in cases {
        let expected = PlainAcquire { key: b"k", ttl: 9000, owner: owner.map(str::as_bytes), meta: b"" };
        assert_eq!(PlainAcquire::parse(&[&["k", "9"], &options[..]].concat(), 9), Some(expected));
    }
}

#[test]
fn the_largest_arguments_are_accepted_and_stored() {
    let (name, text) = ("n".repeat(256), "t".repeat(1024));
    let keys: Vec<_> = (0..1024).map(|number| format!("k{number}")).collect();
    let mut sim = Sim::new(Settings::DEFAULT);
    let options = format!("OWNER {name} ENTRY {name} META {text} LIMIT 1000000000");
    sim.call(1, &format!("LOCK.MACQUIRE 1024 {} 604800000 {options}", keys.join(" "))).unwrap();
    sim.call(1, &format!("LOCK.BREAK k1023 ALL DRAIN REASON {text}")).unwrap();
    sim.restart();
    assert_eq!(sim.call(1, &format!("LOCK.CHECK k1023 {name}")), Ok(Reply::Number(604_800_000)));
    // Too low a figure would hide from `MEMORY USAGE` what users put there.
    assert!((2560..3200).contains(&sim.lock(&key("k1023")).unwrap().memory_usage()));
}

#[test]
fn owners_that_differ_only_in_their_last_byte_or_their_length_are_different() {
    let mut sim = Sim::new(Settings::DEFAULT);
    let owners: Vec<_> = (36..42).flat_map(|length| ["", "\0", "a", "b"].map(|end| "o".repeat(length) + end)).collect();
    for owner in &owners {
        sim.call(1, &format!("LOCK.ACQUIRE k 9 SHARED OWNER {owner}")).unwrap();
    }
    for owner in &owners {
        assert_eq!(sim.call(1, &format!("LOCK.RELEASE k {owner}")), Ok(Reply::Number(1)));
    }
}

#[test]
fn meta_is_stored_alike_by_the_fast_path_and_the_step() {
    let stored = |options: &str| {
        let mut sim = Sim::new(Settings::DEFAULT);
        (sim.call(1, &format!("LOCK.ACQUIRE k 9 OWNER a WHY META m{options}")), sim.replicated)
    };
    assert!(PlainAcquire::parse(&["k", "9", "OWNER", "a", "WHY", "META", "m"], 9).is_some());
    assert_eq!(stored(""), stored(" LIMIT 1"));
}
