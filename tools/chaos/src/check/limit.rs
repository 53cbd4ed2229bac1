//! The one rule: at no instant do the weights of a lock's holds sum to more than the smallest limit among them. Nor do two
//! of them have one seat.

use crate::history::Claim;

pub fn exceeded(claims: &[&Claim]) -> Vec<String> {
    crowds(claims, is_over_limit).iter().map(|live| describe(live)).collect()
}

pub fn shared_seats(claims: &[&Claim]) -> Vec<String> {
    crowds(claims, newest_shares_a_seat).iter().map(|live| describe(live)).collect()
}

fn describe(live: &[&Claim]) -> String {
    format!("{} holds at {}: {live:?}", live.len(), live[live.len() - 1].span.from_us)
}

fn is_over_limit(live: &[&Claim]) -> bool {
    let weight = live.iter().map(|claim| claim.weight).sum();
    live.iter().any(|claim| claim.limit < weight)
}

fn newest_shares_a_seat(live: &[&Claim]) -> bool {
    let [others @ .., newest] = live else { return false };
    others.iter().flat_map(|other| &other.seats).any(|seat| newest.seats.contains(seat))
}

/// Each set of claims that broke the rule, promised or not, with the one that broke it last. The earliest come first.
pub fn double_grants(claims: &[Claim]) -> Vec<Vec<&Claim>> {
    let mut claims: Vec<_> = claims.iter().collect();
    claims.sort_by_key(|claim| &claim.key);
    let by_key = claims.chunk_by(|a, b| a.key == b.key);
    let mut found: Vec<_> = by_key.flat_map(|claims| crowds(claims, is_over_limit)).collect();
    found.sort_by_key(|live| live.last().map(|claim| claim.span.from_us));
    found
}

/// A crowd only grows when a claim begins, so those are the instants to look at.
fn crowds<'a>(claims: &[&'a Claim], is_wrong: fn(&[&Claim]) -> bool) -> Vec<Vec<&'a Claim>> {
    let mut claims = claims.to_vec();
    claims.sort_by_key(|claim| claim.span.from_us);
    let (mut live, mut found) = (Vec::<&Claim>::new(), Vec::new());
    for claim in claims {
        live.retain(|other| other.span.until_us > claim.span.from_us);
        live.push(claim);
        if is_wrong(&live) {
            found.push(live.clone());
        }
    }
    found
}
