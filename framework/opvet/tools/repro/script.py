"""The text of repro.py. Whatever came from a suite or a backend's message goes in as a comment or through `repr`."""

import os
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opvet.cases.inputs import make_inputs
from opvet.core.declarations import parse_precision
from opvet.core.result import Result
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import NAMES, Array, is_float
from opvet.runner.request import Request
from opvet.suite.export import npy_file, short_numbers
from opvet.tools.repro.accepted import Accepted, accepted
from opvet.tools.repro.standalone import Answer
from opvet.tools.shrink.saving import INLINE_ELEMENTS, TENSOR_FOLDER, comment
from opvet.tools.shrink.specimen import Output
from opvet.tools.shrink.validity import Valid

WRONG = "WRONG:"


class Reproduction(NamedTuple):
    """What a script must show."""

    case: Valid
    result: Result
    request: Request
    remarks: list[str]
    repeat: int
    timeout: float


_HEAD = '#!/usr/bin/env python3\n"""Exits non-zero while the bug is there, and 0 once it is fixed."""\n\n'

_THROUGH_OPVET = """
import sys
from pathlib import Path

import opvet

HERE = Path(__file__).resolve().parent
results = opvet.run(
    HERE / "case.yaml",
    backends=[{backend!r}],
    plugins=[{plugins}],
    {options},
)
for result in results:
    print(result.status, result.message)
sys.exit(0 if all(result.status == "pass" for result in results) else 1)
"""

_LAID_OUT = '''
def laid_out(values, strides, offset):
    """The same values, in memory with these strides and this offset from a 64-byte boundary."""
    memory = np.full(np.dot(values.shape, strides).astype(int) + 192, 0x7B, np.uint8)
    view = np.ndarray(values.shape, values.dtype, memory, -memory.ctypes.data % 64 + offset, strides)
    view[...] = values
    return view

'''

_CHECK = '''
def problem(got, expected, ranges=None{parameters}):
    """An element is right within any of the ranges, which leave room for rounding and for what ONNX leaves open."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"got {{got.dtype}}{{list(got.shape)}}, expected {{expected.dtype}}{{list(expected.shape)}}"
    wrong = np.ones(got.shape, bool)
    for low, high in ranges or [(expected, expected)]:
        wrong &= ~(((low <= got) & (got <= high)) | ((got != got) & (low != low)))
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        return f"{{wrong.sum()}} of {{got.size}} elements; at {{list(at)}} got {{got[at]!s}}, not {{expected[at]!s}}"
{statistics}    return None
'''

_MOMENTS = """\
    if moments is not None:
        exact, slack, noise, rms, bias = moments
        error = got.astype(np.float64) - exact
        excess = np.nan_to_num(np.fmax(np.abs(error) - slack, 0) / noise, nan=0, posinf=0)
        leaning = np.where((error > 0) == (exact > 0), excess, -excess)
        if np.sqrt(np.mean(excess**2)) > rms or abs(np.mean(leaning)) > bias:
            return "no element is wrong alone, but the rms or the bias of their errors is too large"
"""

_SPREAD = """\
    if spread is not None:
        rounded, least, weights, rms, (distances, *biases) = spread
        low, high = ranges[0] if ranges else (expected, expected)
        apart = np.where((low <= got) & (got <= high) & (weights > 0), (got.astype(np.float64) - rounded) * weights, 0)
        along, count = rounded * weights - least, np.count_nonzero(weights)
        gain, offset = np.sum(apart * along), np.sum(apart)
        most_gain, most_offset = (np.interp(np.sqrt(np.sum(apart**2) / count), distances, row) for row in biases)
        last = max((axis for axis, size in enumerate(got.shape) if size > 1), default=None)
        of_rows = np.sum(apart * along, last) ** 2 / np.fmax(np.sum(along**2, last), 1e-300)
        squares = np.sum((apart + least) ** 2) - np.sum(of_rows)
        if squares > count * rms**2 or abs(gain) > most_gain or abs(offset) > most_offset:
            return "no element is wrong alone, but the rms or the bias of their errors is too large"
"""

_NORM = """\
    if norm is not None:
        exact, limit = norm
        counts = np.isfinite(exact)
        error = np.where(got == expected, 0, got.astype(np.float64) - exact)
        if np.linalg.norm(error[counts]) > limit * np.linalg.norm(exact[counts]):
            return f"the error's norm is over {limit} of the expected one"
"""

_STATISTICS = {"moments": _MOMENTS, "spread": _SPREAD, "norm": _NORM}

_MAIN = """
faulthandler.enable()
np.seterr(all="ignore")
for attempt in range({repeat}):
    inputs = make_inputs()
{arm}    outputs = run(inputs)
{disarm}    for (name, limits), got in zip(EXPECTED.items(), outputs, strict=True):
        if found := problem(np.asarray(got), **limits):
            print({wrong!r}, name, found)
            sys.exit(1)
    if any(x is not None and x.tobytes() != was.tobytes() for x, was in zip(inputs, make_inputs())):
        print({wrong!r}, "an input was overwritten")
        sys.exit(1)
print("right")
"""


def through_opvet(repro: Reproduction, folder: Path) -> str:
    here = folder.resolve()
    plugins = ", ".join(f"HERE / {os.path.relpath(Path(file).resolve(), here)!r}" for file in repro.request.plugins)
    options = {"timeout": repro.timeout, "repeat": repro.repeat, "reference": repro.request.reference}
    listed = ",\n    ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)
    body = _THROUGH_OPVET.format(backend=repro.result.backend, plugins=plugins, options=listed)
    return _HEAD + comment(repro.remarks) + body


def standalone_script(repro: Reproduction, answer: Answer) -> tuple[str, dict[str, bytes]]:
    """The script, and the files of its large tensors."""
    # The rms and the bias take many lines, so they are there only when nothing else shows the failure.
    has_moments = repro.result.mismatch is not None and not repro.result.mismatch.wrong
    literals = _Literals()
    data = _data(repro.case, answer, literals, has_moments)

    imports = ["import faulthandler", "import sys", *["from pathlib import Path"] * bool(literals.files), ""]
    imports += [*["import ml_dtypes"] * ("ml_dtypes" in data), "import numpy as np"]
    imports += ["from numpy import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", data))
    used = [name for name in _STATISTICS if re.search(rf"^ +{name}=\(", data, re.MULTILINE)]
    check = _CHECK.format(
        parameters="".join(f", {name}=None" for name in used), statistics="".join(map(_STATISTICS.__getitem__, used))
    )
    hangs = repro.result.status == "timeout"
    main = _MAIN.format(
        repeat=repro.repeat,
        wrong=WRONG,
        arm=f"    faulthandler.dump_traceback_later({repro.timeout:g}, exit=True)\n" * hangs,
        disarm="    faulthandler.cancel_dump_traceback_later()\n" * hangs,
    )
    parts = [_HEAD + comment(repro.remarks), "\n".join(imports), answer.source.rstrip() + "\n"]
    parts += [_LAID_OUT * ("laid_out(" in data) + "\n" + data, "", check, main]
    return "\n".join(parts), literals.files


def _data(case: Valid, answer: Answer, literals: "_Literals", has_moments: bool) -> str:
    specimen, job = case.specimen, case.job
    inputs = make_inputs(specimen.operator, job.case, job.sources, 0)
    expectation = Expectation(specimen.operator, job.case, inputs, job.expect)
    tolerances = [output.tolerance for output in specimen.outputs]
    limits = accepted(expectation, tolerances, parse_precision(answer.precision), with_spread=has_moments)
    lines = ["def make_inputs():", "    return ["]
    for tensor, x in zip(job.case.inputs, inputs, strict=True):
        text = "None" if x is None else literals.array(x)
        if x is not None and tensor is not None and tensor.layout and x.size:
            text = f"laid_out({text}, {x.strides}, {x.ctypes.data % 64})"
        lines.append(_indented(f"{text},", 2))
    lines += ["    ]", "", "", "EXPECTED = {"]
    for output, limit in zip(specimen.outputs, limits, strict=True):
        lines += [f"    {output.name!r}: dict(", _indented(_limits(output, limit, literals, has_moments), 2), "    ),"]
    return "\n".join([*lines, "}"])


def _limits(output: Output, limit: Accepted, literals: "_Literals", has_moments: bool) -> str:
    keys = [f"expected={literals.array(limit.expected)},"]
    if any(not np.array_equal(end, limit.expected, is_float(end.dtype)) for ends in limit.ranges for end in ends):
        pairs = (_indented(f"{literals.array(low)},\n{literals.array(high)},", 2) for low, high in limit.ranges)
        keys += ["ranges=[", *(f"    (\n{pair}\n    )," for pair in pairs), "],"]
    if output.tolerance.kind == "norm":
        keys.append(f"norm=({literals.array(limit.exact)}, {output.tolerance.limit!r}),")
    elif limit.spread is not None:
        parts = (repr(part) if isinstance(part, float) else literals.array(part) for part in limit.spread)
        keys += ["spread=(", *(_indented(f"{part},", 1) for part in parts), "),"]
    elif has_moments:
        arrays = (_indented(f"{literals.array(x)},", 1) for x in (limit.exact, limit.slack, limit.noise))
        keys += ["moments=(", *arrays, f"    {limit.rms!r},", f"    {limit.bias!r},", "),"]
    return "\n".join(keys)


def _indented(text: str, levels: int) -> str:
    return textwrap.indent(text, "    " * levels)


class _Literals:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def array(self, values: Array) -> str:
        values = np.asarray(values)
        dtype = f"{values.dtype.type.__module__.replace('numpy', 'np')}.{NAMES[values.dtype]}"
        if values.size > INLINE_ELEMENTS:
            name, content = npy_file(TENSOR_FOLDER, np.ascontiguousarray(values).view(f"u{values.itemsize}"))
            self.files[name] = content
            return f"np.load(Path(__file__).parent / {name!r}).view({dtype})"
        shape = "" if values.ndim == 1 else f".reshape({list(values.shape)})"
        listed = ", ".join(map(repr, short_numbers(values.ravel())))
        if len(listed) > 60:
            listed = f"\n{_indented(textwrap.fill(listed, 96, break_on_hyphens=False), 1)}\n"
        return f"np.array([{listed}], {dtype}){shape}"
