"""--known, --last-failed, --maxfail and --shard through the three fronts."""

import itertools
import json
from pathlib import Path

import pytest

import opvet
from opvet.runner.shards import Shard, weight
from report_rig import PLUGIN, SUITE, case_id
from support import cli, cli_json, job_of, jobs_of

RIG = ("s.opvet.yaml", "--plugin", PLUGIN, "-b", "rig", "--in-process")
PYTEST_RIG = (f"--opvet-plugin={PLUGIN}", "--opvet-backend=rig", "--opvet-in-process", "-p", "no:cacheprovider")


@pytest.fixture(autouse=True)
def folder(pytester):
    Path("s.opvet.yaml").write_text(SUITE)
    return pytester.path


@pytest.fixture
def wrong(monkeypatch):
    return lambda sizes: monkeypatch.setenv("RIG_WRONG", sizes)


def statuses(backends=("rig",), **options):
    results = opvet.run("s.opvet.yaml", backends, plugins=PLUGIN, in_process=True, **options)
    return {int(result.id[5]): result.status for result in results}


def test_the_life_of_a_known_failure_on_the_command_line(folder, wrong):
    wrong("25")
    done = cli("run", *RIG, "--known", "known.yaml", "--update-known")
    assert (done.returncode, "added: 1" in done.stdout) == (0, True)
    wrong("23")
    done, report = cli_json(folder, *RIG, "--known", "known.yaml")
    assert done.returncode == 1
    assert [result["status"] for result in report["results"]] == ["pass", "xfail", "fail", "pass", "xpass", "pass"]


def test_pytest_updates_the_file_under_xdist_and_honours_it(pytester, wrong):
    wrong("25")
    updating = pytester.runpytest(*PYTEST_RIG, "-n2", "--opvet-known=k.yaml", "--opvet-update-known")
    updating.assert_outcomes(passed=4, xfailed=2)
    assert statuses(known="k.yaml") == {1: "pass", 2: "xfail", 3: "pass", 4: "pass", 5: "xfail", 6: "pass"}
    wrong("2")
    pytester.runpytest(*PYTEST_RIG, "--opvet-known=k.yaml").assert_outcomes(passed=4, xfailed=1, failed=1)


def test_last_failed_narrows_until_all_is_mended_and_then_leaves_nothing(wrong):
    assert set(statuses().values()) == {"pass"}
    assert not Path("results").exists()
    wrong("25")
    statuses()
    statuses(keyword="n1")
    wrong("2")
    assert statuses(last_failed=True) == {2: "fail", 5: "pass"}
    assert len(statuses(["rig:wrong=9"], last_failed=True, keyword="not n2")) == 5
    wrong("")
    assert statuses(last_failed=True) == {2: "pass"}
    assert not Path("results").exists()
    assert len(statuses(last_failed=True)) == 6


def test_a_record_that_cannot_be_written_or_read_does_not_stop_a_run(wrong):
    wrong("2")
    Path("results").write_text("in the way")
    done = cli("run", *RIG, "--last-failed")
    assert (done.returncode, "cannot write" in done.stdout, "5 pass, 1 fail" in done.stdout) == (1, True, True)


def test_pytest_selects_last_failed_and_shards(pytester, wrong):
    wrong("25")
    pytester.runpytest(*PYTEST_RIG, "--opvet-maxfail=1").assert_outcomes(passed=1, failed=1)
    pytester.runpytest(*PYTEST_RIG, "--opvet-last-failed").assert_outcomes(failed=1, deselected=5)
    pytester.runpytest(*PYTEST_RIG, "--opvet-shard=1/3", "--opvet-json=r.json", "--opvet-html=r.html")
    assert [result["id"] for result in json.loads(Path("r.json").read_text())["results"]] == [case_id(1), case_id(4)]
    assert case_id(4) in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "options"),
    [((), {}), (("-k", "not n2"), {"keyword": "not n2"}), (("--opvet-last-failed",), {"last_failed": True})],
)
def test_pytest_and_the_command_line_pick_the_same_shard(pytester, wrong, monkeypatch, words, options):
    monkeypatch.setattr("opvet.suite.expansion._EARLY_PER_TEST", 3)
    monkeypatch.setattr("opvet.suite.expansion._EARLY_IN_ALL", 8)
    # The larger cases lead, but only those that are planned early.
    large = "suite: b\ntests: [{name: t, op: MatMul, matrix: {n: [2, 7, 800, 880, 888]}, inputs: [[n, n], [n, n]]}]"
    Path("b.opvet.yaml").write_text(large)
    pytester.makeconftest("def pytest_collection_modifyitems(items): items.reverse()")
    targets, backends = ["s.opvet.yaml", "b.opvet.yaml"], ["rig:lacks=888800", "rig:lacks=888800,wrong=46"]
    arguments = *targets, *words, PYTEST_RIG[0], *PYTEST_RIG[2:], *(f"--opvet-backend={each}" for each in backends)
    wrong("1257")
    opvet.run(targets, backends, plugins=PLUGIN, in_process=True)
    for shard in ("1/3", "2/3", "3/3"):
        results = opvet.run(targets, backends, plugins=PLUGIN, in_process=True, shard=shard, **options)
        items = pytester.inline_genitems(*arguments, f"--opvet-shard={shard}")[0][0].session.items
        assert sorted(item.name for item in items) == sorted(f"{each.id}[{each.backend}]" for each in results) != []


def test_pytest_shards_files_that_share_a_test_s_name(pytester):
    Path("more.opvet.yaml").write_text(SUITE.replace("1, 2, 3, 4, 5, 6", "7, 8"))
    pytester.runpytest(*PYTEST_RIG, "--opvet-shard=2/2").assert_outcomes(passed=4, deselected=4)


def test_maxfail_stops_and_marks_the_report(folder, wrong):
    wrong("235")
    done, report = cli_json(folder, *RIG[:-1], "-j", "1", "--maxfail", "2")
    assert (done.returncode, len(report["results"]), report["environment"]["complete"]) == (1, 3, False)


def test_every_case_is_in_exactly_one_shard():
    assert sorted(n for part in range(1, 5) for n in statuses(shard=f"{part}/4")) == [1, 2, 3, 4, 5, 6]
    for text in ("0/2", "3/2", "1", "a/b"):
        with pytest.raises(opvet.UsageError, match="I/N"):
            statuses(shard=text)


def test_shards_are_lazy_and_of_like_cost():
    jobs = sorted(jobs_of("deepbench-conv"), key=lambda job: -job.cost)
    loads = [sum(map(weight, Shard(part, 4).of(jobs))) for part in range(1, 5)]
    assert max(loads) < 1.02 * min(loads)
    job = job_of(op="Neg", inputs=[[1]])
    assert next(Shard(2, 2).of(itertools.repeat(job))) is job
