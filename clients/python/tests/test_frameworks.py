"""The README's lines for Django and Celery, in real applications, through a failover and a graceful shutdown."""

import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import celery
import pytest

import deployments
from servers import HOST, PATIENCE_S, free_ports, start, wait_until
from test_docs import snippets

pytestmark = pytest.mark.frameworks

# The work marks its start, and goes on until the test lets it end. Both go through a server that never fails.
WORK = """
import redis
board = redis.Redis({host!r}, {board})

def work(name):
    board.rpush("started", name)
    board.blpop("may-end")
    board.rpush("ended", name)
"""

DJANGO = """
from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

REDIS_URL = "redis://main"
{readme}
CACHES["default"]["OPTIONS"] |= {{
    "CLIENT_CLASS": "django_redis.client.SentinelClient",
    "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
    "SENTINELS": [({host!r}, {sentinel})],
}}
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], CACHES=CACHES)

def report(request, name):
    with cache.lock("report"):
        work(name)
    return HttpResponse(name)

urlpatterns = [path("", lambda request: HttpResponse("up")), path("<name>", report)]
application = get_wsgi_application()
"""

CELERY = """
import celery, leaselock
app = celery.Celery(broker="redis://{host}:{board}")
client = redis.Sentinel([({host!r}, {sentinel})]).master_for("main")
ship = work
{readme}
"""


@pytest.fixture
def world(tmp_path):
    with ExitStack() as stack:
        group, board = deployments.sentinel(stack), stack.enter_context(start('save ""'))

        @contextmanager
        def launch(source, marker, *command):
            (readme,) = [it for it in snippets("clients/python/README.md") if marker in it]
            names = {"host": HOST, "board": board.port, "sentinel": group.sentinel.port, "readme": readme}
            (tmp_path / "project.py").write_text((WORK + source).format(**names))
            environment = os.environ | {"HOME": str(tmp_path), "C_FORCE_ROOT": "1"}
            with subprocess.Popen(
                [sys.executable, "-m", *command], cwd=tmp_path, env=environment, start_new_session=True
            ) as process:
                try:
                    yield process
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

        yield group, board.admin, launch


def outlast_a_failover_and_a_shutdown(group, board, process, key):
    """The first job is at work, and the second is being kept out."""
    fence = group.nodes[0].call("LOCK.INFO", key)["holders"][0]["fence"]
    group.fail_over()
    process.send_signal(signal.SIGTERM)
    primary = group.nodes[0]
    expiry = primary.call("PEXPIRETIME", key)
    wait_until(lambda: primary.call("PEXPIRETIME", key) > expiry)
    assert primary.call("LOCK.INFO", key)["holders"][0]["fence"] == fence
    assert (process.poll(), board.llen("started")) == (None, 1)


def test_django(world, spawn):
    group, board, launch = world
    (port,) = free_ports(1)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(name):
        with (
            suppress(urllib.error.URLError),
            opener.open(f"http://{HOST}:{port}/{name}", timeout=PATIENCE_S * 2) as response,
        ):
            return response.read().decode()

    options = ["--workers=2", "--timeout=120", "--graceful-timeout=120", f"--bind={HOST}:{port}"]
    with launch(DJANGO, "CACHES", "gunicorn", *options, "project") as gunicorn:
        wait_until(lambda: get(""))
        first = spawn(get, "first")
        wait_until(lambda: board.llen("started"))
        second = spawn(get, "second")
        wait_until(lambda: group.nodes[0].queue(":1:report"))
        outlast_a_failover_and_a_shutdown(group, board, gunicorn, ":1:report")
        board.rpush("may-end", 1, 2)
        assert (first.result(), second.result(), gunicorn.wait(PATIENCE_S)) == ("first", "second", 0)
    assert board.lrange("ended", 0, -1) == ["first", "second"]
    assert group.nodes[0].admin.keys() == []


def test_celery(world):
    group, board, launch = world
    sender = celery.Celery(broker=f"redis://{HOST}:{board.get_connection_kwargs()['port']}")
    command = ["celery", "--app=project", "worker", "--concurrency=2", "--without-mingle", "--without-gossip"]
    with launch(CELERY, "app.task", *command) as worker:
        for _ in range(2):
            sender.send_task("project.ship_order", ["7"])
        wait_until(lambda: board.llen("started") and group.nodes[0].admin.info("lock")["lock_refusals"])
        outlast_a_failover_and_a_shutdown(group, board, worker, "order:7")
        board.rpush("may-end", 1, 2)
        assert worker.wait(PATIENCE_S) == 0
    assert board.llen("ended") >= 1
    # The task that was kept out is retried, by this worker if the first one had no time for it.
    with launch(CELERY, "app.task", *command):
        wait_until(lambda: board.llen("ended") == 2)
        wait_until(lambda: group.nodes[0].admin.keys() == [])
