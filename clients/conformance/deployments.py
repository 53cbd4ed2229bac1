"""The kinds of server that a case can name. Each is started on first use, and shared until a case spends it."""

import re
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from redis import ResponseError

import servers
from proxy import Proxy
from servers import HOST, Server, wait_until

# Everything that a client may send, beside what its library sends to set up a connection.
ACL = (
    "on >secret ~app:* +@connection +info +lock.acquire +lock.macquire +lock.renew +lock.mrenew +lock.release"
    " +lock.mrelease +lock.convert +lock.exec +lock.check +lock.await +lock.info +lock.inbox +set +incrby"
)
ROOT = Path(__file__).parents[2]
PRODUCTION = ROOT / "docs/production.md"
DOCUMENTED_LOGIN = {"username": "app", "password": "PASSWORD", "prefix": "lock:"}


@dataclass
class Deployment:
    nodes: list[Server]
    settings: dict[str, Any]
    """For the driver's `connect`. Without a port, the client goes through a proxy to the `entrance`."""
    sentinel: Server | None = None
    spent: bool = False
    delay_s: float = 0
    """That of the proxy, there and back."""

    @property
    def entrance(self) -> Server:
        return self.sentinel or self.nodes[0]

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

    def join_successor(self) -> None:
        old, new = self.nodes
        new.call("CLUSTER", "MEET", HOST, old.port, old.bus_port)
        old_id = old.call("CLUSTER", "MYID")
        wait_until(lambda: old_id in new.call("CLUSTER", "NODES"))
        new.call("CLUSTER", "REPLICATE", old_id)
        wait_until(lambda: new.admin.info("replication").get("master_link_status") == "up")
        wait_until(lambda: "slave" in old.call("CLUSTER", "NODES"))
        new.call("CLUSTER", "FAILOVER", "TAKEOVER")
        wait_until(lambda: old.admin.info("replication").get("master_link_status") == "up")
        new.call("LOCK.RESUME")
        self.nodes = [new, old]


def standalone(stack: ExitStack, **settings: Any) -> Deployment:
    return Deployment([stack.enter_context(servers.start_server())], settings)


def scratch(stack: ExitStack) -> Deployment:
    """For a case that changes the server's settings."""
    return Deployment([stack.enter_context(servers.start_server("enable-debug-command local"))], {}, spent=True)


def slow(stack: ExitStack, **settings: Any) -> Deployment:
    return Deployment(standalone(stack).nodes, settings, delay_s=0.010)


def old_module(stack: ExitStack) -> Deployment:
    module = subprocess.check_output([ROOT / "scripts/released", "0.2.0"], text=True).strip()
    return Deployment([stack.enter_context(servers.start(f'save ""\nloadmodule "{module}"'))], {})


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


def pair(stack: ExitStack, replicas: int = 1, config: str = "", **settings: Any) -> Deployment:
    primary = stack.enter_context(servers.start_server(config))
    others = [stack.enter_context(servers.start_replica(primary, config)) for _ in range(replicas)]
    # Until then a long lease is refused, and switching confirmation on can cost a grace.
    wait_until(lambda: primary.admin.info("lock")["lock_awaited_replicas"] == replicas)
    return Deployment([primary, *others], settings)


def confirmed(stack: ExitStack, config: str = "", **settings: Any) -> Deployment:
    """Three nodes with confirmed grants."""
    deployment = pair(stack, 2, config, **settings)
    for node in reversed(deployment.nodes):
        node.admin.config_set("lock.confirm-replicas", 1)

    def grants() -> bool:
        with suppress(ResponseError):
            return bool(deployment.nodes[0].call("LOCK.ACQUIRE", "probe", 1))
        return False

    wait_until(grants)
    return deployment


def scratch_confirmed(stack: ExitStack) -> Deployment:
    """For a case that changes the settings or harms the replicas."""
    return Deployment(confirmed(stack).nodes, {}, spent=True)


def sentinel(stack: ExitStack, config: str = "", own_config: str = "", **settings: Any) -> Deployment:
    nodes = confirmed(stack, config).nodes
    watcher = stack.enter_context(servers.start_sentinel(nodes[0], own_config))
    wait_until(lambda: watcher.admin.info("sentinel")["master0"]["slaves"] == 2)
    return Deployment(nodes, {"mode": "sentinel", "port": watcher.peer_port, "service": "main"} | settings, watcher)


def knows_of_two_sentinels(watcher: Server) -> bool:
    return bool(watcher.admin.info("sentinel")["master0"]["sentinels"] == 2)


def proxied_sentinel(stack: ExitStack) -> Deployment:
    """The client knows of two Sentinels. The first is the case's proxy, and answers sooner."""
    deployment = sentinel(stack)
    second = stack.enter_context(servers.start_sentinel(deployment.nodes[0]))
    # Some libraries put the Sentinels that they hear of in the place of those that they were given.
    for watcher in (deployment.entrance, second):
        wait_until(partial(knows_of_two_sentinels, watcher))
    del deployment.settings["port"]
    deployment.settings["spare_port"] = stack.enter_context(closing(Proxy(second.port, delay_s=0.1))).port
    return deployment


def cluster(stack: ExitStack, config: str = "", **settings: Any) -> Deployment:
    nodes = stack.enter_context(servers.start_cluster(config))
    return Deployment(nodes, {"mode": "cluster", "port": nodes[0].peer_port, "prefix": "app:"} | settings)


def lone_cluster(stack: ExitStack) -> Deployment:
    """One primary with every slot, and a node that has not joined."""
    config = f"cluster-enabled yes\ncluster-announce-ip {HOST}\nrepl-diskless-sync-delay 0"
    nodes = [stack.enter_context(servers.start_server(config)) for _ in range(2)]
    nodes[0].call("CLUSTER", "SET-CONFIG-EPOCH", 1)
    nodes[0].call("CLUSTER", "ADDSLOTSRANGE", 0, servers.SLOTS - 1)
    wait_until(lambda: "cluster_state:ok" in nodes[0].call("CLUSTER", "INFO"))
    return Deployment(nodes, {"mode": "cluster", "port": nodes[0].port}, spent=True)


def plain_sentinel(stack: ExitStack) -> Deployment:
    """Clients reach the data node over TLS, and the Sentinel without."""
    ca, config = certify(stack)
    node = stack.enter_context(servers.start_server(config))
    watcher = stack.enter_context(servers.start_sentinel(node, config))
    settings = {"mode": "sentinel", "port": watcher.port, "service": "main", "ca": ca, "plain_sentinels": True}
    return Deployment([node], settings, watcher)


def secure_sentinel(stack: ExitStack) -> Deployment:
    ca, config = certify(stack)
    return sentinel(stack, config + documented_user(), config, ca=ca, **DOCUMENTED_LOGIN)


def secure_cluster(stack: ExitStack) -> Deployment:
    ca, config = certify(stack)
    return cluster(stack, f"{config}tls-cluster yes\n{documented_user()}", ca=ca, **DOCUMENTED_LOGIN)


def documented_user() -> str:
    """The configuration of a server that lets no client in but the manual's user for applications."""
    (rules,) = re.findall(r"^ACL SETUSER (app .*)", PRODUCTION.read_text(), re.MULTILINE)
    return f"user {rules}\nrequirepass {{password}}\nmasterauth {{password}}\n"


# What `resp2` and `resp3` are.
VARIANTS: dict[str, Callable[..., Deployment]] = {
    "plain": standalone,
    "replica": pair,
    "confirmed": confirmed,
    "valkey": standalone,
    "slow": slow,
    "fake": standalone,
}
KINDS: dict[str, Callable[[ExitStack], Deployment]] = {
    "lone": standalone,
    **{start.__name__: start for start in (scratch, scratch_confirmed, no_module, old_module, no_journal, acl, tls)},
    **{start.__name__: start for start in (pair, sentinel, proxied_sentinel, plain_sentinel, secure_sentinel)},
    **{start.__name__: start for start in (cluster, lone_cluster, secure_cluster)},
}
