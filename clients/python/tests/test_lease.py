"""The renewal and loss rules, on a virtual clock against a model of the server."""

import heapq
import itertools
import random

import pytest

from leaselock._protocol.lease import Lease

TTL_S = 3.0


class World:
    def __init__(self, seed, faults=0.0, max_hold=1e9, ttl=TTL_S, grace=1e9):
        self.dice, self.faults, self.max_hold, self.grace = random.Random(seed), faults, max_hold, grace
        self.now, self.ends_at, self.told_at, self.renewals = 0.0, ttl, None, 0
        self.agenda, self.order = [], itertools.count()
        self.lease = Lease(ttl, False, ttl)
        self.review()

    def later(self, delay, work):
        heapq.heappush(self.agenda, (self.now + max(delay, 1e-9), next(self.order), work))

    def delay(self):
        return self.dice.uniform(0, TTL_S if self.dice.random() < self.faults else 0.05)

    def review(self):
        if self.lease.review(self.now):
            self.renew()
        if self.lease.told and self.told_at is None:
            self.told_at = self.now
        if not self.lease.ended:
            at = self.lease.review_at
            self.later(at - self.now, lambda: at == self.lease.review_at and self.review())

    def renew(self):
        """Its request and its reply may each be slow, and its reply may be lost."""
        sent_at = self.now
        self.renewals += 1

        def arrive():
            if self.now < self.ends_at:
                self.ends_at = max(self.ends_at, min(self.now + min(self.lease.ttl, self.grace), self.max_hold))
            valid = max(0, self.ends_at - self.now)
            self.later(self.delay(), lambda: answer(valid))

        def answer(valid):
            if self.dice.random() < self.faults:
                self.lease.retry(self.now)
            elif not self.lease.ended:
                self.lease.renewed(sent_at, valid)
            self.review()

        self.later(self.delay(), arrive)

    def run(self, until, notice=TTL_S / 5):
        while self.agenda and self.now < until:
            self.now, _, work = heapq.heappop(self.agenda)
            work()
            assert self.told_at or self.now <= self.ends_at - notice + 1e-6, "the holder was not told in time"
            assert self.lease.deadline <= self.ends_at + 1e-6
        return self


def test_the_holder_is_told_a_fifth_of_the_ttl_before_the_end_and_may_still_keep_its_lock():
    worlds = [World(seed, faults=0.1).run(until=20) for seed in range(300)]
    outcomes = {(world.lease.told, world.lease.ended) for world in worlds}
    assert outcomes >= {(None, None), ("expired", None), ("expired", "expired")}


def test_a_healthy_hold_lasts_with_three_renewals_a_ttl():
    world = World(0).run(until=100 * TTL_S)
    assert (world.told_at, world.renewals) == (None, pytest.approx(300, abs=1))


def test_a_max_hold_of_four_seconds_is_told_at_three_point_four_and_takes_few_renewals():
    world = World(0, max_hold=4).run(until=10)
    assert (world.told_at, world.lease.told) == (pytest.approx(3.4, abs=0.06), "expired")
    assert world.renewals < 12


def test_a_long_hold_goes_on_while_the_server_grants_only_a_grace_at_a_time():
    assert World(0, ttl=100, grace=30).run(until=1000, notice=6).told_at is None


@pytest.mark.parametrize(
    ("ended_at", "is_whole", "loss"),
    [(2.9, True, None), (3.1, True, None), (2.9, None, None), (3.1, None, "expired"), (2.9, False, "gone")],
)
def test_the_release_says_whether_the_work_was_covered(ended_at, is_whole, loss):
    lease = Lease(TTL_S, False, TTL_S)
    lease.review(2.5)
    lease.end("released")
    assert (lease.told, lease.loss_at_release(ended_at, is_whole)) == ("expired", loss)
