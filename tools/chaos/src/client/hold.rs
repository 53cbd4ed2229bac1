//! A hold as its client knows it, from the grant to the claim that it leaves in the history.

use testkit::Reply;

use super::link::{Answer, error_code};
use super::{Client, Request};
use crate::history::{Claim, Rejection, Seen, Span, Ticket, now_us};

pub struct Hold {
    /// With the limit that the hold has now.
    pub(super) request: Request,
    pub(super) fence: i64,
    pub(super) seats: Vec<i64>,
    pub(super) asked_us: i64,
    pub(super) granted_us: i64,
    /// Since when it has had this limit.
    pub(super) from_us: i64,
    /// The latest `time of sending + valid`. An ended hold is never revived, so it was held all the way there.
    pub(super) deadline_us: i64,
    /// Where it was last heard of.
    pub(super) connection: u64,
    /// `KEEPALIVE` has tied it to `connection` since the grant, beyond doubt.
    pub(super) tied: bool,
    pub(super) tightened: bool,
    /// By `EXACT`.
    pub(super) shortened: bool,
}

impl Hold {
    pub(super) fn rejection(&self, until_us: i64, promised_until_us: i64) -> Rejection {
        let (key, owner) = (self.request.key().into(), self.request.owner.clone());
        Rejection { key, owner, span: Span { from_us: self.asked_us, until_us }, promised_until_us }
    }
}

/// The fence, the local deadline and the seats. `None` also for seats that are not as many as asked, or out of range.
pub(super) fn grant_in(answer: &Answer, request: &Request) -> Option<(i64, i64, Vec<i64>)> {
    let Reply::Array(items) = &answer.reply else { return None };
    let [owner, Reply::Int(fence), Reply::Int(valid_ms), rest @ ..] = items.as_slice() else { return None };
    let seats = match (rest, request.seats) {
        ([], false) => Vec::new(),
        ([Reply::Array(seats)], true) if seats.len() == request.weight => seats.iter().map(Reply::int).collect(),
        _ => return None,
    };
    let are_sound = seats.is_sorted_by(|a, b| a < b) && seats.iter().all(|&seat| (seat as usize) < request.limit);
    (*owner == request.owner.as_str() && are_sound).then_some((*fence, answer.span.from_us + valid_ms * 1000, seats))
}

impl Client<'_> {
    /// A short wait that times out is tried once more, to come back to its kept place.
    pub fn acquire(&mut self, request: Request) -> Option<Hold> {
        let (line, asked_us) = (request.acquire_line(), now_us());
        let mut answer = self.link.call_blocking(request.key(), &line, request.wait_ms);
        let refused = |answer: &Option<Answer>| answer.as_ref().is_some_and(|a| a.reply == Reply::Nil && !a.resent);
        if refused(&answer) && (1..=10).contains(&request.wait_ms) {
            answer = self.link.call_blocking(request.key(), &line, request.wait_ms);
        }
        if refused(&answer) {
            return None;
        }
        // `NX` is not safe to resend: the first sending may yet be granted as a second hold.
        let answer = answer.filter(|answer| !(request.nx && answer.resent));
        let hold = answer.and_then(|answer| self.accept(&request, asked_us, &answer));
        if hold.is_none() {
            self.link.call(request.key(), &request.release_line(None));
        }
        hold
    }

    pub(super) fn accept(&mut self, request: &Request, asked_us: i64, answer: &Answer) -> Option<Hold> {
        let Some((fence, deadline_us, seats)) = grant_in(answer, request) else {
            self.expect_refusal(request, answer, false);
            return None;
        };
        let mut hold = Hold {
            request: request.clone(),
            fence,
            seats,
            asked_us,
            granted_us: answer.span.until_us,
            from_us: answer.span.until_us,
            deadline_us: 0,
            connection: answer.connection,
            tied: request.keep_alive && !answer.resent,
            tightened: false,
            shortened: false,
        };
        self.extend(&mut hold, deadline_us);
        self.record_grant(&hold, Span { from_us: asked_us, ..answer.span });
        let queued = deadline_us > answer.span.from_us + (request.ttl_ms + 1) * 1000;
        request.kinds().chain(queued.then_some(Seen::QueuedGrant)).for_each(|kind| self.saw(kind));
        Some(hold)
    }

    /// Ends the claim, then the hold: by the request's `ENTRY` if that is sure to be the last one.
    pub fn release(&mut self, mut hold: Hold, by_entry: bool) {
        let mut line = hold.request.release_line(hold.request.entry.filter(|_| by_entry));
        if hold.request.min_hold_ms.take_if(|_| self.rng.bool()).is_some() {
            line += " NOW";
            self.saw(Seen::ReleaseNow);
        }
        self.end_claim(&mut hold, now_us());
        let Some(answer) = self.link.call(hold.request.key(), &line) else { return };
        match answer.reply {
            Reply::Int(released) if released == hold.request.keys.len() as i64 || answer.resent => {}
            Reply::Int(_) => self.record_lapse(&hold, &answer),
            _ => self.surprise(&hold.request, &answer),
        }
    }

    /// Goes on believing in the hold to the end of its `valid` time, and never speaks of it again.
    pub fn abandon(&mut self, mut hold: Hold) {
        self.end_claim(&mut hold, i64::MAX);
    }

    pub(super) fn extend(&self, hold: &mut Hold, deadline_us: i64) {
        hold.deadline_us = hold.deadline_us.max(deadline_us);
        // The server counts in whole milliseconds, and may round its cap up to one.
        if hold.request.max_hold_ms.is_some_and(|ms| deadline_us > hold.granted_us + (ms + 1) * 1000) {
            let request = &hold.request;
            self.world.recorder.lock().surprises.push(format!("{request:?} runs past MAXHOLD, to {deadline_us}"));
        }
    }

    pub(super) fn record_grant(&self, hold: &Hold, span: Span) {
        let ticket =
            |key: &String| Ticket { key: key.clone(), owner: hold.request.owner.clone(), number: hold.fence, span };
        self.world.recorder.lock().grants.extend(hold.request.keys.iter().map(ticket));
    }

    /// For good: what is sent next may end the hold, even if no reply comes.
    pub(super) fn end_claim(&self, hold: &mut Hold, at_us: i64) {
        self.split_claim(hold, at_us);
        hold.from_us = i64::MAX;
    }

    /// Records the claim up to `at_us`, where one with another limit begins.
    pub(super) fn split_claim(&self, hold: &mut Hold, at_us: i64) {
        let request = &hold.request;
        let place_ends_us = request.min_hold_ms.map_or(0, |ms| hold.asked_us + ms * 1000);
        let span = Span { from_us: hold.from_us, until_us: at_us.min(hold.deadline_us).max(place_ends_us) };
        let claims = request.keys.iter().filter(|_| span.from_us < span.until_us).map(|key| Claim {
            key: key.clone(),
            owner: request.owner.clone(),
            fence: Some(hold.fence),
            limit: request.limit,
            weight: request.weight,
            seats: hold.seats.clone(),
            asked_us: hold.asked_us,
            span,
        });
        self.world.recorder.lock().claims.extend(claims);
        hold.from_us = at_us;
    }

    /// `answer` says that the hold has ended. The checker decides whether that was too soon.
    pub(super) fn record_lapse(&mut self, hold: &Hold, answer: &Answer) {
        let mut history = self.world.recorder.lock();
        history.lapses.push(hold.rejection(answer.span.until_us, hold.deadline_us));
        if let Some(ms) = hold.request.max_hold_ms.filter(|_| hold.tied && hold.connection == answer.connection) {
            history.tied_lapses.push(hold.rejection(answer.span.until_us, hold.asked_us + ms * 1000));
        }
    }

    /// Anything but a way of saying no is a surprise.
    pub(super) fn expect_refusal(&self, request: &Request, answer: &Answer, tightened: bool) {
        let refusal = match error_code(&answer.reply) {
            "" => answer.reply == Reply::Nil || answer.reply == 0,
            "LOCKLOST" => true,
            "LOCKDEADLOCK" if request.holding.is_some() => return self.saw(Seen::Deadlock),
            // Some of the keys have lapsed, or a failover has lost the tightening.
            "LOCKMODE" => request.is_multi_key() || tightened,
            "WRONGTYPE" => request.is_legacy(),
            _ => false,
        };
        if !refusal {
            self.surprise(request, answer);
        }
    }

    pub(super) fn surprise(&self, request: &Request, answer: &Answer) {
        self.world.recorder.lock().surprises.push(format!("{answer:?} for {request:?}"));
    }
}
