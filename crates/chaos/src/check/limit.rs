//! The one rule: at no instant do a lock's holds outnumber the smallest limit among them.

use crate::history::Claim;

/// The count only grows when a claim begins, so those are the instants to look at.
pub fn exceeded(claims: &[&Claim]) -> Vec<String> {
    let mut claims = claims.to_vec();
    claims.sort_by_key(|claim| claim.span.from_us);
    let (mut live, mut found) = (Vec::<&Claim>::new(), Vec::new());
    for claim in claims {
        live.retain(|other| other.span.until_us > claim.span.from_us);
        live.push(claim);
        if live.iter().any(|other| other.limit < live.len()) {
            found.push(format!("{} holds at {}: {live:?}", live.len(), claim.span.from_us));
        }
    }
    found
}
