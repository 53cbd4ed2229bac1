"""A TCP proxy on loopback that misbehaves on request."""

import re
import select
import socket
import time
from contextlib import suppress
from threading import Event, Thread
from typing import NamedTuple

from servers import HOST

COMMAND = re.compile(rb"\r\nLOCK\.(\w+)\r\n", re.IGNORECASE)
FENCE = re.compile(rb":\d{16}\r\n")


class Forgery(NamedTuple):
    """An error to give in place of the reply to a lock command."""

    command: str
    reply: bytes
    runs: bool
    """Whether the server gets the command all the same."""
    lasting_on: frozenset[socket.socket] | None
    """The connections that give it every time. Without these it is given once."""


class Proxy:
    def __init__(self, target: int, delay_s: float = 0) -> None:
        self.delay_s = delay_s
        """Half of it on the way to the server, and half on the way back."""
        self.forgery: Forgery | None = None
        self.dead: set[socket.socket] = set()
        """These connections stay open, and pass nothing on."""
        self.target = target
        """The port for new connections. Open ones stay where they are."""
        self.idle_s: float | None = None
        self.drop: str | None = None
        """The next reply to this lock command (for `grant`, the next with a fence) is lost with its connection."""
        self.refusing = False
        self.strands = False
        """The next acquire loses its client, who is then refused, and reaches the server only after a release has."""
        self.stray_was_granted = False
        self._released = Event()
        self.flowing = Event()
        self.flowing.set()
        self.holding = False
        """Whether a request has arrived while nothing flows."""
        self.requests = 0
        self.commands: list[str] = []
        self.accepted = 0
        self.open: set[socket.socket] = set()
        self._has_vanished = False
        self._fillers: list[socket.socket] = []
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        for client in list(self.open):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def vanish(self) -> None:
        """As a machine that has gone: open connections stay silent, and new ones are neither taken nor refused."""
        self._has_vanished = True
        self.dead |= self.open
        self._listener.listen(0)
        # One ends the last `accept`, and one fills the queue.
        for _ in range(2):
            self._fillers.append(socket.create_connection((HOST, self.port)))

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        for end in (self._listener, *self._fillers):
            end.close()
        self.cut()
        self.flowing.set()
        self._released.set()

    def _accept(self) -> None:
        with suppress(OSError):
            while not self._has_vanished:
                client, _ = self._listener.accept()
                self.accepted += 1
                self.open.add(client)
                Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection((HOST, self.target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(client, server)
        self.open.discard(client)

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        doomed, forged, names = False, None, list[str]()
        while not self.refusing and (ready := select.select([client, server], [], [], self.idle_s)[0]):
            if ready[0] is client and not self.flowing.is_set():
                self.holding = True
            self.flowing.wait()
            if self.delay_s:
                time.sleep(self.delay_s / 2)
            if not (data := ready[0].recv(1 << 20)):
                while client in self.dead and client.recv(1 << 20):
                    pass
                return
            if client in self.dead:
                continue
            if ready[0] is client:
                names = [name.decode().upper() for name in COMMAND.findall(data)]
                self.commands += names
                self.requests += 1
                if self.strands and "ACQUIRE" in names:
                    self._strand(server, data)
                    return
                if self.drop in names:
                    self.drop, doomed = None, True
                forgery = self._forgery_for(client, names)
                if forgery and not forgery.runs:
                    client.sendall(forgery.reply * len(names))
                    continue
                forged = forgery or forged
                server.sendall(data)
            elif doomed:
                return
            elif self.drop == "grant" and FENCE.search(data):
                self.drop = None
                return
            else:
                client.sendall(forged.reply if forged else data)
                forged = None
                if "RELEASE" in names:
                    self._released.set()

    def _strand(self, server: socket.socket, request: bytes) -> None:
        self.strands, self.refusing = False, True
        self._released.clear()
        self.cut()
        self._released.wait()
        server.sendall(request)
        self.stray_was_granted = bool(FENCE.search(server.recv(1 << 20)))

    def _forgery_for(self, client: socket.socket, names: list[str]) -> Forgery | None:
        forgery = self.forgery
        if not forgery or forgery.command not in names:
            return None
        if forgery.lasting_on is None:
            self.forgery = None
            return forgery
        return forgery if client in forgery.lasting_on else None
