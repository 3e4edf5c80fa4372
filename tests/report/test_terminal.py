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


def test_columns_move_closer_before_a_name_is_broken(printed):
    names = {"suite": "conformance", "op": "GroupNormalization", "backend": "onnxruntime"}
    text = printed([result(status, status, **names) for status in ("pass", "xfail", "inconclusive")])
    assert "conformance GroupNormalization onnxruntime" in text


def test_no_color_is_honoured(printed):
    colour = re.compile(r"\x1b\[[0-9;]*3[0-7]m")
    assert colour.search(printed([result()], FORCE_COLOR="1"))
    assert not colour.search(printed([result()], FORCE_COLOR="1", NO_COLOR="1"))


def test_markup_and_control_characters_stay_text(printed):
    fields = dict.fromkeys(("id", "suite", "op", "backend", "message", "location", "detail", "rerun"), HOSTILE)
    text = printed([result(notes=(HOSTILE,), **fields), result(status="unsupported", **fields)], COLUMNS="400")
    assert not re.search("[\x00\x1b]", text)
    assert min(text.count("[bold]</script>"), text.count(r"\x1b[2J\x00")) >= 8


def test_each_of_many_causes_gets_one_short_entry_and_crashes_come_first(printed):
    errors = [
        result(f"{word}{n}", "error", message=f"E: {word} {n} " + "long " * 900, detail="trace", rerun=f"opvet {word}")
        for word in "abcdefghijkl"
        for n in range(5)
    ]
    entries = (
        printed([*errors, result("last", "crash")]).partition("61 bad results have 13 causes:")[2].split("\n\n")[1:-1]
    )
    assert [entry.split()[0] for entry in entries] == ["1", *["5"] * 12]
    assert max(len(entry.splitlines()) for entry in entries) <= 7
    assert sorted(entry.split()[-1] for entry in entries[1:]) == list("abcdefghijkl")


@pytest.mark.parametrize("suite", ["s", "s{}"])
def test_a_run_of_many_operators_has_a_short_table(printed, suite):
    results = [result(n, "pass", op=f"Op{n}", suite=suite.format(n), used=0.9997) for n in range(160)]
    table = printed([*results, result(op="+".join(["MatMul"] * 30))]).split("\n\n")[0].splitlines()
    assert (len(table), "160 operators" in table[-1], "99%" in table[-1]) == (4, True, True)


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


@pytest.mark.parametrize(("used", "shown"), [(0.999, "99%"), (1, "100%"), (1e308, "inf%")])
def test_any_stored_share_of_the_allowance_is_shown(printed, used, shown):
    assert shown in printed([result("a", "pass", used=used)]).split()
