"""Times opvet beside what users write today, as whole processes with default settings.

python benchmarks/speed.py [convolutions] [tiny] [start] [scale] [--rounds N]
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).resolve().parent
OPVET = [str(Path(sys.executable).with_name("opvet"))]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "-p", "no:cacheprovider", f"--rootdir={HERE}"]
# Some machines pin OpenBLAS to an older CPU, which would slow only the numpy side, and some turn
# off the bytecode cache, which would slow only an editable install.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith(("OPENBLAS_", "PYTHONDONTWRITE"))}
ENVIRONMENT["ORT_DISABLE_TELEMETRY"] = "1"


class Cost(NamedTuple):
    seconds: float
    largest_megabytes: float  # of any one process
    parent_megabytes: float


def measure(command, folder):
    started, parent = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    while (ended := os.wait4(process.pid, os.WNOHANG))[0] == 0:
        with contextlib.suppress(psutil.Error):
            parent = max(parent, process.memory_info().rss)
        time.sleep(min(0.05, (time.perf_counter() - started) / 100))
    seconds = time.perf_counter() - started
    if ended[1]:
        sys.exit(f"{' '.join(map(str, command))} failed")
    return Cost(seconds, ended[2].ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), parent / 1e6)


def compare(commands, folder, rounds):
    """The medians, from rounds in which the commands take turns."""
    costs = [[measure(command, folder) for command in commands.values()] for _ in range(rounds)]
    medians = [Cost(*map(statistics.median, zip(*own, strict=True))) for own in zip(*costs, strict=True)]
    for name, cost in zip(commands, medians, strict=True):
        print(f"  {name:28} {cost.seconds:7.2f} s {cost.largest_megabytes:6.0f} MB")
    return medians


def report(what, value, target, *, at_most=False):
    is_met = value <= target if at_most else value >= target
    print(
        f"{what}: {value:.2f} (target {'≤' if at_most else '≥'} {target}){'' if is_met else '  MISSED'}\n", flush=True
    )
    return is_met


def convolutions(folder, rounds):
    commands = {
        "plain script": [sys.executable, HERE / "plain_script.py"],
        "opvet": [*OPVET, "run", "deepbench-conv", "-b", "onnxruntime"],
    }
    script, own = compare(commands, folder, rounds)
    yield report("94 convolutions, speed over the script's", script.seconds / own.seconds, 5)
    yield report("94 convolutions, MB in the largest process", own.largest_megabytes, 500, at_most=True)


def tiny(folder, rounds):
    commands = {
        "plain pytest module": [*PYTEST, HERE / "plain_module.py"],
        "opvet": [*OPVET, "run", HERE / "tiny.yaml", "-b", "onnxruntime"],
        "opvet through pytest": [*PYTEST, HERE / "tiny.yaml", "--opvet-backend=onnxruntime"],
    }
    module, own, plugin = compare(commands, folder, rounds)
    yield report("20,000 tiny products, CLI speed over the module's", module.seconds / own.seconds, 4)
    yield report("20,000 tiny products, pytest speed over the module's", module.seconds / plugin.seconds, 1)


def start(folder, rounds):
    Path(folder, "one.yaml").write_text("tests: [{op: MatMul, inputs: [[4, 5], [5, 6]]}]")
    commands = {
        "importing the libraries": [sys.executable, "-c", "import numpy, onnx, onnxruntime"],
        "opvet, one case": [*OPVET, "run", "one.yaml", "-b", "onnxruntime"],
        "opvet --help": [*OPVET, "--help"],
    }
    imports, one, usage = compare(commands, folder, 5 * rounds)
    yield report("One case, time over the imports'", one.seconds / imports.seconds, 1.5, at_most=True)
    yield report("--help, time over the imports'", usage.seconds / imports.seconds, 0.3, at_most=True)


def scale(folder, rounds):
    commands = {}
    for count in (100_000, 1_000_000):
        matrix = f"{{n: {{range: [1, 100]}}, i: {{range: [1, {count // 100}]}}}}"
        Path(folder, f"{count}.yaml").write_text(f"tests: [{{op: Add, matrix: {matrix}, inputs: [[n], [n]]}}]")
        commands[f"{count:,} cases"] = [*OPVET, "run", f"{count}.yaml", "-b", "numpy", "--json", "run.json"]
    small, large = compare(commands, folder, 1)
    yield report("Ten times the cases, time over the smaller run's", large.seconds / small.seconds, 11, at_most=True)
    yield report("A million cases, MB in the parent", large.parent_megabytes, 500, at_most=True)


def main():
    parts = {part.__name__: part for part in (convolutions, tiny, start, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = [is_met for name in options.parts or parts for is_met in parts[name](folder, options.rounds)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
