"""Plays a case on a package's fake. What a step would ask the server, it asks the fake's own interface."""

import re
import time
from contextlib import suppress
from typing import Any

from deployments import Deployment
from driver import Driver
from servers import wait_until
from steps import CLIENT_OPS, HOLD_OPS, Play, matches

_STEPS = HOLD_OPS | CLIENT_OPS | {"result", "unanswered", "info", "free", "renewed", "mark", "elapsed"}
_BREAK = re.compile(r"LOCK\.BREAK (\S+) ALL")
# The fake keeps no data, and passes its guarded writes on to a real server.
_DATA = re.compile(r"GET \S+")


def suits_a_fake(steps: list[dict[str, Any]]) -> bool:
    """Whether they need neither a network, nor a server's own commands."""

    def suits(step: dict[str, Any]) -> bool:
        name, subject = next(iter(step.items()))
        if name == "repeat":
            return suits_a_fake(step["steps"])
        return bool(_BREAK.fullmatch(subject) or _DATA.fullmatch(subject)) if name == "redis" else name in _STEPS

    return all(map(suits, steps))


class FakePlay(Play):
    def __init__(self, driver: Driver, deployment: Deployment) -> None:
        super().__init__(driver, deployment)
        self._settings = self._settings | {"fake": self._id}
        self._ask("connect", "runner")

    def _look(self, key: str) -> Any:
        info = self._driver.call("inspect", client=self._id + "runner", key=key)["info"]
        return info and info | {"waiters": len(info["queue"])}

    def redis(self, command: str, **checks: Any) -> None:
        if broken := _BREAK.fullmatch(command):
            self._driver.call("lose", client=self._id + "runner", key=broken[1])
        else:
            super().redis(command, **checks)

    def info(self, expect: Any, key: str | None = None) -> None:
        with suppress(AssertionError):
            wait_until(lambda: matches(self._look(key or self._key), expect))
            return
        raise AssertionError(f"the fake has {self._look(key or self._key)}, not {expect}")

    def free(self, key: str) -> None:
        assert (info := self._look(key)) is None, info

    def renewed(self, key: str) -> None:
        def deadline() -> float:
            return time.monotonic() + self._look(key)["holders"][0]["ttl"] / 1000

        before = deadline()
        wait_until(lambda: deadline() > before + 0.3)
