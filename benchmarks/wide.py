"""Prints opvet's own time over the backend's for each kind of work in wide.yaml, the worst first.

python benchmarks/wide.py [-k EXPR] [-b BACKEND]
"""

import argparse
import os
from pathlib import Path

import opvet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k")
    parser.add_argument("-b", default="onnxruntime")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]
    results = opvet.run(Path(__file__).with_suffix(".yaml"), options.b, keyword=options.k, jobs=1, cores=1)
    print(f"{'case':32} {'backend ms':>10} {'opvet ms':>9} {'ratio':>6}")
    for result in sorted(results, key=lambda result: result.backend_seconds - result.seconds):
        own = result.seconds - result.backend_seconds
        figures = (
            f"{result.backend_seconds * 1e3:10.1f} {own * 1e3:9.1f} {own / max(result.backend_seconds, 1e-9):6.1f}"
        )
        print(f"{result.id.removeprefix('wide/'):32}", figures if result.status == "pass" else result.status)


if __name__ == "__main__":
    main()
