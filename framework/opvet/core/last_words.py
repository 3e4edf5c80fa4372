"""Finds what matters in a dying process's output, or in an error that carries a stack trace."""

import itertools
import re
import signal

# A line of a stack trace, as Rust, gdb, the sanitizers, glog, PyTorch, glibc and Python's fault handler write them.
_FRAME = re.compile(
    r"\s+\d+: +(0x|<|\S*::|\S+$)|\s+at \S+:\d|\s*(frame )?#\d+ ?[: ]|\s*@\s+0x|[^\s(]+\(\S*\) ?\[0x"
    r"|  File \".*\", line \d+ in "
)
_FATAL = re.compile(
    r"panicked at(?!.*panicking\.rs)|terminate called|terminating due to|Assertion.* failed|[Cc]heck failed"
    r"|ERROR: \w+Sanitizer|LLVM ERROR|stack smashing|double free|corrupted size"
    r"|\b\w+\(\): (invalid|corrupted|unaligned)"
    r"|memory allocation of \d+ bytes failed|has overflowed its stack|symbol lookup error|^panic: |^fatal error"
)
_FRAMES_KEPT = 4
_LINE_LENGTH = 4000


def is_frame(line: str) -> bool:
    return _FRAME.match(line) is not None


def condensed(output: str) -> str:
    """With only the top of each stack trace, so that none crowds out the line that gives the cause."""
    lines = (line[:_LINE_LENGTH] for line in output.splitlines() if not line.startswith("Extension modules"))
    kept: list[str] = []
    for is_trace, group in itertools.groupby(lines, is_frame):
        run = list(group)
        is_long = is_trace and len(run) > _FRAMES_KEPT + 1
        kept += [*run[:_FRAMES_KEPT], f"  ... {len(run) - _FRAMES_KEPT} more lines"] if is_long else run
    return "\n".join(kept).strip()


def fatal_line(output: str) -> str:
    """The last line in which a runtime says why it stops, with the next where that holds the reason."""
    lines = output.splitlines()
    for index in reversed(range(len(lines))):
        if _FATAL.search(line := lines[index]):
            following = "".join(lines[index + 1 : index + 2])
            goes_on = line.endswith(":") or following.lstrip().startswith("what()")
            return " ".join(f"{line} {following if goes_on else ''}".split())[:500]
    return ""


def how_it_ended(code: int | None, output: str) -> str:
    """The rest of a sentence about a process, from its exit code and what it printed last."""
    if code is not None and code < 0:
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        ending = f"was killed by {name} ({signal.strsignal(-code)})"
    else:
        name, ending = "", f"exited with code {code}"
    # These signals come with no word, so a line that looks like one is about an earlier case.
    cause = "" if name in ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGKILL") else fatal_line(output)
    return f"{ending}: {cause}" if cause else ending
