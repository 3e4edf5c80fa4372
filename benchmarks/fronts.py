"""Times the importers and the report formats.

python benchmarks/fronts.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = ROOT.parent / "shared" / "data"


def command(*arguments):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "opvet", *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - started, done.stdout.count(b"\n")


def main():
    outside = [OUTSIDE / name for name in ("shapes/GoogLeNetInceptionV1GEMMDataset.h", "weblas", "tosa_1.0")]
    for target in [*filter(Path.exists, [*outside, OUTSIDE / "onednn/inputs/conv"]), "onnx-node", "conformance"]:
        seconds, cases = command("list", target)
        print(f"list {Path(target).name:36} {seconds:5.1f} s for {cases:,} cases")
    run = ("run", ROOT / "benchmarks" / "tiny.yaml", "-b", "onnxruntime")
    bare, _ = command(*run)
    with tempfile.TemporaryDirectory() as folder:
        for option in ("--json", "--junit", "--html"):
            print(f"{option:8} {command(*run, option, Path(folder, 'report'))[0] / bare:.2f}× a run with no report")


if __name__ == "__main__":
    main()
