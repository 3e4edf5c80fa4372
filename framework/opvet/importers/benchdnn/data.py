"""Data for graphs, sized so that results neither saturate nor drown their post-ops."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opvet.core.data import Data, integers, log_uniform, uniform
from opvet.importers.benchdnn.attributes import BINARY, Attributes
from opvet.numerics.formats import DType, float_format, is_float, value_range

# These treat values of any size alike. The other functions do all their bending within a few units of zero.
_STRAIGHT = (*BINARY, "sum", "prelu", "relu", "linear", "abs", "sqrt", "log")
_BENDING, _BESIDE_POST_OPS, _EXACT_IN_FLOAT32 = 2, 32, 2**20
_NARROW_FLOAT_REACH = 6
# oneDNN lets 8-bit kernels saturate pairs of larger products, and benchdnn's data avoids those too.
_SEVEN_BITS = 63
_FEWEST_TERMS = 4  # that thinning leaves in a sum


def about(centre: float, reach: float, dtype: DType) -> Data:
    """As far as the type goes. Integers take at least the neighbours of their centre."""
    low, high = value_range(dtype)
    if is_float(dtype):
        return uniform(-(reach := _short(min(reach, high))), reach)
    reach = max(round(reach), 1)
    return integers(int(min(max(centre - reach, low), high - 1)), int(max(min(centre + reach, high), low + 1)))


def away_from_zero(dtype: DType) -> Data:
    """For factors and divisors."""
    is_signed = value_range(dtype)[0] < 0
    return uniform(0.5, 2, signed=is_signed) if is_float(dtype) else integers(1, 3, signed=is_signed)


def scales_near(size: float, dtype: DType) -> tuple[Data, float]:
    """Also their usual size, which is as near as the type allows."""
    form = float_format(dtype)
    size = _short(min(max(size, 2 * form.smallest_normal), form.largest / 2))
    return log_uniform(size / 2, size * 2), size


def _short(number: float) -> float:
    return float(f"{number:.2g}")


def _full_reach(dtype: DType) -> float:
    low, high = value_range(dtype)
    if is_float(dtype):
        return 1 if dtype.itemsize > 1 else _NARROW_FLOAT_REACH
    return min(max(-low, high), 255)


def wanted_size(natural: float, result: DType, attributes: Attributes) -> float:
    """The deviation of the value that the post-ops get. `natural` is what data over its whole range would give."""
    if any(op.name not in _STRAIGHT for op in attributes.post_ops):
        return _BENDING
    divisor = abs(attributes.scales["dst"].value or 1) if "dst" in attributes.scales else 1
    room = value_range(result)[1] / 4
    if result.itemsize == 1:
        return divisor * min(room, 2 * _BESIDE_POST_OPS)
    most = _BESIDE_POST_OPS if attributes.post_ops else min(room / 16, _EXACT_IN_FLOAT32)
    return min(natural if is_float(result) else max(natural, divisor * _BESIDE_POST_OPS), divisor * most)


class Factor(NamedTuple):
    dtype: DType
    centre: int  # its zero point
    scale: float | DType  # its value, or the type in which its values are drawn


class Sized(NamedTuple):
    factors: list[Data]
    scales: list[Data | None]
    reaches: list[float]
    size: float  # the deviation of the scaled sums


def sized_product(factors: Sequence[Factor], terms: float, result: DType, attributes: Attributes) -> Sized:
    """Drawn scales make up the difference first, then floats, then integers' ranges, and last zeros among them."""
    reaches, terms = [_full_reach(factor.dtype) for factor in factors], max(terms, 1)
    if factors[1].dtype == np.int8:
        reaches[1] = max(_SEVEN_BITS - abs(factors[1].centre), 1)
    # Terms of one sign add up in full.
    is_one_signed = all(value_range(factor.dtype)[0] == 0 == factor.centre for factor in factors)
    stated = math.prod(abs(factor.scale) for factor in factors if isinstance(factor.scale, float))
    size = (terms / 4 if is_one_signed else math.sqrt(terms) / 3) * math.prod(reaches) * stated
    wanted, scales = wanted_size(size, result, attributes), list[Data | None]()
    for index, factor in enumerate(factors):
        left = sum(not isinstance(each.scale, float) for each in factors[index:])
        data, usual = (
            (None, 1.0) if isinstance(factor.scale, float) else scales_near((wanted / size) ** (1 / left), factor.scale)
        )
        scales.append(data)
        size *= usual
    is_wide = [is_float(factor.dtype) and factor.dtype.itemsize > 1 for factor in factors]
    free = sorted((i for i in (0, 1) if is_wide[i] or not any(is_wide)), key=lambda i: reaches[i])
    for turn, i in enumerate(free):
        reach = reaches[i] * (wanted / size) ** (1 / (len(free) - turn))
        reach = min(max(reach, 2**-8), 2**8) if is_wide[i] else min(max(round(reach), 1), reaches[i])
        size, reaches[i] = size * reach / reaches[i], reach
    drawn = [about(factor.centre, reach, factor.dtype) for factor, reach in zip(factors, reaches, strict=True)]
    power = 1 if is_one_signed else 2
    kept = max((wanted / size) ** power, _FEWEST_TERMS / terms)
    thinned = next((i for i in (1, 0) if not factors[i].centre), None)
    if kept < 0.5 and thinned is not None:
        drawn[thinned], size = drawn[thinned]._replace(sparse=1 - _short(kept)), size * kept ** (1 / power)
    return Sized(drawn, scales, reaches, size)
