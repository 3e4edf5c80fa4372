"""Turns a function with options into kernels, and rows of shapes into their tests."""

import copy
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

FLOATS = ("float32", "float16", "bfloat16")
SINGLE, HALF, BRAIN = ("float32",), ("float16",), ("bfloat16",)
SHORT, FINE = HALF + BRAIN, SINGLE + HALF


class Kernel(NamedTuple):
    name: str
    sound: bool
    tests: list[dict]
    run: Callable
    twin: Callable | None
    true_tags: frozenset[str]
    basis: str


def row(op, *inputs, **attrs):
    return {"op": op, "inputs": list(inputs), "attrs": attrs}


def setting(rows, **attrs):
    return [{**each, "attrs": {**each["attrs"], **attrs}} for each in rows]


def drawn(rows, data, index=0):
    """The same rows with other data for one input."""
    rows = copy.deepcopy(rows)
    for each in rows:
        old = each["inputs"][index]
        each["inputs"][index] = {**(old if isinstance(old, dict) else {"shape": old}), "data": data}
    return rows


def spread(name, rows, types):
    """Up to eight pairs of a row and a type, from a start that depends on the name."""
    start = zlib.crc32(name.encode())
    pairs = [(i, (i + turn + start // 97) % len(types)) for turn in range(len(types)) for i in range(len(rows))]
    return [copy.deepcopy({"dtype": types[t], **rows[(i + start) % len(rows)]}) for i, t in pairs[:8]]


def nearest(value, dtype):
    return value.astype(dtype)


def widen(x):
    return x if x is None or x.dtype.kind in "iub" else x.astype(np.float32)


def launch(compute, case, inputs, load=None, finish=None, store=nearest, **options):
    """`load` and `finish` alter the operands and the first result; `store` converts to the output's type."""
    with np.errstate(all="ignore"):
        operands = [widen(x) for x in inputs]
        results = compute(case, *(load(operands) if load else operands), **options)
        results = [np.array(y, order="C") for y in (results if isinstance(results, list) else [results])]
        results = [y.reshape(out.shape) for y, out in zip(results, case.outputs, strict=False)]
        if finish:
            results[0] = finish(results[0])
        return [np.array(store(y, out.dtype), order="C") for y, out in zip(results, case.outputs, strict=True)]


class Family:
    """Kernels that share one function, whose options choose the method and the bug."""

    def __init__(self, name, compute, rows, types=FLOATS):
        self.name, self.compute, self.rows, self.types = name, compute, rows, types
        self.kernels = []
        self.methods = {}

    def sound(self, name, basis, rows=None, types=None, **options):
        self.methods[name] = options
        self.add(name, basis, rows, types, partial(launch, self.compute, **options), None, "")

    def fault(self, name, tags, basis, rows=None, types=None, like=None, **changes):
        """The method `like`, by default the first, with the bug `name` or with changed options."""
        twin = partial(launch, self.compute, **self.methods[like or next(iter(self.methods))])
        self.add(name, basis, rows, types, partial(twin, **(changes or {"bug": name})), twin, tags)

    def add(self, name, basis, rows, types, run, twin, tags):
        name = f"{self.name}/{name}"
        tests = spread(name, rows or self.rows, types or self.types)
        self.kernels.append(Kernel(name, twin is None, tests, run, twin, frozenset(tags.split()), basis))
