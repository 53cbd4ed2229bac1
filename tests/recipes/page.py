"""The code of docs/recipes.md, by heading."""

import os
import re
import shlex
import subprocess
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from servers import HOST, PATIENCE_S, Server

PATH = Path(__file__).parents[2] / "docs" / "recipes.md"


class Block(NamedTuple):
    language: str
    code: str
    line: int


def read_blocks() -> dict[str, list[Block]]:
    text, blocks, heading = PATH.read_text(), defaultdict(list), ""
    for match in re.finditer(r"^#+ ([^\n]+)|^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if match[1]:
            heading = re.sub(r"\W+", "_", match[1].lower())
        else:
            blocks[heading].append(Block(match[2], match[3], text.count("\n", 0, match.start(3))))
    return dict(blocks)


BLOCKS = read_blocks()


def code(heading: str, language: str) -> list[str]:
    return [block.code for block in BLOCKS[heading] if block.language == language]


def load_python() -> SimpleNamespace:
    names: dict[str, Any] = {}
    for blocks in BLOCKS.values():
        for block in blocks:
            if block.language == "python":
                # The padding makes a traceback point at the page's own lines.
                exec(compile("\n" * block.line + block.code, PATH, "exec"), names)
    return SimpleNamespace(**names)


def play(server: Server, transcript: str) -> list[Any]:
    """Sends each line, holds its reply against the `# => reply; remark` beside it, and returns the replies."""
    client = server.client(protocol=3, decode_responses=True)
    client.response_callbacks.clear()
    replies = []
    for line in transcript.splitlines():
        command, _, remark = line.partition("# => ")
        replies.append(client.execute_command(*shlex.split(command)))
        assert not remark or agrees(replies[-1], remark.split(";")[0]), f"{line}: got {replies[-1]!r}"
    return replies


def shell(server: Server, script: str, folder: Path, fence: int = 0) -> subprocess.CompletedProcess[str]:
    """Runs the script in `folder`, up to its first failure, with the built `redis-lock` aimed at the server."""
    define = 'redis-lock() { "$REDIS_LOCK_CLI" "$@"; }; '
    return subprocess.run(
        ["bash", "-ec", define + script.replace("<fence>", str(fence))],
        cwd=folder,
        env={**os.environ, "REDIS_URL": f"redis://{HOST}:{server.port}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE_S,
    )


def agrees(reply: Any, shown: str) -> bool:
    match shown.split():
        case ["granted"]:
            return isinstance(reply, list) and len(reply) == 3
        case _:
            return str(reply) == shown
