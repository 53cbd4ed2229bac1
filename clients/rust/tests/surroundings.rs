//! The async client's futures and guards, and the spans of both clients.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use leaselock::testing::FakeLocks;
use leaselock::tokio::Locks;
use leaselock::{Error, FOREVER, Mode};
use testkit::{Server, wait_until};
use tracing_subscriber::fmt::format::FmtSpan;

/// Polls `work`, lets the runtime's other tasks take that many steps, and drops it.
async fn drop_after<T>(steps: u32, work: impl Future<Output = T>) {
    let mut work = pin!(work);
    if poll_fn(|context| Poll::Ready(work.as_mut().poll(context).is_pending())).await {
        for _ in 0..steps {
            tokio::task::yield_now().await;
        }
    }
}

async fn until_free(locks: &Locks, key: &str) {
    let freed = async { while locks.info(key).await.unwrap().is_some() {} };
    tokio::time::timeout(testkit::PATIENCE, freed).await.expect("nothing is left held or queued");
}

#[tokio::test]
async fn a_future_that_is_dropped_at_any_moment_leaves_nothing() {
    let server = Server::start();
    let locks = Locks::open(&server.url()).unwrap();
    // Nothing would lapse within the test's patience.
    let request = locks.lock("job").ttl(Duration::from_secs(3600)).min_hold(Duration::from_secs(3600)).wait(FOREVER);
    let plain = locks.lock("job").ttl(Duration::from_secs(3600)).shared().wait(FOREVER);
    for steps in (0..40).map(|step| step * step) {
        drop_after(steps, plain.acquire()).await;
        let rival = plain.acquire().await.unwrap();
        drop_after(steps, request.acquire()).await;
        let guard = plain.acquire().await.unwrap();
        drop_after(steps, guard.convert(Mode::Exclusive, FOREVER)).await;
        drop_after(steps, guard.execute::<i64>(redis::cmd("INCR").arg("count"))).await;
        drop_after(steps, locks.wait_free("job", FOREVER)).await;
        drop_after(steps, guard.release()).await;
        drop(rival);
        until_free(&locks, "job").await;
    }
    assert!(server.client().info_number("lock_grants") > 80, "some futures were dropped after their grant");
    locks.close().await.unwrap();
}

#[tokio::test]
async fn a_runtime_that_is_blocked_loses_no_hold_and_a_drop_does_not_block() {
    let server = Server::start();
    let locks = Locks::open(&server.url()).unwrap();
    let guard = locks.lock("job").ttl(Duration::from_millis(2400)).acquire().await.unwrap();
    let goal = server.call("PEXPIRETIME job").int() + 2400;
    wait_until("the hold is renewed", || server.call("PEXPIRETIME job").int() > goal);
    guard.check().await.unwrap();
    // A release on this thread would wait for the server, which only this thread can wake.
    server.freeze();
    drop(guard);
    server.thaw();
    wait_until("the hold is released", || server.call("EXISTS job") == 0);
    assert_eq!(server.client().info_number("lock_expiries"), 0);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn every_operation_has_a_span() {
    let (log, fake) = (Log::default(), FakeLocks::default());
    let writer = log.clone();
    // A global one, since `tracing` caches what other tests' threads found of a subscriber that is only this thread's.
    tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE).with_writer(move || writer.clone()).init();
    let locks = fake.config().build().unwrap();
    let guard = locks.lock("traced").acquire().unwrap();
    assert!(matches!(locks.lock("traced").acquire(), Err(Error::Busy(_))));
    guard.execute::<()>(&redis::cmd("PING")).unwrap();
    fake.lose("traced");
    assert!(guard.execute::<()>(&redis::cmd("PING")).is_err() && guard.release().is_err());
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let spans: Vec<_> = text
        .split_whitespace()
        .collect::<Vec<_>>()
        .windows(2)
        .filter(|it| it[0].contains("traced"))
        .map(|it| it.join(" "))
        .collect();
    let expected =
        [("wait", "ok"), ("wait", "busy"), ("execute", "ok"), ("loss", "gone"), ("execute", "lost"), ("hold", "lost")];
    assert_eq!(
        spans,
        expected.map(|(name, outcome)| format!(
            "leaselock.{name}{{leaselock.keys=\"traced\" leaselock.outcome={outcome}}}:"
        ))
    );
    assert_eq!(fake.writes(), [["PING"]]);
}
