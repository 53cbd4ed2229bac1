"""The runner's end of the line protocol."""

import itertools
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from servers import PATIENCE_S

Answer = dict[str, Any]


class Driver:
    def __init__(self, command: str, folder: Path) -> None:
        self._sleep_file, library = folder / "slept", folder / "sleep.so"
        self._sleep_file.write_bytes(bytes(8))
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("sleep.c")], check=True)
        environment = os.environ | {"LD_PRELOAD": str(library), "SLEEP_FILE": str(self._sleep_file)}
        self.process = subprocess.Popen(
            shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self._ids = itertools.count(1)
        self._pending: dict[int, Future[Answer]] = {}
        self._writing = Lock()
        Thread(target=self._read, daemon=True).start()

    def send(self, op: str, **fields: Any) -> Future[Answer]:
        assert self.process.stdin
        with self._writing:
            number = next(self._ids)
            answer = self._pending[number] = Future()
            print(json.dumps({"id": number, "op": op, **fields}), file=self.process.stdin, flush=True)
        return answer

    def call(self, op: str, **fields: Any) -> Any:
        answer = self.send(op, **fields).result(PATIENCE_S)
        assert "ok" in answer, answer
        return answer["ok"]

    def sleep(self, seconds: int) -> None:
        """Moves the driver's clocks as a sleep of its machine would."""
        with self._sleep_file.open("r+b") as file:
            slept = int.from_bytes(file.read(), sys.byteorder) + seconds
            file.seek(0)
            file.write(slept.to_bytes(8, sys.byteorder))

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            answer = json.loads(line)
            self._pending.pop(answer["id"]).set_result(answer)
        for waiting in list(self._pending.values()):
            waiting.set_exception(EOFError("the driver has exited"))
