"""Recognises an output that is right for a lower precision than the case asks for."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from opvet.core.declarations import parse_precision
from opvet.core.tolerance import AUTO
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.sample import Inputs, Sample
from opvet.judge.tally import Tally
from opvet.numerics.formats import (
    DTYPES,
    FLOAT32,
    FLOAT64,
    NAMES,
    Array,
    DType,
    convert,
    float_format,
    is_float,
    round_to,
)
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.tiles import within

_NAMES = {"tf32": "TF32"}
Rounding = Literal["even", "away", "down"]


def with_bits(x: Array, bits: int, rounding: Rounding = "even") -> Array:
    """float32 values cut to `bits` significant bits."""
    dropped = 24 - bits
    raw = np.array(x, FLOAT32).view(np.uint32)
    half = np.uint32(1 << (dropped - 1))
    nudge: Any = {"even": half - 1 + ((raw >> dropped) & 1), "away": half, "down": 0}[rounding]
    return np.where(np.isfinite(x), np.asarray((raw + nudge) >> dropped << dropped).view(FLOAT32), x)


def _how_to_declare(sample: Sample, declaration: str) -> str:
    if not sample.is_auto:
        return "A stated tolerance applies whatever the backend declares."
    return f'If that is meant, declare it: return "{declaration}" from the backend\'s precision().'


def find_lost_precision(sample: Sample) -> Finding | None:
    """Rounds the inputs as each narrower type would, and looks for the error to vanish."""
    dtype = sample.output.dtype
    if not is_float(dtype):
        return _integers_through_floats(sample)
    error, size = (np.median(np.abs(values)) for values in (sample.got - sample.expected, sample.expected))
    if sample.got.size < 4 or not 0 < error < size / 8:
        return None
    if error > size / 128 and (finding := _through_float8(sample)):
        return finding
    case = sample.expectation.case
    for name, inputs in _narrowed(sample) if dtype in (FLOAT64, FLOAT32, DTYPES["float16"]) else ():
        values = sample.reference_for(case, inputs)
        is_stored_so = name != "tf32" and (round_to(sample.got, DTYPES[name]) == sample.got).all()
        is_suggested = sample.is_reproduced_by(values) or (is_stored_so and sample.got.size > 1)
        if is_suggested and _tally(sample, name).used <= 1:
            sentence = f"The error is as if computed in {_NAMES.get(name, name)}. {_how_to_declare(sample, name)}"
            return Finding(name, sentence)
    return None


def _through_float8(sample: Sample) -> Finding | None:
    """No backend can declare this, yet its error is as large as a 16-bit accumulator's."""
    case, inputs = sample.expectation.case, sample.expectation.inputs
    if sample.expectation.operator.products is None or sum(x is not None and is_float(x.dtype) for x in inputs[:2]) < 2:
        return None
    for name, positions in itertools.product(("float8_e4m3fn", "float8_e5m2"), ((0, 1), (0,), (1,))):
        cut = [convert(x, DTYPES[name]) if x is not None and i in positions else x for i, x in enumerate(inputs)]
        if sample.is_reproduced_by(sample.reference_for(case, cut)):
            operands = " and ".join(case.input(i).name for i in positions)
            return Finding("float8", f"The output is as if {operands} were rounded to {name}.")
    return None


def _narrowed(sample: Sample) -> Iterator[tuple[str, Inputs]]:
    inputs, has_products = sample.expectation.inputs, sample.expectation.operator.products is not None
    everything = tuple(range(len(inputs)))
    # A tensor core rounds the two operands and not the bias.
    operands = dict.fromkeys([(0, 1), (0,), (1,), everything] if has_products else [everything])
    if sample.output.dtype != FLOAT32:
        name = "float32" if sample.output.dtype == FLOAT64 else "bfloat16"
        for positions in operands:
            cut = {i: x for i, x in enumerate(inputs) if x is not None and is_float(x.dtype) and i in positions}
            yield name, [round_to(cut[i], DTYPES[name]) if i in cut else x for i, x in enumerate(inputs)]
        return
    # float16 has TF32's 11 bits.
    formats: list[tuple[str, int, Rounding]]
    if (round_to(sample.got, DTYPES["float16"]) == sample.got).all() and sample.got.size > 1:
        formats = [("bfloat16", 8, "even"), ("float16", 11, "even")]
        formats = formats if (round_to(sample.got, DTYPES["bfloat16"]) == sample.got).all() else formats[1:]
    else:
        eleven = "tf32" if has_products else "float16"
        formats = [
            (eleven, 11, "even"),
            (eleven, 11, "away"),
            (eleven, 11, "down"),
            ("bfloat16", 8, "even"),
            ("bfloat16", 8, "down"),
        ]
    for positions in operands:
        for name, bits, rounding in formats:
            cut = {i: x for i, x in enumerate(inputs) if x is not None and x.dtype == FLOAT32 and i in positions}
            yield name, [with_bits(cut[i], bits, rounding) if i in cut else x for i, x in enumerate(inputs)]


def _integers_through_floats(sample: Sample) -> Finding | None:
    """A float's digits run out above 2²⁴ or 2⁵³, so large results end in zero bits."""
    got, expected = sample.got[sample.is_wrong], sample.expected[sample.is_wrong]
    if got.dtype.itemsize < 4 or not got.size:
        return None
    operands = [
        np.abs(x.astype(FLOAT64)).max(initial=0)
        for x in sample.expectation.inputs
        if x is not None and not is_float(x.dtype)
    ]
    largest = max([np.abs(sample.expected.astype(FLOAT64)).max(), *operands])
    error = np.abs(got.astype(np.longdouble) - expected).max()
    for through, digits in ((FLOAT64, 53), (FLOAT32, 24)):
        fits = (convert(sample.got.astype(through), sample.got.dtype) == sample.got).all()
        fits = fits and (through == FLOAT64 or _tally(sample, "float32").used <= 1)
        if fits and 4 * largest > 2**digits and error <= largest * 2.0 ** (8 - digits):
            advice = _how_to_declare(sample, "float32") if through == FLOAT32 else "Above 2^53 it cannot hold them."
            sentence = f"The error is as if the integers passed through {through}. {advice}"
            return Finding(f"integers-through-{through}", sentence)
    return None


def find_accumulation(sample: Sample) -> Finding | None:
    """Errors with no pattern, of just the size that a narrow accumulator gives, cannot be reproduced exactly."""
    dtype = sample.output.dtype
    if not is_float(dtype) or sample.got.size < 8 or _has_structure(sample) or _is_uneven(sample):
        return None
    narrow = [NAMES[dtype]] if dtype.itemsize == 2 else ["float32"] if dtype == FLOAT64 else ["float16", "bfloat16"]
    candidates = [f"{name}-{kind}" for name in narrow for kind in ("partial-sums", "accumulate")]
    if dtype == FLOAT32 and sample.expectation.operator.products is not None:
        candidates.insert(0, "tf32")
    for declaration in candidates:
        if declaration == "float32-partial-sums":
            continue
        tally = _tally(sample, declaration)
        name, _, kind = declaration.partition("-")
        is_stored_so = name == "tf32" or (round_to(sample.got, DTYPES[name]) == sample.got).all()
        is_sized_so = tally.primitive.rms > 0.05 if name == "tf32" else _is_sized_for(sample, DTYPES[name], tally)
        if tally.used <= 1 and is_sized_so and is_stored_so:
            if name == "tf32":
                return Finding(name, f"The error is about as if computed in TF32. {_how_to_declare(sample, name)}")
            cause = f"partial sums rounded to {name}" if kind == "partial-sums" else f"{name} accumulation"
            sentence = f"The error has no pattern, and about the size that {cause} would give."
            return Finding(f"{name}-accumulation", f"{sentence} {_how_to_declare(sample, declaration)}")
    return None


def _is_sized_for(sample: Sample, accumulator: DType, tally: Tally) -> bool:
    """An allowance is made for the worst case, so fitting within it is not enough."""
    finite = sample.only(np.isfinite(sample.got - sample.expected))
    error, products = finite.got - finite.expected, sample.expectation.operator.products
    roundings = np.linalg.norm(error) / np.linalg.norm(finite.expected) / float_format(accumulator).unit
    if roundings > 2 and np.mean(finite.got == round_to(finite.expected, accumulator)) > 0.8:
        return False  # a few gross errors
    # A sum that stalls loses far more than one whose roundings cancel.
    if products is None or np.mean(error * finite.expected < 0) > 0.9:
        return tally.primitive.rms > 0.003
    # Rounding after each of K terms leaves about 0.3 √K roundings of the result.
    usual = 0.3 * math.sqrt(products(sample.expectation.case) / sample.output.size + 1)
    return bool(roundings < 1 + 2.5 * usual and (tally.primitive.rms > 0.003 or roundings > usual / 8))


def _has_structure(sample: Sample) -> bool:
    """Rounding noise fills a matrix's whole rank, while a few missing or extra terms fill little of it."""
    tile = within(sample.output, sample.boxes[0])
    error = (sample.got - sample.expected)[: tile.size].reshape(tile.shape)
    error = np.nan_to_num(error.astype(FLOAT64), posinf=0, neginf=0)
    if error.ndim > 2 and "auto_pad" in sample.expectation.case.attrs:
        error = error[0].reshape(error.shape[1], -1)
    matrix = error.reshape(-1, error.shape[-1])[:256, :256] if error.ndim else error.reshape(1, 1)
    if min(matrix.shape) < 4:
        return False
    energies = np.linalg.svd(matrix, compute_uv=False) ** 2
    return bool(energies[: len(energies) // 4].sum() > 0.97 * energies.sum())


def _is_uneven(sample: Sample) -> bool:
    """An accumulator errs everywhere, so its errors do not keep to a few rows, columns or channels."""
    tile = within(sample.output, sample.boxes[0])
    wrong: Array = sample.is_wrong[: tile.size].reshape(tile.shape)
    for axis, size in enumerate(wrong.shape):
        counts = np.moveaxis(wrong, axis, 0).reshape(size, -1).sum(-1)
        hit = np.count_nonzero(counts)
        # The log of a bound on the chance that random errors fall within any `hit` slices.
        if 0 < hit <= size / 2 and hit + (counts.sum() - hit) * math.log(hit / size) < math.log(0.01):
            return True
    return False


def _tally(sample: Sample, declaration: str) -> Tally:
    """The sample, judged as if the backend had declared this too."""
    declared, more = arithmetic().declared, parse_precision(declaration)
    stated = {key: new for key, new in more._asdict().items() if new is not None and new is not False}
    merged = declared._replace(**stated)
    tally = Tally(AUTO, sample.output.dtype)
    with computing_with(sample.expectation.arithmetic(merged)):
        for box, want in sample.tiles(sample.expectation):
            tally.add(within(sample.output, box), want)
    return tally
