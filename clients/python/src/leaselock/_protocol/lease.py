"""A hold's life on this process's clock: when to renew it, and when to tell its holder that it is lost."""

import math

RETRY_PAUSE_S = 0.1
LEAST_PATIENCE_S = 0.5
_SHORT_LEASE_S = 30.0  # While a replica is away, the server renews a longer lease by only about this much.


def patience(left: float, timeout: float) -> float:
    """How long a request may go unanswered, so that there is time left to send it again."""
    return min(timeout, max(LEAST_PATIENCE_S, left / 2))


def is_fresh(left: float, ttl: float) -> bool:
    """Whether a grant has so much time left that it needs no renewal yet."""
    return left > ttl * 2 / 3


class Lease:
    __slots__ = (
        *("abandon_at", "deadline", "ended", "keepalive", "notice_at", "renew_at", "renewing", "reprieve"),
        *("review_at", "told", "ttl"),
    )

    def __init__(self, ttl: float, keepalive: bool, deadline: float) -> None:
        self.ttl = ttl
        self.keepalive = keepalive
        self.deadline = deadline
        """The hold is sure to last until then."""
        self.notice_at = deadline - ttl / 5
        self.renew_at = self.review_at = deadline - ttl * 2 / 3
        self.abandon_at = math.inf
        """When the client's closing gives up on the holder."""
        self.renewing = False
        self.told: str | None = None
        """Why the holder must stop. Its work may go on all the same, so this does not end the renewals."""
        self.ended: str | None = None
        """Why the renewals have ended."""
        self.reprieve: float | None = None
        """Until when a keep-alive hold may prove that it has outlasted a pause."""

    def review(self, now: float) -> bool:
        """Does what the clock calls for, and sets `review_at`. Returns whether to send a renewal."""
        if self.ended:
            return False
        if now < self.notice_at:
            self.reprieve = None
        elif self.keepalive and not self.told and not self.reprieve and now > self.review_at + self.ttl / 10:
            # A review that is this late shows that the process was paused.
            self.reprieve = now + self.ttl
        notice_at, deadline = self.reprieve or self.notice_at, self.reprieve or self.deadline
        if now >= notice_at:
            self.tell("expired")
        if now >= deadline or now >= self.abandon_at:
            self.end("expired" if now >= deadline else "closed")
            return False
        renew = not self.renewing and now >= self.renew_at
        self.renewing |= renew
        self.review_at = min(deadline if self.told else notice_at, self.abandon_at)
        if not self.renewing and self.renew_at < self.review_at:
            self.review_at = self.renew_at
        return renew

    def time_left(self, now: float) -> float:
        """For a renewal."""
        return (self.reprieve or (self.deadline if self.told else self.notice_at)) - now

    def renewed(self, sent_at: float, valid: float) -> None:
        self.renewing = False
        if not valid:
            self.end("gone")
            return
        ttl = self.ttl
        self.deadline = sent_at + valid
        self.notice_at = self.deadline - min(ttl, max(valid, _SHORT_LEASE_S)) / 5
        self.renew_at = sent_at + min(ttl / 3, max(valid / 3, RETRY_PAUSE_S))

    def retry(self, now: float, pause: float = RETRY_PAUSE_S) -> None:
        self.renewing = False
        self.renew_at = now + min(pause, self.ttl / 3)

    def tell(self, reason: str) -> None:
        self.told = self.told or reason

    def end(self, reason: str) -> None:
        if not self.ended:
            self.ended, self.reprieve = reason, None
            if reason != "released":
                self.tell(reason)

    def loss_at_release(self, ended_at: float, is_whole: bool | None) -> str | None:
        """Why the hold may not have covered work that ended then. `is_whole` is None if the release cannot tell."""
        if self.ended != "released":
            return self.told
        if is_whole or (is_whole is None and ended_at < self.deadline):
            return None
        return "gone" if ended_at < self.deadline else "expired"
