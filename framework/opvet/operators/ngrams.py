"""TfIdfVectorizer, on integers."""

import numpy as np

from opvet.core.data import choice
from opvet.numerics.allowance import one_step
from opvet.numerics.expected import Expected
from opvet.numerics.formats import FLOAT32
from opvet.operators.base import Array, Case, Data, Draw, Operator, Shape, Tensor, Test, require
from opvet.operators.moves import require_rank

_MODES = ("TF", "IDF", "TFIDF")


def _pool(case: Case) -> list[tuple[int, ...]]:
    """Its n-grams, in order."""
    require("pool_int64s" in case.attrs, "opvet has no type for strings, so it needs pool_int64s", "attrs")
    items, starts = case.attrs["pool_int64s"], case.attrs["ngram_counts"]
    require(starts, "ngram_counts is empty", "attrs", "ngram_counts")
    grams: list[tuple[int, ...]] = []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(items)], strict=True), 1):
        is_whole = 0 <= start <= end <= len(items) and (end - start) % length == 0
        require(is_whole, f"items {start} to {end} of the pool are not {length}-grams", "attrs", "ngram_counts")
        grams += [tuple(items[first : first + length]) for first in range(start, end, length)]
    return grams


def tf_idf(case: Case, x: Array) -> Expected:
    attrs, rows = case.attrs, np.atleast_2d(x)
    places = dict(zip(_pool(case), attrs["ngram_indexes"], strict=True))
    counts = np.zeros((len(rows), max(places.values()) + 1))
    for length in range(attrs["min_gram_length"], min(attrs["max_gram_length"], rows.shape[1]) + 1):
        for gap in range(1, min(attrs["max_skip_count"], rows.shape[1]) + 2 if length > 1 else 2):
            for index, row in enumerate(rows.tolist()):
                for gram in zip(*(row[i * gap :] for i in range(length)), strict=False):
                    if gram in places:
                        counts[index, places[gram]] += 1
    y = (counts.clip(0, 1) if attrs["mode"] == "IDF" else counts).reshape(*x.shape[:-1], counts.shape[1])
    if attrs["mode"] == "TF" or "weights" not in attrs:
        return Expected(y)
    weights = np.zeros(y.shape[-1])
    weights[attrs["ngram_indexes"]] = attrs["weights"]
    # A kernel may add the weight once for each match.
    return Expected(y * weights, np.abs(y * weights * (y - 1)) * 2.0**-24)


def _shape(case: Case, x: Tensor) -> Shape:
    require_rank(x, 1, 2)
    attrs, grams = case.attrs, _pool(case)
    require(grams and len(set(grams)) == len(grams), "the pool needs n-grams, each once", "attrs", "pool_int64s")
    for name in ("ngram_indexes", "weights"):
        require(len(attrs.get(name, grams)) == len(grams), f"{name} needs {len(grams)} values", "attrs", name)
    places = attrs["ngram_indexes"]
    require(min(places) >= 0 and len(set(places)) == len(places), "each n-gram needs a place of its own", "attrs")
    is_ordered = 1 <= attrs["min_gram_length"] <= attrs["max_gram_length"] and attrs["max_skip_count"] >= 0
    require(is_ordered, "the lengths must rise from 1, and max_skip_count cannot be negative", "attrs")
    return (*x.shape[:-1], max(places) + 1)


def _tokens(case: Case, x: Tensor) -> Data:
    return choice(*sorted(set(case.attrs["pool_int64s"])))


def _sample(draw: Draw) -> Test:
    grams = [draw.subset(list(np.ndindex((3,) * length)), 1)[:5] for length in (1, 2, 3)]
    count, shortest = sum(map(len, grams)), draw.integer(1, 3)
    attrs = {
        "mode": draw.pick(_MODES),
        "pool_int64s": [item for some in grams for gram in some for item in gram],
        "ngram_counts": [0, len(grams[0]), len(grams[0]) + 2 * len(grams[1])],
        "ngram_indexes": list(range(count)),
        "weights": [draw.integer(1, 30) / 10 for _ in range(count)],
        "min_gram_length": shortest,
        "max_gram_length": draw.integer(shortest, 3),
        "max_skip_count": draw.integer(0, 2),
    }
    return {"inputs": [[*[draw.size(1, 5)] * draw.chance(), draw.size(1, 65)]], "attrs": attrs}


OPERATORS = [
    Operator(
        "TfIdfVectorizer",
        tf_idf,
        one_step,
        shapes=_shape,
        types=lambda case: FLOAT32,
        data={"*": _tokens},
        choices={"mode": _MODES},
        since=9,
        sample=_sample,
    )
]
