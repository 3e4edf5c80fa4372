"""Faults that any operator can have: a sound result, spoilt."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opvet.numerics.formats import FLOAT64, NAMES, Array, DType
from opvet.tools.catalogue.kernel import FLOATS, HALVES, TIGHTER, in_registers, towards_zero

ONE_PLACE = ("single-element", "one-slice", "one-channel")
# In 16 bits these are two or three ulps, which no single rounding explains.
_GAINS = {"float64": (5e-5, "5e-5"), "float32": (5e-5, "5e-5"), "float16": (2e-3, "0.2%"), "bfloat16": (1e-2, "1%")}
# Their outputs may be few, or all alike, whatever the case.
_PLACELESS = ("Shape", "Size", "ConstantOfShape", "IsInf")


class Spoiler(NamedTuple):
    name: str
    spoil: Callable[[Array], Any]  # in place, or by returning another array
    advice: str
    symptoms: tuple[str, ...]
    may_be_harmless: bool = False


def spoilt(result: Array, spoil: Callable[[Array], Any]) -> Array:
    y = np.array(in_registers(np.asarray(result)), ndmin=1)
    other = spoil(y)
    return y if other is None else other


def typical(y: Array) -> Any:
    finite = y[np.isfinite(y)].astype(FLOAT64)
    return np.sqrt(np.mean(finite * finite)) if finite.size else 1


def _one_element(y: Array) -> None:
    if y.dtype.kind == "f":
        y.flat[y.size // 3] += 0.1 * typical(y)
    else:
        y.flat[y.size // 3] ^= 1


def _last_columns(y: Array) -> None:
    if y.shape[-1] > 8:
        y[..., y.shape[-1] // 8 * 8 :] = 0


def _one_lane(y: Array) -> None:
    y[..., 3::4] = y[..., 2::4][..., : y.shape[-1] // 4]


def _flat(spoil: Callable[[Array], Any]) -> Callable[[Array], Array]:
    """Most kernels see their output as one run of memory."""
    return lambda y: spoilt(y.ravel(), spoil)


ONE_ELEMENT = Spoiler(
    "one wrong element", _one_element, "a tolerance on each element, not on the norm", ("single-element",)
)
LAST_COLUMNS = Spoiler(
    "last columns left zero",
    _last_columns,
    "an output width above 8 that is not a multiple of 8",
    ("zero", "tail", "border"),
)
ONE_LANE = Spoiler("one lane in four wrong", _one_lane, "an output at least 4 wide", ("lane", "tail", *ONE_PLACE))
SHIFTED = Spoiler("output shifted by one", lambda y: np.roll(y, 1, -1), "an output with several columns", ("shifted",))
LAST_ELEMENTS = Spoiler(
    "last elements left zero",
    _flat(_last_columns),
    "a number of outputs above 8 that is not a multiple of 8",
    (*LAST_COLUMNS.symptoms, *ONE_PLACE),
)
_OF_PLACES = (
    LAST_ELEMENTS,
    ONE_LANE._replace(spoil=_flat(_one_lane), advice="4 outputs or more that differ"),
    SHIFTED._replace(spoil=_flat(SHIFTED.spoil), advice="several outputs that differ"),
)


def spoilers_for(op: str, dtype: DType) -> list[Spoiler]:
    """For an output of this type."""
    found = [ONE_ELEMENT._replace(may_be_harmless=True)]
    found += [each._replace(may_be_harmless=op in _PLACELESS) for each in _OF_PLACES]
    if NAMES[dtype] in FLOATS:
        gain, text = _GAINS[NAMES[dtype]]
        found.append(Spoiler(f"gain error of {text}", lambda y: y * (1 + gain), TIGHTER, ("gain",), True))
    if NAMES[dtype] in HALVES:
        found.append(Spoiler("truncating store", lambda y: towards_zero(y, dtype), TIGHTER, ("truncation",), True))
    return found
