"""Runs every check that needs a GPU, going on after a failure, and keeps the output in results/gpu/."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results" / "gpu"
TORCH_BUILD = """
import torch
print(f"PyTorch {torch.__version__}, for CUDA {torch.version.cuda}")
if torch.version.cuda is None:
    raise SystemExit("This is not a CUDA build of PyTorch. Install one; the checks of torch and of speed need it.")
"""
# Each has its arguments and the exit codes that mean it went well. conformance is expected to find faults.
CHECKS = {
    "torch": (["-c", TORCH_BUILD], {0}),
    "backends": (["-m", "opvet", "backends"], {0}),
    "tests": (["-m", "pytest", "-q", "-m", "gpu", "--require-gpu", "--tb=short"], {0}),
    "examples": (["-m", "pytest", "-q", "--tb=short", "tests/examples/test_kernels.py"], {0}),
    "kernels": (["benchmarks/gpu_kernels.py"], {0}),
    "speed": (["benchmarks/gpu_speed.py"], {0}),
    "conformance": (
        ["-m", "opvet", "run", "conformance", "-b", "onnxruntime-cuda", "--json", RESULTS / "conformance.json"],
        {0, 1},
    ),
}


def went_well(name):
    arguments, good_codes = CHECKS[name]
    print(f"\n== {name}", flush=True)
    command = [sys.executable, "-u", *arguments]
    with (
        open(RESULTS / f"{name}.txt", "wb") as log,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
    ):
        for line in process.stdout:
            log.write(line)
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
    return process.returncode in good_codes


def main(names):
    if not set(names) <= CHECKS.keys():
        sys.exit(f"usage: gpu_check.py [{' | '.join(CHECKS)}]...")
    RESULTS.mkdir(parents=True, exist_ok=True)
    failed = [name for name in names or CHECKS if not went_well(name)]
    print(f"\n{'Failed: ' + ', '.join(failed) if failed else 'Every check ran'}. The output is in {RESULTS}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
