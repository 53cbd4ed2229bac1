"""What all the locks on one of the user's clients share, so that short-lived lock objects open no connections."""

import functools
import os
import weakref
from typing import Any

from .._topology.router import ClusterRouter, Router
from .agenda import Agenda
from .courier import Courier
from .node import Node
from .runtime import Runtime

_hubs: "weakref.WeakKeyDictionary[object, Hub]" = weakref.WeakKeyDictionary()
# A parent's hubs, in a forked child. Collecting their connections would disturb the parent's event loop.
_inherited: list["Hub"] = []


class Hub:
    def __init__(self, io: Runtime, source: Any, is_cluster: bool) -> None:
        self.io, self.pid = io, os.getpid()
        self.source = weakref.ref(source)
        self.encoder = source.get_encoder()
        self.router: Router[Node] = (ClusterRouter if is_cluster else Router)(source, functools.partial(Node, io))
        self.mutex = io.mutex()
        """It guards every lease, the agenda and the courier."""
        self.agenda = Agenda(io, self.mutex)
        self.courier = Courier(io, self.mutex, self.router)

    @classmethod
    def of(cls, client: Any, io: Runtime) -> "Hub":
        pool = getattr(client, "connection_pool", None)
        source = pool or client
        hub = _hubs.get(source)
        if hub and hub.io is io:
            return hub
        new = cls(io, source, is_cluster=not pool)
        if hub:
            _hubs.pop(source, None)
            if hub.pid != new.pid:
                _inherited.append(hub)
        return _hubs.setdefault(source, new)

    def disconnect(self) -> None:
        for node in list(self.router.nodes.values()):
            node.disconnect()
