"""Which server has a key. The user's client is only ever read: asking it to look again would close its connections."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import redis.asyncio
from redis import RedisCluster, exceptions
from redis.crc import key_slot

from .sentinels import Group
from .settings import Settings

AnyNode = TypeVar("AnyNode")
Address = tuple[str, int]


class Router(Generic[AnyNode]):
    """One server, or the primary that Sentinel names."""

    def __init__(self, source: Any, make_node: Callable[[Callable[[], Settings]], AnyNode]) -> None:
        """`source` is a connection pool. It is held weakly, so that the router can go when it does."""
        self._source = weakref.proxy(source)
        self._make_node = make_node
        self.nodes: dict[Address | None, AnyNode] = {}

    def retry(self) -> Any:
        """The user's policy for broken connections, if there is one."""
        return self._source.connection_kwargs.get("retry")

    def node_for(self, keys: tuple[bytes, ...]) -> AnyNode:
        return self.nodes.get(None) or self.nodes.setdefault(None, self._only_node())

    def _only_node(self) -> AnyNode:
        pool, ours = self._source, {}
        if hasattr(pool, "sentinel_manager"):
            is_async = isinstance(pool, redis.asyncio.ConnectionPool)
            ours["connection_pool"] = Group(pool.connection_kwargs["connection_pool"], is_async)
        return self._make_node(lambda: Settings.copy(pool.connection_class, pool.connection_kwargs | ours))

    def redirect(self, node: AnyNode, error: Exception) -> AnyNode | None:
        """Where MOVED or ASK points."""
        return None

    def doubt(self, node: AnyNode, keys: tuple[bytes, ...]) -> None:
        """The node may no longer serve these keys."""


class ClusterRouter(Router[AnyNode]):
    """Starts from the user's map of the slots, and then learns from MOVED."""

    def __init__(self, source: Any, make_node: Callable[[Callable[[], Settings]], AnyNode]) -> None:
        super().__init__(source, make_node)
        theirs = source.get_nodes() or list(source.nodes_manager.startup_nodes.values())
        is_blocking = isinstance(source, RedisCluster)
        like = source.get_redis_connection(theirs[0]).connection_pool if is_blocking else theirs[0]
        self._settings = Settings.copy(like.connection_class, like.connection_kwargs)
        self._seed: Address = theirs[0].host, theirs[0].port
        self._slots: dict[int, AnyNode] = {}
        self._turns = itertools.count()

    def retry(self) -> Any:
        return self._source.retry

    def node_for(self, keys: tuple[bytes, ...]) -> AnyNode:
        slot = key_slot(keys[0])
        if any(key_slot(key) != slot for key in keys[1:]):
            raise exceptions.RedisClusterException("the keys of one hold must all map to the same key slot")
        if node := self._slots.get(slot):
            return node
        try:
            theirs = self._source.get_node_from_key(keys[0])
        except exceptions.SlotNotCoveredError:
            return self._node_at(self._seed)
        return self._node_at((theirs.host, theirs.port))

    def redirect(self, node: AnyNode, error: Exception) -> AnyNode | None:
        if not isinstance(error, exceptions.AskError):
            return None
        # A node that does not know its peer's host leaves it out.
        host = error.host or next(address[0] for address, it in list(self.nodes.items()) if it is node and address)
        target = self._node_at(self._source.nodes_manager.remap_host_port(host, error.port))
        if isinstance(error, exceptions.MovedError):
            self._slots[error.slot_id] = target
        return target

    def doubt(self, node: AnyNode, keys: tuple[bytes, ...]) -> None:
        """Any other node will say where the slot is now. Nodes that the user's client has forgotten are not asked."""
        source = self._source
        theirs = [*source.get_nodes(), *list(source.nodes_manager.startup_nodes.values())]
        addresses = dict.fromkeys([*((it.host, it.port) for it in theirs), self._seed])
        if others := [address for address in addresses if self.nodes.get(address) is not node]:
            self._slots[key_slot(keys[0])] = self._node_at(others[next(self._turns) % len(others)])

    def _node_at(self, address: Address) -> AnyNode:
        if node := self.nodes.get(address):
            return node
        settings = self._settings._replace(
            arguments=self._settings.arguments | {"host": address[0], "port": address[1]}
        )
        return self.nodes.setdefault(address, self._make_node(lambda: settings))
