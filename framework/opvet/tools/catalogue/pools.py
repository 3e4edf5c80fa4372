"""Pools."""

from typing import Any

import numpy as np

from opvet.core.case import Case
from opvet.numerics.formats import Array
from opvet.operators.pooling import cell_counts, pool_axes
from opvet.operators.windows import windows
from opvet.tools.catalogue.kernel import BYTES, FLOATS, Kernel, running_sum, tree_sum


def _cells(case: Case, x: Array, fill: Any) -> Array:
    return windows(x, pool_axes(case), fill).reshape(*case.outputs[0].shape, -1)


def _lowest(x: Array) -> Any:
    return -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min


def _max_pool(case: Case, x: Array) -> Array:
    return _cells(case, x, _lowest(x)).max(-1)


def _counts(case: Case, x: Array, *, flipped: bool = False) -> Array:
    with_padding = bool(case.attrs.get("count_include_pad")) != flipped
    return cell_counts(pool_axes(case), with_padding=with_padding).astype(x.dtype)


_SIGNED = (*FLOATS, "int8", "int16", "int32")
_NEGATIVE = "all-negative data, such as {uniform: [-100, -1]}"

KERNELS = [
    Kernel("max pool", ("MaxPool",), (*_SIGNED, *BYTES), _max_pool),
    Kernel(
        "sum, then divide", ("AveragePool",), FLOATS, lambda case, x: running_sum(_cells(case, x, 0)) / _counts(case, x)
    ),
    Kernel(
        "scale, then sum",
        ("AveragePool",),
        FLOATS,
        lambda case, x: tree_sum(_cells(case, x, 0) * (1 / _counts(case, x))[..., None]),
    ),
    Kernel(
        "maximum starts from zero",
        ("MaxPool",),
        _SIGNED,
        lambda case, x: np.maximum(_max_pool(case, x), 0),
        _NEGATIVE,
        ("zero", "border", "single-element"),
    ),
    Kernel(
        "padding counts as zero",
        ("MaxPool",),
        _SIGNED,
        lambda case, x: _cells(case, x, 0).max(-1),
        f"pads, with {_NEGATIVE}",
        ("zero", "border", "single-element"),
    ),
    Kernel(
        "count_include_pad inverted",
        ("AveragePool",),
        FLOATS,
        lambda case, x: running_sum(_cells(case, x, 0)) / _counts(case, x, flipped=True),
        "pads",
        ("ignored-attribute", "border"),
    ),
    Kernel(
        "window starts one late",
        ("MaxPool",),
        (*_SIGNED, *BYTES),
        lambda case, x: _max_pool(case, np.roll(x, -1, -1)),
        "an input wider than the kernel",
        ("shifted",),
    ),
]
