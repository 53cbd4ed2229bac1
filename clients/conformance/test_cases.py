"""Runs every case in cases/ against each driver."""

from pathlib import Path

import pytest
import yaml

CASES = [
    pytest.param(
        kind,
        case["steps"],
        id=f"{path.stem}-{case['name'].replace(' ', '_')}-{kind}",
        marks=[pytest.mark.varied] if kind in ("resp2", "resp3") else [],
    )
    for path in sorted(Path(__file__).with_name("cases").glob("*.yaml"))
    for case in yaml.safe_load(path.read_text())
    for kind in case.get("servers", ["resp2"])
]


@pytest.mark.parametrize(("kind", "steps"), CASES)
def test_case(play, kind, steps):
    play(kind, steps)
