"""Runs the Python in the README and in docs/clients.md."""

import asyncio
import re
from pathlib import Path

import pytest
import redis.asyncio

from servers import HOST

ROOT = Path(__file__).parents[3]


def snippets(path, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / path).read_text(), re.MULTILINE | re.DOTALL)


def test_the_readme(server):
    names = {"client": server.client(), "async_client": redis.asyncio.Redis(host=HOST, port=server.port)}
    for snippet in snippets("clients/python/README.md"):
        exec(snippet, names)
    asyncio.run(names["build_report"]())
    assert server.admin.keys() == ["shop:{report}:fence"]
    assert server.calls("lock.acquire") == 3


def test_the_five_jobs_on_a_cluster(cluster, capsys):
    names = {"client": (client := redis.RedisCluster(HOST, cluster[0].port))}
    for snippet in snippets("docs/clients.md"):
        exec(snippet, names)
    assert capsys.readouterr().out == "training on (0, 1, 2)\nfollowing 10.0.0.7:8080\none at a time\n"
    assert all(map(client.exists, ["{report}:text", "{doc}:text", "{bank}bob:balance"]))


@pytest.mark.parametrize(
    ("language", "folder"), [("ts", "clients/node"), ("java", "clients/java"), ("rust", "clients/rust")]
)
def test_the_other_languages_are_as_in_the_readmes_that_their_tests_run(language, folder):
    def shown(snippet):
        """Without the lines that rustdoc hides."""
        return [line for line in snippet.splitlines() if line and not line.startswith("# ")]

    copies = [shown(snippet) for snippet in snippets("docs/clients.md", language)]
    originals = [shown(snippet) for snippet in snippets(f"{folder}/README.md", language)]
    assert len(copies) >= 5
    assert [copy for copy in copies if copy not in originals] == []
