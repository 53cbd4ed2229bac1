"""One connection of our own: its greeting, its health checks and its credentials."""

from collections.abc import Callable
from typing import Any

from redis import exceptions

from .._protocol import faults
from .._protocol.terms import Command, fields, pack
from .._topology.settings import Settings
from ..errors import ModuleNotLoadedError
from .runtime import Runtime, Wire, now

_OLDEST_MODULE = 300  # 0.3.0, which has FENCE.
_TRUSTED_IDLE_S = 1.0
TOKEN_CHECK_S = 30.0


class Link:
    """It connects when it is first used, and again after any failure. It serves one caller at a time."""

    def __init__(self, io: Runtime, settings: Callable[[], Settings]) -> None:
        self._io, self._settings = io, settings
        self._idle: list[Wire] = []
        """The connection is here only while it owes no reply. Popping it is one step, so only one thread gets it."""
        self._used_at = self._logged_in_at = self._health_check_s = 0.0
        self._tokens: Any = None

    @property
    def is_open(self) -> bool:
        return bool(self._idle)

    async def exchange(self, data: bytes, count: int, patience: float, once: bool = False) -> list[Any]:
        """`once` says that the commands cannot be resent, so they must not meet a connection that died while idle."""
        idle = self._idle
        wire = _pop(idle)
        try:
            try:
                idle_s = now() - self._used_at
                is_doubtful = idle_s >= self._health_check_s or (once and idle_s >= _TRUSTED_IDLE_S)
                if wire and is_doubtful and not await _is_alive(wire, patience):
                    wire.close()
                    wire = None
                if not wire:
                    wire = self._io.wire(settings := self._settings())
                    await self._open(wire, settings, patience)
                elif self._tokens and now() - self._logged_in_at >= TOKEN_CHECK_S:
                    await self._log_in_again(wire, patience)
            except faults.FAILURES as error:
                faults.unsent(error)
                raise
            replies = await wire.exchange(data, count, patience)
        except BaseException:
            if wire:
                wire.close()
            raise
        self._used_at = now()
        idle.append(wire)
        if idle is not self._idle:
            _close_all(idle)
        return replies

    def close(self) -> None:
        """From any thread. A connection that is in use closes once it has its replies."""
        idle, self._idle = self._idle, []
        _close_all(idle)

    async def _open(self, wire: Wire, settings: Settings, patience: float) -> None:
        provider: Any = settings.arguments.get("credential_provider")
        # redis-py sends a rotated token only on the connections of its own pool.
        self._tokens = provider if hasattr(provider, "is_streaming") and provider.is_streaming() else None
        self._health_check_s, self._logged_in_at = settings.health_check_s, now()
        await wire.connect(patience)
        hello = await _ask(wire, ("HELLO",), patience)
        # A proxy may answer this itself, or refuse it. The lock commands then show what is there.
        for module in map(fields, [] if isinstance(hello, Exception) else fields(hello).get(b"modules") or []):
            if module[b"name"] == b"lock" and module[b"ver"] < _OLDEST_MODULE:
                raise ModuleNotLoadedError("the redis-lock module is older than this client, which needs 0.3.0")

    async def _log_in_again(self, wire: Wire, patience: float) -> None:
        self._logged_in_at = now()
        if isinstance(
            reply := await _ask(wire, ("AUTH", *await self._io.credentials(self._tokens)), patience), Exception
        ):
            raise reply


def _pop(idle: list[Wire]) -> Wire | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def _close_all(idle: list[Wire]) -> None:
    while wire := _pop(idle):
        wire.close()


async def _ask(wire: Wire, command: Command, patience: float) -> Any:
    return (await wire.exchange(pack(command, lambda word: str(word).encode()), 1, patience))[0]


async def _is_alive(wire: Wire, patience: float) -> bool:
    try:
        await _ask(wire, ("PING",), min(patience, _TRUSTED_IDLE_S))
    except (exceptions.ConnectionError, exceptions.TimeoutError):
        return False
    return True
