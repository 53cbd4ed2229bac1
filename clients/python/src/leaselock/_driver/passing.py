"""Passing a hold to another process."""

import math
import uuid

from .._protocol.terms import Terms
from .._protocol.token import Token
from ..errors import LockBusyError, LockLostError
from .call import Call
from .claim import RELEASE_WAIT_S, Claim
from .grant import Grant
from .runtime import now


async def hand_over(grant: Grant) -> str:
    claim = grant.claim
    if len(grant.holders) > 1 or grant.lease.keepalive or not grant.is_settled:
        raise ValueError("a hold that is re-entered, is being converted or has keep-alive cannot be handed over")
    token = Token(
        claim.owner, uuid.uuid4().hex, grant.fence, claim.ttl, grant.limit, grant.weight, grant.seats, claim.keys
    )
    words = (*_terms(token).words(), "ENTRY", token.ticket)
    command = claim.command(b"ACQUIRE", round(claim.ttl * 1000), b"OWNER", claim.owner, b"WHY", *words)
    try:
        fence = (await Call(claim.hub, claim.keys, RELEASE_WAIT_S).send(lambda _: command, may_try=True))[1]
    except LockBusyError:
        fence = None
    ending = grant.give_up("handed_over" if fence == token.fence else "gone")
    if ending != "handed_over":
        # Under another fence, the server has taken this for a new request.
        claim.release_later(False, now() + claim.ttl)
        raise grant.error(ending)
    claim.ledger.discard(claim)
    return token.text()


async def take_over(call: Call, claim: Claim, token: Token) -> Grant:
    """After any exception, the caller must withdraw the claim."""
    if await call.send(claim.command(b"RELEASE", claim.owner, b"ENTRY", token.ticket)) == len(claim.keys):
        # The ticket is used, so from now on nobody else can take the hold over.
        claim.call, claim.is_granted = call, True
        claim.ledger.add(claim)
        renewal = claim.command(b"RENEW", claim.owner, round(claim.ttl * 1000), b"UPTO", b"FENCE", token.fence)
        if valid_ms := await call.send(lambda _: renewal, may_try=True):
            grant = Grant(claim, _terms(token), [token.owner, token.fence, valid_ms, token.seats], math.inf)
            grant.lease.renewed(call.sent_at, valid_ms / 1000)
            return grant
    raise LockLostError("the hold has lapsed, or its token has been used")


def _terms(token: Token) -> Terms:
    is_shared = token.limit == math.inf
    limit = None if is_shared else int(token.limit)
    return Terms(shared=is_shared, limit=limit, weight=token.weight, seats=bool(token.seats))
