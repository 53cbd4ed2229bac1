"""Runs the Python in the README."""

import asyncio
import re
from pathlib import Path

import redis.asyncio

from servers import HOST

ROOT = Path(__file__).parents[3]


def snippets(path, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / path).read_text(), re.MULTILINE | re.DOTALL)


def test_the_readme_on_a_cluster(cluster, capsys):
    """test_frameworks.py runs the lines for Django and Celery."""
    client = redis.RedisCluster(HOST, cluster[0].port)
    names = {"client": client, "async_client": redis.asyncio.RedisCluster(HOST, cluster[0].port)}
    for snippet in snippets("clients/python/README.md"):
        if "CACHES" not in snippet and "app.task" not in snippet:
            exec(snippet, names)
    asyncio.run(names["build_report"]())
    assert capsys.readouterr().out == "training on (0, 1, 2)\nfollowing 10.0.0.7:8080\n"
    assert all(map(client.exists, ["shop:{report}:fence", "{doc}:text", "{bank}bob:balance"]))
    assert not client.exists("shop:export")
