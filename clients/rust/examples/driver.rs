//! The driver for the conformance suite; clients/conformance/README.md has its protocol.
//!
//! A guard stays on the thread that took it, so each outermost hold has a thread, on which its inner holds are taken.

mod common;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::mpsc::{self, Sender};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{io, thread};

use common::*;
use leaselock::{Cancel, Guard, Hold, Locks, Result, SendGuard};
use serde_json::{Value, json};

static CLIENTS: Named<Locks> = LazyLock::new(Mutex::default);
static HOLDS: Named<Hold> = LazyLock::new(Mutex::default);
static CANCELS: Named<Cancel> = LazyLock::new(Mutex::default);
static DETACHED: Named<SendGuard> = LazyLock::new(Mutex::default);

thread_local! {
    static GUARDS: RefCell<HashMap<String, Guard>> = RefCell::default();
}

fn main() {
    let mut threads: HashMap<String, Sender<Value>> = HashMap::new();
    for line in io::stdin().lines() {
        let ask: Value = serde_json::from_str(&line.unwrap()).unwrap();
        match text(&ask["op"]) {
            "acquire" if ask["detached"] != true => {
                put(&CANCELS, &ask["hold"], Cancel::new());
                let thread = ask["inside"].as_str().map_or_else(new_thread, |outer| threads[outer].clone());
                threads.entry(text(&ask["hold"]).into()).or_insert(thread).send(ask).unwrap();
            }
            "release" if threads.contains_key(text(&ask["hold"])) => threads[text(&ask["hold"])].send(ask).unwrap(),
            "forget" => threads.remove(text(&ask["hold"])).unwrap().send(ask).unwrap(),
            _ => new_thread().send(ask).unwrap(),
        }
    }
}

fn new_thread() -> Sender<Value> {
    let (sender, asks) = mpsc::channel::<Value>();
    thread::spawn(move || {
        for ask in asks {
            answer(&ask, perform(&ask));
        }
    });
    sender
}

fn perform(ask: &Value) -> Result<Value> {
    let (client, hold) = (|| get(&CLIENTS, &ask["client"]), || get(&HOLDS, &ask["hold"]));
    let wait = ms(&ask["wait"]).unwrap_or_default();
    match text(&ask["op"]) {
        "connect" => put(&CLIENTS, &ask["client"], config(ask)?.build()?),
        "acquire" => {
            let cancel = CANCELS.lock().unwrap().get(text(&ask["hold"])).cloned().unwrap_or_default();
            let guard = with_terms(client().lock_all(texts(&ask["keys"])), ask).cancel_on(&cancel).acquire()?;
            let answer = json!({"owner": guard.owner(), "fence": guard.fence(), "seats": guard.seats()});
            put(&HOLDS, &ask["hold"], Hold::clone(&guard));
            if ask["detached"] == true {
                put(&DETACHED, &ask["hold"], guard.detach());
            } else {
                GUARDS.with_borrow_mut(|guards| guards.insert(text(&ask["hold"]).into(), guard));
            }
            return Ok(answer);
        }
        "cancel" => get(&CANCELS, &ask["hold"]).cancel(),
        "release" => {
            let name = text(&ask["hold"]);
            let detached = DETACHED.lock().unwrap().remove(name).inspect(|_| drop(HOLDS.lock().unwrap().remove(name)));
            let guard = detached.or_else(|| GUARDS.with_borrow_mut(|guards| guards.remove(name)).map(Guard::detach));
            guard.map_or(Ok(()), if ask["now"] == true { SendGuard::release_now } else { SendGuard::release })?;
        }
        "forget" => {
            HOLDS.lock().unwrap().remove(text(&ask["hold"]));
            CANCELS.lock().unwrap().remove(text(&ask["hold"]));
        }
        "take_over" => {
            let guard = client().take_over(text(&ask["token"]))?;
            let answer = json!({"owner": guard.owner(), "fence": guard.fence(), "seats": guard.seats()});
            put(&HOLDS, &ask["hold"], Hold::clone(&guard));
            put(&DETACHED, &ask["hold"], guard);
            return Ok(answer);
        }
        "hand_over" => return Ok(json!({"token": hold().hand_over()?})),
        "convert" => return Ok(json!({"fence": hold().convert(mode(ask), wait)?})),
        "execute" => return Ok(reply(hold().execute(redis::Cmd::new().arg(texts(&ask["command"])))?)),
        "check" => hold().check()?,
        "lost" => return Ok(json!({"reason": hold().wait_lost().to_string()})),
        "leader" => return Ok(leader(client().leader(text(&ask["key"]), ask["after"].as_i64().unwrap_or(0), wait)?)),
        "inspect" => return Ok(info(client().info(text(&ask["key"]))?)),
        "wait_free" => return Ok(json!({"free": client().wait_free(text(&ask["key"]), wait)?})),
        "lose" => get(&FAKES, &ask["client"]).lose(text(&ask["key"])),
        "use" => drop(client().leader(text(&ask["key"]), 0, Duration::ZERO)?),
        "close" => {
            let closed = ms(&ask["timeout"]).map_or_else(|| client().close(), |time| client().close_within(time));
            return Ok(json!({"complete": closed.is_ok()}));
        }
        op => panic!("unknown op {op}"),
    }
    Ok(json!({}))
}
