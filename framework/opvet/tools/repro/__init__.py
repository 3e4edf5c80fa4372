"""Writes repro.py: a script that exits non-zero while a failure is there."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from opvet.tools.repro.script import WRONG, Reproduction, standalone_script, through_opvet
from opvet.tools.repro.standalone import ask_backend
from opvet.tools.shrink.saving import Folder
from opvet.tools.shrink.validity import Valid
from opvet.workers.process import STARTING_SECONDS


def write_repro(folder: Folder, repro: Reproduction, *, checks: bool = True) -> tuple[Path, bool]:
    """Also whether it runs without opvet. Such a script is kept only if it has been seen to fail."""
    answer = ask_backend(repro.request, repro.result.backend, repro.case.job) if _needs_no_judge(repro.case) else None
    if answer is not None:
        script, files = standalone_script(repro, answer)
        if not checks or _shows_failure(script, files, repro):
            for name, content in files.items():
                folder.write(name, content)
            return folder.write("repro.py", script.encode()), True
        folder.notices.append("a script without opvet did not show the failure, so repro.py uses opvet")
    return folder.write("repro.py", through_opvet(repro, folder.path).encode()), False


def _needs_no_judge(case: Valid) -> bool:
    """Whether the right outputs are known, and in a fixed order."""
    operator, job = case.specimen.operator, case.job
    if job.case.gradients:
        return False
    if operator.reference is None:
        return bool(job.expect) and all(values is not None for values in job.expect)
    if operator.reorder is None:
        return True
    flipped = [np.flip(output) for output in operator.evaluate(job.case, case.specimen.input_values)]
    return all(a.tobytes() == b.tobytes() for a, b in zip(operator.reorder(job.case, flipped), flipped, strict=True))


def _shows_failure(script: str, files: dict[str, bytes], repro: Reproduction) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        trial = Folder(Path(scratch))
        for name, content in files.items():
            trial.write(name, content)
        command = [sys.executable, os.fspath(trial.write("repro.py", script.encode()))]
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=STARTING_SECONDS + repro.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return False
    # A script that is itself broken also exits non-zero.
    signs = {
        "fail": WRONG in done.stdout,
        "timeout": "Timeout (" in done.stderr,
        "error": f"{repro.result.message.partition(':')[0]}:" in done.stderr,
        "crash": "Traceback (" not in done.stderr and WRONG not in done.stdout,
    }
    return done.returncode != 0 and signs[repro.result.status]
