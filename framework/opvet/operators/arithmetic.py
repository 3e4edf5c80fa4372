"""Elementwise arithmetic, with broadcasting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.core.allowance import rounded
from opvet.core.approx import Approx, approx, factor, integer_result, unspecified
from opvet.core.case import Case, Tensor
from opvet.core.data import Data, integers, uniform
from opvet.core.draw import Draw
from opvet.core.dtypes import Array, Shape, is_float, value_range
from opvet.core.errors import require
from opvet.core.operator import Operator, own_signature
from opvet.core.signature import Attribute
from opvet.core.tiles import elementwise
from opvet.operators.common import broadcast_shape, require_one_kind, require_shape, with_headroom


def sample_broadcast(draw: Draw, count: int = 2) -> dict[str, Any]:
    shape = draw.shape()
    return {"inputs": [draw.broadcastable(shape) for _ in range(count)]}


def _binary_shape(case: Case, a: Tensor, b: Tensor) -> Shape:
    require_one_kind(a, b)
    return broadcast_shape(case, a, b)


def _correctly_rounded(name: str, compute: Callable[..., Array], data: Callable[[Case, Tensor], Data]) -> Operator:
    @elementwise
    def reference(case: Case, a: Array, b: Array) -> Array | Approx:
        may_overflow = a.dtype.kind != "f" and case.outputs[0].dtype.itemsize >= 4
        return integer_result(compute, a, b) if may_overflow else compute(a, b)

    return Operator(
        name,
        reference,
        rounded,
        shapes=_binary_shape,
        kinds=("float", "int"),
        since=7,
        data={"*": data},
        sample=sample_broadcast,
    )


@elementwise
def affine(case: Case, x: Array) -> Approx:
    alpha, beta = case.attrs["alpha"], case.attrs["beta"]
    if x.dtype.kind != "f":
        return integer_result(lambda values: values * int(alpha) + int(beta), x)
    return (approx(x) * factor(alpha)).stored() + factor(beta)


def _affine_shape(case: Case, x: Tensor) -> Shape:
    for name, value in case.attrs.items():
        fits = is_float(x.dtype) or (value.is_integer() and value_range(x.dtype)[0] <= value <= value_range(x.dtype)[1])
        require(fits, f"an integer Affine needs a whole {name} that fits its type", "attrs", name)
    return x.shape


def _sample_affine(draw: Draw) -> dict[str, Any]:
    factors = (0.0, 1.0, 2.0) if "int" in draw.dtype else (0.0, 1.0, -2.6, 1e-2, 14.2)
    return {"inputs": [draw.shape()], "attrs": {"alpha": draw.pick(factors[1:]), "beta": draw.pick(factors)}}


@elementwise
def clip(case: Case, x: Array, low: Any = None, high: Any = None) -> Approx:
    if case.opset < 11:
        low, high = case.attrs.get("min"), case.attrs.get("max")
    lowest, highest = value_range(case.input(0).dtype)
    clipped = np.minimum(np.maximum(x, lowest if low is None else low), highest if high is None else high)
    # An omitted limit is the type's extreme by the letter of the specification, and no limit in its reference.
    unlimited = ((low is None) & (x == -np.inf)) | ((high is None) & (x == np.inf))
    result = unspecified(clipped, clipped != clipped)
    result.others = (np.where(unlimited, x, clipped),) if unlimited.any() else ()
    return result


def _clip_shape(case: Case, x: Tensor, *limits: Tensor | None) -> Shape:
    require_one_kind(x, *limits)
    for limit in limits:
        require_shape(limit, (), *([(1,)] if x.shape else []))
    return x.shape


def _clip_limit(case: Case, limit: Tensor) -> Data:
    """Each limit cuts off a fair part of the default data."""
    if is_float(limit.dtype):
        return uniform(-0.8, -0.2) if limit.name == "min" else uniform(0.2, 0.8)
    low, high = value_range(limit.dtype)
    step = (high - low) // 8
    return integers(low + step, low + 3 * step) if limit.name == "min" else integers(high - 3 * step, high - step)


def _sample_clip(draw: Draw) -> dict[str, Any]:
    if draw.opset < 11:
        return {"inputs": [draw.shape()], "attrs": {"min": -0.5, "max": 0.25}}
    return {"inputs": [draw.shape(), *(draw.pick((None, [], [])) for _ in range(2))]}


OPERATORS = [
    _correctly_rounded("Add", np.add, with_headroom(2)),
    _correctly_rounded("Mul", np.multiply, with_headroom(1, factors=2)),
    Operator(
        "Affine",
        affine,
        rounded,
        shapes=_affine_shape,
        signature=own_signature("X", "Y", alpha=Attribute("float", 1.0), beta=Attribute("float", 0.0)),
        kinds=("float", "int"),
        data={"*": with_headroom(lambda case: int(abs(case.attrs["alpha"]) + abs(case.attrs["beta"])))},
        sample=_sample_affine,
    ),
    Operator(
        "Clip",
        clip,
        rounded,
        shapes=_clip_shape,
        since=6,
        data={"min": _clip_limit, "max": _clip_limit},
        sample=_sample_clip,
    ),
]
