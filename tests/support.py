"""Ways into opvet for any test: files, the command line, jobs made in memory, and a backend in this process."""

import io
import json
import shlex
import signal
import subprocess
import sys
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from opvet.cases.inputs import make_inputs
from opvet.core.draw import Draw
from opvet.runner.engine import Engine, Request
from opvet.runner.plugins import Registry
from opvet.suite.jobs import Settings, build_job
from opvet.workers.execution import Executor
from opvet.workers.options import RunOptions, parse_backend

ROOT = Path(__file__).resolve().parents[1]
OPERATORS = Registry().operators


def shared_data(name):
    """A path among other people's test files, which are kept outside the repository."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the outside test data ({name}) is not beside the repository", allow_module_level=True)
    return path


def write(folder, name, text):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def cli(*arguments, cwd="."):
    """Runs `opvet` in this process, which spares two seconds of imports. Its workers are processes as ever."""
    from opvet import cli as front

    words, out, err, code = ["opvet", *map(str, arguments)], io.StringIO(), io.StringIO(), 0
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.chdir(cwd)
        patch.setattr(sys, "argv", words)
        patch.setattr(sys, "path", [*sys.path])
        patch.setattr(front.app, "registered_commands", front.app.registered_commands)
        try:
            front.main()
        except SystemExit as ending:
            code = ending.code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return subprocess.CompletedProcess(words, code, out.getvalue(), err.getvalue())


def cli_process(*arguments, **options):
    """For a test of the process itself: its environment, its limits or its death."""
    command = [sys.executable, "-m", "opvet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300, **options)


def cli_json(folder, *arguments, through=cli):
    """Runs `opvet run`, and returns the finished process and its JSON report."""
    done = through("run", *arguments, "--json", folder / "report.json", cwd=folder)
    assert (folder / "report.json").exists(), done.stderr
    return done, json.loads((folder / "report.json").read_text())


def jobs_of(*targets, **request):
    return list(Engine(Request(**request)).plan([str(target) for target in targets]))


def job_of(case_id="test", **test):
    """One job, from a test's keys."""
    return build_job(test, Settings(OPERATORS), case_id)


def inputs_of(job, seed=0):
    return make_inputs(OPERATORS[job.case.op], job.case, job.sources, seed)


def evaluate(op, inputs, **test):
    """The reference's outputs for arrays, with None for an omitted input."""
    job = job_of(op=op, inputs=[None if x is None else {"values": np.asarray(x)} for x in inputs], **test)
    return OPERATORS[op].evaluate(job.case, inputs_of(job))


def sampled_jobs(op, dtype, count, opset=None, **keys):
    """Random valid cases, as the operator describes them."""
    opset = opset or OPERATORS[op].usual_opset
    for index in range(count):
        name = f"{op}-{dtype}-{opset}-{index}"
        test = OPERATORS[op].sample(Draw(name, dtype, opset))
        yield job_of(name, **{"op": op, "dtype": dtype, "opset": opset, **test, **keys})


@cache
def executor(backend):
    """Runs jobs in this process: `executor("onnxruntime").run(job).status`."""
    return Executor(parse_backend(backend), Registry(), RunOptions(in_process=True), threads=1)


def command(line):
    """The exit code of a command line, and all that it printed."""
    done = cli(*shlex.split(line))
    return done.returncode, done.stdout + done.stderr
