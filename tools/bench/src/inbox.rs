//! An inbox with its reader, for any number of connections that send requests.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use testkit::{Reply, Server};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

use crate::connection::Connection;
use crate::step::{Step, TTL_MS};

type Expected = RefCell<HashMap<u64, oneshot::Sender<Reply>>>;

/// Closes when dropped.
pub struct Inbox {
    pub id: String,
    /// By tag.
    expected: Rc<Expected>,
    reader: JoinHandle<()>,
}

impl Inbox {
    pub async fn open(server: &Server) -> Self {
        let (mut connection, expected) = (Connection::open(server).await, Rc::default());
        let id = connection.call("LOCK.INBOX 0").await.items()[0].text();
        Self { id, reader: spawn_local(read(connection, Rc::clone(&expected))), expected }
    }

    /// Sends the steps in one write, and checks each reply wherever it arrives. Gives the last one's fence.
    pub async fn run(&self, connection: &mut Connection, steps: &[Step]) -> Option<i64> {
        let (mut lines, mut late) = (Vec::new(), Vec::new());
        for step in steps {
            let tag = fastrand::u64(..);
            lines.push(format!("{} REPLYTO {} {tag}", step.line, self.id));
            late.push((tag, self.expect(tag)));
        }
        connection.send(lines.iter().map(String::as_str)).await;
        let mut fence = None;
        for (step, (tag, late)) in steps.iter().zip(late) {
            let reply = connection.read().await;
            fence = step.check(&if reply == "PENDING" { late.await.expect("a reply in the inbox") } else { reply });
            self.expected.borrow_mut().remove(&tag);
        }
        fence
    }

    /// Gives the reply that will come for this tag.
    pub fn expect(&self, tag: u64) -> oneshot::Receiver<Reply> {
        let (sender, receiver) = oneshot::channel();
        self.expected.borrow_mut().insert(tag, sender);
        receiver
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

async fn read(mut connection: Connection, expected: Rc<Expected>) {
    let read = format!("LOCK.INBOX {TTL_MS}");
    loop {
        for letter in connection.call(&read).await.items()[1].items() {
            let [tag, reply, error] = letter.items() else { panic!("wrong reply in the inbox: {letter:?}") };
            let reply = if *error == Reply::Nil { reply.clone() } else { Reply::Error(error.text()) };
            let sender = expected.borrow_mut().remove(&tag.text().parse().expect("a tag of ours"));
            // Its client may have been stopped.
            _ = sender.unwrap_or_else(|| panic!("nobody expects {letter:?}")).send(reply);
        }
    }
}
