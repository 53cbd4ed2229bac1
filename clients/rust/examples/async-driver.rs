//! The driver for the conformance suite, on `leaselock::tokio`. A request is cancelled by dropping its future.

mod common;

use std::io;
use std::sync::{LazyLock, Mutex};

use common::*;
use leaselock::tokio::{Guard, Hold, Locks};
use leaselock::{Error, Result};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

static CLIENTS: Named<Locks> = LazyLock::new(Mutex::default);
static HOLDS: Named<Hold> = LazyLock::new(Mutex::default);
static GUARDS: Named<Guard> = LazyLock::new(Mutex::default);
static TASKS: Named<AbortHandle> = LazyLock::new(Mutex::default);

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for line in io::stdin().lines() {
        let ask: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let task = runtime.spawn(perform(ask.clone()));
        if ask["op"] == "acquire" {
            put(&TASKS, &ask["hold"], task.abort_handle());
        }
        runtime.spawn(async move {
            let outcome = task.await.unwrap_or(Err(Error::Cancelled));
            TASKS.lock().unwrap().remove(ask["hold"].as_str().filter(|_| ask["op"] == "acquire").unwrap_or_default());
            answer(&ask, outcome);
        });
    }
    std::process::exit(0);
}

fn keep(name: &Value, guard: Guard) -> Value {
    let answer = json!({"owner": guard.owner(), "fence": guard.fence(), "seats": guard.seats()});
    put(&HOLDS, name, Hold::clone(&guard));
    put(&GUARDS, name, guard);
    answer
}

async fn perform(ask: Value) -> Result<Value> {
    let (client, hold) = (|| get(&CLIENTS, &ask["client"]), || get(&HOLDS, &ask["hold"]));
    let (key, wait) = (ask["key"].as_str().unwrap_or_default(), ms(&ask["wait"]).unwrap_or_default());
    match text(&ask["op"]) {
        "connect" => put(&CLIENTS, &ask["client"], config(&ask)?.build_async()?),
        "acquire" => {
            let mut request = with_terms(client().lock_all(texts(&ask["keys"])), &ask);
            if ask["inside"].is_string() {
                request = request.within(&get(&HOLDS, &ask["inside"]));
            }
            return Ok(keep(&ask["hold"], request.acquire().await?));
        }
        "take_over" => return Ok(keep(&ask["hold"], client().take_over(text(&ask["token"])).await?)),
        "hand_over" => return Ok(json!({"token": hold().hand_over().await?})),
        "cancel" => get(&TASKS, &ask["hold"]).abort(),
        "release" => {
            HOLDS.lock().unwrap().remove(text(&ask["hold"]));
            let guard = GUARDS.lock().unwrap().remove(text(&ask["hold"])).ok_or(Error::Other("no such hold".into()))?;
            if ask["now"] == true { guard.release_now().await? } else { guard.release().await? }
        }
        "convert" => return Ok(json!({"fence": hold().convert(mode(&ask), wait).await?})),
        "execute" => return Ok(reply(hold().execute(redis::Cmd::new().arg(texts(&ask["command"]))).await?)),
        "check" => hold().check().await?,
        "lost" => return Ok(json!({"reason": hold().lost().await.to_string()})),
        "leader" => return Ok(leader(client().leader(key, ask["after"].as_i64().unwrap_or(0), wait).await?)),
        "inspect" | "use" => return Ok(info(client().info(key).await?)),
        "wait_free" => return Ok(json!({"free": client().wait_free(key, wait).await?})),
        "lose" => get(&FAKES, &ask["client"]).lose(key),
        "close" => {
            let closed = match ms(&ask["timeout"]) {
                Some(time) => client().close_within(time).await,
                None => client().close().await,
            };
            return Ok(json!({"complete": closed.is_ok()}));
        }
        _ => {}
    }
    Ok(json!({}))
}
