"""The `exec` backend: a long-lived program that answers over its standard input and output."""

import contextlib
import os
import select
import shlex
import subprocess
import threading
from collections import deque
from collections.abc import Mapping

from opvet.core.backend import Backend
from opvet.core.case import Case
from opvet.core.errors import Crash, Unusable
from opvet.core.guards import run_poisoned
from opvet.core.last_words import how_it_ended
from opvet.native.library import worker_cap
from opvet.native.protocol import Ended, Memory, ProtocolError, Replies, shown
from opvet.numerics.formats import Array

STARTING_SECONDS = 60
STALLED_SECONDS = 30  # with no byte, in the middle of a reply
_ENDING_SECONDS = 5
_CHUNK = 1 << 16


class Program(Backend):
    """`command` is split into words as a shell would, and run without one."""

    name = "exec"
    needs_options = True

    def __init__(self, command: str | None = None, workers: int | None = None, strided_outputs: bool = False) -> None:
        self._strided_outputs = bool(strided_outputs)
        self._command, self.max_workers = "" if command is None else str(command), worker_cap(workers)
        try:
            self._words = shlex.split(self._command.replace("\\", "\\\\") if os.name == "nt" else self._command)
        except ValueError as error:
            raise Unusable(f"its command cannot be split into words: {error}") from None
        if not self._words:
            raise Unusable("it needs a command, as in `-b exec:command=./kernels`; see `opvet init --language c`")
        self._running: _Process | None = _Process(self._words)
        self._device = self._running.device
        self._precision: str | None = None

    def describe(self) -> Mapping[str, str]:
        return {"command": self._command} | ({"device": self._device} if self._device else {})

    def precision(self, case: Case) -> str | None:
        return self._precision

    def survives(self, error: BaseException) -> bool:
        """A kernel that reports a CUDA error needs a new program, not a new worker."""
        if not super().survives(error):
            self._stop()
        return True

    def run(self, case: Case, inputs: list[Array | None]) -> list[Array]:
        memory = Memory(case, inputs, strided_outputs=self._strided_outputs)
        process = self._running = self._running or _Process(self._words)

        def one_turn(turn: int) -> None:
            returned, declared = process.ask(*memory.request(turn), memory.size)
            self._precision = self._precision if turn else declared
            memory.check(returned)

        try:
            return run_poisoned(one_turn, memory.outputs)
        except ProtocolError as error:
            code = process.wait() if isinstance(error, Ended) else None
            self._stop()
            if code or (code == 0 and isinstance(error, Ended) and not error.is_mid_reply):
                raise Crash(f"the program {process.ending()}", process.errors()) from None
            raise ProtocolError(f"the program broke the protocol: {error}") from None

    def _stop(self) -> None:
        if self._running is not None:
            self._running.kill()
        self._running = None

    def close(self) -> None:
        if (process := self._running) is None:
            return
        code, rest = process.finish()
        self._stop()
        if code:
            raise RuntimeError(f"the program {process.ending()}, after its last reply")
        if rest:
            raise ProtocolError(f"the program wrote {shown(rest)} after its last reply")


class _Process:
    def __init__(self, words: list[str]) -> None:
        pipe = subprocess.PIPE
        try:
            self._child = child = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            hint = f"; for a file in this folder write ./{words[0]}" * (os.path.isfile(words[0]) and error.errno == 2)
            raise Unusable(f"cannot run {words[0]}: {error.strerror}{hint}") from None
        assert child.stdin and child.stdout  # noqa: PT018
        self._input, self._output = child.stdin, child.stdout
        self._errors: deque[bytes] = deque(maxlen=200)
        self._relay = threading.Thread(target=self._relay_errors, daemon=True)
        self._relay.start()
        self._replies, self._is_greeted = Replies(self._more), False
        try:
            self.device = self._replies.greeting()
        except ProtocolError as error:
            code = self.wait() if isinstance(error, Ended) else None
            self.kill()
            how = f" (it {self.ending()})" if code else ""
            raise Unusable(f"the program did not start: {error}{how}\n{self.errors()[-2000:]}".strip()) from None
        self._is_greeted = True

    def ask(self, tag: bytes, request: bytes, size: int) -> tuple[memoryview, str | None]:
        self._errors.clear()
        # If it has gone, reading says so.
        with contextlib.suppress(OSError):
            self._input.write(request)
            self._input.flush()
        return self._replies.reply(tag, size)

    def _more(self, is_mid_reply: bool) -> bytes:
        # While it computes, the run's own timeout holds.
        limit = STALLED_SECONDS if is_mid_reply else None if self._is_greeted else STARTING_SECONDS
        if limit and not self._has_output(limit):
            if is_mid_reply:
                return b""
            raise ProtocolError(f"it wrote no first line in {limit} s; does it flush its output?")
        return os.read(self._output.fileno(), _CHUNK)

    def _has_output(self, seconds: float) -> bool:
        return os.name == "nt" or bool(select.select([self._output], [], [], seconds)[0])

    def _relay_errors(self) -> None:
        """They go on to the worker's own, which are shown after a timeout."""
        assert self._child.stderr
        with self._child.stderr as stream:
            while chunk := os.read(stream.fileno(), _CHUNK):
                self._errors.append(chunk)
                with contextlib.suppress(OSError):
                    os.write(2, chunk)

    def errors(self) -> str:
        """What it wrote to standard error during this case. Call it once the program has ended."""
        self._relay.join(1)
        return b"".join(list(self._errors)).decode(errors="replace")

    def ending(self) -> str:
        return how_it_ended(self._child.returncode, self.errors())

    def wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_ENDING_SECONDS)
        return self._child.returncode

    def finish(self) -> tuple[int | None, bytes]:
        """Its exit code, unless it does not end with its input, and what it wrote unasked."""
        with contextlib.suppress(OSError):
            self._input.close()
        code = self.wait()
        self._relay.join(1)  # or its last words may be lost
        has_more = code is not None and self._has_output(0)
        return code, self._replies.unread + (os.read(self._output.fileno(), _CHUNK) if has_more else b"")

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        for stream in (self._input, self._output):
            with contextlib.suppress(OSError):
                stream.close()
