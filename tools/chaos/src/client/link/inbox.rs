//! Gets a reply by `REPLYTO`. The inbox is on the request's own connection, so a dropped reply leaves a grant unread.

use testkit::Reply;

use super::{Answer, Link, READ_TIMEOUT_MS};
use crate::history::{Seen, Span};

const VERBS: [&str; 6] = ["LOCK.ACQUIRE", "LOCK.MACQUIRE", "LOCK.RENEW", "LOCK.MRENEW", "LOCK.CONVERT", "LOCK.AWAIT"];
/// One request is open at a time, and a connection that was not answered is closed.
const TAG: &str = "only";

pub fn takes(line: &str) -> bool {
    VERBS.iter().any(|verb| line.starts_with(verb))
}

impl Link<'_> {
    /// Adds `REPLYTO`.
    pub(super) fn address(&mut self, port: u16, line: &str) -> Option<String> {
        let (id, replies, _) = self.read_inbox(port, 0)?;
        if !replies.is_empty() {
            self.world.recorder.lock().surprises.push(format!("an inbox with no request open has {replies:?}"));
        }
        Some(format!("{line} REPLYTO {id} {TAG}"))
    }

    /// Gives the reply as if it had been the request's own.
    pub(super) fn collect(&mut self, pending: Answer, blocks_ms: i64) -> Option<Answer> {
        let read = self.read_inbox(pending.port, blocks_ms + READ_TIMEOUT_MS);
        let Some((_, replies, until_us)) = read.filter(|(_, replies, _)| !replies.is_empty()) else {
            self.connections.remove(&pending.port);
            return None;
        };
        let reply = match &replies[..] {
            [Reply::Array(envelope)] => match &envelope[..] {
                [tag, reply, Reply::Nil] if *tag == TAG => reply.clone(),
                [tag, Reply::Nil, error] if *tag == TAG => Reply::Error(error.text()),
                _ => Reply::Error(format!("ENVELOPE {envelope:?}")),
            },
            _ => Reply::Error(format!("ENVELOPES {replies:?}")),
        };
        if matches!(reply, Reply::Array(_)) {
            self.world.recorder.lock().saw(Seen::InboxGrant);
        }
        Some(Answer { reply, span: Span { until_us, ..pending.span }, ..pending })
    }

    /// The id, the replies, and when they came.
    fn read_inbox(&mut self, port: u16, wait_ms: i64) -> Option<(String, Vec<Reply>, i64)> {
        let answer = self.exchange(port, &format!("LOCK.INBOX {wait_ms}"), wait_ms)?;
        let Reply::Array(items) = answer.reply else { return None };
        let Ok([id, Reply::Array(replies)]) = <[Reply; 2]>::try_from(items) else { return None };
        Some((id.text(), replies, answer.span.until_us))
    }
}
