"""A plugin whose backend misbehaves as a case's id tells it to, and otherwise multiplies correctly."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import opvet

STATUS_OF = {
    "right": "pass",
    "flood": "pass",
    "leak": "pass",
    "reuse": "pass",
    "attrs": "pass",
    "stdin": "pass",
    "reconfigure": "pass",
    "wrong": "fail",
    "none": "fail",
    "bare": "fail",
    "list": "fail",
    "count": "fail",
    "shape": "fail",
    "dtype": "fail",
    "scribble": "fail",
    "swap": "fail",
    "raise": "error",
    "interrupt": "error",
    "refuse": "unsupported",
    "segfault": "crash",
    "abort": "crash",
    "kill": "crash",
    "exit": "crash",
    "quit": "crash",
    "hang": "timeout",
    "spin": "timeout",
}


def _log(name, text):
    if folder := os.environ.get("UNRULY_LOG"):
        with Path(folder, name).open("a") as file:
            file.write(f"{text}\n")


def _logged(name):
    path = Path(os.environ["UNRULY_LOG"], name)
    return set(path.read_text().split()) if path.exists() else set()


class Unruly(opvet.Backend):
    name = "unruly"

    def __init__(self, start="well", gain=1.0, end="well"):
        _log("started", os.getpid())
        self.gain, self.kept, self.buffers, self.calls = gain, [], {}, 0
        self.end = end
        if start == "fork":
            os.fork()
        if start == "raise":
            raise RuntimeError("no board is plugged in")
        if start == "segfault" or (
            start == "once" and len(Path(os.environ["UNRULY_LOG"], "started").read_text().split()) > 1
        ):
            print("last words of the driver")
            ctypes.string_at(0)

    def close(self):
        _log("closed", os.getpid())
        if self.end == "abort":
            os.abort()
        if self.end == "fault" or (self.end == "leaked" and self.kept):
            raise opvet.Fault("the guard bytes were overwritten")

    def run(self, case, inputs):
        a, b = inputs
        y = a @ b * np.float32(self.gain)
        self.calls += 1
        act = re.search(r"act_(\w+)", case.id)
        match act and act[1]:
            case "flood":
                os.write(1, b"\x80 noise" * 50_000)
                print("more noise" * 1000, file=sys.stderr)
            case "leak":
                self.kept.append(np.ones(1 << 18))
            case "reuse":
                buffer = self.buffers.setdefault(y.shape, np.empty_like(y))
                buffer[...] = y
                return [buffer]
            case "attrs":
                case.attrs["spoilt"] = 1
                inputs.clear()
            case "stdin":
                assert sys.stdin.read() == ""
            case "wrong":
                y[-1, -1] += 1
            case "none":
                return None
            case "bare":
                return y
            case "list":
                return [y.tolist()]
            case "count":
                return [y, y]
            case "shape":
                return [y[None]]
            case "dtype":
                return [y.astype(np.float64)]
            case "scribble":
                a[...] = 0
                return [np.zeros_like(y)]
            case "swap":
                a[...] = a[::-1].copy()
            case "raise":
                raise ValueError("no such luck")
            case "interrupt":
                raise KeyboardInterrupt
            case "refuse":
                raise opvet.Unsupported("not today")
            case "segfault":
                ctypes.string_at(0)
            case "abort":
                os.abort()
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                sys.exit(0)
            case "quit":
                os._exit(0)
            case "hang":
                child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
                _log("started", child.pid)
                _log("hanging", os.getpid())
                time.sleep(600)
            case "stray":
                sleeper = subprocess.Popen(["sleep", "600"], start_new_session=True)
                _log("started", sleeper.pid)
                os.abort()
            case "daemon":
                started = subprocess.run(
                    "setsid sleep 600 >&2 & echo $!", shell=True, stdout=subprocess.PIPE, check=True
                )
                _log("started", int(started.stdout))
                time.sleep(600)
            case "fork":
                os.fork()
            case "helper":
                if (pid := os.fork()) == 0:
                    sys.exit(3)
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
            case "panic":
                frames = "".join(f"  {n}: core::f{n}\n         at src/lib.rs:{n}:1\n" for n in range(500))
                print(f"thread 'main' panicked at src/conv.rs:7:9:\nattempt to divide by zero\n{frames}")
                print(f"thread 'main' panicked at core/src/panicking.rs:1:1:\ncannot unwind\n{frames}")
                os.abort()
            case "hoard":
                self.kept.append(np.ones(1 << 23))
                time.sleep(0.25)
            case "chdir":
                os.chdir(os.environ["UNRULY_LOG"] + "/elsewhere")
            case "alone":
                # Like a device with room for one process, which a process frees only by closing.
                time.sleep(0.1)
                started, closed = (_logged(name) for name in ("started", "closed"))
                if started - closed != {str(os.getpid())}:
                    _log("crowded", os.getpid())
                    raise opvet.OutOfMemory("the device is full")
            case "spin":
                _log("hanging", os.getpid())
                re.match(r"(a+)+$", "a" * 100 + "b")  # holds the interpreter's lock
            case "slow":
                _log("slow", os.getpid())
                time.sleep(0.05)
            case "orphan":
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(600)
            case "reconfigure":
                sys.stdout.reconfigure(errors="replace")
                sys.stderr.reconfigure(errors="replace")
            case "threads":
                _log("threads", os.environ["OMP_NUM_THREADS"])
            case "draw":
                _log("drawn", np.random.random())  # noqa: NPY002 (the shared generator is what is tested)
            case "jitter":
                return [np.nextafter(y, np.float32(np.inf)) if self.calls % 2 else y]
            case "flaky":
                y[0, 0] += self.calls % 3 == 0
            case "crowded":
                if not Path(os.environ["UNRULY_LOG"], "closed").exists():
                    raise opvet.OutOfMemory("the device is full")
            case "poison":
                self.gain = 2
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return [y]


class Single(Unruly):
    name = "single"
    max_workers = 1


@opvet.hookimpl
def opvet_backends():
    return [Unruly, Single]


def suite(acts):
    rows = "".join(f"      - {{i: {index}, act: {act}}}\n" for index, act in enumerate(acts))
    return f"tests:\n  - name: t\n    op: MatMul\n    inputs: [[3, 5], [5, 4]]\n    shapes:\n{rows}"


def act_of(case_id):
    return re.search(r"act_([a-z]+)", case_id)[1]
