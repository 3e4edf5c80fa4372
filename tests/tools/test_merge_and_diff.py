"""`opvet merge` and `opvet diff`, on made-up reports."""

import json
import tracemalloc
from pathlib import Path

import pytest
from typer.testing import CliRunner

from opvet.cli import app
from opvet.core.errors import UsageError
from opvet.core.timing import Timing
from opvet.report import json_stream
from opvet.report.stored import read_report
from opvet.tools.diff import compare
from opvet.tools.merge import Merge
from report_rig import HOSTILE, result, write_reports


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(name, *results, is_complete=True, **environment):
    return str(write_reports(results, environment, is_complete=is_complete, json=Path(name)))


def command(*words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    return done.exit_code, done.output


def test_shards_merge_into_every_format():
    first, second = report("1.json", result("a", "pass"), shard="1/2"), report("2.json", result("b"), shard="2/2")
    code, text = command("merge", first, second, first, "-o", "all.json", "--junit", "all.xml", "--html", "all.html")
    merged = json.loads(Path("all.json").read_text())
    assert (code, "1 pass, 1 fail" in text, "1 repeated" in text) == (1, True, True)
    assert [each["id"] for each in merged["results"]] == ["s/t[a]", "s/t[b]"]
    assert (merged["environment"]["complete"], "shard" in merged["environment"]) == (True, False)
    assert all("s/t[b]" in Path(name).read_text("utf-8") for name in ("all.xml", "all.html"))


def test_a_missing_or_unfinished_shard_is_never_green():
    one, two, three = (report(f"{n}.json", result(n, "pass"), shard=f"{n}/3") for n in (1, 2, 3))
    code, text = command("merge", one, three, "-o", "some.json")
    assert (code, "lacks shard 2/3" in text) == (1, True)
    assert command("merge", "some.json", two)[0] == 0
    assert command("merge", one, three, report("empty.json", shard="2/3", backends={}))[0] == 0
    cut = report("cut.json", shard="2/3", is_complete=False)
    assert command("merge", one, cut, three)[0] == 1
    assert command("merge", one, cut, two, three)[0] == 0


@pytest.mark.parametrize(
    ("status", "seed", "cause"), [("pass", 0, "fail in 1.json and pass in 2"), ("fail", 1, "seed")]
)
def test_conflicting_duplicates_are_refused_and_nothing_is_written(status, seed, cause):
    report("1.json", result())
    report("2.json", result(status=status), seed=seed)
    before = Path("1.json").read_bytes()
    with pytest.raises(UsageError, match=cause):
        command("merge", "1.json", "2.json", "-o", "1.json")
    assert (Path("1.json").read_bytes(), len(list(Path().iterdir()))) == (before, 2)


def kinds(old, new, **environment):
    paths = report("old.json", *old), report("new.json", *new, **environment)
    return sorted(compare(*(read_report(Path(path)) for path in paths), 2, 1.2).changes)


def passed(used=0.1, median=None, spread=0.02, **fields):
    timing = median and Timing(median, median * (1 - spread), median * (1 + spread), median * (1 - spread), 9, 1, 1)
    return result(status="pass", used=used, timing=timing, **fields)


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (passed(), passed(), []),
        (passed(), result(status="crash"), ["New failures"]),
        (result(status="xfail"), result(), ["New failures"]),
        (None, result(), ["New failures"]),
        (None, passed(), []),
        (result(), result(), []),
        (result(), result(status="xfail"), ["Other changes"]),
        (result(), passed(), ["Fixed"]),
        (result(status="xfail"), result(status="xpass"), ["Fixed"]),
        (passed(), result(status="unsupported"), ["Lost support"]),
        (passed(), result(status="inconclusive"), ["No longer conclusive"]),
        (result(status="inconclusive"), result(), ["New failures"]),
        (result(status="inconclusive"), passed(), ["Other changes"]),
        (result(), result(status="inconclusive"), ["Other changes"]),
        (result(status="unsupported"), passed(), ["Newly supported"]),
        (passed(0.1), passed(0.4), ["Errors that grew"]),
        (passed(0.001), passed(0.004), []),
        (passed(0.1), passed(0.4, tolerance="ulp=1"), []),
        (passed(median=1e-3), passed(median=2e-3), ["Slower"]),
        (passed(median=2e-3), passed(median=1e-3), ["Faster"]),
        (passed(median=1e-3), passed(median=1.1e-3), []),
        (passed(median=1e-3), passed(median=2e-3, spread=0.5), []),
        (passed(median=1e-6), passed(median=2e-6), []),
        (passed(), result(backend="mine:v=2"), ["New failures"]),
    ],
)
def test_what_a_change_counts_as(old, new, found):
    assert kinds([old] if old else [], [new]) == found


def test_cases_that_are_gone():
    both = [passed(), passed(id="other")]
    assert kinds(both, both[:1]) == ["Only in the old report"]
    assert kinds(both, both[:1], is_complete=False) == ["No longer run"]
    assert kinds([passed(), passed(backend="gpu")], [passed()]) == ["No longer run"]
    assert kinds([passed(0.1)], [passed(0.4)], seed=1) == []


def test_a_long_list_is_counted_whole_and_shown_from_its_first_id():
    names = [f"{number:02}\udc80" for number in reversed(range(25))]
    old, new = (report(f"{s}.json", *(result(name, s) for name in names)) for s in ("pass", "fail"))
    text = command("diff", old, new)[1]
    assert (
        "New failures: 25\n  25 × Gemm" in text and "\n    s/t[00" in text,
        "s/t[20" in text,
        "and 5 more" in text,
    ) == (True, False, True)
    assert command("diff", old, new, "--all", "--markdown")[1].count("pass -> fail") == 25
    assert "25 repeated" in command("merge", old, old)[1]


def test_memory_does_not_grow_with_the_reports(monkeypatch):
    monkeypatch.setattr(json_stream, "_PIECE", 10_000)
    for name in ("_FAILURES_SAMPLED", "_PASSES_SAMPLED", "spool._IN_MEMORY"):
        monkeypatch.setattr(f"opvet.runner.causes.{name}", 20)
    old, new = (Path(report(f"{s}.json", *(result(n, s) for n in range(3000)))) for s in ("pass", "fail"))
    compare(*map(read_report, (old, new)), 2, 2, 20)  # builds the checker, and fills Python's free lists
    tracemalloc.start()
    try:
        counts = sum(1 for _ in Merge([old]).results()), compare(*map(read_report, (old, new)), 2, 2, 20).regressions
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts == (3000, 3000)
    assert peak < old.stat().st_size / 4


def test_exit_codes_and_markdown():
    old, new = report("old.json", passed()), report("new.json", result(message=f"{HOSTILE}\n# ``"))
    assert (command("diff", new, old)[0], command("diff", old, report("o.json", passed(id="o")))[0]) == (0, 5)
    code, text = command("diff", old, new, "--markdown")
    assert (code, "\x1b" in command("diff", old, new)[1]) == (1, False)

    from markdown_it import MarkdownIt

    inline = [token for block in MarkdownIt().parse(text) for token in block.children or ()]
    spans = [token.content for token in inline if token.type == "code_inline"]
    assert spans[1:] == ["s/t[a]", "mine", HOSTILE.replace("\x1b", r"\x1b").replace("\x00", r"\x00") + " # ``"]
    assert not any("@you" in token.content for token in inline if token.type != "code_inline")
