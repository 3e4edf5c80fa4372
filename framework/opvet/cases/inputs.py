"""Makes a case's input arrays. They depend on the run's seed and the case's id alone."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from opvet.core.case import Case, Tensor
from opvet.core.data import Data, integers, uniform
from opvet.core.errors import InvalidCase, require
from opvet.core.job import Source
from opvet.core.operator import Operator
from opvet.numerics.formats import (
    BOOL,
    FLOAT32,
    FLOAT64,
    NAMES,
    Array,
    DType,
    convert,
    float_format,
    is_float,
    value_range,
)
from opvet.operators.lookup import is_main_input

NOTHING_ASKED = Data()
_CHUNK = 1 << 16


def make_inputs(operator: Operator, case: Case, sources: Sequence[Source | None], seed: int) -> list[Array | None]:
    """Fresh, writable arrays, each in its tensor's layout."""
    generator = np.random.Generator(np.random.SFC64(_Seed(f"{seed}/{case.id}")))  # type: ignore[arg-type]
    arrays: list[Array | None] = []
    for position, (tensor, source) in enumerate(zip(case.inputs, sources, strict=True)):
        if tensor is None or source is None:
            arrays.append(None)
            continue
        source = resolved_source(operator, case, position, source)
        if isinstance(source, Data):
            array = _draw(source, tensor, generator)
        else:
            array = np.array(source, tensor.dtype, order="C")
        arrays.append(array if tensor.layout is None else _laid_out(array, tensor.layout))
    return arrays


class _Seed(np.random.bit_generator.ISeedSequence):
    """Seeds from a hash, several times quicker than SeedSequence."""

    def __init__(self, text: str) -> None:
        self.digest = hashlib.blake2b(text.encode()).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return np.frombuffer(self.digest, dtype, n_words)


def default_data(operator: Operator, case: Case, position: int) -> Source:
    tensor = case.input(position)
    default = operator.data.get(tensor.name)
    if default is None and is_main_input(operator, case.opset, position):
        default = operator.data.get("*")
    if default is None:
        # Zero-mean data shows lost precision best.
        return uniform(-1, 1) if is_float(tensor.dtype) else integers(*value_range(tensor.dtype))
    return default(case, tensor) if callable(default) else default


def resolved_source(operator: Operator, case: Case, position: int, source: Source | None) -> Source:
    """With the operator's default filled in."""
    assert source is not None
    if isinstance(source, Data) and source.distribution is None:
        return _with_default(source, default_data(operator, case, position))
    return source


def checked_source(operator: Operator, case: Case, position: int, source: Source) -> Source:
    """As `resolved_source`, but refuses a default that the source's scale or offset takes out of its type."""
    resolved = resolved_source(operator, case, position, source)
    if isinstance(resolved, Data) and resolved is not source and source is not NOTHING_ASKED:
        check_data(resolved, case.input(position).dtype)
    return resolved


def shared_data_for(operator: Operator, opset: int, position: int, name: str, data: Data) -> Data:
    """A test's `data` is for its main inputs, bar those that need data of their own, such as Clip's limits."""
    if data is NOTHING_ASKED or (name in operator.data and position > 0):
        return NOTHING_ASKED
    return data if is_main_input(operator, opset, position) else NOTHING_ASKED


def _with_default(asked: Data, default: Source) -> Source:
    if not isinstance(default, Data) or asked == NOTHING_ASKED:
        return default
    return asked._replace(
        distribution=default.distribution,
        parameters=default.parameters,
        scale=default.scale * asked.scale,
        offset=default.offset * asked.scale + asked.offset,
        signed=default.signed or asked.signed,
        sparse=max(default.sparse, asked.sparse),
    )


def check_data(data: Data, dtype: DType) -> None:
    """Refuses data that `dtype` cannot hold, which would otherwise wrap or turn infinite unseen."""
    low, high = value_range(dtype)
    stated = data.parameters[:1] if data.distribution == "normal" else data.parameters
    values = [sign * value * data.scale + data.offset for value in stated for sign in (1, -1)[: 1 + data.signed]]
    for value in (*values, *(data.special if isinstance(data.special, tuple) else ())):
        is_special = is_float(dtype) and isinstance(value, float) and not math.isfinite(value)
        require(is_special or low <= value <= high, f"the data reaches {value}, which does not fit {NAMES[dtype]}")
    if is_float(dtype):
        return
    if data.distribution == "uniform":
        least, most = min(values), max(values)
        require(math.ceil(least) <= most, f"no {NAMES[dtype]} lies between {least} and {most}")
    listed = values if data.distribution in ("constant", "choice") else []
    for value in (*listed, *(data.special if isinstance(data.special, tuple) else ())):
        if value % 1:
            raise InvalidCase(f"{value} is not a {NAMES[dtype]} value")


def _draw(data: Data, tensor: Tensor, generator: np.random.Generator) -> Array:
    size = tensor.size
    if size <= _CHUNK:
        return _chunk(data, tensor.dtype, size, generator).astype(tensor.dtype, copy=False).reshape(tensor.shape)
    flat = np.empty(size, tensor.dtype)
    is_plain = data == uniform(*data.parameters[:2]) if data.distribution == "uniform" else False
    for start in range(0, size, _CHUNK):
        part = flat[start : start + _CHUNK]
        if is_plain and tensor.dtype in (FLOAT32, FLOAT64):
            _uniform(data.parameters[0], data.parameters[1], part, generator)
        else:
            part[...] = _chunk(data, tensor.dtype, len(part), generator)
    return flat.reshape(tensor.shape)


def _chunk(data: Data, dtype: DType, count: int, generator: np.random.Generator) -> Array:
    values = _floats(data, dtype, count, generator) if is_float(dtype) else _integers(data, dtype, count, generator)
    if data.sparse:
        values[generator.random(count, FLOAT32) < data.sparse] = 0
    if data.special:
        special = special_values(dtype) if data.special is True else np.array(data.special, values.dtype)
        # Each value appears once before any repeats, and at least one does.
        places = generator.permutation(count)[: math.ceil(count * data.special_share)]
        values[places] = np.tile(generator.permutation(special), -(-len(places) // len(special)))[: len(places)]
    return values


def _floats(data: Data, dtype: DType, count: int, generator: np.random.Generator) -> Array:
    work = FLOAT64 if dtype == FLOAT64 else FLOAT32
    parameters = data.parameters
    if data.distribution == "uniform":
        values = _uniform(parameters[0], parameters[1], np.empty(count, work), generator)
    elif data.distribution == "log_uniform":
        values = np.exp(_uniform(math.log(parameters[0]), math.log(parameters[1]), np.empty(count), generator))
    elif data.distribution == "normal":
        values = generator.standard_normal(count, work) * parameters[1] + parameters[0]
    elif data.distribution == "integers":
        values = np.floor(generator.uniform(parameters[0], parameters[1] + 1, count))
    else:
        values = generator.choice(np.array(parameters, FLOAT64), count)
    if data.signed:
        values *= generator.integers(0, 2, count, np.int8) * 2 - 1
    if data.scale != 1 or data.offset:
        values = values.astype(FLOAT64) * data.scale + data.offset
    if data.distribution == "normal" or data.scale != 1 or data.offset:
        values = np.where(np.isinf(values), values, np.clip(values, *value_range(dtype)))
    return values


def _uniform(low: float, high: float, out: Array, generator: np.random.Generator) -> Array:
    """From raw bits, which is quick and, unlike a grid of 2⁻²⁴, leaves small values all their digits."""
    bits, is_centred = 8 * out.itemsize, low == -high
    raw = generator.bit_generator.random_raw(len(out) if bits == 64 else (len(out) + 1) // 2)
    out[...] = raw.view(f"{'i' if is_centred else 'u'}{out.itemsize}")[: len(out)]
    half_width, step = high / 2 - low / 2, 2.0 ** (1 - bits)
    if half_width * step < 1e-37 or not is_centred:
        # In two steps, so that no factor is subnormal and no product overflows.
        out *= step
        out *= half_width / 2
        out += 0 if is_centred else low / 2
        out *= 2
    else:
        out *= half_width * step
    return out


def _holding(largest: int) -> DType:
    return np.dtype(np.uint64 if largest >= 2**63 else np.int64)


def _integers(data: Data, dtype: DType, count: int, generator: np.random.Generator) -> Array:
    low, high = value_range(dtype)
    wide = _holding(high)
    is_exact = data.scale % 1 == 0 and data.offset % 1 == 0 and all(p % 1 == 0 for p in data.parameters)
    if not is_exact or data.distribution in ("normal", "log_uniform"):
        rough = np.rint(_floats(data, FLOAT64, count, generator))
        return np.clip(rough, low, high if high < 2**53 else np.nextafter(high, 0)).astype(wide)
    whole = [int(parameter) for parameter in data.parameters]
    if data.distribution in ("uniform", "integers"):
        values = generator.integers(whole[0], whole[1], count, _holding(whole[1]), endpoint=True)
    else:
        values = generator.choice(np.array([value % 2**64 for value in whole], np.uint64), count)
    if data.signed or data.scale != 1 or data.offset:
        # Modulo 2⁶⁴, so that negative steps on the way to an unsigned value do no harm.
        values = values.view(np.uint64)
        if data.signed:
            values = np.where(generator.integers(0, 2, count, BOOL), -values, values)
        values = values * np.uint64(int(data.scale) % 2**64) + np.uint64(int(data.offset) % 2**64)
    return values.view(wide)


@cache
def special_values(dtype: DType) -> Array:
    if not is_float(dtype):
        low, high = value_range(dtype)
        return np.unique(np.array([low, low + 1, max(low, -1), 0, 1, high - 1, high], _holding(high)))
    form = float_format(dtype)
    sizes = [0.0, form.smallest_subnormal, form.smallest_normal, 1.0, form.largest]
    if np.isinf(convert(np.array(np.inf), dtype)):
        sizes.append(np.inf)
    return np.array([np.nan, *sizes, *(-size for size in sizes)])


def _laid_out(array: Array, layout: str) -> Array:
    """The same values and shape, in other memory."""
    if layout == "channels_last" and array.ndim > 2:
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
    if layout == "transposed" and array.ndim > 1:
        return array.swapaxes(-1, -2).copy().swapaxes(-1, -2)
    if layout == "strided" and array.ndim:
        # The gaps hold the largest value, so that a kernel that reads them shows it.
        view = np.full((*array.shape[:-1], 2 * array.shape[-1]), value_range(array.dtype)[1], array.dtype)[..., ::2]
    elif layout == "misaligned":
        room = np.empty(array.size + 64, array.dtype)
        start = -room.ctypes.data % 64 // array.itemsize + 1
        view = room[start : start + array.size].reshape(array.shape)
    else:
        return array
    view[...] = array
    return view
