//! Inboxes: where the replies to requests with `REPLYTO` are kept until their connection reads them.
//!
//! Such a request waits like any other, with a slip for its address. What is new is that a grant can lie unread. Nobody
//! knows of it then, so if the inbox closes it is taken back, unless its owner has since named the lock in a command.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use super::agenda::{Agenda, Task};
use super::waiter::ClosedAt;
use crate::bytes::{Bytes, Key};
use crate::error::Error;
use crate::reply::{Answer, Grant, Reply};
use crate::request::{Keys, ReplyTo, Slip};
use crate::settings::MAX_INBOX;
use crate::time::{Micros, from_ms};
use crate::value::{ClientId, Serial};

/// How long an inbox may go unread.
const IDLE: Micros = from_ms(5000);
/// A timer that is later than this shows that the server has stalled.
const STALL: Micros = from_ms(200);
/// The most replies in one read, which keeps it short. Keys and seats count too.
const READ: usize = 1024;

struct Envelope {
    tag: Bytes,
    /// The holds that the request has newly been granted.
    granted: Option<Box<(Keys, Bytes, Serial)>>,
}

struct Inbox {
    id: Bytes,
    user: Bytes,
    client: ClientId,
    closed_at: ClosedAt,
    pending: BTreeMap<u64, Envelope>,
    replies: VecDeque<(Envelope, Answer)>,
    /// Its connection is blocked in `LOCK.INBOX`.
    is_read: bool,
    /// On the steady clock: when that read ends, or else when the inbox closes.
    due: Micros,
}

/// What is left to do for a closed inbox.
pub enum Leftover {
    Request(Slip),
    /// The holds of one reply that nobody knows of.
    Unheard(Vec<(Key, Serial)>),
}

#[derive(Default)]
pub struct Inboxes {
    by_number: BTreeMap<u64, Inbox>,
    /// Only the open ones.
    by_id: BTreeMap<Bytes, u64>,
    by_client: BTreeMap<ClientId, u64>,
    /// Those that have closed, and are not emptied yet.
    closed: BTreeSet<u64>,
    /// Those that are being read and have a reply.
    ready: BTreeSet<u64>,
    /// By key and owner: the grants that their owner cannot know of yet.
    unheard: BTreeMap<(Key, Bytes), Serial>,
    last_number: u64,
    pub pending: usize,
    pub unread: usize,
}

impl Inboxes {
    pub fn open_count(&self) -> usize {
        self.by_id.len()
    }

    /// The connection's inbox, if it was opened as this user.
    pub fn of(&self, client: ClientId, user: &Bytes) -> Option<u64> {
        self.by_client.get(&client).copied().filter(|number| self.by_number[number].user == *user)
    }

    pub fn open(&mut self, id: Bytes, client: ClientId, user: Bytes) -> u64 {
        self.last_number += 1;
        self.by_id.insert(id.clone(), self.last_number);
        self.by_client.insert(client, self.last_number);
        let (closed_at, pending, replies) = Default::default();
        let inbox = Inbox { id, user, client, closed_at, pending, replies, is_read: false, due: 0 };
        self.by_number.insert(self.last_number, inbox);
        self.last_number
    }

    /// Its waiters leave at once; the rest is left to the agenda.
    pub fn close(&mut self, client: ClientId, steady: Micros, agenda: &mut Agenda) {
        let Some(number) = self.by_client.remove(&client) else { return };
        self.ready.remove(&number);
        let inbox = self.set_due(number, false, 0, agenda);
        inbox.closed_at.store(steady.max(1), Relaxed);
        let id = inbox.id.clone();
        self.by_id.remove(&id);
        self.closed.insert(number);
    }

    /// The requests of closed inboxes that the agenda has yet to end.
    pub fn closed_requests(&self) -> impl Iterator<Item = Slip> {
        let of_inbox = |&inbox: &u64| self.by_number[&inbox].pending.keys().map(move |&number| Slip { inbox, number });
        self.closed.iter().flat_map(of_inbox)
    }

    fn set_due(&mut self, number: u64, is_read: bool, due: Micros, agenda: &mut Agenda) -> &mut Inbox {
        let inbox = self.by_number.get_mut(&number).expect("the inbox is known");
        agenda.remove_at(inbox.due, Task::Inbox(number));
        agenda.add_at(due, Task::Inbox(number));
        (inbox.is_read, inbox.due) = (is_read, due);
        inbox
    }

    /// For a new agenda.
    pub fn plan(&self, agenda: &mut Agenda) {
        self.by_number.iter().for_each(|(&number, inbox)| agenda.add_at(inbox.due, Task::Inbox(number)));
    }

    /// A slip for a request of `user`, and the inbox's connection. `room` is for all the inboxes together.
    pub fn issue(&mut self, to: &ReplyTo, user: Option<Bytes>, room: usize) -> Result<(Slip, ClientId), Error> {
        let &number = self.by_id.get(&to.inbox).ok_or(Error::NoInbox)?;
        let is_own = |inbox: &&mut Inbox| Some(&inbox.user) == user.as_ref();
        let inbox = self.by_number.get_mut(&number).filter(is_own).ok_or(Error::NoInbox)?;
        if inbox.pending.len() + inbox.replies.len() >= MAX_INBOX || self.pending + self.unread >= room {
            return Err(Error::InboxFull);
        }
        (self.last_number, self.pending) = (self.last_number + 1, self.pending + 1);
        inbox.pending.insert(self.last_number, Envelope { tag: to.tag.clone(), granted: None });
        Ok((Slip { inbox: number, number: self.last_number }, inbox.client))
    }

    /// The request has been answered in another way.
    pub fn withdraw(&mut self, slip: Slip) {
        let envelope = self.by_number.get_mut(&slip.inbox).and_then(|inbox| inbox.pending.remove(&slip.number));
        self.pending -= usize::from(envelope.is_some());
    }

    /// `None` once it has closed.
    pub fn closed_at(&self, slip: Slip) -> Option<&ClosedAt> {
        self.by_number.get(&slip.inbox).map(|inbox| &inbox.closed_at).filter(|time| time.load(Relaxed) == 0)
    }

    /// To be called at the instant of a new grant, not when it is confirmed: a resend may come in between.
    pub fn granted(&mut self, slip: Slip, keys: &[Key], grant: &Grant) {
        if let Some(envelope) = self.by_number.get_mut(&slip.inbox).and_then(|it| it.pending.get_mut(&slip.number)) {
            self.unheard.extend(keys.iter().map(|key| ((key.clone(), grant.owner.clone()), grant.fence)));
            envelope.granted = Some(Box::new((keys.into(), grant.owner.clone(), grant.fence)));
        }
    }

    /// The owner may now rely on what it has on these keys, so that must stay.
    #[inline]
    pub fn heard(&mut self, keys: &[Key], owner: &Bytes) {
        if !self.unheard.is_empty() {
            keys.iter().for_each(|key| _ = self.unheard.remove(&(key.clone(), owner.clone())));
        }
    }

    /// The key, or with `None` every key, has been where its owners may have heard of their holds.
    pub fn heard_elsewhere(&mut self, key: Option<&Key>) {
        let Some(key) = key else { return self.unheard.clear() };
        let of_key = self.unheard.range((key.clone(), Bytes::EMPTY)..).map(|(hold, _)| hold.clone());
        let holds: Vec<_> = of_key.take_while(|(other, _)| other == key).collect();
        holds.iter().for_each(|hold| _ = self.unheard.remove(hold));
    }

    /// Forgets the envelope's holds, and gives them if none was heard of: who knows of one may rely on them all.
    fn settle(&mut self, envelope: &mut Envelope) -> Vec<(Key, Serial)> {
        let Some((keys, owner, serial)) = envelope.granted.take().map(|granted| *granted) else { return Vec::new() };
        let (count, holds) = (keys.len(), keys.into_iter().map(|key| (key, owner.clone())));
        let mut take =
            |hold: &(Key, Bytes)| self.unheard.get(hold) == Some(&serial) && self.unheard.remove(hold).is_some();
        let unheard: Vec<_> = holds.filter(|hold| take(hold)).map(|(key, _)| (key, serial)).collect();
        if unheard.len() == count { unheard } else { Vec::new() }
    }

    pub fn post(&mut self, slip: Slip, answer: Answer) {
        if let Some(inbox) = self.by_number.get_mut(&slip.inbox)
            && let Some(envelope) = inbox.pending.remove(&slip.number)
        {
            inbox.replies.push_back((envelope, answer));
            (self.pending, self.unread) = (self.pending - 1, self.unread + 1);
            self.ready.extend(inbox.is_read.then_some(slip.inbox));
        }
    }

    pub fn has_replies(&self, number: u64) -> bool {
        !self.by_number[&number].replies.is_empty()
    }

    /// Its connection blocks, for the first reply or until then.
    pub fn begin_read(&mut self, number: u64, until: Micros, agenda: &mut Agenda) {
        self.set_due(number, true, until, agenda);
    }

    /// The inbox that the connection is blocked on.
    pub fn read_by(&self, client: ClientId) -> Option<u64> {
        self.by_client.get(&client).copied().filter(|number| self.by_number[number].is_read)
    }

    /// Ends a read, and leaves the replies where they are.
    pub fn end_read(&mut self, number: u64, steady: Micros, agenda: &mut Agenda) {
        self.ready.remove(&number);
        self.set_due(number, false, steady + IDLE, agenda);
    }

    /// The reply to `LOCK.INBOX`.
    pub fn read(&mut self, number: u64, steady: Micros, agenda: &mut Agenda) -> Reply {
        self.end_read(number, steady, agenda);
        let (mut replies, mut size) = (Vec::new(), 0);
        while size < READ
            && let Some((mut envelope, answer)) = self.pop_reply(number)
        {
            let seats = if let Ok(Reply::Grant(Grant { seats: Some(seats), .. })) = &answer { seats.len() } else { 0 };
            size += envelope.granted.as_ref().map_or(1, |granted| granted.0.len().max(seats / 8));
            self.settle(&mut envelope);
            replies.push((envelope.tag, answer));
        }
        Reply::Inbox(self.by_number[&number].id.clone(), replies)
    }

    fn pop_reply(&mut self, number: u64) -> Option<(Envelope, Answer)> {
        let replies = &mut self.by_number.get_mut(&number)?.replies;
        if replies.len() < replies.capacity() / 4 {
            replies.shrink_to(replies.capacity() / 2 + 16);
        }
        replies.pop_front().inspect(|_| self.unread -= 1)
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next blocked read that has its reply.
    pub fn poll(&mut self, steady: Micros, agenda: &mut Agenda) -> Option<(ClientId, Answer)> {
        let number = *self.ready.first()?;
        Some((self.by_number[&number].client, Ok(self.read(number, steady, agenda))))
    }

    /// If its time has come: a read ends, or else the inbox closes.
    pub fn ring(&mut self, number: u64, steady: Micros, is_paused: bool, agenda: &mut Agenda) {
        match self.by_number.get(&number).filter(|inbox| inbox.due <= steady && inbox.closed_at.load(Relaxed) == 0) {
            Some(inbox) if inbox.is_read => _ = self.ready.insert(number),
            // Its read may have been sent in time, and be held up by the server.
            Some(inbox) if is_paused || steady > inbox.due + STALL => {
                _ = self.set_due(number, false, steady + 5 * STALL, agenda)
            }
            Some(inbox) => self.close(inbox.client, steady, agenda),
            None => {}
        }
    }

    /// The next thing that a closed inbox leaves. After the last, it is gone.
    pub fn next_leftover(&mut self, number: u64) -> Option<Leftover> {
        let inbox = self.by_number.get(&number).filter(|inbox| inbox.closed_at.load(Relaxed) != 0)?;
        // Grants first: they keep others waiting.
        if let Some(&first) = inbox.pending.keys().next().filter(|_| inbox.replies.is_empty()) {
            let slip = Slip { inbox: number, number: first };
            self.post(slip, Ok(Reply::Nil));
            return Some(Leftover::Request(slip));
        }
        let unheard = self.pop_reply(number).map(|(mut envelope, _)| Leftover::Unheard(self.settle(&mut envelope)));
        if unheard.is_none() {
            self.by_number.remove(&number);
            self.closed.remove(&number);
        }
        unheard
    }
}
