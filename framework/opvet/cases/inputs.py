"""Makes a case's input arrays. They depend on the run's seed and the case's id alone."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from opvet.cases.related import poison_unused, quantise, repeated
from opvet.cases.structure import give_structure, patches
from opvet.core.case import Case, Tensor
from opvet.core.data import Data, integers, log_uniform, normal, uniform
from opvet.core.errors import InvalidCase, require
from opvet.core.job import Source
from opvet.core.layouts import laid_out
from opvet.core.operator import Operator
from opvet.numerics.formats import (
    BOOL,
    FLOAT32,
    FLOAT64,
    NAMES,
    Array,
    DType,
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
    tensors = {tensor.name: tensor for tensor in case.inputs if tensor}
    arrays: dict[int, Array] = {}
    related: list[tuple[int, Data]] = []
    for position, (tensor, source) in enumerate(zip(case.inputs, sources, strict=True)):
        if tensor is None or source is None:
            continue
        source = resolved_source(operator, case, position, source)
        if isinstance(source, Data):
            arrays[position] = _draw(source, tensor._replace(dtype=drawn_type(source, tensor.dtype)), generator)
            if source.quantized or source.unused_after:
                related.append((position, source))
        else:
            arrays[position] = np.array(source, tensor.dtype, order="C")
    places = {case.input(position).name: position for position in arrays} if related else {}
    for position, data in related:
        if data.quantized:
            made = quantise(arrays[position], case.input(position).name, data.quantized, tensors)
            arrays |= {places[name]: values for name, values in made.items()}
        if data.unused_after:
            poison_unused(arrays[position], arrays[places[data.unused_after]])
    return [_in_layout(arrays.get(position), tensor) for position, tensor in enumerate(case.inputs)]


def _in_layout(array: Array | None, tensor: Tensor | None) -> Array | None:
    if array is None or tensor is None or tensor.layout is None:
        return array
    return laid_out(repeated(array) if tensor.layout == "broadcast" else array, tensor)


def drawn_type(data: Data, dtype: DType) -> DType:
    return FLOAT32 if data.quantized else dtype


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
        if is_float(tensor.dtype) and float_format(tensor.dtype).is_power_of_two:
            return log_uniform(2**-8, 2**8)
        # Zero-mean data shows lost precision best.
        return uniform(-1, 1) if is_float(tensor.dtype) else integers(*value_range(tensor.dtype))
    return default(case, tensor) if callable(default) else default


def resolved_source(operator: Operator, case: Case, position: int, source: Source | None) -> Source:
    """With the operator's default filled in."""
    assert source is not None
    if isinstance(source, Data) and source.distribution is None:
        return _with_default(source, normal(0, 1) if source.quantized else default_data(operator, case, position))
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
    dtype = drawn_type(data, dtype)
    low, high = value_range(dtype)
    stated = data.parameters[:1] if data.distribution == "normal" else data.parameters
    values = [sign * value * data.scale + data.offset for value in stated for sign in (1, -1)[: 1 + data.signed]]
    for value in (*values, *(data.special if isinstance(data.special, tuple) else ())):
        is_special = is_float(dtype) and isinstance(value, float) and not math.isfinite(value)
        is_special = is_special and float_format(dtype).has_nan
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
    size, dtype = tensor.size, tensor.dtype
    if size <= _CHUNK:
        flat = _chunk(data, dtype, size, generator).astype(dtype, copy=False)
    else:
        # The system gives zeros no memory until they are written to.
        flat = (np.zeros if data.patches else np.empty)(size, dtype)
        for stretch in patches(size) if data.patches else [slice(None)]:
            _fill(flat[stretch], data, generator)
    array = flat.reshape(tensor.shape)
    if data.outliers != 1 or data.order or data.special_at != "random":
        give_structure(array, data, _special(data, dtype), generator)
    return array


def _fill(flat: Array, data: Data, generator: np.random.Generator) -> None:
    is_plain = data == uniform(*data.parameters[:2]) if data.distribution == "uniform" else False
    for start in range(0, len(flat), _CHUNK):
        part = flat[start : start + _CHUNK]
        if is_plain and flat.dtype in (FLOAT32, FLOAT64):
            _uniform(data.parameters[0], data.parameters[1], part, generator)
        else:
            part[...] = _chunk(data, flat.dtype, len(part), generator)


def _special(data: Data, dtype: DType) -> Array:
    if data.special is True:
        return special_values(dtype)
    return np.array(data.special or (), FLOAT64 if is_float(dtype) else _holding(value_range(dtype)[1]))


def _chunk(data: Data, dtype: DType, count: int, generator: np.random.Generator) -> Array:
    values = _floats(data, dtype, count, generator) if is_float(dtype) else _integers(data, dtype, count, generator)
    if data.sparse:
        values[generator.random(count, FLOAT32) < data.sparse] = 0
    if data.special and data.special_at == "random":
        special = _special(data, dtype)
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
    if form.is_power_of_two:
        return np.array([np.nan, *sizes[2:]])
    sizes += [np.inf] * form.has_infinity
    return np.array([*[np.nan] * form.has_nan, *sizes, *(-size for size in sizes)])
