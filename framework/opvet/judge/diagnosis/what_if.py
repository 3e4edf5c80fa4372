"""Tries mistakes on the reference, to find one that reproduces the kernel's output."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from opvet.core.approx import Approx
from opvet.core.case import Case
from opvet.core.dtypes import Array, convert, is_float, round_to
from opvet.core.precision import arithmetic, computing_with
from opvet.core.tiles import Box, within
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation

Inputs = Sequence[Array | None]
Trial = tuple[Case, Inputs, Finding]


class Sample(NamedTuple):
    """The leading tiles of a wrong output, up to one with errors in it: enough to try an explanation on."""

    expectation: Expectation
    position: int
    output: Array
    boxes: list[Box]
    got: Array
    expected: Array
    allowed: Array
    is_wrong: Array
    is_auto: bool

    @classmethod
    def of(cls, expectation: Expectation, evidence: Evidence) -> Self | None:
        if expectation.operator.reference is None or not evidence.leading:
            return None
        boxes = [box for box, _ in evidence.leading]
        got, is_wrong = (_joined([within(array, box) for box in boxes]) for array in (evidence.output, evidence.wrong))
        expected = _joined([comparison.expected for _, comparison in evidence.leading])
        allowed = _joined([np.broadcast_to(each.allowed, each.share.shape) for _, each in evidence.leading])
        if evidence.mismatch.wrong and not is_wrong.any():
            return None
        got = got.astype(expected.dtype)
        return cls(
            expectation=expectation,
            position=evidence.position,
            output=evidence.output,
            boxes=boxes,
            got=got,
            expected=expected,
            allowed=allowed,
            is_wrong=is_wrong,
            is_auto=evidence.tally.tolerance.kind == "auto",
        )

    def tiles(self, expectation: Expectation) -> Iterator[tuple[Box, Approx]]:
        own = ((box, want) for position, box, want in expectation.tiles() if position == self.position)
        return (tile for _, tile in zip(self.boxes, own, strict=False))

    def reference_for(self, case: Case, inputs: Inputs) -> Array | None:
        """None if the altered case is not valid, or has another shape."""
        try:
            with computing_with(arithmetic()._replace(thorough=False)):
                tiles = list(self.tiles(Expectation(self.expectation.operator, case, inputs)))
        except Exception:  # references are written for valid cases only
            return None
        shapes = [(box, within(self.output, box).shape) for box in self.boxes]
        if [(box, want.value.shape) for box, want in tiles] != shapes:
            return None
        return _joined([want.value for _, want in tiles])

    def is_reproduced_by(self, values: Array | None) -> bool:
        if values is None:
            return False
        if not is_float(self.output.dtype):
            return bool((convert(values, self.output.dtype) == self.got).all())
        is_same = (self.got == round_to(values, self.output.dtype)) | (np.isnan(self.got) & np.isnan(values))
        left, error = np.abs(self.got - values), np.abs(self.got - self.expected)
        # The allowance belongs to the right values, so other values get it in proportion.
        room = 2 * self.allowed * np.fmax(1, np.abs(values) / np.fmax(np.abs(self.expected), self.allowed))
        room += 0.02 * error
        fits = is_same | (np.isfinite(room) & (left <= room))
        witnesses = self.is_wrong if self.is_wrong.any() else np.isfinite(error)
        measured = witnesses & np.isfinite(error) & np.isfinite(left)
        explains_most = np.where(is_same, 0, left)[measured].sum() <= 0.25 * error[measured].sum()
        return bool(explains_most and min(fits.mean(), fits[witnesses].mean()) >= 0.995)


def _joined(tiles: list[Array]) -> Array:
    return np.concatenate([tile.ravel() for tile in tiles])


def find_misreading(sample: Sample) -> Finding | None:
    # A few small integers, zeros or infinities are too easily matched by chance.
    wrong = sample.got[sample.is_wrong].astype(np.float64)
    is_telling = np.isfinite(wrong) & ((wrong % 1 != 0) | (np.abs(wrong) > 100))
    if not is_telling.any() and len(np.unique(wrong)) < 4:
        return None
    for trials in (_omitted_inputs, _ignored_attributes, _missing_terms, _misread_inputs):
        for altered, altered_inputs, finding in trials(sample.expectation):
            if sample.is_reproduced_by(sample.reference_for(altered, altered_inputs)):
                return finding
    return None


def _replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def _omitted_inputs(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    formal = expectation.operator.signature_at(case.opset).inputs
    for position, (parameter, tensor) in enumerate(zip(formal, case.inputs, strict=False)):
        if tensor is not None and (parameter.optional or parameter.name == "bias"):
            finding = Finding("ignored-input", f"The output is as if the input {tensor.name} were ignored.")
            yield case, _replaced(inputs, position, None), finding


def _ignored_attributes(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    operator = expectation.operator
    for name, formal in (operator.signature_at(case.opset).attrs or {}).items():
        value = case.attrs.get(name)
        if value is None or isinstance(value, np.ndarray):
            continue
        others = [formal.default] if formal.default is not None else []
        others += [*operator.choices.get(name, ()), *([0.0] if name == "epsilon" else [])]
        for other in dict.fromkeys(other for other in others if other != value and not isinstance(other, list)):
            shown = f"{other:g}" if isinstance(other, float) else other
            finding = Finding("ignored-attribute", f"The output is as if {name} were {shown}.")
            yield case._replace(attrs={**case.attrs, name: other}), inputs, finding


def summed_axis(case: Case, inputs: Inputs) -> tuple[int, int] | None:
    """An input and its axis along which each output's terms lie."""
    if "MatMul" in case.op or case.op == "Gemm":
        return 0, 0 if case.attrs.get("transA") else -1
    if case.op in ("Conv", "ConvInteger", "ConvIntegerBias"):
        return 1, 1
    if case.op.startswith("Reduce") and case.input(0).ndim:
        given = inputs[1] if len(inputs) > 1 else None
        axes = case.attrs.get("axes", []) if given is None else given.tolist()
        return 0, max((axis % case.input(0).ndim for axis in axes), default=-1)
    return None


def _missing_terms(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    if (found := summed_axis(case, inputs)) is None:
        return
    position, axis = found
    whole = inputs[position]
    assert whole is not None
    length, what = whole.shape[axis], "input channels" if "Conv" in case.op else "terms"
    widths = {1: 0} | {length % width: width for width in (256, 128, 64, 32, 16, 8, 4, 2) if width < length}
    blocks = [width for width in (8, 16, 32, 64, 128) if width < length and length % width == 0]
    trials = [("last", n) for n in sorted({*widths, *blocks} - {0, length})] + [("first", n) for n in (1, *blocks)]
    for end, missing in trials if length > 1 else ():
        shortened = whole.copy()
        np.moveaxis(shortened, axis, 0)[slice(missing) if end == "first" else slice(length - missing, None)] = 0
        tiles = f": the remainder after tiles of {widths[missing]}" if end == "last" and widths.get(missing) else ""
        finding = Finding("missing-terms", f"Each sum lacks the {end} {missing} of its {length} {what}{tiles}.")
        yield case, _replaced(inputs, position, shortened), finding


def _misread_inputs(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    for position, (tensor, x) in enumerate(zip(case.inputs, inputs, strict=True)):
        if tensor is None or x is None or x.size < 2:
            continue
        if position == 1 and "Conv" in case.op:
            flipped = np.flip(x, tuple(range(2, x.ndim)))
            finding = Finding("transposed", "The output is as if the kernel were flipped.")
            yield case, _replaced(inputs, 1, flipped), finding
        elif x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1:
            finding = Finding("transposed", f"The output is as if {tensor.name} were transposed.")
            yield case, _replaced(inputs, position, x.swapaxes(-1, -2)), finding
        if x.ndim and len(x) > 1 and tensor.name not in expectation.operator.static:
            sentence = f"The output is as if {tensor.name}[0] were read for every {tensor.name}[i]."
            finding = Finding("stuck-index", sentence)
            yield case, _replaced(inputs, position, np.broadcast_to(x[:1], x.shape)), finding
