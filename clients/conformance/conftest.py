import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from deployments import KINDS, ROOT, VARIANTS, Deployment
from driver import Driver
from fake_steps import FakePlay
from steps import Play


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--driver", action="append", required=True, help="the command that starts a client's driver")
    parser.addoption("--variant", choices=VARIANTS, default="plain", help="the server under the cases that name none")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("variant") == "fake":
        items[:] = [item for item in items if item.get_closest_marker("fake")]


@pytest.fixture(scope="session")
def deploy(pytestconfig: pytest.Config) -> Iterator[Callable[[str], Deployment]]:
    variant = pytestconfig.getoption("variant")
    if variant == "valkey":
        valkey = subprocess.check_output([ROOT / "scripts/server", "valkey-server-9.1"], text=True)
        os.environ["REDIS_SERVER"] = valkey.strip()
    kinds = KINDS | {"resp2": VARIANTS[variant], "resp3": lambda stack: VARIANTS[variant](stack, protocol=3)}
    running: dict[str, tuple[Deployment, ExitStack]] = {}

    def get(kind: str) -> Deployment:
        for name in [name for name, (deployment, _) in running.items() if deployment.spent]:
            running.pop(name)[1].close()
        if kind not in running:
            with ExitStack() as stack:
                running[kind] = kinds[kind](stack), stack.pop_all()
        return running[kind][0]

    with ExitStack() as everything:
        yield get
        for _, stack in running.values():
            everything.push(stack)


@pytest.fixture(scope="session")
def start_driver(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[str], Driver]]:
    """Gives the command's driver, which is started again if a failed case has stopped it."""
    running: dict[str, Driver] = {}

    def get(command: str) -> Driver:
        if command not in running or running[command].process.poll() is not None:
            running[command] = Driver(command, tmp_path_factory.mktemp("driver"))
        return running[command]

    yield get
    for driver in running.values():
        driver.stop()


@pytest.fixture
def play(
    pytestconfig: pytest.Config, deploy: Callable[[str], Deployment], start_driver: Callable[[str], Driver]
) -> Callable[[str, list[dict[str, Any]]], None]:
    """Plays the steps with each driver, on that kind of deployment."""

    def run(kind: str, steps: list[dict[str, Any]]) -> None:
        for command in pytestconfig.getoption("driver"):
            driver = start_driver(command)
            player = FakePlay if pytestconfig.getoption("variant") == "fake" else Play
            with player(driver, deploy(kind)) as perform:
                for number, step in enumerate(steps, 1):
                    try:
                        perform(step)
                    except BaseException as error:
                        driver.stop()
                        error.add_note(f"in step {number}: {step}")
                        raise

    return run
