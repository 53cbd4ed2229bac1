"""Answers each client with every error in the protocol's table, and sees that it does what the table says."""

import re

import pytest

from deployments import ROOT

ROW = re.compile(r"^\| `([^`]+)` \| (yes|no) \| (yes|no) \| (yes|no) \|$", re.MULTILINE)
ERRORS = [
    pytest.param(start, *(word == "yes" for word in answers), id=start.replace(" ", "_"))
    for start, *answers in ROW.findall((ROOT / "docs/client-protocol.md").read_text())
]
# The libraries compare these with the whole text.
WHOLE = ("MOVED", "ERR max number")


def test_the_table_is_found():
    assert len(ERRORS) >= 20


@pytest.mark.parametrize(("start", "transient", "may_have_run", "finds_primary"), ERRORS)
def test_error(play, start, transient, may_have_run, finds_primary):
    text = start if start.startswith(WHOLE) else f"{start} as a test"
    outcome = {"error": {"kind": "unsafe" if start.startswith("LOCKUNSAFE") else "other"}}
    if start.startswith("MOVED"):
        outcome["error"]["message"] = {"contains": "cluster"}
    is_written_again = transient and not may_have_run
    steps = [
        {"acquire": "first"},
        {"release": "first"},
        {"answer": "ACQUIRE", "text": text, "runs": may_have_run},
        {"acquire": "a", "wait": 600_000} | ({} if transient else outcome),
        {"answered": None},
        *([] if transient else [{"info": None}, {"acquire": "a2"}]),
        {"answer": "EXEC", "text": text, "runs": may_have_run},
        {"execute": "a" if transient else "a2", "command": ["INCRBY", "$k-count", "1"]}
        | ({} if is_written_again else outcome),
        {"answered": None},
        {"redis": "GET $k-count", "expect": "1" if is_written_again or may_have_run else None},
    ]
    if finds_primary:
        # The connections that are open go on giving the error, as those to a replaced primary would.
        steps += [
            {"answer": "ACQUIRE", "text": text, "runs": False, "lasting": True},
            {"acquire": "b", "keys": ["$k-2"], "wait": 20_000},
        ]
    play("lone", steps)
