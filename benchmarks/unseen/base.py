"""The arithmetic that the kernels share, and how a family of them is declared."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .showing import SHOWING

BF16 = ml_dtypes.bfloat16
FLOATS = ("float32", "float16", "bfloat16")


class Kernel(NamedTuple):
    name: str
    sound: bool
    tests: list[dict]
    run: Callable
    twin: Callable | None
    true_tags: frozenset[str]
    basis: str


def chop(x, bits):
    """Clear the low bits of float32 values."""
    return (np.array(x, np.float32).view(np.uint32) >> bits << bits).view(np.float32)


class Unit:
    """One launch: the attributes, the method and the bug, if any."""

    def __init__(self, case, method, bug, work=np.float32):
        self.attr, self.method, self.bug, self.work = dict(case.attrs).get, method.split(), bug, work
        self.shape = tuple(case.outputs[0].shape)
        name = str(getattr(case.outputs[0].dtype, "name", case.outputs[0].dtype))
        self.type = np.dtype(getattr(ml_dtypes, name, name))

    def has(self, word):
        return word in self.method or word == self.bug

    def narrow(self, x):
        return x if self.work is np.float64 else np.asarray(x).astype(self.type).astype(self.work)

    def step(self, x):
        return self.narrow(x) if self.has("stored") else x

    def load(self, x):
        x = np.asarray(x)
        if x.dtype.kind in "iub":
            return x
        x = x.astype(self.work)
        if self.bug == "tf32":
            return chop((x.view(np.uint32) + 0x1000).view(np.float32), 13)
        low = {"bf16-in": BF16, "f16-in": np.float16, "f8-in": ml_dtypes.float8_e4m3fn}.get(self.bug)
        return x.astype(low).astype(self.work) if low else x

    def store(self, y):
        y = np.array(y).reshape(self.shape)
        if self.work is np.float64:
            return y
        out = y.astype(self.type)
        if self.bug == "chopped" and self.type.itemsize == 2:
            out = (out.view(np.uint16) - (abs(out.astype(np.float32)) > abs(y))).view(self.type)
        if self.bug == "last-tile":
            out[..., out.shape[-1] // 8 * 8 :] = 0
        if self.bug == "batch-stride":
            out[1:] = out[0]
        return out

    def carry(self, x):
        low = {"f16-acc": np.float16, "bf16-acc": BF16}.get(self.bug)
        return x.astype(low).astype(self.work) if low else x

    def sum(self, x):
        """Sum the last axis, and keep it."""
        n = x.shape[-1]
        if self.bug == "sum-tail" and n > 16:
            x = x[..., : n // 16 * 16]
        if self.bug in ("f16-acc", "bf16-acc"):
            total = np.zeros_like(x[..., :1])
            for i in range(0, n, 4):
                total = self.carry(total + x[..., i : i + 4].sum(-1, keepdims=True))
            return total
        if self.has("serial"):
            return np.cumsum(x, -1)[..., -1:]
        if self.has("warp"):
            x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 32)])
            x = x.reshape(*x.shape[:-1], -1, 32).sum(-2)
            for half in (16, 8, 4, 2, 1):
                x = x[..., :half] + x[..., half:]
            return x
        return x.sum(-1, keepdims=True)

    def dot(self, a, b):
        n = a.shape[-1]
        size = 4 if self.has("serial") else -(-n // 3) if self.has("split") else 16
        end = n // 16 * 16 if self.bug == "sum-tail" and n > 16 else n
        total = 0
        for i in range(0, end, size):
            j = min(end, i + size + (self.bug == "overlap"))
            total = self.carry(total + a[..., i:j] @ b[..., i:j, :])
        return total

    def div(self, a, b):
        return a * (1 / b) if self.has("recip") else a / b

    def exp(self, x):
        if self.bug == "bit-exp":
            t = np.maximum(x * 1.442695, -140)
            return np.exp2(np.floor(t)) * (1 + t - np.floor(t))
        return np.exp2(x * 1.4426950408889634) if self.has("exp2") else np.exp(x)


# A fault's tags, unless its family adds more.
COMMON = {
    "tf32": "tf32",
    "bf16-in": "bfloat16",
    "f16-in": "float16",
    "f8-in": "float8",
    "f16-acc": "float16-accumulation float16",
    "bf16-acc": "bfloat16-accumulation bfloat16",
    "chopped": "truncation rounding gain",
    "last-tile": "tail zero unwritten border",
    "batch-stride": "later-batches stuck-index strides one-batch",
    "sum-tail": "missing-terms tail",
    "overlap": "extra-terms",
    "bit-exp": "approximation",
}
# Faults of precision are only tried on types in which they are plainly a loss.
ONLY = {"tf32": FLOATS[:1], "f16-in": FLOATS[:1], "bf16-in": FLOATS[:2], "chopped": FLOATS[1:]}


def launch(body, method, bug=None):
    def run(case, inputs, work=np.float32):
        unit = Unit(case, method, bug, work)
        given = inputs.values() if hasattr(inputs, "values") else inputs
        with np.errstate(all="ignore"):
            y = body(unit, *[unit.load(x) for x in given if x is not None])
            return [unit.store(y[0]), *y[1:]] if isinstance(y, tuple) else [unit.store(y)]

    return run


def spec(*inputs, data=None, **attrs):
    return {"inputs": list(inputs), **({"attrs": attrs} if attrs else {}), **({"data": data} if data else {})}


def ints(*values):
    return {"values": list(values), "shape": [len(values)]}


def family(op, body, specs, methods, faults, types=FLOATS):
    """Methods read `words: basis`, and faults `bug: tags`. Semicolons part them."""
    pool = [{**({} if "steps" in s else {"op": op}), "dtype": t, **s} for s in specs for t in types]
    ways = [[part.strip() for part in m.split(":")] for m in methods.split(";")]
    kernels = []
    for i, (method, basis) in enumerate(ways):
        tests = pool[i % 2 :: 2] if len(pool) > 12 else pool
        name = f"{op}/{method.replace(' ', '-')}"
        kernels.append(Kernel(name, True, tests, launch(body, method), None, frozenset(), basis))
    for i, fault in enumerate(faults.split(";")):
        bug, _, tags = (part.strip() for part in fault.partition(":"))
        method, basis = ways[i % len(ways)]
        name = f"{op}/{bug}"
        tests = [t for t in pool if t["dtype"] in ONLY.get(bug, types)]
        if name in SHOWING:
            tests = [tests[int(j)] for j in SHOWING[name].split()]
        tags = frozenset(f"{tags} {COMMON.get(bug, '')}".split())
        if tests:
            kernels.append(Kernel(name, False, tests, launch(body, method, bug), launch(body, method), tags, basis))
    return kernels
