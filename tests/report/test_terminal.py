"""The closing summary and the time left."""

import io
import re

import pytest

from opvet.report.progress import share_done, time_left
from opvet.report.summary import Summary
from opvet.report.terminal import new_console, print_summary
from opvet.runner.engine import Engine, Request
from opvet.runner.shards import weight
from report_rig import HOSTILE, result
from support import write


@pytest.fixture
def printed(monkeypatch):
    def print_them(results, **variables):
        for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"COLUMNS": "80", "TERM": "xterm", **variables}.items():
            monkeypatch.setenv(name, value)
        summary = Summary()
        for each in results:
            summary.add(each)
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdout", output := io.StringIO())
            print_summary(new_console(), summary, [], 1.0)
        return output.getvalue()

    return print_them


def test_a_pipe_gets_plain_text_of_80_columns_and_whole_commands(printed):
    rerun = "opvet run " + "x" * 100
    long = {"suite": "a-rather-long-suite-name", "op": "SimplifiedLayerNormalization", "backend": "mine:device=1,a=2"}
    text = printed([result(message="word " * 60, rerun=rerun, **long), result("b", "pass", used=0.25, **long)])
    assert "\x1b" not in text
    assert [line for line in text.splitlines() if len(line) > 80] == [f"  {rerun}"]
    assert "25%" in text
    assert text.endswith("1 pass, 1 fail in 1.0 s\n")


def test_no_color_is_honoured(printed):
    colour = re.compile(r"\x1b\[[0-9;]*3[0-7]m")
    assert colour.search(printed([result()], FORCE_COLOR="1"))
    assert not colour.search(printed([result()], FORCE_COLOR="1", NO_COLOR="1"))


def test_markup_and_control_characters_stay_text(printed):
    fields = dict.fromkeys(("id", "suite", "op", "backend", "message", "location", "detail", "rerun"), HOSTILE)
    text = printed([result(notes=(HOSTILE,), **fields), result(status="unsupported", **fields)], COLUMNS="400")
    assert not re.search("[\x00\x1b]", text)
    assert text.count("[bold]</script>") == text.count(r"\x1b[2J\x00") >= 10


def test_many_failures_are_cut_to_ten_with_each_kind_first(printed):
    text = printed([*(result(n) for n in range(50)), result("last", "crash")])
    assert (len(re.findall("^(FAIL|CRASH) ", text, re.MULTILINE)), "CRASH s/t[last]" in text) == (10, True)
    assert "41 more bad" in text


def test_the_time_left_allows_for_large_cases_running_first(tmp_path):
    suite = """
        tests:
          - {name: small, op: Neg, matrix: {n: {range: [1, 200]}}, inputs: [[n]]}
          - {name: large, op: MatMul, inputs: [[4096, 4096], [4096, 4096]]}
    """
    with Engine(Request(backends=["numpy"], in_process=True)) as engine:
        plan = engine.plan([str(write(tmp_path, "s.yaml", suite))])
        total, total_weight = engine.extent(plan)
    share = share_done(1, total, weight(next(plan.longest_first())), total_weight)
    assert (total, time_left(10, share)) == (201, "about 0 s left")
    assert (time_left(60, 0.1), time_left(0.1, 0.5)) == ("about 9 min left", "")
