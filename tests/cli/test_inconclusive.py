"""A verdict that cannot tell right from wrong is neither bad nor checked, on any front."""

import json
from pathlib import Path

import pytest

from opvet.judge.verdict import Verdict
from report_rig import SUITE
from support import command

WHY = "zeros would pass too"


@pytest.fixture(autouse=True)
def _nothing_is_conclusive(pytester, monkeypatch):
    Path("s.opvet.yaml").write_text(SUITE)
    monkeypatch.setattr("opvet.judge.verdict.judge", lambda *_, **__: Verdict(True, 0.1, WHY, inconclusive=True))


def test_the_command_line_says_why_and_leaves_known_failures_alone():
    known = "known:\n  - {id: 's/*', reason: why}\n"
    Path("k.yaml").write_text(known)
    words = "run s.opvet.yaml -b numpy --in-process --json r.json --known k.yaml --update-known"
    code, text = command(words)
    assert (code, f"6 × inconclusive: {WHY}" in text) == (5, True)
    assert "0% checked: opvet cannot check 6; nothing was checked" in text
    assert json.loads(Path("r.json").read_text())["summary"]["inconclusive"] == 6
    assert Path("k.yaml").read_text() == known


def test_pytest_skips(pytester):
    done = pytester.runpytest("--opvet-backend=numpy", "--opvet-in-process", "-rs")
    done.assert_outcomes(skipped=6)
    assert (done.ret, f"inconclusive: {WHY}" in done.stdout.str()) == (5, True)
