"""A run that is killed, or that fills the disk, damages nothing and leaves its results to be read."""

import json
import shlex
import signal
import sys
from pathlib import Path

import pytest

from opvet.core.errors import UsageError
from opvet.report.stored import read_report
from opvet.report.summary import Summary
from report_rig import PLUGIN, SUITE, case_id, result, write_reports
from support import cli, cli_process, command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and file size limits")
RUN = ("run", "s.yaml", "--plugin", PLUGIN, "--in-process")
KNOWN = "known:\n  - {op: Conv, reason: why}\n"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("s.yaml").write_text(SUITE)


def with_room(size):
    import resource

    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def ids(name):
    return [each.id for each in read_report(Path(name)).results]


def test_a_killed_run_leaves_a_journal_that_later_runs_keep():
    earlier = write_reports([result()], json=Path("r.json")).read_bytes()
    Path("k.yaml").write_text(KNOWN)
    done = cli_process(*RUN, "-b", "rig:dies=4,wrong=1", "--json", "r.json", "--known", "k.yaml", "--update-known")
    assert (done.returncode, Path("r.json").read_bytes()) == (-signal.SIGKILL, earlier)
    assert Path("k.yaml").read_text() == KNOWN

    journal = Path("r.json.partial.jsonl")
    whole = journal.read_bytes()
    assert journal.name in cli(*RUN, "-b", "rig", "--json", "r.json").stdout
    assert journal.read_bytes() == whole
    journal.write_bytes(whole[:-30])
    done = cli("merge", journal, "-o", "saved.json")
    assert (done.returncode, "stopped early" in done.stdout) == (1, True)
    assert ids("saved.json") == [case_id(1), case_id(2)]

    journal.write_bytes(whole.replace(b'"pass"', b"", 1))
    with pytest.raises(UsageError, match="jsonl:3: not valid JSON"):
        ids(journal)


@pytest.mark.parametrize(("room", "option", "kept"), [(2_500, "--json", range(1, 6)), (8_000, "--html", [6])])
def test_a_full_disk_keeps_the_earlier_report_and_the_results_so_far(room, option, kept):
    Path("r").write_text("earlier")
    done = cli_process(*RUN, "-b", "rig", option, "r", **with_room(room))
    assert (done.returncode, Path("r").read_text(), "Traceback" in done.stderr) == (2, "earlier", False)
    assert "cannot write r" in done.stderr
    assert "`opvet merge r.partial.jsonl`" in done.stderr
    assert len(ids("r.partial.jsonl")) in kept
    assert sorted(path.name for path in Path().iterdir()) == ["r", "r.partial.jsonl", "s.yaml"]


def test_a_full_disk_keeps_the_known_failures():
    Path("k.yaml").write_text(KNOWN)
    done = cli_process(*RUN, "-b", "rig:wrong=123", "--known", "k.yaml", "--update-known", **with_room(len(KNOWN) + 10))
    assert (done.returncode, Path("k.yaml").read_text()) == (2, KNOWN)
    assert "k.yaml: File too large" in done.stderr


def test_a_report_on_standard_output_is_all_that_is_there():
    assert json.loads(cli_process(*RUN, "-b", "rig", "--json", "/dev/stdout").stdout)["summary"]["pass"] == 6


def test_ctrl_c_while_a_result_is_recorded_leaves_the_report_and_its_totals_in_agreement(monkeypatch):
    add = Summary.add
    monkeypatch.setattr(Summary, "add", lambda *arguments: (signal.raise_signal(signal.SIGINT), add(*arguments)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    try:
        code, _ = command(f"{shlex.join(RUN)} -b rig:wrong=1 --json r.json")
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    report = json.loads(Path("r.json").read_text())
    assert (code, report["summary"]["fail"], [each["cause"] for each in report["results"]]) == (
        130,
        1,
        [*report["causes"]],
    )
