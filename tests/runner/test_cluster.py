"""On a real scheduler and real workers, over loopback."""

import os
import subprocess
import sys
import threading

import pytest

import opvet
import unruly
from processes import UNRULY, survivors, wait_until
from support import write

distributed = pytest.importorskip("distributed")

PICKY = """
    import os
    import opvet

    class Picky(opvet.Backend):
        name = "picky"
        @classmethod
        def unusable(cls): return None if os.environ.get("HAS_BOARD") else "no board here"
        def run(self, case, inputs): return [inputs[0] @ inputs[1]]

    @opvet.hookimpl
    def opvet_backends(): return [Picky]
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A scheduler, the folder of its workers' logs, and its workers by whether they have the board."""
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    with distributed.LocalCluster(
        **options, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    ) as local:
        workers = {}
        yield local, tmp_path_factory.mktemp("cluster"), workers
        for worker in workers.values():
            worker.kill()
            worker.wait()


@pytest.fixture
def cluster(tmp_path, shared):
    """Its workers log to this test's folder. One that an earlier test has killed is replaced."""
    local, folder, workers = shared
    (log := folder / "log").unlink(missing_ok=True)
    log.symlink_to(tmp_path)
    command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--nthreads", "1"]
    command += ["--no-nanny", "--no-dashboard", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    for has_board in ("1", ""):
        if has_board not in workers or workers[has_board].poll() is not None:
            environment = {**os.environ, "UNRULY_LOG": str(log), "HAS_BOARD": has_board}
            workers[has_board] = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
    assert wait_until(lambda: len(local.scheduler.workers) == 2)
    return local.scheduler_address, list(workers.values())


def test_verdicts_equal_a_local_run_s_and_a_crash_is_charged_to_its_own_case(tmp_path, cluster):
    address, _ = cluster
    suite = write(tmp_path, "s.yaml", unruly.suite((["right", "wrong", "refuse", "raise"] * 20 + ["segfault"]) * 2))
    local, remote = (
        [(r.id, r.status, r.message, r.used) for r in opvet.run(suite, "unruly", plugins=UNRULY, scheduler=where)]
        for where in (None, address)
    )
    assert remote == local
    assert [status for case_id, status, *_ in remote] == [unruly.STATUS_OF[unruly.act_of(r[0])] for r in remote]
    assert survivors(tmp_path) == []

    picky = opvet.run(suite, "picky", plugins=write(tmp_path, "picky.py", PICKY), scheduler=address)
    assert [result.status for result in picky] == ["pass"] * len(local)


def test_a_case_that_lacks_memory_runs_again_alone(tmp_path, cluster):
    suite = write(tmp_path, "s.yaml", unruly.suite(["right", "alone"] * 2))
    assert {result.status for result in opvet.run(suite, "unruly", plugins=UNRULY, scheduler=cluster[0])} == {"pass"}
    assert (tmp_path / "crowded").exists()


def test_a_client_that_is_killed_leaves_no_process_and_holds_up_no_later_run(tmp_path, cluster):
    suite = write(tmp_path, "s.yaml", unruly.suite(["hang"] * 2))
    words = ["run", suite, "-b", "unruly", "--plugin", UNRULY, "--scheduler", cluster[0]]
    with subprocess.Popen([sys.executable, "-m", "opvet", *words], cwd=tmp_path) as client:
        assert wait_until(lambda: (tmp_path / "hanging").exists())
        client.kill()
    assert survivors(tmp_path, 20) == []
    write(tmp_path, "s.yaml", unruly.suite(["right"] * 2))
    assert {result.status for result in opvet.run(suite, "unruly", plugins=UNRULY, scheduler=cluster[0])} == {"pass"}


def test_killing_a_worker_loses_and_repeats_no_result(tmp_path, cluster):
    address, workers = cluster
    suite = write(tmp_path, "s.yaml", unruly.suite(["slow"] * 100))

    def kill_one_at_work():
        wait_until(lambda: (tmp_path / "slow").exists() and len(set((tmp_path / "slow").read_text().split())) == 2)
        workers[0].kill()

    killer = threading.Thread(target=kill_one_at_work)
    killer.start()
    results = opvet.run(suite, "unruly", plugins=UNRULY, scheduler=address)
    killer.join()
    assert workers[0].wait() == -9
    assert [result.status for result in results] == ["pass"] * 100
    assert len({result.id for result in results}) == 100
    assert survivors(tmp_path) == []
