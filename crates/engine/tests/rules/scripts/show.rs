//! Answers as scripts print them.

use lock_engine::{Answer, Bytes, Error, Info, Limit, LogEntry, Now, Reply};

use crate::sim::{START, STEADY_START};

/// Short names for connections and fences.
#[derive(Default)]
pub struct Names {
    /// By id, less one. A closed connection has no name.
    clients: Vec<String>,
    fences: Vec<u64>,
}

impl Names {
    pub fn id(&mut self, name: &str) -> u64 {
        number(&mut self.clients, name.into()) as u64
    }

    pub fn close(&mut self, name: &str) -> u64 {
        let id = self.id(name);
        self.clients[id as usize - 1].clear();
        id
    }

    pub fn client(&self, id: u64) -> String {
        self.clients[id as usize - 1].clone()
    }

    /// The number that a word such as `f2` stands for.
    pub fn fence(&self, word: &str) -> Option<String> {
        Some(self.fences[word.strip_prefix('f')?.parse::<usize>().ok()? - 1].to_string())
    }

    pub fn time(&self, now: Now) -> f64 {
        (now.steady - STEADY_START) as f64 / 1000.0
    }

    /// A fence must be above all that have appeared before.
    fn fence_name(&mut self, fence: u64) -> String {
        let number = number(&mut self.fences, fence);
        format!("f{number}{}", if self.fences[..number].is_sorted() { "" } else { " (out of order)" })
    }

    pub fn show(&mut self, answer: &Answer) -> String {
        match answer {
            Ok(Reply::Nil) => "nil".into(),
            Ok(Reply::Blocked) => "waiting".into(),
            Ok(Reply::Number(fence @ START..)) => self.fence_name(*fence),
            Ok(Reply::Number(number)) => number.to_string(),
            Ok(Reply::Grant(grant)) => {
                let seats = grant.seats.as_ref().map_or(String::new(), |seats| format!(" seats {seats:?}"));
                format!("granted {:?} {} valid {}{seats}", grant.owner, self.fence_name(grant.fence), grant.valid_ms)
            }
            Ok(Reply::Done) => "OK".into(),
            Ok(Reply::Pending) => "pending".into(),
            Ok(Reply::Wire(bytes)) => bytes.escape_ascii().to_string(),
            Ok(Reply::Inbox(id, replies)) => {
                let replies = replies.iter().map(|(tag, answer)| format!("; {tag:?}: {}", self.show(answer)));
                format!("inbox {id:?}{}", replies.collect::<String>())
            }
            Ok(Reply::Top(keys)) => {
                format!("{:?}", Vec::from_iter(keys.iter().map(|(key, counts)| (&key.name, counts))))
            }
            Ok(Reply::Info(info)) => self.info(info),
            Ok(Reply::Log(entries)) if entries.is_empty() => "empty".into(),
            Ok(Reply::Log(entries)) => entries.iter().map(|entry| self.entry(entry)).collect::<Vec<_>>().join("\n"),
            Err(error @ (Error::Syntax(_) | Error::Unserved(_) | Error::Busy { .. })) => error.to_string(),
            Err(error) => format!("{} ({error:?})", error.to_string().split(' ').next().unwrap()),
        }
    }

    fn info(&mut self, info: &Info) -> String {
        let limit = |limit: Limit| limit.number().map_or("shared".into(), |number| format!("limit={number}"));
        let mut lines = vec![format!("holds={} waiters={}", info.holds, info.waiters)];
        for holder in &info.holders {
            let (state, fence, limit) = (holder.state.name(), self.fence_name(holder.fence), limit(holder.limit));
            let numbers = format!("ttl={} age={} entries={}", holder.ttl_ms, holder.age_ms, holder.entries);
            lines.push(format!("{state} {:?} {fence} {limit} {numbers}{}", holder.owner, text("meta", &holder.meta)));
        }
        for waiter in &info.queue {
            let (limit, meta) = (limit(waiter.limit), text("meta", &waiter.meta));
            lines.push(format!("queued {:?} {limit} waited={}{meta}", waiter.owner, waiter.waited_ms));
        }
        lines.join("\n")
    }

    fn entry(&mut self, entry: &LogEntry) -> String {
        let LogEntry { key, owner, fence, held_ms, cause, .. } = entry;
        let hold =
            if *fence == 0 { String::new() } else { format!(" {owner:?} {} held={held_ms}", self.fence_name(*fence)) };
        let texts = text("meta", &entry.meta) + &text("reason", &entry.order.reason);
        format!("at {} {} {}/{:?}{hold}{texts}", entry.time_ms - START / 1000, cause.name(), key.db, key.name)
    }
}

fn text(name: &str, value: &Bytes) -> String {
    if value.is_empty() { String::new() } else { format!(" {name}={value:?}") }
}

/// The item's place in the list, counted from 1. A new item is added.
fn number<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    let position = list.iter().position(|known| *known == item).unwrap_or(list.len());
    if position == list.len() {
        list.push(item);
    }
    position + 1
}
