"""`opvet bench`. A made-up clock stands in wherever a time is checked."""

import csv
import types

from opvet.workers import timing
from report_rig import PLUGIN, SUITE
from support import OPERATORS, cli, job_of, write


def test_warm_up_is_left_out_and_synchronising_is_not(monkeypatch):
    now, pending, beats = [0.0], [], []
    clock = types.SimpleNamespace(perf_counter=lambda: now[0], get_clock_info=timing.time.get_clock_info)
    monkeypatch.setattr(timing, "time", clock)

    def synchronize():
        now[0] += pending.pop() if pending else 0

    case = job_of(op="MatMul", inputs=[[2, 3], [3, 4]]).case
    launch = lambda: pending.append(1 if now[0] else 100)  # noqa: E731
    found = timing.measure(launch, synchronize, 2, lambda: beats.append(now[0]), OPERATORS["MatMul"], case)
    assert found == (1, 1, 1, 1, 5, 2 * 2 * 3 * 4, 4 * (6 + 12 + 8))
    assert beats == [100, 101, 102, 103, 104]


def test_only_cases_that_pass_are_timed(tmp_path):
    write(tmp_path, "s.yaml", SUITE)
    backends = ("-b", "rig", "-b", "rig:wrong=2,lacks=3")
    done = cli("bench", "s.yaml", "--plugin", PLUGIN, *backends, "--seconds", "0.001", "--csv", "t.csv", cwd=tmp_path)
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (done.returncode, len(rows)) == (1, 12)
    assert [row["status"] for row in rows if not row["median_s"]] == ["fail", "unsupported"]
    assert (done.stdout.count("GB/s"), "(geometric mean of 4)" in done.stdout) == (10, True)
