"""The kinds of server that a case can name. Each is started on first use, and shared until a case spends it."""

import re
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import servers
from servers import HOST, Server, wait_until

# Everything that a client may send, beside what its library sends to set up a connection.
ACL = (
    "on >secret ~app:* +@connection +info +lock.acquire +lock.macquire +lock.renew +lock.mrenew +lock.release"
    " +lock.mrelease +lock.convert +lock.exec +lock.check +lock.await +lock.info +lock.inbox +set +incrby"
)
GRACE_MS = 30_000
OPERATIONS = Path(__file__).parents[2] / "docs/operations.md"
DOCUMENTED_LOGIN = {"username": "app", "password": "PASSWORD", "prefix": "lock:"}


@dataclass
class Deployment:
    nodes: list[Server]
    settings: dict[str, Any]
    """For the driver's `connect`. Without a port, the client goes through a proxy to the first node."""
    sentinel: Server | None = None
    spent: bool = False

    def node(self, key: str) -> Server:
        return servers.node_of(self.nodes, key) if self.settings.get("mode") == "cluster" else self.nodes[0]

    def fail_over(self) -> None:
        """Sentinel promotes a replica and the old primary dies; or, without Sentinel, the two swap by FAILOVER."""
        old = self.nodes[0]
        self.spent = True
        if self.sentinel:
            new = servers.fail_over(self.sentinel, old, *self.nodes[1:])
        else:
            new = self.nodes[1]
            old.call("FAILOVER")
            wait_until(lambda: new.admin.info("replication")["role"] == "master")
        self.nodes = [new, *(node for node in self.nodes if node is not new)]


def standalone(stack: ExitStack, **settings: Any) -> Deployment:
    return Deployment([stack.enter_context(servers.start_server())], settings)


def scratch(stack: ExitStack) -> Deployment:
    """For a case that changes the server's settings."""
    return Deployment(standalone(stack).nodes, {}, spent=True)


def no_module(stack: ExitStack) -> Deployment:
    return Deployment([stack.enter_context(servers.start('save ""'))], {})


def no_journal(stack: ExitStack) -> Deployment:
    """A file stands where the journal's folder should be."""
    folder = Path(stack.enter_context(TemporaryDirectory()))
    (folder / "redis-lock.journal").touch()
    return Deployment([stack.enter_context(servers.start_server(f'dir "{folder}"'))], {})


def acl(stack: ExitStack) -> Deployment:
    deployment = standalone(stack, username="app", password="secret", prefix="app:", db=3, protocol=3)
    (server,) = deployment.nodes
    server.call("ACL", "SETUSER", "app", *ACL.split())
    server.admin = stack.enter_context(server.client(db=3, protocol=3, decode_responses=True))
    return deployment


def certify(stack: ExitStack) -> tuple[str, str]:
    """Makes an authority and a certificate. Gives the authority's file, and the configuration for TLS."""
    folder = Path(stack.enter_context(TemporaryDirectory()))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for options in [
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:{HOST}"
        " -addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run(f"{request} {options}".split(), cwd=folder, check=True, capture_output=True)
    files = f"tls-cert-file {folder}/cert.pem\ntls-key-file {folder}/key.pem\ntls-ca-cert-file {folder}/ca.pem\n"
    return f"{folder}/ca.pem", files + "tls-port {tls_port}\ntls-auth-clients no\ntls-replication yes\n"


def tls(stack: ExitStack) -> Deployment:
    ca, config = certify(stack)
    server = stack.enter_context(servers.start_server(config))
    return Deployment([server], {"port": server.peer_port, "ca": ca})


def pair(stack: ExitStack, replicas: int = 1, config: str = "") -> Deployment:
    primary = stack.enter_context(servers.start_server(config))
    others = [stack.enter_context(servers.start_replica(primary, config)) for _ in range(replicas)]
    return Deployment([primary, *others], {})


def sentinel(stack: ExitStack, config: str = "", own_config: str = "", **settings: Any) -> Deployment:
    """Three nodes with confirmed grants."""
    nodes = pair(stack, 2, config).nodes
    # A replica that comes only after confirming is switched on can cost a grace.
    wait_until(lambda: nodes[0].admin.info("lock")["lock_awaited_replicas"] == 2)
    for node in reversed(nodes):
        node.admin.config_set("lock.confirm-replicas", 1)
        node.admin.config_set("lock.failover-grace", GRACE_MS)
    watcher = stack.enter_context(servers.start_sentinel(nodes[0], own_config))
    wait_until(lambda: watcher.admin.info("sentinel")["master0"]["slaves"] == 2)
    return Deployment(nodes, {"mode": "sentinel", "port": watcher.peer_port, "service": "main"} | settings, watcher)


def cluster(stack: ExitStack, config: str = "", **settings: Any) -> Deployment:
    nodes = stack.enter_context(servers.start_cluster(config))
    return Deployment(nodes, {"mode": "cluster", "port": nodes[0].peer_port, "prefix": "app:"} | settings)


def secure_sentinel(stack: ExitStack) -> Deployment:
    ca, config = certify(stack)
    return sentinel(stack, config + documented_user(), config, ca=ca, **DOCUMENTED_LOGIN)


def secure_cluster(stack: ExitStack) -> Deployment:
    ca, config = certify(stack)
    return cluster(stack, f"{config}tls-cluster yes\n{documented_user()}", ca=ca, **DOCUMENTED_LOGIN)


def documented_user() -> str:
    """The configuration of a server that lets no client in but the manual's user for applications."""
    (rules,) = re.findall(r"^ACL SETUSER (app .*)", OPERATIONS.read_text(), re.MULTILINE)
    return f"user {rules}\nrequirepass {{password}}\nmasterauth {{password}}\n"


KINDS: dict[str, Callable[[ExitStack], Deployment]] = {
    "resp2": standalone,
    "resp3": lambda stack: standalone(stack, protocol=3),
    **{start.__name__: start for start in (scratch, no_module, no_journal, acl, tls, pair, sentinel, cluster)},
    **{start.__name__: start for start in (secure_sentinel, secure_cluster)},
}
