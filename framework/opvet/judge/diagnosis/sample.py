"""The part of a wrong output that explanations are tried on."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from opvet.core.case import Case
from opvet.judge.diagnosis.finding import Finding
from opvet.judge.evidence import Evidence
from opvet.judge.expectation import Expectation
from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, convert, is_float, round_to
from opvet.numerics.precision import arithmetic, computing_with
from opvet.numerics.tiles import Box, within

Inputs = Sequence[Array | None]
Trial = tuple[Case, Inputs, Finding]

# A mistake that tiles the reference differently is tried on the whole output, if that is no larger than this.
WORTH_WHOLE = 1 << 17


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

    def tiles(self, expectation: Expectation) -> Iterator[tuple[Box, Expected]]:
        own = ((box, want) for position, box, want in expectation.tiles() if position == self.position)
        return (tile for _, tile in zip(self.boxes, own, strict=False))

    def reference_for(self, case: Case, inputs: Inputs) -> Array | None:
        """None if the altered case is not valid, or has another shape."""
        altered = Expectation(self.expectation.operator, case, inputs)
        try:
            with computing_with(arithmetic().untracked):
                tiles = list(self.tiles(altered))
                if any(want.value.shape != within(self.output, box).shape for box, want in tiles):
                    return None
                if [box for box, _ in tiles] == self.boxes:
                    return _joined([want.value for _, want in tiles])
                if self.output.size > WORTH_WHOLE:
                    return None
                whole = np.zeros(self.output.shape, tiles[0][1].value.dtype)
                for position, box, want in altered.tiles():
                    if position == self.position:
                        within(whole, box)[...] = want.value
                return self.part_of(whole)
        except Exception:  # references are written for valid cases only
            return None

    def part_of(self, array: Array) -> Array:
        """The sample's elements of an array that broadcasts to the output."""
        return _joined([within(np.broadcast_to(array, self.output.shape), box) for box in self.boxes])

    def only(self, where: Array) -> Self:
        """For comparing some of its elements."""
        return self._replace(
            got=self.got[where],
            expected=self.expected[where],
            allowed=self.allowed[where],
            is_wrong=self.is_wrong[where],
        )

    def is_telling(self) -> bool:
        """A few small integers, zeros or infinities are too easily matched by chance."""
        wrong = self.got[self.is_wrong].astype(np.float64)
        is_rare = np.isfinite(wrong) & ((wrong % 1 != 0) | (np.abs(wrong) > 100))
        return bool(is_rare.any()) or len(np.unique(wrong)) >= 4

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


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def with_inputs(case: Case, inputs: Inputs, **attrs: Any) -> tuple[Case, Inputs]:
    """The case for inputs of other shapes, and for other attributes."""
    tensors = tuple(
        None if tensor is None or x is None else tensor._replace(shape=x.shape)
        for tensor, x in zip(case.inputs, inputs, strict=True)
    )
    return case._replace(inputs=tensors, attrs={**case.attrs, **attrs}), inputs
