"""Runs every case in cases/ against each driver."""

from pathlib import Path

import pytest
import yaml

from fake_steps import suits_a_fake


def marks(topic, kind, steps):
    is_for_fake = kind == "resp2" and topic in ("kinds", "waiting", "loss", "passing") and suits_a_fake(steps)
    return [pytest.mark.varied] * (kind in ("resp2", "resp3")) + [pytest.mark.fake] * is_for_fake


CASES = [
    pytest.param(
        kind,
        case["steps"],
        id=f"{path.stem}-{case['name'].replace(' ', '_')}-{kind}",
        marks=marks(path.stem, kind, case["steps"]),
    )
    for path in sorted(Path(__file__).with_name("cases").glob("*.yaml"))
    for case in yaml.safe_load(path.read_text())
    for kind in case.get("servers", ["resp2"])
]


@pytest.mark.parametrize(("kind", "steps"), CASES)
def test_case(play, kind, steps):
    play(kind, steps)
