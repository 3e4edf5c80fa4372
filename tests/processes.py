"""Watches the processes of runs on the backend in unruly.py."""

import time

import psutil

from support import ROOT

UNRULY = ROOT / "tests" / "unruly.py"


def survivors(folder, seconds=10):
    """The processes that tests/unruly.py logged in `folder`, and that are still there after a while."""

    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids = [int(pid) for pid in (folder / "started").read_text().split()]
    wait_until(lambda: not any(map(is_alive, pids)), seconds)
    return list(filter(is_alive, pids))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()
