"""Finds the primary of a Sentinel group. The user's own connections would wait too long for a Sentinel that is gone."""

import copy
from typing import Any

import redis.asyncio

from .settings import Settings

_TIMEOUT_S = 2.0


class Group:
    """It takes the place of the pool that a connection asks for the primary's address."""

    def __init__(self, theirs: Any, is_async: bool) -> None:
        self._theirs, self._library = theirs, redis.asyncio if is_async else redis
        self.get_master_address = self._find_async if is_async else self._find
        self._pools = [client.connection_pool for client in theirs.sentinel_manager.sentinels]
        self._first = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)

    def _find(self) -> Any:
        manager, clients = self._begin()
        try:
            return self._found(manager.discover_master(self.service_name), manager, clients)
        finally:
            for client in clients:
                client.connection_pool.disconnect()

    async def _find_async(self) -> Any:
        manager, clients = self._begin()
        try:
            return self._found(await manager.discover_master(self.service_name), manager, clients)
        finally:
            for client in clients:
                await client.connection_pool.disconnect()

    def _begin(self) -> tuple[Any, list[Any]]:
        """If this search is cut short, the next begins with another Sentinel."""
        manager = copy.copy(self.sentinel_manager)
        clients = [self._client(pool) for pool in self._pools]
        first = self._first % len(clients)
        manager.sentinels, self._first = clients[first:] + clients[:first], first + 1
        return manager, clients

    def _found(self, address: Any, manager: Any, clients: list[Any]) -> Any:
        # redis-py has moved the Sentinel that answered to the front.
        self._first = clients.index(manager.sentinels[0])
        return address

    def _client(self, pool: Any) -> Any:
        arguments = Settings.copy(pool.connection_class, pool.connection_kwargs).arguments
        arguments |= {"retry": None, "retry_on_error": [], "retry_on_timeout": False}
        for name in ("socket_timeout", "socket_connect_timeout"):
            arguments[name] = min(arguments.get(name) or _TIMEOUT_S, _TIMEOUT_S)
        own = self._library.ConnectionPool(connection_class=pool.connection_class, **arguments)
        return self._library.Redis(connection_pool=own)
