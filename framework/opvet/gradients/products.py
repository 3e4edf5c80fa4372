"""The gradients of convolutions and matrix products. Each is one sum, so it needs neither reruns nor PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from opvet.core.case import Case
from opvet.numerics.expected import Expected, unspecified
from opvet.numerics.formats import Array, Shape, finite_sizes
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.products import matmul
from opvet.numerics.rows import lane_boxes
from opvet.numerics.sums import Terms, accumulated, total
from opvet.numerics.tiles import Tiles, boxes, within
from opvet.operators.convolution import correlate, spread_windows
from opvet.operators.matrix import gemm, product
from opvet.operators.windows import Axis, transposed_axes, window_axes, windows

# Takes the forward case, an input's position, the cotangent and the inputs.
Gradient = Callable[..., Tiles]
_COLUMN_ELEMENTS, _FEWEST_COLUMNS = 1 << 19, 512


def _in_stored_parts(is_split: bool) -> AbstractContextManager[None]:
    """Where the formula has terms of its own before the sum, a kernel may store each in the tensors' type."""
    settings = arithmetic()
    if is_split and settings.storage != settings.registers:
        settings = settings._replace(declared=settings.declared._replace(partial_sums=settings.storage))
    return computing_with(settings)


def _without_axes(tiles: Tiles, dropped: Sequence[int]) -> Tiles:
    for box, result in tiles:
        kept = tuple(cut for axis, cut in enumerate(box) if axis not in dropped)
        yield kept, result.moved(partial(np.squeeze, axis=tuple(dropped)))


def _summed_to(shape: Shape, cotangent: Array, scale: float = 1) -> Tiles:
    """For an addend that was broadcast."""
    lead = cotangent.ndim - len(shape)
    axes = tuple(axis for axis in range(cotangent.ndim) if axis < lead or shape[axis - lead] == 1)
    for box in lane_boxes(cotangent.shape, axes):
        with _in_stored_parts(scale != 1):
            sums = total(widen(within(cotangent, box)), axes, keepdims=True, scale=scale)
        whole = tuple(slice(0, 1) if axis in axes else cut for axis, cut in enumerate(box))
        yield from _without_axes(iter([(whole, sums)]), range(lead))


def _of_matmul(case: Case, position: int, cotangent: Array, a: Array, b: Array) -> Tiles:
    own = (a, b)[position]
    cotangent = cotangent if b.ndim > 1 else cotangent[..., None]
    cotangent = cotangent if a.ndim > 1 else cotangent[..., None, :]
    a, b = (a if a.ndim > 1 else a[None]), (b if b.ndim > 1 else b[:, None])
    batch, own_batch = cotangent.shape[:-2], (a, b)[position].shape[:-2]
    kept = (1,) * (len(batch) - len(own_batch)) + own_batch
    summed = [axis for axis, size in enumerate(batch) if kept[axis] != size]
    count = math.prod(batch[axis] for axis in summed)

    def folded(x: Array) -> Array:
        """The axes along which the operand was broadcast join the last, which is summed over."""
        moved = np.moveaxis(np.broadcast_to(x, (*batch, *x.shape[-2:])), summed, range(-1 - len(summed), -1))
        return moved.reshape(*kept, x.shape[-2], count * x.shape[-1])

    left, right = (a.mT, cotangent.mT) if position else (cotangent, b)
    dropped = [*range(len(batch) - len(own_batch)), *[len(batch) + position] * (own.ndim == 1)]
    tiles = _without_axes(product(folded(left), folded(right).mT), dropped)
    while True:
        with _in_stored_parts(count > 1):
            tile = next(tiles, None)
        if tile is None:
            return
        yield tile


def _of_gemm(case: Case, position: int, cotangent: Array, a: Array, b: Array, c: Array | None = None) -> Tiles:
    if position == 2:
        return _summed_to(case.input(2).shape, cotangent, case.attrs["beta"])
    is_transposed = case.attrs["transA"], case.attrs["transB"]
    a, b = (x.T if flag else x for x, flag in zip((a, b), is_transposed, strict=True))
    left, right = (a.T, cotangent) if position else (cotangent, b.T)
    plain = case._replace(attrs={**case.attrs, "transA": 0, "transB": 0})
    return gemm(plain, right.T, left.T) if is_transposed[position] else gemm(plain, left, right)


def _reversed(axes: Sequence[Axis]) -> list[Axis]:
    return [axis._replace(size=axis.output, output=axis.size) for axis in axes]


def _of_conv(case: Case, position: int, cotangent: Array, x: Array, w: Array, bias: Array | None = None) -> Tiles:
    """The input's gradient of a convolution is a transposed one, and the other way round."""
    groups, is_plain = case.attrs["group"], case.op == "Conv"
    axes = (window_axes if is_plain else transposed_axes)(case, x.shape[2:], w.shape[2:])
    if position == 2:
        sums = _summed_to((cotangent.shape[1], *[1] * len(axes)), cotangent)
        return _without_axes(sums, range(1, 1 + len(axes)))
    if position == 1:
        operands = (x, cotangent, axes) if is_plain else (cotangent, x, _reversed(axes))
        return iter([((), _of_weights(*operands, groups).moved(lambda y: y.reshape(w.shape)))])
    if is_plain:
        return spread_windows(cotangent, w, None, _reversed(axes), groups)
    return correlate(cotangent, widen(w), None, _reversed(axes), groups)


def _of_weights(x: Array, y: Array, axes: Sequence[Axis], groups: int) -> Expected:
    """Each tap of `x`'s windows times `y`, summed over images and pixels, as [group, y's channel, x's channel, tap]."""
    settings, rank, taps = arithmetic(), len(axes), math.prod(axis.kernel for axis in axes)
    shape = groups, y.shape[1] // groups, x.shape[1] // groups, taps

    def pieces() -> Iterator[tuple[Array, Array]]:
        images, width = None, max(_COLUMN_ELEMENTS // max(x.shape[1] * taps + y.shape[1], 1), _FEWEST_COLUMNS)
        for batch, *area in boxes((len(y), *y.shape[2:]), width):
            if batch != images:
                images, view = batch, windows(widen(x[batch]), axes, 0)
            rows = widen(y[(batch, slice(None), *area)]).swapaxes(0, 1)
            count, order = math.prod(rows.shape[1:]), (1, *range(2 + rank, 2 + 2 * rank), 0, *range(2, 2 + rank))
            columns = view[(slice(None), slice(None), *area)].transpose(order)
            yield rows.reshape(*shape[:2], count), columns.reshape(groups, shape[2] * taps, count)

    def summed(change: Callable[[Array], Array]) -> Array:
        products = (matmul(change(rows), change(columns).mT, rough=True) for rows, columns in pieces())
        return np.reshape(sum(products), shape)

    sums, reach, squares = (np.zeros((*shape[:3], size), settings.work) for size in (taps, taps, 1))
    for rows, columns in pieces():
        sums += matmul(rows, columns.mT).reshape(shape)
        if settings.thorough:
            np.fmax(reach, np.abs(sums), out=reach)
        elif settings.tracks:
            # The average tap is cheaper than the strongest, and gives no more.
            by_tap = columns.reshape(groups, *shape[2:], rows.shape[-1])
            squares[..., 0] += matmul(rows * rows, np.einsum("gctp,gctp->gcp", by_tap, by_tap).mT, rough=True) / taps
    if not settings.tracks:
        return Expected(sums)
    if settings.thorough:
        # A transform mixes the errors of a window's taps.
        squares = summed(np.square).max(-1, keepdims=True)
    length = len(y) * math.prod(y.shape[2:])
    terms = Terms(sums, length, np.broadcast_to(squares, shape), partial(summed, finite_sizes), lambda: [reach])
    # Padding times an infinity is NaN in kernels that multiply it, and nothing in those that skip it.
    is_padded = any(axis.before or axis.after for axis in axes)
    return unspecified(accumulated(terms, of_products=True, is_transformed=taps > 1), np.isnan(sums) & is_padded)


def product_gradient(case: Case) -> Gradient | None:
    """None unless the case is a single product."""
    if case.steps or (case.op == "Gemm" and case.input(0).ndim != 2):
        return None
    known: dict[str, Gradient] = {"Conv": _of_conv, "ConvTranspose": _of_conv, "Gemm": _of_gemm, "MatMul": _of_matmul}
    return known.get(case.op)
