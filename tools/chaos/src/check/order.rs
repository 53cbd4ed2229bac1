//! Numbers that must rise: fences, and the values of a counter.

use std::collections::HashMap;

use crate::history::{Claim, Ticket};

/// Tickets that are not above one that was answered before they were asked for.
pub fn falling(tickets: &[&Ticket]) -> Vec<String> {
    let (mut by_start, mut by_end) = (tickets.to_vec(), tickets.to_vec());
    by_start.sort_by_key(|ticket| ticket.span.from_us);
    by_end.sort_by_key(|ticket| ticket.span.until_us);
    let mut ended = by_end.into_iter().peekable();
    let (mut highest, mut found) = (None::<&Ticket>, Vec::new());
    for ticket in by_start {
        while let Some(earlier) = ended.next_if(|earlier| earlier.span.until_us < ticket.span.from_us) {
            highest = highest.into_iter().chain([earlier]).max_by_key(|ticket| ticket.number);
        }
        if let Some(earlier) = highest.filter(|earlier| earlier.number >= ticket.number) {
            found.push(format!("{ticket:?} is not above the earlier {earlier:?}"));
        }
    }
    found
}

pub fn repeated(tickets: &[&Ticket]) -> Vec<String> {
    let mut given = HashMap::new();
    let twins = tickets.iter().filter_map(|ticket| Some((ticket, given.insert(ticket.number, ticket)?)));
    twins.map(|(ticket, twin)| format!("{ticket:?} repeats {twin:?}")).collect()
}

/// Waiters all ask before any is answered, so `falling` cannot order them. The order in which they held can.
pub fn out_of_turn(claims: &[&Claim]) -> Vec<String> {
    let mut claims: Vec<_> = claims.iter().copied().filter(|claim| claim.fence.is_some()).collect();
    claims.sort_by_key(|claim| claim.span.from_us);
    let (mut highest, mut highest_exclusive, mut found) = (None::<&Claim>, None::<&Claim>, Vec::new());
    for claim in claims {
        let rival = if claim.limit == 1 { highest } else { highest_exclusive };
        if let Some(earlier) = rival.filter(|earlier| earlier.fence > claim.fence) {
            found.push(format!("{claim:?} has a lower fence than the earlier {earlier:?}"));
        }
        highest = highest.into_iter().chain([claim]).max_by_key(|claim| claim.fence);
        if claim.limit == 1 {
            highest_exclusive = highest_exclusive.into_iter().chain([claim]).max_by_key(|claim| claim.fence);
        }
    }
    found
}
