"""What went wrong with a case, apart from anything that differs between cases that went wrong alike."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from opvet.core.last_words import is_frame
from opvet.core.result import Result, Status

_TRACE_START = re.compile(r"^(Stack backtrace:|Exception raised from )", re.M | re.I)
_NOISE = re.compile(
    r"(?<![\w.])[\w.~-]{0,80}[/\\][\w./\\+-]{0,300}[/\\]"  # the folders of a source file
    r"|\[with [^\]]{0,2000}\]"  # the arguments of a C++ template
    r"|(?<![\w:])\w{1,80}::[\w:<>~]{1,200}\((?=[^()]{0,2000}[,&*])[^()]{0,2000}\)( const)?"  # a C++ signature
)
_VARYING = re.compile(r"""(?<!\w)(["'])[^"'\s]{0,80}\1|-?\b[^\W\d]*\d[\w.]*|\b(?i:float|double|half|bool|inf|nan)\b""")
_REPEATED = re.compile(r"#(?:[\s,;:x×-]*#)*(?:,(?=\)))?|(?<=[\[({])(?=[\])}])")
_CONTEXT = re.compile(r"^.*Caused by: ")  # in a chain of errors, what leads to the last varies with the case
_ENDING = re.compile(r"(SIG\w+)(?: \([^)]*\))?|(code -?\d+)|(sys\.exit)")
_SETTING = re.compile(r"as if (?:the input )?(\S+) were ")  # in the sentence of a diagnosis
_HEAD, _TAIL = 80, 160
_TINY, _HUGE = 2.0**-120, 2**31 - 1  # near the least normal float32, and the largest int32
FLOATS, SMALL_ERRORS, WRONG_VALUES = "floats", "small errors", "wrong values"
CHAINED = "caused by "
# These say where an output is wrong or how the case ran, which varies among the failures of one cause.
_CIRCUMSTANTIAL = ("single-element", "one-", "border", "lane", "later-batches", "tail", "nondeterministic", "known-")


class Symptom(NamedTuple):
    status: Status
    what: str  # such as "wrong values", "SIGSEGV" or an error's type
    detail: str = ""  # the backend's own words; for wrong values, the kinds of value found and expected
    output: str = ""  # the wrong one, for a caller to whom that matters

    def __str__(self) -> str:
        if self.what == WRONG_VALUES:
            return self.detail or self.what
        return f"{self.what}: {self.detail}" if self.detail else self.what


def symptom_of(result: Result) -> Symptom:
    """Of a bad result."""
    status, message = result.status, result.message
    if status == "xpass":
        return Symptom(status, "no longer fails", message.partition("; ")[0].removeprefix("passes, but "))
    if status == "timeout":
        return Symptom(status, "a hang in the reference" if is_ours(result) else "a hang")
    if status in ("crash", "error"):
        what, text = _raised(result)
        return Symptom(status, what, clipped(text))
    if (mismatch := result.mismatch) is not None:
        got, expected = _kind(mismatch.got), _kind(mismatch.expected)
        return Symptom(status, WRONG_VALUES, "" if got == expected == "a number" else f"{got} for {expected}")
    if form := re.search(r" has (dtype|shape) ", message):
        return Symptom(status, f"wrong {form[1]}")
    return Symptom(status, "wrong behaviour", clipped(_masked(message, result.op)))


def masked_text(result: Result) -> str:
    """The whole of what an error's or a crash's symptom has the two ends of."""
    return _raised(result)[1] if result.status in ("crash", "error") else ""


def _raised(result: Result) -> tuple[str, str]:
    """The signal or the error's type, and the masked text that follows it."""
    message = result.message
    if result.status == "crash":
        ending = _ENDING.search(message)
        what = (ending[1] or ending[3] or f"exit {ending[2]}") if ending else "a crash"
        return what, _masked(message[ending.end() if ending else 0 :].lstrip(": "), result.op)
    kind, _, text = message.partition(": ")
    is_type = kind.isidentifier()
    return kind if is_type else "an error", _masked(text if is_type else message, result.op, _words(result))


class Marks(NamedTuple):
    """What else the failures of one cause mostly share. Each is empty where it is unknown."""

    diagnosis: str = ""  # a tag, and after a colon the setting that it says is ignored
    extent: str = ""  # whether the worst element suggests a fault of rounding, of range or of logic
    numbers: str = ""  # those of the wrong output; integers and floats have kernels of their own


def marks_of(result: Result) -> Marks:
    diagnosis = next((tag for tag in result.tags if not tag.startswith(_CIRCUMSTANTIAL)), "")
    if diagnosis.startswith("ignored-") and (setting := _SETTING.search(result.message)):
        diagnosis += f":{setting[1]}"
    if (mismatch := result.mismatch) is None:
        return Marks(diagnosis)
    got, expected = mismatch.got, mismatch.expected
    if abs(got - expected) <= max(abs(expected) / 32, 16 * mismatch.allowed) and _TINY < abs(expected) < math.inf:
        extent = SMALL_ERRORS
    else:
        extent = "large errors" if all(not x or _TINY < abs(x) < _HUGE for x in (got, expected)) else "extreme values"
    return Marks(diagnosis, extent, FLOATS if isinstance(expected, float) else "integers")


def is_ours(result: Result) -> bool:
    """Whether opvet itself gave up on the case."""
    starts = ("the reference", "opvet ran out", "not run:", "the backend no longer starts")
    return result.is_bad and (result.message.startswith(starts) or "outside the backend's call" in result.message)


def essence(message: str) -> str:
    """On one line, without stack traces, folders and C++ signatures."""
    lines = _TRACE_START.split(message[:8000])[0].splitlines()
    return " ".join(_NOISE.sub("", " ".join(line for line in lines if not is_frame(line))).split())


def clipped(text: str, head: int = _HEAD, tail: int = _TAIL) -> str:
    """A runtime's error often gives its reason last."""
    return text if len(text) <= head + tail + 5 else f"{text[:head]} ... {text[-tail:]}"


def _words(result: Result) -> tuple[str, ...]:
    """Those that its attributes hold."""
    values = (each for value in result.attrs.values() for each in (value if isinstance(value, list) else [value]))
    return tuple(each.lower() for each in values if isinstance(each, str))


@lru_cache(maxsize=1024)
def _masked(message: str, op: str, settings: tuple[str, ...] = ()) -> str:
    """Numbers, types, quoted names and the operator become #. So does a setting that the message ends by naming."""
    text = re.sub(rf"\b{re.escape(op)}\b", "#", essence(message)) if op and op in message else essence(message)
    text = _CONTEXT.sub(CHAINED, text)
    start, _, last = text.rpartition(" ")
    text = f"{start} #" if last.lower().removesuffix(".") in settings else text
    return _REPEATED.sub("#", _VARYING.sub("#", text))


def _kind(value: float) -> str:
    return "a number" if math.isfinite(value) else "NaN" if math.isnan(value) else "infinity"
