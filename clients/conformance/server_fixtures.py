"""A pytest plugin, for the tests of clients/python and tests/recipes."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from threading import Thread
from typing import Any

import pytest

from servers import PROTOCOLS, Server, start_cluster, start_server


@pytest.fixture
def server() -> Iterator[Server]:
    with start_server() as server:
        yield server


@pytest.fixture(scope="session")
def cluster() -> Iterator[list[Server]]:
    """Shared, as it takes seconds to form: each test uses keys of its own."""
    with start_cluster() as nodes:
        yield nodes


@pytest.fixture(params=PROTOCOLS, ids="resp{}".format)
def protocol(request: pytest.FixtureRequest) -> int:
    return request.param


@pytest.fixture
def spawn() -> Callable[..., Future[Any]]:
    """Runs a function on a daemon thread, so that a failed test cannot hang the run."""

    def start(function: Callable[..., Any], *args: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(function(*args, **options))
            except BaseException as error:
                future.set_exception(error)

        Thread(target=run, daemon=True).start()
        return future

    return start
