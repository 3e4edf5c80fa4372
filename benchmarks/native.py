"""Tiny cases through `c:` and `exec:`, beside a Python backend. It exits with 1 if either has under half its rate."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUITE = Path(__file__).with_name("tiny.yaml")
CASES = 20_000
GOAL = 0.5
BACKENDS = {
    "Python": ["--plugin", "my_backend.py", "-b", "mine"],
    "c": ["-b", "c:library=./c/kernels.so"],
    "exec": ["-b", "exec:command=./c/kernels"],
}


def opvet(folder, *arguments):
    return subprocess.check_output([sys.executable, "-m", "opvet", *arguments], cwd=folder, text=True)


def main(rounds=3):
    times = {name: [] for name in BACKENDS}
    with tempfile.TemporaryDirectory() as folder:
        opvet(folder, "init")
        opvet(folder, "init", "--language", "c", "c")
        subprocess.run(["make", "-s", "-C", "c"], cwd=folder, check=True)
        for _ in range(int(rounds)):
            for name, arguments in BACKENDS.items():
                started = time.perf_counter()
                output = opvet(folder, "run", SUITE, *arguments)
                times[name].append(time.perf_counter() - started)
                if f"{CASES:,} pass" not in output:
                    sys.exit(output)
    ratios = {
        name: statistics.median(a / b for a, b in zip(times["Python"], own, strict=True)) for name, own in times.items()
    }
    for name, own in times.items():
        print(f"{name:8}{CASES / statistics.median(own):8,.0f} cases/s{ratios[name]:6.2f} of the Python backend's rate")
    return min(ratios.values()) < GOAL


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
