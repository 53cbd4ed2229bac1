"""Signal handlers that raise, and gevent."""

import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest

from servers import HOST, PATIENCE_S, free_ports, wait_until

INTERRUPTED = """
import gc, random, signal, sys, time
import leaselock, redis

class Stop({base}):
    pass

def stop(*_):
    raise Stop

client, dice, errors = redis.Redis({host!r}, {port}), random.Random(1), []
locks = leaselock.Locks(client)
locks.acquire("first").release()
signal.signal(signal.SIGALRM, stop)
# Python itself drops an exception that is raised in a finaliser, so those are kept from running meanwhile.
gc.disable()
for number in range(1000):
    try:
        signal.setitimer(signal.ITIMER_REAL, dice.uniform(0.00001, 0.001))
        while True:
            with {lock}:
                pass
            if not signal.getitimer(signal.ITIMER_REAL)[0]:
                time.sleep(0.05)
                sys.exit(f"interruption {{number}} was swallowed")
    except Stop as error:
        # Its traceback keeps every frame alive, as a program that logs it might.
        errors.append(error)
    if number % 100 == 0:
        gc.collect()
with locks.hold("last"):
    pass
print("done", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("base", "lock"),
    [
        ("KeyboardInterrupt", "locks.hold(f'job-{number}', ttl=3, wait=10)"),
        ("Exception", "locks.hold(f'job-{number}', ttl=3, wait=10)"),
        ("Exception", "client.lock(f'job-{number}', lock_class=leaselock.RedisLock)"),
    ],
)
def test_an_exception_at_any_instant_arrives_and_leaves_nothing_renewed(server, base, lock):
    script = INTERRUPTED.format(base=base, host=HOST, port=server.port, lock=lock)
    script = script.replace("locks = leaselock", "leaselock._tokens.DEFAULT_TTL_S = 3\nlocks = leaselock")
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"done\n"
        wait_until(lambda: server.admin.dbsize() == 0)


def test_the_timeout_error_of_an_alarm_is_not_taken_for_the_sockets(server):
    script = f"""
import signal, leaselock, redis
def stop(*_):
    raise TimeoutError("the alarm")
locks = leaselock.Locks(redis.Redis({HOST!r}, {server.port}))
locks.acquire("first").release()
redis.Redis({HOST!r}, {server.port}).client_pause(1000, all=False)
signal.signal(signal.SIGALRM, stop)
signal.setitimer(signal.ITIMER_REAL, 0.2)
locks.acquire("job", wait=600)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.stderr.splitlines()[-1].startswith("TimeoutError: ")
    assert server.admin.dbsize() == 0


APPLICATION = """
{patch}
import time, leaselock, redis

locks = leaselock.Locks(redis.Redis({host!r}, {port}))
with locks.hold("at-import"):
    pass

def application(environ, start_response):
    with locks.hold("job", ttl=1.5, wait=60) as hold:
        time.sleep(float(environ["QUERY_STRING"]))
        hold.check()
        count = hold.execute("INCR", "count")
    start_response("200 OK", [])
    return [b"%d" % count]
"""


@pytest.mark.parametrize(
    ("patch", "options"),
    [("", ["--preload"]), ("", []), ("from gevent import monkey; monkey.patch_all()", ["--preload"])],
    ids=["patched-after-use", "patched-in-the-worker", "patched-first"],
)
def test_gunicorn_with_gevent(server, tmp_path, spawn, patch, options):
    (port,) = free_ports(1)
    (tmp_path / "site_under_test.py").write_text(APPLICATION.format(patch=patch, host=HOST, port=server.port))
    command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "-b", f"{HOST}:{port}", *options, "site_under_test"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(seconds):
        with suppress(OSError), opener.open(f"http://{HOST}:{port}/?{seconds}", timeout=PATIENCE_S) as response:
            return int(response.read())

    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}) as process:
        try:
            assert wait_until(lambda: get(0)) == 1
            # The first outlasts its ttl, and the others wait in the same worker meanwhile.
            answers = [spawn(get, seconds) for seconds in (2, 0, 0, 0)]
            assert sorted(answer.result() for answer in answers) == [2, 3, 4, 5]
        finally:
            process.send_signal(signal.SIGINT)
