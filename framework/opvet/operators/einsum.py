"""Einsum, as a chain of matrix products."""

import itertools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opvet.numerics.expected import integer_result, or_where
from opvet.numerics.formats import is_float
from opvet.numerics.precision import widen
from opvet.numerics.rerun import PLAIN, evaluating
from opvet.numerics.sums import dot, total
from opvet.numerics.tiles import boxes, within
from opvet.numerics.traced import primitive
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import products_of, require_one_kind, with_headroom

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_PATH = ("attrs", "equation")
_OUTPUT_TILE = 1 << 18

_Step = Callable[..., Expected]  # applies a rule to arrays: as the only step, or as one of several
Labels = tuple[str, ...]  # a letter for each axis; those under an ellipsis are "...0", "...1" and so on


class Equation(NamedTuple):
    terms: list[Labels]
    output: Labels
    sizes: dict[str, int]


def parse_equation(case: Case) -> Equation:
    left, arrow, right = case.attrs["equation"].replace(" ", "").partition("->")
    written, operands = left.split(","), [tensor for tensor in case.inputs if tensor is not None]
    for term in (*written, right):
        require(_TERM.fullmatch(term), f"'{term}' must be letters with at most one '...'", *_PATH)
    message = f"the equation has {len(written)} term(s) for {len(operands)} input(s)"
    require(len(written) == len(operands) == len(case.inputs), message, *_PATH)
    hidden = set()
    for term, tensor in zip(written, operands, strict=True):
        spare = tensor.ndim - len(term.replace("...", ""))
        require(spare >= 0 if "..." in term else spare == 0, f"'{term}' does not fit {list(tensor.shape)}", *_PATH)
        hidden |= {spare} if "..." in term else set()
    require(len(hidden) < 2, "every '...' must stand for the same number of axes", *_PATH)
    ellipsis = tuple(f"...{i}" for i in range(max(hidden, default=0)))

    def labels_of(term: str) -> Labels:
        before, dots, after = term.partition("...")
        return (*before, *(ellipsis if dots else ()), *after)

    terms = list(map(labels_of, written))
    sizes = _sizes(terms, operands)
    once = sorted(letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha())
    output = labels_of(right) if arrow else (*ellipsis, *once)
    is_valid = len(set(output)) == len(output) and set(output) <= set(sizes)
    require(is_valid, f"'{right}' may name each of the inputs' letters once, and no others", *_PATH)
    return Equation(terms, output, sizes)


def _sizes(terms: list[Labels], operands: list[Tensor]) -> dict[str, int]:
    """An axis of length 1 broadcasts between operands, but not along a diagonal."""
    sizes: dict[str, int] = {}
    for term, tensor in zip(terms, operands, strict=True):
        own: dict[str, int] = {}
        for label, size in zip(term, tensor.shape, strict=True):
            known = sizes.get(label, 1)
            fits = own.setdefault(label, size) == size and (1 in (size, known) or size == known)
            require(fits, f"'{label[:3]}' has the lengths {known} and {size}", "inputs", tensor.name)
            sizes[label] = size if known == 1 else known
    return sizes


def einsum(case: Case, *operands: Array) -> Tiles:
    terms, output, sizes = parse_equation(case)
    distinct = [tuple(dict.fromkeys(term)) for term in terms]
    views = [
        np.broadcast_to(_diagonal(x, term, labels), [sizes[label] for label in labels])
        for x, term, labels in zip(operands, terms, distinct, strict=True)
    ]
    is_chain = _steps(distinct, output) > 1

    def contracted(*arrays: Array) -> Expected:
        if not is_chain:
            return _contracted(arrays, distinct, output, operator.call)
        result = _contracted(arrays, distinct, output, lambda rule, *values: Expected(primitive(rule, *values)))
        # The order of the steps decides between an infinity and NaN.
        return or_where(result, np.isinf(result.value), np.nan)

    for box in boxes(case.outputs[0].shape, _OUTPUT_TILE):
        cuts = dict(zip(output, box, strict=True))
        parts = [
            widen(within(x, tuple(cuts.get(label, slice(None)) for label in labels)))
            for x, labels in zip(views, distinct, strict=True)
        ]
        if is_chain and not is_float(operands[0].dtype):
            with evaluating(PLAIN):
                result = integer_result(lambda *arrays: contracted(*arrays).value, *parts)
            yield box, result
        else:
            yield box, partial(contracted, *parts)


def _diagonal(x: Array, term: Labels, labels: Labels) -> Array:
    """A view. einsum takes it by the bits, since it does not know the narrow types."""
    bits = np.einsum(x.view(f"u{x.itemsize}"), list(map(labels.index, term)), list(range(len(labels))))
    return np.asarray(bits).view(x.dtype)


def _steps(terms: list[Labels], output: Labels) -> int:
    """The products of pairs, and the sums over labels that one operand has to itself."""
    counts = Counter(itertools.chain(output, *terms))
    return len(terms) - 1 + sum(any(counts[label] == 1 for label in term) for term in terms)


def _contracted(arrays: Sequence[Array], terms: list[Labels], output: Labels, step: _Step) -> Expected:
    """Sums over what one operand has to itself, then multiplies pairs, the smallest product first."""
    factors = [(labels, Expected(x)) for labels, x in zip(terms, arrays, strict=True)]
    sizes = {label: size for labels, x in factors for label, size in zip(labels, x.value.shape, strict=True)}

    def extent(labels: Labels) -> int:
        return math.prod(sizes[label] for label in labels)

    def kept(*positions: int) -> Labels:
        """The labels of these factors that the output or another factor has."""
        needed = set(output).union(*(labels for i, (labels, _) in enumerate(factors) if i not in positions))
        return tuple(dict.fromkeys(label for i in positions for label in factors[i][0] if label in needed))

    def grouped(position: int, *groups: Labels) -> Expected:
        """With one axis for each group of labels."""
        labels, x = factors[position]
        order = [labels.index(label) for group in groups for label in group]
        return x.moved(lambda array: array.transpose(order).reshape(list(map(extent, groups))))

    for i, (labels, x) in enumerate(factors):
        if axes := tuple(axis for axis, label in enumerate(labels) if label not in kept(i)):
            factors[i] = kept(i), step(partial(total, axes=axes), x.value)
    while len(factors) > 1:
        i, j = min(itertools.combinations(range(len(factors)), 2), key=lambda pair: extent(kept(*pair)))
        (a, _), (b, _) = factors[i], factors[j]
        batch, inner = (tuple(n for n in a if n in b and (n in kept(i, j)) == stays) for stays in (True, False))
        rows, columns = tuple(n for n in a if n not in b), tuple(n for n in b if n not in a)
        sums = step(dot, grouped(i, batch, rows, inner).value, grouped(j, batch, inner, columns).value)
        labels = (*batch, *rows, *columns)
        del factors[j], factors[i]
        factors.append((labels, sums.moved(operator.methodcaller("reshape", [sizes[label] for label in labels]))))
    return grouped(0, *((label,) for label in output))


def _shape(case: Case, *operands: Tensor) -> Shape:
    require_one_kind(*operands)
    _, output, sizes = parse_equation(case)
    return tuple(sizes[label] for label in output)


def _length(case: Case) -> int:
    _, output, sizes = parse_equation(case)
    return math.prod(size for label, size in sizes.items() if label not in output)


def _data(case: Case, tensor: Tensor) -> Data:
    return with_headroom(_length, factors=len(case.inputs))(case, tensor)


def _sample(draw: Draw) -> Test:
    count = draw.pick((1, 2, 2, 2, 3))
    sizes = {letter: draw.size(1, 9 if count == 3 else 17) for letter in "ijkB"}
    terms = [draw.subset("ijkB", 1)[:3] for _ in range(count)]
    if draw.chance(0.15):
        terms[0].append(terms[0][0])
    batch = [draw.size(1, 3)] if draw.chance(0.25) else []
    dots = "..." if batch else ""
    equation = ",".join(dots + "".join(term) for term in terms)
    if draw.chance(0.8):
        equation += f"->{dots}{''.join(draw.subset(sorted(set().union(*terms))))}"
    return {"inputs": [batch + [sizes[letter] for letter in term] for term in terms], "attrs": {"equation": equation}}


OPERATORS = [
    Operator("Einsum", einsum, shapes=_shape, data={"*": _data}, products=products_of(_length), sample=_sample)
]
