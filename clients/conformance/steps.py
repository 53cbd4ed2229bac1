"""Plays one case. Each public method of `Play` is a step that a case can name."""

import operator
import re
import shlex
import signal
import time
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any
from uuid import uuid4

from redis import ResponseError

from deployments import Deployment
from driver import Answer, Driver
from proxy import Forgery, Proxy
from servers import HOST, PATIENCE_S, Server, move_slot, wait_until

HOLD_OPS = {"acquire", "cancel", "release", "convert", "execute", "check", "lost", "hand_over", "take_over"}
CLIENT_OPS = {"connect", "leader", "inspect", "wait_free", "use", "close"}
TESTS = {"above": operator.gt, "below": operator.lt, "contains": operator.contains, "not": operator.ne}


def matches(value: Any, pattern: Any) -> bool:
    """A map in the pattern lists some of the value's fields, or tests from TESTS."""
    if isinstance(pattern, dict):
        return value is not None and all(
            TESTS[name](value, part) if name in TESTS else matches(value.get(name), part)
            for name, part in pattern.items()
        )
    if isinstance(pattern, list):
        return isinstance(value, list) and len(value) == len(pattern) and all(map(matches, value, pattern))
    return bool(value == pattern)


class Play:
    def __init__(self, driver: Driver, deployment: Deployment) -> None:
        self._driver, self._deployment = driver, deployment
        self._proxy = Proxy(deployment.entrance.port, deployment.delay_s)
        self._id = uuid4().hex[:8]
        self._settings = deployment.settings
        self._prefix = deployment.settings.get("prefix", "")
        self._key = f"{{{self._id}}}k"
        self._values: dict[str, Any] = {"k": self._key, "prefix": self._prefix, "port": deployment.nodes[0].port}
        self._clients: set[str] = set()
        self._pending: dict[str, Future[Answer]] = {}
        self._marked_at = time.monotonic()

    def __call__(self, step: dict[str, Any]) -> None:
        (name, subject), *rest = step.items()
        if name == "repeat":
            for i in range(subject):
                self._values["i"] = i
                for inner in step["steps"]:
                    self(inner)
        elif name in HOLD_OPS | CLIENT_OPS:
            self._ask(name, self._fill(subject), **self._fill(dict(rest)))
        else:
            getattr(self, name)(self._fill(subject), **self._fill(dict(rest)))

    def __enter__(self) -> "Play":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            for client in [] if failure else self._clients:
                self._driver.send("close", client=self._id + client, timeout=0).result(PATIENCE_S)
        finally:
            self._proxy.close()

    def _fill(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._fill(part) for name, part in value.items()}
        if isinstance(value, list):
            return [self._fill(part) for part in value]
        if not isinstance(value, str):
            return value
        if whole := re.fullmatch(r"\$\{([\w.]+)\}", value):
            return self._values[whole[1]]
        return re.sub(r"\$\{([\w.]+)\}|\$(\w+)", lambda found: str(self._values[found[1] or found[2]]), value)

    def _ask(self, op: str, name: str, pending: bool = False, **fields: Any) -> None:
        checks = {check: fields.pop(check) for check in ("expect", "error") if check in fields}
        client = name if op in CLIENT_OPS else fields.pop("client", "main")
        if op in ("acquire", "take_over", "leader", "inspect", "wait_free") and client not in self._clients:
            self._ask("connect", client)
        if op == "connect":
            self._clients.add(client)
            defaults = {"mode": "standalone", "host": HOST, "port": self._proxy.port, "protocol": 2}
            fields = defaults | self._settings | fields
        elif op == "acquire":
            fields.setdefault("keys", [self._key])
        elif op in ("leader", "inspect", "wait_free", "use"):
            fields.setdefault("key", self._key)
        if op in CLIENT_OPS or op in ("acquire", "take_over"):
            fields["client"] = self._id + client
        if op in HOLD_OPS:
            fields["hold"] = self._id + name
        if "inside" in fields:
            fields["inside"] = self._id + fields["inside"]
        answer = self._driver.send(op, **fields)
        if pending:
            self._pending[name] = answer
        else:
            self._judge(name, answer, **checks)

    def _judge(self, name: str, future: Future[Answer], expect: Any = None, error: Any = None) -> None:
        answer = future.result(PATIENCE_S)
        wanted = {"error": {"kind": error} if isinstance(error, str) else error} if error else {"ok": expect or {}}
        assert matches(answer, wanted), f"got {answer}, not {wanted}"
        self._values |= {f"{name}.{field}": value for field, value in answer.get("ok", {}).items()}

    @property
    def _server(self) -> Server:
        return self._deployment.node(self._prefix + self._key)

    def _eventually(self, command: list[str], pattern: Any) -> None:
        with suppress(AssertionError):
            wait_until(lambda: matches(self._server.call(*command), pattern))
            return
        raise AssertionError(f"{command} gives {self._server.call(*command)}, not {pattern}")

    def result(self, name: str, **checks: Any) -> None:
        """Waits for the answer to a pending step."""
        self._judge(name, self._pending.pop(name), **checks)

    def unanswered(self, name: str) -> None:
        assert not self._pending[name].done(), self._pending[name].result()

    def redis(self, command: str, **checks: Any) -> None:
        """Sends a command as somebody else."""
        reply = self._server.call(*shlex.split(command))
        assert matches(reply, checks.get("expect", reply)), f"got {reply}"

    def script(self, _: None) -> None:
        """Keeps the server busy with a script until SCRIPT KILL."""
        server = self._server

        def run() -> None:
            with suppress(ResponseError):
                server.call("EVAL", "while true do end", 0)

        def is_busy() -> bool:
            with suppress(ResponseError):
                return not server.call("PING")
            return True

        Thread(target=run, daemon=True).start()
        wait_until(is_busy)

    def retried(self, _: None) -> None:
        """Waits until the client has sent two more requests."""
        before = self._proxy.requests
        wait_until(lambda: self._proxy.requests >= before + 2)

    def retried_on_a_new_connection(self, _: None) -> None:
        before = self._proxy.accepted
        wait_until(lambda: self._proxy.accepted > before)

    def until(self, command: str, expect: Any) -> None:
        self._eventually(shlex.split(command), expect)

    def info(self, expect: Any, key: str | None = None) -> None:
        """Waits until LOCK.INFO matches."""
        self._eventually(["LOCK.INFO", self._prefix + (key or self._key)], expect)

    def free(self, key: str) -> None:
        """Nothing holds or waits, at this very moment."""
        assert (info := self._server.call("LOCK.INFO", self._prefix + key)) is None, info

    def refused(self, code: str) -> None:
        """Waits until the server has given this error."""
        wait_until(lambda: f"errorstat_{code}" in self._server.admin.info("errorstats"))

    def renewed(self, key: str) -> None:
        """Waits until the lock's deadline moves."""
        before = self._server.call("PEXPIRETIME", self._prefix + key)
        assert before > 0, "the lock is not held"
        self._eventually(["PEXPIRETIME", self._prefix + key], {"above": before})

    def proxy(self, action: str, to: Any = None) -> None:
        match action:
            case "drop":
                self._proxy.drop = to
            case "dropped":
                wait_until(lambda: self._proxy.drop is None)
            case "idle":
                self._proxy.idle_s = to / 1000
            case "cut":
                self._proxy.cut()
            case "refuse":
                self._proxy.refusing = True
                self._proxy.cut()
            case "hang":
                self._proxy.flowing.clear()
            case "die":
                self._proxy.dead |= self._proxy.open
            case "vanish":
                self._proxy.vanish()
            case "mend":
                self._proxy.refusing = False
                self._proxy.flowing.set()
            case "strand":
                self._proxy.strands = True
            case "stray_granted":
                wait_until(lambda: self._proxy.stray_was_granted)
            case "holding":
                wait_until(lambda: self._proxy.holding)
            case _:
                raise ValueError(action)

    def answer(self, command: str, text: str, runs: bool, lasting: bool = False) -> None:
        """The next such lock command gets this error; or with `lasting`, each one on a connection that is open now."""
        lasting_on = frozenset(self._proxy.open) if lasting else None
        self._proxy.forgery = Forgery(command, f"-{text}\r\n".encode(), runs, lasting_on)

    def answered(self, _: None) -> None:
        assert self._proxy.forgery is None

    def sent(self, commands: list[str] | None) -> None:
        """The lock commands since the last such step, reads of the inbox aside. Null accepts any."""
        seen = [name for name in self._proxy.commands if name != "INBOX"]
        self._proxy.commands.clear()
        assert commands is None or seen == commands, seen

    def connections(self, expect: Any) -> None:
        """How many were ever opened through the proxy."""
        assert matches(self._proxy.accepted, expect), self._proxy.accepted

    def pause(self, ms: int) -> None:
        """Stops the driver's process, as a garbage collector or a busy machine might."""
        self._driver.process.send_signal(signal.SIGSTOP)
        time.sleep(ms / 1000)
        self._driver.process.send_signal(signal.SIGCONT)

    def sleep(self, seconds: int) -> None:
        """To the driver, its machine has slept."""
        self._driver.sleep(seconds)

    def replicas(self, action: str) -> None:
        for node in self._deployment.nodes[1:]:
            node.process.send_signal({"freeze": signal.SIGSTOP, "thaw": signal.SIGCONT}[action])

    def mark(self, _: None) -> None:
        self._marked_at = time.monotonic()

    def elapsed(self, at_least_ms: int) -> None:
        assert (ms := (time.monotonic() - self._marked_at) * 1000) >= at_least_ms, ms

    def fail_over(self, _: None) -> None:
        self._deployment.fail_over()
        self._proxy.target = self._deployment.entrance.port

    def kill_replica(self, _: None) -> None:
        self._deployment.spent = True
        self._deployment.nodes[1].process.kill()

    def move_slot(self, key: str) -> None:
        move_slot(self._deployment.nodes, self._prefix + key)

    def join_successor(self, _: None) -> None:
        """A node that no client knows joins the cluster of one, and takes over."""
        self._deployment.join_successor()

    def kill_predecessor(self, _: None) -> None:
        self._deployment.nodes[1].process.kill()
