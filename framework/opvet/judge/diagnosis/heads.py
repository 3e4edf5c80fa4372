"""Inside attention: one tile's scores and values, on which faults of the softmax and of its sums are tried."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from opvet.core.case import Tensor
from opvet.judge.diagnosis.finding import Trial, as_if
from opvet.judge.diagnosis.fit import Errors
from opvet.judge.diagnosis.sample import Node, Sample
from opvet.judge.diagnosis.terms import Probe, Terms, some_of
from opvet.numerics.formats import Array
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.tiles import within
from opvet.operators.attention import sizes_of

_BLOCKS = (16, 32, 64, 128, 256)
_MOST_SCORES = 1 << 20


class Heads(NamedTuple):
    """As [batch, head, token, ...]."""

    node: Node
    gaps: Array  # the masked scores, less each row's largest
    largest: Array
    v: Array

    errors: Errors
    is_flat: bool  # whether the output is by token, with the heads side by side

    @classmethod
    def of(cls, sample: Sample) -> Self | None:
        """The sample's tile with the largest errors."""
        node = sample.last
        if node.case.op != "Attention" or sample.position or sample.replay is not None:
            return None
        sizes, y = sizes_of(node.case), node.case.outputs[0]
        ends = np.cumsum([0, *(within(sample.output, box).size for box in sample.boxes)])
        tiles = [slice(*pair) for pair in itertools.pairwise(ends)]
        worst = max(range(len(tiles)), key=lambda i: float(np.square(sample.errors.error[tiles[i]]).mean()))
        scores = Tensor("qk_matmul_output", y.dtype, (sizes.batch, sizes.heads, sizes.queries, sizes.keys))
        case = node.case._replace(outputs=(y, scores), attrs={**node.case.attrs, "qk_matmul_output_mode": 2})
        with computing_with(arithmetic().untracked):
            parts = node.operator.parts(case, node.inputs)
            places, rule = next(part for part in parts if part[0][0] == sample.boxes[worst])
            logits = rule()[1].value
        (batch, heads, _), (_, _, v, _, _, past) = places[1], (*node.inputs, None, None, None)[:6]
        if v is None or not 0 < logits.size <= _MOST_SCORES:
            return None
        v = v if v.ndim == 4 else v.reshape(*v.shape[:2], sizes.kv_heads, -1).swapaxes(1, 2)
        shared = np.arange(sizes.heads)[heads] // (sizes.heads // sizes.kv_heads)
        v = np.concatenate([widen(each[batch][:, shared]) for each in (past, v) if each is not None], 2)
        largest = np.nan_to_num(logits.max(-1, keepdims=True), neginf=0)
        gaps = logits - largest
        return cls(
            node, np.where(gaps == gaps, gaps, -np.inf), largest, v, sample.errors.only(tiles[worst]), y.ndim == 3
        )

    @property
    def shares(self) -> Array:
        return normalised(np.exp(self.gaps))

    def in_order(self, by_head: Array) -> Array:
        return (by_head.swapaxes(1, 2) if self.is_flat else by_head).ravel()

    def mixed(self, shares: Array) -> Array:
        """A key that has no share may have any value, as a cache's unused slots do."""
        return self.in_order(shares @ np.where((shares != 0).any(2)[..., None], self.v, 0))

    def effect(self, relative: Array) -> Array:
        """Of small relative errors in the exponentials."""
        shares = self.shares
        return self.mixed(shares * (relative - (shares * relative).sum(-1, keepdims=True)))

    def probe(self) -> Probe:
        chosen, shape = some_of(len(self.errors.got), self.gaps.shape[-1]), (*self.gaps.shape[:3], self.v.shape[-1])
        batch, head, query, column = (self.in_order(axis)[chosen] for axis in np.indices(shape))
        shares = self.shares[batch, head, query]
        terms = Terms(shares * self.v[batch, head, :, column], lambda sums: sums, shares, what="keys")
        return Probe(self.node, terms, self.errors.only(chosen), True)

    def mistakes(self) -> Iterator[Trial]:
        weights, keys = np.exp(self.gaps), self.gaps.shape[-1]
        is_seen = weights > 0
        if not np.isfinite(self.v).all():
            how = "the values of hidden keys were multiplied by zero, not left out"
            yield self.in_order(self.shares @ self.v), as_if("extra-terms", how)
        if self.node.case.attrs["is_causal"]:
            before = is_seen & (is_seen[..., ::-1].cumsum(-1)[..., ::-1] > 1)
            for alone in (0 * is_seen, is_seen, np.nan):  # the first query then has no key, or keeps its own
                kept = np.where(before.any(-1, keepdims=True), before, alone)
                yield (
                    self.mixed(normalised(weights * kept)),
                    as_if("shifted", "the causal mask hid each query's own key"),
                )
        for width in (width for width in _BLOCKS if width < keys):
            # Each block's weights, as they are against the largest score so far.
            so_far = np.maximum.accumulate(self.gaps, -1)[..., np.minimum(np.arange(keys) | (width - 1), keys - 1)]
            stale = np.where(is_seen, np.exp(self.gaps - so_far), 0)
            for what, above, below in (("output", stale, weights), ("sum", weights, stale), ("sums", stale, stale)):
                how = f"the running {what} missed the rescaling when a block of {width} keys raises the maximum"
                yield self.mixed(above / below.sum(-1, keepdims=True)), as_if("row-statistic", how)
        for width in {*_BLOCKS, *(-(-keys // ways) for ways in (2, 3, 4, 8))}:
            starts = np.arange(0, keys, width)
            sums = np.add.reduceat(weights, starts, -1)[..., np.arange(keys) // width]
            how = f"the results for each {width} keys were averaged, not weighted by their sums"
            own = np.where(is_seen, weights / sums, 0)
            yield self.mixed(normalised(own)), as_if("row-statistic", how)


def normalised(weights: Array) -> Array:
    sums = weights.sum(-1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1)
