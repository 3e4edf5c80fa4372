"""Recognises a lower precision by the pattern that its roundings leave in the error."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from opvet.core.operator import Inputs
from opvet.judge.diagnosis import facts
from opvet.judge.diagnosis.advice import Adviser
from opvet.judge.diagnosis.finding import Finding, as_if
from opvet.judge.diagnosis.fit import Errors
from opvet.judge.diagnosis.heads import Heads, normalised
from opvet.judge.diagnosis.sample import Altered, Node, Sample
from opvet.judge.diagnosis.winograd import stored_tiles
from opvet.judge.expectation import flushed_to_zero
from opvet.numerics.formats import (
    DTYPES,
    FLOAT32,
    FLOAT64,
    NAMES,
    Array,
    DType,
    convert,
    finite_sizes,
    float_format,
    is_float,
    round_to,
    ulp,
)
from opvet.numerics.precision import arithmetic, widen

_FLOAT16, _BFLOAT16 = DTYPES["float16"], DTYPES["bfloat16"]
_FLOAT8S = (DTYPES["float8_e4m3fn"], DTYPES["float8_e5m2"])
# A format is tried in each place if its error in all of them lies between these multiples of the kernel's.
_LEAST_SIZE, _MOST_SIZE = 1 / 8, 64
# And, within one step, if that is correlated so far with the kernel's.
_LEAST_LIKENESS = 0.05
_MOST_PLACES = 32

Rounding = Literal["even", "away", "down"]
Place = tuple[int, int]  # a step, and an input of it


class _Format(NamedTuple):
    name: str
    tag: str
    declaration: str | None
    roundings: Sequence[Callable[[Array], Array]]
    of_products: bool = False


def with_bits(x: Array, bits: int, rounding: Rounding = "even") -> Array:
    """float32 values cut to `bits` significant bits."""
    dropped = 24 - bits
    raw = np.array(x, FLOAT32).view(np.uint32)
    half = np.uint32(1 << (dropped - 1))
    nudge: Any = {"even": half - 1 + ((raw >> dropped) & 1), "away": half, "down": 0}[rounding]
    return np.where(np.isfinite(x), np.asarray((raw + nudge) >> dropped << dropped).view(FLOAT32), x)


def _in_two_pieces(x: Array, bits: int, rounding: Rounding) -> Array:
    high = with_bits(x, bits, rounding)
    return high.astype(FLOAT64) + with_bits(x - high, bits, rounding)


def _scaled(x: Array, dtype: DType, axis: int | None = None) -> Array:
    """With its largest value, or that of each line, moved to the end of the type's range."""
    largest = finite_sizes(x).max(axis if x.ndim > 1 else None, keepdims=True, initial=1e-30)
    scale = largest / float_format(dtype).largest
    # Nothing overflows, so this is the cast to float8, in a fraction of its time.
    step = ulp(scaled := x / scale, dtype)
    return np.rint(scaled / step) * step * scale


def narrower_types(dtype: DType) -> list[DType]:
    return {FLOAT64: [FLOAT32], FLOAT32: [_FLOAT16, _BFLOAT16], _FLOAT16: [_BFLOAT16]}.get(dtype, [])


def _formats(dtype: DType) -> Iterator[_Format]:
    ways: tuple[Rounding, ...] = ("even", "away", "down")
    if dtype == FLOAT32:
        yield _Format("TF32", "tf32", "tf32", [partial(with_bits, bits=11, rounding=way) for way in ways], True)
    for narrow in narrower_types(dtype):
        cut = [partial(with_bits, bits=8, rounding="down")] * (narrow == _BFLOAT16)
        yield _Format(NAMES[narrow], NAMES[narrow], NAMES[narrow], [partial(round_to, dtype=narrow), *cut])
    for name, tag, declaration, bits in (("two bfloat16", "bfloat16", "bf16x3", 8), ("two TF32", "tf32", "3xtf32", 11)):
        if dtype == FLOAT32:
            pieces = [partial(_in_two_pieces, bits=bits, rounding=way) for way in ways]
            yield _Format(f"{name} pieces", tag, declaration, pieces, True)
    for narrow in _FLOAT8S if dtype.itemsize > 1 else ():
        scaled = [partial(_scaled, dtype=narrow, axis=axis) for axis in (None, -1, -2)]
        yield _Format(NAMES[narrow], "float8", None, [partial(round_to, dtype=narrow), *scaled])


def _places(sample: Sample, *, of_products: bool) -> list[tuple[Place, ...]]:
    """Where a kernel may round: everywhere, in every product, in one product, or one operand alone."""
    every = [
        (node.number, position)
        for node in sample.nodes
        for position, x in enumerate(node.inputs)
        if x is not None and is_float(x.dtype) and node.case.input(position).name not in node.operator.static
    ]
    products = [node for node in sample.nodes if node.operator.products is not None]
    each = [tuple(p for p in every if p[0] == node.number and p[1] in facts.factors(node.case)) for node in products]
    factors = tuple(itertools.chain(*each))
    alone = [(place,) for place in (factors if of_products else every)][:_MOST_PLACES]
    return list(filter(None, dict.fromkeys([factors, () if of_products else tuple(every), *each, *alone])))


def _rounded_at(
    sample: Sample, places: tuple[Place, ...], rounding: Callable[[Array], Array], read: Any = widen
) -> Array | None:
    def altered(node: Node, inputs: Inputs) -> Altered:
        def changed(position: int, x: Array | None) -> Array | None:
            is_chosen = x is not None and (node.number, position) in places
            return sample.changed_input(position, x, lambda part: rounding(read(part))) if is_chosen else x

        return node.case, list(itertools.starmap(changed, enumerate(inputs)))

    return sample.with_steps({number: partial(altered, sample.nodes[number]) for number, _ in places})


def _blame(sample: Sample, form: _Format, places: tuple[Place, ...]) -> Finding:
    node, is_one_step = sample.nodes[places[0][0]], len({number for number, _ in places}) == 1
    finding = Finding(form.tag, f"The error is as if computed in {form.name}.")
    if is_one_step and (form.declaration is None or (len(places) == 1 and not node.is_alone)):
        names = " and ".join(node.case.input(position).name for _, position in places)
        finding = as_if(form.tag, f"{names} were rounded to {form.name}")
    return node.blamed(finding) if is_one_step else finding


class _Found(NamedTuple):
    share_left: float  # of the squared error
    size: int
    is_whole: bool  # False if it is only a part of the error
    finding: Finding
    declaration: str | None

    @property
    def is_decisive(self) -> bool:
        return self.is_whole and self.share_left < 0.01


def _found(errors: Errors, values: Array | None, finding: Finding, declaration: str | None) -> Iterator[_Found]:
    fit = errors.fit(values)
    if (is_whole := errors.is_reproduced_by(fit)) or errors.holds(values):
        yield _Found(fit.left / (errors.error @ errors.error), fit.size, is_whole, finding, declaration)


def _unbiased(rounding: Callable[[Array], Array], x: Array) -> Array:
    """Truncation also shrinks the values, which many a fault resembles."""
    rounded = rounding(x).astype(x.dtype)
    return rounded * (finite_sizes(x).sum() / (finite_sizes(rounded).sum() or 1))


def _roundings(sample: Sample, form: _Format, heads: Heads | None) -> Iterator[_Found]:
    errors, places = sample.errors, _places(sample, of_products=form.of_products)
    for rounding in form.roundings:
        for chosen in places:
            if (values := _rounded_at(sample, chosen, rounding)) is None:
                continue
            if chosen is places[0] and errors.got.size > 16:
                change = errors.change_to(values)
                ratio = np.linalg.norm(change) / np.linalg.norm(errors.error)
                is_other_size = ratio > _MOST_SIZE or 0 < ratio < _LEAST_SIZE
                if is_other_size and heads is None and form.declaration:
                    return
                # Within one step, the error of rounding some operands is a part of that of rounding all.
                likeness = errors.error @ change / (np.linalg.norm(errors.error) * np.linalg.norm(change) + 1e-300)
                if is_other_size or (
                    sample.replay is None
                    and change.size > 256
                    and likeness < _LEAST_LIKENESS
                    and len(chosen) == max(map(len, places))
                ):
                    break
            for found in _found(errors, values, _blame(sample, form, chosen), form.declaration):
                # Only in a product do so many roundings meet that a small part of the error proves anything.
                is_part = found.share_left < 0.5 or any(sample.nodes[number].operator.products for number, _ in chosen)
                if found.is_whole or (
                    is_part and errors.holds(_rounded_at(sample, chosen, partial(_unbiased, rounding)))
                ):
                    yield found
        if heads is not None and (rounding is form.roundings[0] or form.declaration is None):
            finding, weights = as_if(form.tag, f"the probabilities were rounded to {form.name}"), np.exp(heads.gaps)
            for shares in (rounding(heads.shares), rounding(weights) / weights.sum(-1, keepdims=True)):
                yield from _found(heads.errors, heads.mixed(shares), finding, form.declaration)
            values = heads.mixed(normalised(np.exp(rounding(heads.gaps + heads.largest) - heads.largest)))
            finding = as_if(form.tag, f"the scores were rounded to {form.name}")
            yield from _found(heads.errors, values, finding, form.declaration) if not form.of_products else ()


def _transforms(sample: Sample) -> Iterator[_Found]:
    for node in sample.nodes:
        own = node.case.outputs[0].dtype
        for dtype in [own] if own.itemsize == 2 else narrower_types(own):
            for tile, result in stored_tiles(node, dtype):
                finding = as_if(NAMES[dtype], f"Winograd's {tile}×{tile} tiles were stored in {NAMES[dtype]}")
                values = sample.with_result(node, result)
                yield from _found(sample.errors, values, node.blamed(finding), f"{NAMES[dtype]}-winograd")


def find_lost_precision(sample: Sample, adviser: Adviser, heads: Heads | None) -> Finding | None:
    errors = sample.errors
    if not is_float(errors.dtype):
        return _integers_through_floats(sample, adviser)
    if finding := _stored_narrow(errors, adviser):
        return finding
    if errors.got.size < 4 or not errors.may_be_noise:
        return None
    best = None
    for trials in (*(_roundings(sample, form, heads) for form in _formats(errors.dtype)), _transforms(sample)):
        rival = best
        for found in trials:
            is_twin = best is not None and (best.finding.tag, found.finding.tag) == ("tf32", "float16")
            if best is None or best.share_left > found.share_left * (1 + 9 / found.size + is_twin):
                best = found
            if found.is_decisive:
                break
        # float16 has TF32's digits, and differs only in small values, so it gets its turn.
        if best is not None and best.is_decisive and (best.finding.tag != "tf32" or best is rival):
            break
    if best is None:
        return None
    if best.declaration is None:
        return best.finding if best.is_whole or best.share_left < 0.7 else None
    return adviser.advised(best.finding, best.declaration) or (best.finding if best.is_whole else None)


def _stored_narrow(errors: Errors, adviser: Adviser) -> Finding | None:
    """Values that a narrower type holds exactly, though the right ones need more digits."""
    bytes_wide = _FLOAT8S if errors.dtype.itemsize > 1 else ()
    for dtype in (*bytes_wide, *reversed(narrower_types(errors.dtype))):
        stored = round_to(errors.expected, dtype)
        needs_more = (stored != round_to(errors.expected, errors.dtype)) & errors.is_finite & (errors.got != 0)
        spare_bits = np.log2(float_format(dtype).unit / float_format(errors.dtype).unit)
        is_telling = len(np.unique(errors.got[needs_more])) * spare_bits >= 12
        if is_telling and np.array_equal(round_to(errors.got, dtype), errors.got, equal_nan=True):
            is_only_stored = np.mean((errors.got == stored)[needs_more]) > 0.9
            if dtype in bytes_wide:
                if is_only_stored:
                    return as_if("float8", f"it were rounded to {NAMES[dtype]}")
                continue
            finding = Finding(NAMES[dtype], f"The error is as if computed in {NAMES[dtype]}.")

            return adviser.advised(finding, NAMES[dtype]) or (finding if is_only_stored else None)
    return None


def find_flush(sample: Sample, adviser: Adviser) -> Finding | None:
    """Subnormal results that are zero, or else subnormal inputs that count as zero."""
    errors, dtype = sample.errors, sample.errors.dtype
    if not is_float(dtype):
        return None

    def flushed(x: Array) -> Array:
        return np.where(np.abs(x) < float_format(dtype).smallest_normal, 0, x)

    def flushed_operand(x: Array) -> Array:
        return flushed_to_zero(x) if x.dtype == dtype else flushed(widen(x))

    is_lost = (flushed(errors.expected) == 0) & (round_to(errors.expected, dtype) != 0)
    is_flushed = is_lost.any() and (errors.got[is_lost] == 0).mean() > 0.95 and (errors.got != 0).any()
    if is_flushed and errors.is_wrong.any() and (is_lost & (errors.got == 0))[errors.is_wrong].mean() > 0.95:
        finding = Finding("flushed", "Subnormal results are flushed to zero.")
    elif dtype == _FLOAT16 and any(
        errors.is_reproduced_by(errors.fit(_rounded_at(sample, places, flushed_operand, read=np.asarray)))
        for places in _places(sample, of_products=False)[:2]
    ):
        finding = as_if("flushed", "subnormal operands were flushed to zero")
    else:
        return None
    return (dtype == _FLOAT16 and adviser.advised(finding, "float16-flush")) or finding


def find_stored_steps(sample: Sample, adviser: Adviser) -> Finding | None:
    declared, dtype = arithmetic().declared, sample.errors.dtype
    if not declared.wide_intermediates or not adviser.is_auto or dtype not in (_FLOAT16, _BFLOAT16):
        return None
    if not adviser.passes_under(declared._replace(wide_intermediates=False)):
        return None
    sentence = f'The error is that of steps stored in {NAMES[dtype]}, which "float32-intermediates" rules out.'
    return Finding(NAMES[dtype], f"{sentence} Without that declaration it passes.")


def _integers_through_floats(sample: Sample, adviser: Adviser) -> Finding | None:
    """A float's digits run out above 2²⁴ or 2⁵³, so large results end in zero bits."""
    errors = sample.errors
    got, expected = errors.got[errors.is_wrong], errors.expected[errors.is_wrong]
    if got.dtype.itemsize < 4 or not got.size:
        return None
    operands = [
        np.abs(x.astype(FLOAT64)).max(initial=0)
        for x in sample.expectation.inputs
        if x is not None and not is_float(x.dtype)
    ]
    largest = max([np.abs(errors.expected.astype(FLOAT64)).max(), *operands])
    error = np.abs(got.astype(np.longdouble) - expected).max()
    for through, digits in ((FLOAT64, 53), (FLOAT32, 24)):
        fits = (convert(errors.got.astype(through), errors.got.dtype) == errors.got).all()
        # A small result can come of large operands, but then it ends in zero bits.
        fits = fits and (
            4 * np.abs(expected.astype(FLOAT64)).max() > 2**digits or (got.size > 1 and not (got % 2).any())
        )
        if fits and 4 * largest > 2**digits and error <= largest * 2.0 ** (8 - digits):
            finding = Finding(
                f"integers-through-{through}", f"The error is as if the integers passed through {through}."
            )
            if through == FLOAT32:
                return adviser.advised(finding, "float32")
            return finding._replace(sentence=f"{finding.sentence} Above 2^53 it cannot hold them.")
    return None
