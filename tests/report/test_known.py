"""Known failures, from made-up results."""

import math
import textwrap

import pytest

from opvet.core.errors import SuiteError, UsageError
from opvet.core.result import Mismatch
from opvet.runner.records import Records
from opvet.runner.request import Replay
from opvet.suite.targets import builtin_suites
from report_rig import result
from support import ROOT, write

FACTS = {"version": "1.30.2"}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text, *results, update=False, is_partial=False, is_complete=True):
    """The statuses, the notices and the file afterwards."""
    if text is not None:
        with open("known.yaml", "wb") as file:
            file.write(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    records = Records("known.yaml", update)
    judged = [records.known.judged(each, FACTS, accepts_all=update) for each in results]
    for each in judged:
        records.add(each, FACTS, Replay())
    notices = records.finish(is_complete=is_complete, is_partial=is_partial)
    with open("known.yaml", encoding="utf-8", errors="replace", newline="") as file:
        return [each.status for each in judged], "\n".join(notices), file.read()


def one(keys):
    return f"format: 1\nknown:\n  - {{{keys}, reason: why}}\n"


@pytest.mark.parametrize(
    ("keys", "fields", "status"),
    [
        ("id: 's/t[a]'", {}, "xfail"),
        ("id: 's/t[ab]'", {}, "fail"),
        ("id: 's/?[ab]'", {}, "fail"),
        ("id: 's/?[*]'", {}, "xfail"),
        ("id: 's/t'", {}, "fail"),
        ("id: 's/*', except: '*[a]'", {}, "fail"),
        ("op: gemm, dtype: fp32", {}, "xfail"),
        ("op: Gemm, dtype: [float16, float64]", {}, "fail"),
        ("op: Conv", {}, "fail"),
        ("attrs: {alpha: 0.1, pads: [0, 1]}", {"attrs": {"alpha": 0.10000000149011612, "pads": (0, 1)}}, "xfail"),
        ("attrs: {pads: [0, 1]}", {"attrs": {"pads": (0, 2)}}, "fail"),
        ("attrs: {alpha: 2}", {}, "fail"),
        ("op: Gemm, backend: mine", {"backend": "mine:fast=1"}, "xfail"),
        ("op: Gemm, backend: 'mine:'", {"backend": "mine:fast=1"}, "fail"),
        ("op: Gemm, backend: min", {}, "fail"),
        ("op: Gemm, version: 1.30", {}, "xfail"),
        ("op: Gemm, version: 1.3", {}, "fail"),
        ("op: Gemm, version: '>=1.9, <1.31'", {}, "xfail"),
        ("op: Gemm, version: '<1.30'", {}, "fail"),
        ("op: Gemm", {"status": "crash"}, "crash"),
        ("op: Gemm, status: [Crash, timeout]", {"status": "crash"}, "xfail"),
        ("op: Gemm", {"status": "unsupported"}, "unsupported"),
        ("op: Gemm", {"status": "inconclusive"}, "inconclusive"),
        ("op: Gemm, max_used: 5", {}, "xfail"),
        ("op: Gemm, max_used: 4.9", {}, "fail"),
        ("op: Gemm, max_used: 9", {"used": None}, "fail"),
        ("op: Gemm, max_used: 9", {"used": float("nan")}, "fail"),
        ("op: Gemm", {"status": "pass"}, "xpass"),
        ("op: Gemm, some: true", {"status": "pass"}, "pass"),
        ("op: Gemm, intermittent: true", {"status": "pass"}, "pass"),
    ],
)
def test_an_entry_covers_only_what_it_states(keys, fields, status):
    assert run(one(keys), result(**fields))[0] == [status]


def test_every_mistake_is_reported_with_its_line():
    text = """
        known:
          - {op: Gemm}
          - {op: Gemm, reason: x, staus: fail}
          - {op: Gemm, reason: x, status: pass}
          - {dtype: float33, reason: x}
          - {id: [], reason: x}
          - {backend: mine, reason: x}
          - {op: Gemm, version: "<<1", reason: x}
    """
    with pytest.raises(SuiteError) as caught:
        run(text)
    assert [mistake.location for mistake in caught.value.mistakes] == [f"known.yaml:{n}" for n in range(2, 9)]
    assert "did you mean 'status'" in str(caught.value)


def test_files_that_cannot_be_used():
    with pytest.raises(UsageError, match="no such file"):
        Records("absent.yaml")
    with pytest.raises(UsageError, match="no such file"):
        Records("opvet:absent")
    with pytest.raises(UsageError, match="needs --known"):
        Records(None, True)
    with pytest.raises(UsageError, match="upgrade opvet"):
        run("format: 2\nnovel: 1")
    with pytest.raises(UsageError, match="unknown key 'tests'"):
        run("tests: []", update=True)


def test_unused_entries_are_reported_only_by_a_whole_run():
    assert "known.yaml:3: this entry matches no case" in run(one("id: 's/gone*'"), result())[1]
    assert "such as s/t[b]" in run(one("id: ['s/t[a]', 's/t[b]']"), result())[1]
    assert "another suite, backend or version: known.yaml:3" in run(one("id: 'other/*'"), result())[1]
    assert "none of this entry's cases fails" in run(one("op: Gemm, some: true"), result(status="pass"))[1]
    assert run(one("id: 's/gone*'"), result(), is_partial=True)[1] == ""
    assert run(one("id: 's/gone*'"), result(), is_complete=False)[1] == ""


EDITED = """\
# Our list.
format: 1
known:
  # See the tracker.
  - id:
      - s/t[a]  # the first
      # about b
      - s/t[b]  # the second
      - s/t[unrun]
    reason: "bug #12"

  - {op: Conv,   reason: untouched}  # as typed
# The end.
"""


def test_an_update_keeps_reasons_comments_and_what_did_not_run():
    results = result("a", "pass"), result("b"), result("c", "crash")
    statuses, _, text = run(EDITED, *results, update=True)
    assert statuses == ["pass", "xfail", "xfail"]
    added = '  - reason: "not explained yet (Gemm: a crash, only for c)"\n    backend: mine\n    status: crash\n'
    added += "    symptom: a crash\n    id:\n      - s/t[c]\n"
    assert text == EDITED.replace("- s/t[a]  # the first", "# the first") + added
    assert run(None, *results)[0] == statuses
    assert run(None, *results, update=True)[2] == text


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "# note",
        "known: []  # note",
        "known:\n- id: s/t[a]  # note\n  reason: why\nformat: 1",
        "known:\n  -\n    id: s/t[a]  # note\n    reason: |\n      why\n      # still why\n...\n",
        '{"known": [{"id": "s/t[a]", "reason": "why"}, {"op": "Gemm", "reason": "why: é"}]}  # note',
        "known:\n  - &a {id: 's/t[a]', reason: why}  # note\n  - {<<: *a, id: 's/t[b]'}",
        one("op: Gemm, max_used: 2"),
        one("id: ['s/*', 's/t[a]'], status: error"),
        ("\ufeff" + EDITED.replace("\n", "\r\n")).encode(),
        EDITED.encode("utf-16"),
    ],
)
def test_after_an_update_the_same_run_is_green(text):
    results = [result("a", "pass"), result("a", backend="mine:x=1"), result("b", used=float("inf")), result("b2")]
    results += [result("b2", "pass", backend="mine:x=1"), result("c", "timeout"), result("d", backend="it's: #1")]
    after = run(text, *results, update=True)[2]
    assert run(None, *results)[0] == ["xfail" if each.is_bad else "pass" for each in results]
    assert ("# note" in after) == ("# note" in str(text))
    assert ("\r\n" in after) == (r"\r\n" in repr(text))


def test_a_written_ceiling_catches_a_failure_that_gets_worse():
    run(None, result(), update=True)
    assert run(None, result(used=6.0))[0] == ["xfail"]
    assert run(None, result(used=50.0))[0] == ["fail"]


def test_only_an_entry_about_this_run_s_tests_is_removed_and_only_by_a_whole_run():
    fixed, pattern = result(status="pass"), one("id: 's/t[*]'")
    assert "why" not in run(pattern, fixed, update=True)[2]
    assert "why" in run(pattern, fixed, result("b", "unsupported"), update=True)[2]
    assert "why" in run(one("id: 's/t[*]', intermittent: true"), fixed, update=True)[2]
    assert "s/u[*]" in run(one("id: ['s/t[*]', 's/u[*]']"), fixed, update=True)[2]
    run(pattern, fixed, update=True, is_partial=True)
    assert run(None, fixed, result("unrun"))[0] == ["pass", "xfail"]


@pytest.mark.parametrize("keys", ["op: Gemm", "op: Gemm, some: true", "id: '*/t[*]'", "id: 's/*', some: true"])
def test_an_update_keeps_what_may_be_true_of_other_suites(keys):
    fixed = result(status="pass")
    assert "remove the entry if no other suite needs it" in run(one(keys), fixed, update=True)[1]
    assert run(None, fixed, result(id="s/more/t[a]"))[0] == ["pass", "xfail"]


def test_an_update_keeps_what_is_true_of_the_entry_s_other_backends():
    run(one("id: ['s/t[a]', 's/t[b]'], backend: [mine, gpu]"), result(status="pass"), result("b"), update=True)
    results = result(status="pass"), result("b"), result(backend="gpu"), result("b", backend="gpu")
    assert run(None, *results)[0] == ["pass", "xfail", "xfail", "xfail"]


def wrong(count=1, got=8, used=math.inf):
    return result(used=used, mismatch=Mismatch("Y", (200,), count, (7,), got, 7, 0, ((1.0,),)))


@pytest.mark.parametrize(
    ("recorded", "same", "other"),
    [
        (wrong(), wrong(got=6), wrong(200)),
        (wrong(), wrong(2), wrong(got=900)),
        (wrong(), wrong(), wrong(got=math.nan)),
        (wrong(), wrong(), result(used=None, message="Y has shape [1], expected [200]")),
        (wrong(used=1e6), wrong(used=1.5e6), wrong(200, used=1e6)),
        *(
            tuple(result(status=status, message=message) for message in messages)
            for status, *messages in [
                ("error", "ValueError: k = 3 is odd", "ValueError: k = 15 is odd", "ValueError: no device"),
                ("crash", "was killed by SIGABRT (Aborted)", "was killed by SIGABRT", "was killed by SIGSEGV"),
            ]
        ),
    ],
)
def test_a_written_entry_excuses_only_the_failure_that_was_recorded(recorded, same, other):
    run(None, recorded, update=True)
    assert run(None, same, other)[0] == ["xfail", other.status]
    run(None, other, update=True)
    assert run(None, other)[0] == ["xfail"]


def test_a_new_status_inherits_the_reason():
    text = run(one("id: 's/t[a]'"), result(status="crash"), update=True)[2]
    assert text.count("reason: why") == 1
    assert run(None, result(status="crash"), result())[0] == ["xfail", "fail"]


def test_a_stopped_run_changes_nothing():
    assert run(EDITED, result("a", "pass"), update=True, is_complete=False)[2] == EDITED


def test_a_built_in_file_is_found_by_name_but_is_no_suite_and_is_never_updated(tmp_path, monkeypatch):
    write(tmp_path, "known/board.yaml", one("op: Gemm"))
    for module in ("runner.known.entries", "suite.targets"):
        monkeypatch.setattr(f"opvet.{module}.BUILTIN_FOLDER", tmp_path)
    assert Records("opvet:board").known.judged(result(), FACTS).status == "xfail"
    assert builtin_suites() == {}
    with pytest.raises(UsageError, match="update the copy"):
        Records("opvet:board", True)


def test_the_manuals_example_is_valid():
    example = (ROOT / "docs" / "reports.md").read_text("utf-8").split("```yaml")[1].split("```")[0]
    assert run(example, result(id="kernels/matmul[m33-k150-n61-float32]"))[0] == ["xfail"]


def test_a_version_with_too_many_digits_is_refused_on_its_line():
    with pytest.raises(SuiteError, match=r"known\.yaml:3: a version is such as"):
        run(one(f"op: Gemm, version: '>={'9' * 5000}'"), result())
